"""Replace the secrets in messages and text."""
