"""Checks of an installation. Each yields findings."""
