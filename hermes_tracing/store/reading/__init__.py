"""Typed reads of the store. Nothing here writes, so ``query`` may use it."""
