"""Send stored spans as OTLP.

OpenTelemetry may not be installed, so only ``sdk_spans``, ``otlp_json``, ``over_http`` and ``over_grpc``
import it. Check ``missing_packages`` before importing one of those.
"""

from hermes_tracing.export.packages import install_command, missing_packages

__all__ = ["install_command", "missing_packages"]
