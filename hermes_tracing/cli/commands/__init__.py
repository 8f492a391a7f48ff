"""One module per command. Each has a ``run(options)`` that returns the exit code."""
