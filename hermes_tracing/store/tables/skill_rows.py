"""Which version of a skill each turn loaded."""

TABLES = ""
