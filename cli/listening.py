"""Where `edgewise serve` listens, and who may call it."""

import hmac
import ipaddress
import os
import re
import socket
from dataclasses import dataclass, field

from .messages import UsageError

_USER = "token"  # All who hold the token are one user, whose threads outlast a change of token.


@dataclass(frozen=True)
class Token:
    """The secret that a client sends as `Authorization: Bearer`."""

    secret: bytes = field(repr=False)

    def user_for(self, authorization: str) -> str | None:
        scheme, _, given = authorization.partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self.secret)
        return _USER if is_right and scheme.lower() == "bearer" else None


def choose_token(given: str | None, no_auth: bool) -> Token | None:
    """The token of the command line, or else of the environment. A blank one counts as none."""
    secret = (given or "").strip() or os.environ.get("EDGEWISE_TOKEN", "").strip()
    if not secret:
        return None
    if no_auth:
        raise UsageError("--no-auth contradicts --token and EDGEWISE_TOKEN; leave one of them out")
    if not re.fullmatch(r"[!-~]+", secret):
        raise UsageError("a token goes in a header, so give one of ASCII characters and no spaces")
    return Token(secret.encode())


@dataclass(frozen=True)
class Address:
    """A host and port, looked up once, so that what is checked is what is listened on."""

    family: socket.AddressFamily
    ip: str
    port: int

    @classmethod
    def look_up(cls, host: str, port: int) -> "Address":
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            problem = f"--host {host!r} is no address ({error})"
            raise UsageError(f"{problem}; give one such as 127.0.0.1, without a port") from None
        # A name such as localhost has both kinds of address, and more clients reach IPv4.
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return cls(family, str(address[0]), port)

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.ip).is_loopback

    def listen(self, hint: str = "choose another --port or --host") -> socket.socket:
        try:
            listener = socket.create_server((self.ip, self.port), family=self.family)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            problem = f"cannot listen on port {self.port} of {self.ip}: {reason}"
            raise UsageError(f"{problem}; {hint}") from None
        # asyncio sets this only if a socket names its protocol. Without it, replies wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener


def url_of(listener: socket.socket) -> str:
    ip, port = listener.getsockname()[:2]
    return f"http://[{ip}]:{port}" if listener.family == socket.AF_INET6 else f"http://{ip}:{port}"
