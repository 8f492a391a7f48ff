"""What several commands have to say."""

import shlex
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

from hermes_tracing.hermes.config import HomeConfig
from hermes_tracing.hermes.home import inside_hermes
from hermes_tracing.settings import GRPC, HTTP, Settings
from hermes_tracing.util.text import counted
from hermes_tracing.util.urls import printable

RESTART = "Restart any Hermes that is running, such as the gateway: it reads this only when it starts."
EXAMPLE_ENDPOINT = "http://localhost:4318"


def program() -> str:
    """How to call us again. Hermes's environment is seldom on the PATH of the user's shell."""
    script = shutil.which("hermes-tracing", path=Path(sys.executable).parent)
    if script is None:
        return f"{shlex.quote(sys.executable)} -m hermes_tracing"
    is_on_path = script == shutil.which("hermes-tracing") and not inside_hermes()
    return "hermes-tracing" if is_on_path else shlex.quote(script)


def command_line(home: Path, arguments: str) -> str:
    """Another of our commands. It names the home, which `hermes -p` or a passing variable may have chosen."""
    return f"`{program()} {arguments} --home {shlex.quote(str(home))}`"


def overruled(config: HomeConfig) -> str:
    return (
        f"tracing stays {'enabled' if config.enabled else 'disabled'}, because {config.switched_by()} "
        "overrides the home's list of plugins. Ask that file's administrator."
    )


def destination(settings: Settings) -> str:
    return f"{printable(settings.endpoint or '')} ({settings.protocol}, from {settings.endpoint_source})"


def why_no_endpoint(settings: Settings) -> str:
    return f"{settings.endpoint_source} is none" if settings.endpoint_source else "no endpoint is set"


def nowhere_to_send(home: Path, settings: Settings) -> str:
    enable = command_line(home, f"enable --endpoint {EXAMPLE_ENDPOINT}")
    return (
        f"there is nowhere to send spans: {why_no_endpoint(settings)}. "
        f"{'Unset it' if settings.endpoint_source else f'Set one with {enable}'}, "
        "or write a file with `export --file`."
    )


def left_out_by_sampler(home: Path, count: int) -> str:
    again = command_line(home, "export --all")
    return f"The sampler left out {counted(count, 'span')}. To send them, switch it off and run {again}."


def port_advice(settings: Settings) -> str | None:
    """For a port that by custom serves something else."""
    port = urlsplit(settings.endpoint or "").port
    right = 4317 if settings.protocol == GRPC else 4318
    if port == 16686:
        return f"Port 16686 is usually Jaeger's web page. Spans go to port {right}."
    if port in (4317, 4318) and port != right:
        other = HTTP if settings.protocol == GRPC else GRPC
        return f"Port {port} is usually for {other}. Use port {right}, or set tracing.protocol to {other}."
    return None
