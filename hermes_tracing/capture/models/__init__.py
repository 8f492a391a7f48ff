"""The ``chat`` spans of model calls."""
