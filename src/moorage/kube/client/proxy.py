"""Chooses the proxy for an API server from the environment, by the rules that kubectl follows."""

import ipaddress
import os
import re
from contextlib import suppress

from yarl import URL

from moorage.api.errors import InputError

_HOST_AND_PORT = re.compile(r"(?:\[(.+)\]|([^:]+)):(\d+)")
_USER_INFO = re.compile(r"(?<=://)[^/\s]*@")


def proxy_from_environment(server: URL) -> str | None:
    """Return the proxy that `HTTPS_PROXY` or `HTTP_PROXY` names, unless `NO_PROXY` forbids it."""
    variable = f"{server.scheme.upper()}_PROXY"
    exemptions = ["127.0.0.0/8", "::1", *_read("NO_PROXY").lower().split(",")]
    is_exempt = any(_matches(entry.strip(), server) for entry in exemptions)
    if is_exempt or server.host == "localhost" or not (text := _read(variable)):
        return None
    with suppress(ValueError):
        proxy = URL(text if "://" in text else f"http://{text}")
        if proxy.host and proxy.scheme in ("http", "https"):
            return str(proxy)
    # The value is left out, since it may hold a password.
    raise InputError(f"{variable}: is not an HTTP proxy; write it like http://HOST:PORT")


def without_passwords(text: str) -> str:
    """Remove the user and password from every URL in a message."""
    return _USER_INFO.sub("", text)


def _read(variable: str) -> str:
    return os.environ.get(variable) or os.environ.get(variable.lower(), "")


def _matches(entry: str, server: URL) -> bool:
    """Whether an entry of `NO_PROXY` covers the server. `.a.test` covers only subdomains."""
    if entry == "*":
        return True
    if with_port := _HOST_AND_PORT.fullmatch(entry):
        if with_port[3] != str(server.port):
            return False
        entry = with_port[1] or with_port[2]
    host = server.host or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        if entry.startswith((".", "*.")):
            return host.endswith(entry.removeprefix("*"))
        return bool(entry) and f".{host}".endswith(f".{entry}")
    with suppress(ValueError):
        return address in ipaddress.ip_network(entry, strict=False)
    return False
