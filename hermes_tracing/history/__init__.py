"""Classify the sessions that Hermes recorded without this plugin."""
