"""Read Hermes's data at rest: its home, config, state.db, session files and tool results."""
