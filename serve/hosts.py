"""The `Host` and `Origin` headers that a server takes, so that no foreign web page can drive it.

A page on another site names itself in `Origin`. One whose name was made to resolve to this machine
counts as the same site, but still has its own name in `Host`.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from starlette.datastructures import Headers

from ..compose import RunError
from .errors import Refusal

_ADDRESS = re.compile(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")
_LOOPBACK = re.compile(r"localhost|127(\.[0-9]{1,3}){3}|\[::1\]")
_HINT = "to allow it, add it to the server's allowed_hosts"


class _Address(NamedTuple):
    name: str
    port: str | None


class Hosts:
    """Loopback and the `allowed` hosts, each a name with or without a port.

    `"*"` allows every `Host`, but no other `Origin`. With a `port`, loopback is allowed only on it.
    """

    def __init__(self, allowed: Iterable[str], port: int | None = None) -> None:
        if isinstance(allowed, str):
            problem = f"allowed_hosts is the text {allowed!r:.60}"
            raise RunError("BAD_OPTION", f"{problem}; give a list, as in [{allowed!r:.60}]")
        entries = list(allowed)
        self._port = port
        self._hint = _HINT if port is None else f"open it at http://127.0.0.1:{port}/"
        self._takes_any_host = "*" in entries
        self._allowed = {_allowed_address(entry) for entry in entries if entry != "*"}

    def check(self, headers: Headers) -> None:
        """Raise a 403 unless both headers are this server's own, or allowed."""
        given = headers.get("host", "")
        host = _address(given)
        if not host or not self._takes_host(host):
            problem = f"this server does not answer to the Host {given!a:.100}"
            raise Refusal(403, "FOREIGN_HOST", f"{problem}; {self._hint}")
        for origin in headers.getlist("origin"):
            scheme, _, rest = origin.partition("://")
            page = _address(rest) if scheme in ("http", "https") else None
            # Ports count here, since a page on another port is another program's.
            if page != host and page not in self._allowed:
                problem = f"this server takes no requests from pages of {origin!a:.100}"
                message = f"{problem}; {self._hint}" if page else problem
                raise Refusal(403, "FOREIGN_ORIGIN", message)

    def _takes_host(self, host: _Address) -> bool:
        is_own_port = self._port in (None, int(host.port or 80))
        if self._takes_any_host or (_LOOPBACK.fullmatch(host.name) and is_own_port):
            return True
        return host in self._allowed or _Address(host.name, None) in self._allowed


def _address(text: str) -> _Address | None:
    found = _ADDRESS.fullmatch(text.lower())
    return _Address(found[1], found[2]) if found else None


def _allowed_address(entry: object) -> _Address:
    if isinstance(entry, str) and (address := _address(entry)):
        return address
    hint = 'give a host with no scheme or path, such as "example.com", "localhost:3000" or "[::1]"'
    raise RunError("BAD_OPTION", f"allowed_hosts holds {entry!r:.60}; {hint}")
