"""Hermes's own record of each cron run, which we keep because Hermes trims it."""

TABLES = ""
