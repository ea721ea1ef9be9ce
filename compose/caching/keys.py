"""The key of an entry: a digest that two calls share only if nothing tells them apart.

It is stricter than the fingerprints that match the calls of a resumed run. Those ignore the order
of a dict, and count a secret or an unknown object by its class, which here would be a leak.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from ..checkpoint.classes import never_storable
from ..errors import Path
from ..types import Type
from .parts import parts
from .plans import Unkeyable

__all__ = ["Key", "Unkeyable", "digest", "entry_key", "never_keyable"]


class Key(NamedTuple):
    """The digests of a node's place, and of one call of it."""

    node: str
    call: str


def entry_key(
    graph: str, path: Path, body: object, version: object, value: object, options: Sequence[object]
) -> Key | None:
    """The key of a call, or None if some part of it cannot be keyed.

    What `body` has bound is read now, since it may have changed since the graph was compiled.
    That blocks, as an index is asked whether its documents have changed.
    """
    try:
        return Key(digest((graph, path)), digest((body, version, value, tuple(options))))
    except Unkeyable:
        return None


def never_keyable(t: Type, where: str) -> str | None:
    """Why a value of `t` is not data that a key can be made of, or None if it may be."""
    reason = never_storable(t, where, exempt=_is_secret)
    return reason and reason.replace("cannot be stored", "cannot be keyed")


def _is_secret(cls: type) -> bool:
    return hasattr(cls, "get_secret_value")


def digest(value: object) -> str:
    """A digest of a value's type and content, the same in every process. Raises `Unkeyable`."""
    try:
        return sha256(_Walk().mark(value)).hexdigest()
    except Unkeyable:
        raise
    except Exception as error:  # It is nested too deeply, say, or its codec failed.
        raise Unkeyable(f"reading it raised {type(error).__name__}") from error


class _Walk:
    """Reads each object once, however many others hold it."""

    def __init__(self) -> None:
        self._done: dict[int, tuple[bytes, object]] = {}  # Holding an object keeps its id its own.
        self._open: set[int] = set()
        self._cycles: dict[int, int] = {}  # a number for each object that was met inside itself

    def mark(self, value: Any) -> bytes:
        """Bytes that stand for `value`, and that no other mark starts with."""
        cls = type(value)
        if cls is str:
            text = value.encode(errors="surrogatepass")
            return b"s%d:%b" % (len(text), text)
        if cls is bytes:
            return b"b%d:%b" % (len(value), value)
        if cls is int:
            return b"i%x;" % value
        if cls is float or cls is bool or value is None:
            return b"c%a;" % value
        place = id(value)
        if place in self._done:
            return self._done[place][0]
        if place in self._open:
            return b"^%d;" % self._cycles.setdefault(place, len(self._cycles))
        self._open.add(place)
        if cls is set or cls is frozenset:
            marks = [self.mark(cls.__name__), *sorted(map(self.mark, value))]
        else:
            marks = [*map(self.mark, parts(value))]
        self._open.remove(place)
        mark = b"#" + sha256(b"%d;%b" % (self._cycles.get(place, -1), b"".join(marks))).digest()
        self._done[place] = mark, value
        return mark
