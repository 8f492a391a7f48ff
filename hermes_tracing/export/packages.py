"""Find out whether the OpenTelemetry packages are installed, and how to install them."""

import re
import sys
import sysconfig
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from hermes_tracing.config.connection import GRPC, Connection
from hermes_tracing.config.settings import ATTRIBUTE_LIMIT
from hermes_tracing.util.text import shell_words

# grpcio has no wheel for Windows on ARM.
_EXPORTER = "otlp-proto-http" if sysconfig.get_platform() == "win-arm64" else "otlp"
REQUIREMENTS = ("opentelemetry-sdk>=1.39.1,<2", f"opentelemetry-exporter-{_EXPORTER}>=1.39.1,<2")

_MANAGED_ENVIRONMENT = re.compile(r"/installs/[^/]+/environments/[^/]+/venv/")

# Each package, with a module that it provides.
_FOR_ENCODING = {
    "opentelemetry-api": "opentelemetry.trace",
    "opentelemetry-sdk": "opentelemetry.sdk.trace",
    "opentelemetry-exporter-otlp-proto-common": "opentelemetry.exporter.otlp.proto.common",
    "opentelemetry-proto": "opentelemetry.proto",
    "protobuf": "google.protobuf",
}
_FOR_GRPC = {"grpcio": "grpc", "googleapis-common-protos": "google.rpc"}


def missing_packages(connection: Connection) -> list[str]:
    """The packages that are needed to send over this connection, but are not installed."""
    needed = _FOR_ENCODING | (_FOR_GRPC if connection.protocol == GRPC else {})
    return [package for package, module in needed.items() if not _is_installed(module)]


def why_sdk_fails() -> str | None:
    """Call this once the packages are known to be installed."""
    try:
        import_module("opentelemetry.sdk.trace")
    except ValueError:
        return f"the OpenTelemetry SDK cannot be imported until {ATTRIBUTE_LIMIT} is a whole number or unset"
    return None


def install_command() -> str:
    """The shell command that installs the OpenTelemetry packages for the running Python."""
    if any(_MANAGED_ENVIRONMENT.search(Path(entry).as_posix()) for entry in sys.path):
        # Hermes builds this environment itself, and drops anything that was installed by hand.
        # Enabling a plugin makes it install what plugin.yaml declares.
        return "hermes plugins disable hermes-tracing && hermes plugins enable hermes-tracing"
    if find_spec("pip"):
        return shell_words(sys.executable, "-m", "pip", "install", *REQUIREMENTS)
    # An environment without pip was made by uv, which Hermes's installer uses.
    return shell_words("uv", "pip", "install", "--python", sys.executable, *REQUIREMENTS)


def how_to_install() -> str:
    return f"Run `{install_command()}`, then restart Hermes."


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:  # a parent package is missing
        return False
