"""Send stored spans as OTLP.

OpenTelemetry may not be installed, so only ``current_span``, ``sdk_spans``, ``*_encoding`` and the
transports import it. Check ``missing_packages`` before importing one of those.
"""

from hermes_tracing.export.packages import install_command, missing_packages

__all__ = ["install_command", "missing_packages"]
