"""What Hermes's records say about a session. Nothing here uses the store."""
