"""Helpers that know nothing about tracing."""
