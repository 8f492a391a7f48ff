"""The ``hermes-tracing`` command line."""
