"""Hermes's dashboard imports this file by its path, and mounts ``router``."""

from hermes_tracing.hermes.dashboard_tab import refresh_copy
from hermes_tracing.web.tab import router

__all__ = ["router"]

refresh_copy(__file__)
