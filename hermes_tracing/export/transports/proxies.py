"""Choose the proxy for the endpoint.

requests and gRPC would read this process's environment, but each Hermes home has variables of its own.
"""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from hermes_tracing.config.connection import GRPC, Connection


def proxy_for(connection: Connection) -> str | None:
    """Uses the same variables as each protocol's own library."""
    address, variables = urlsplit(connection.endpoint or ""), connection.network_variables
    if connection.protocol == GRPC:
        proxies = [variables.get(name) for name in ("grpc_proxy", "https_proxy", "http_proxy")]
        exempt = variables.get("no_grpc_proxy", variables.get("no_proxy"))
    else:
        names = (f"{address.scheme}_proxy", "all_proxy", "no_proxy")
        *proxies, exempt = [variables.get(name, variables.get(name.upper())) for name in names]
    proxy = next(filter(None, proxies), None)
    if not proxy or any(_is_exempt(address, entry.strip()) for entry in (exempt or "").split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(address: SplitResult, entry: str) -> bool:
    with suppress(ValueError):  # urllib does not understand networks such as 10.0.0.0/8
        return ip_address(address.hostname or "") in ip_network(entry, strict=False)
    return bool(proxy_bypass_environment(f"{address.hostname}:{address.port or ''}", {"no": entry}))
