"""What can go wrong with the store. These stand apart so that catching one does not load the store."""


class StoreError(Exception):
    """The store cannot be used just now. The message is meant for the operator."""


class StoreWasCorruptError(StoreError):
    """The store has been set aside, so the next attempt gets a new one."""
