"""Keep the store in step with Hermes's records."""
