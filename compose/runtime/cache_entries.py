"""Where one call of a cached node looks for its entry, and leaves it."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import anyio

from ..caching.entries import from_entry, to_entry
from ..caching.keys import Key, Unkeyable, digest, entry_key
from ..caching.stores import FileStore, MemoryStore, Store
from ..checkpoint.codec import Codec
from ..control import Cache, Command, Overwrite, Send
from ..plan.model import Arguments, PlanNode, declared_types
from ..plan.schema import Changes
from ..types import Type, can_concat, parse
from .context import NodeRun
from .intercepting import Interceptor
from .pipe import Pipe, Stream, join

_STORES: WeakKeyDictionary[Cache, Store] = WeakKeyDictionary()


class Entry(NamedTuple):
    """The chunks of a result, or else its one value."""

    is_chunks: bool
    values: list[Any]


class Slot:
    """The place of one key in a store. Call `find_key` first."""

    def __init__(
        self, node_run: NodeRun, node: PlanNode, cache: Cache, value: Any, gives_chunks: bool
    ) -> None:
        self._store, self._codec = _store_of(cache), _codec_for(node_run, node)
        self._value, self._own_key = value, cache.key
        # Chunks that do not join cannot stand for the value that `invoke` would give.
        version = cache.version, cache.key, gives_chunks and not can_concat(node.body.output)
        self._key_with: Callable[[str], Key | None] = partial(
            entry_key, node_run.ancestry()[-1].name, node_run.path, node, version,
            options=_options_reaching(node_run),
        )  # fmt: skip
        self._input, self._key = "", Key("", "")

    @property
    def identity(self) -> tuple[Store, Key]:
        return self._store, self._key

    async def find_key(self) -> bool:
        """Make the call's key, and return whether it has one."""
        self._input = self._input_digest()
        key = await anyio.to_thread.run_sync(self._key_with, self._input) if self._input else None
        self._key = key or self._key
        return key is not None

    def has_same_input(self) -> bool:
        return self._input_digest() == self._input

    async def get(self) -> Entry | None:
        text = await self._store.get(self._key)
        found: list[Any] = [] if text is None else from_entry(text, self._codec)
        return Entry(*found[0]) if found else None

    async def put(self, entry: Entry) -> bool:
        """Keep an entry, unless it cannot be, or what the node has bound changed while it ran."""
        text = to_entry(list(entry), self._codec)
        if text is None or await anyio.to_thread.run_sync(self._key_with, self._input) != self._key:
            return False
        await self._store.put(self._key, text)
        return True

    def _input_digest(self) -> str:
        """The digest of the input, or of what `key=` makes of it. It is empty if there is none."""
        value, key = self._value, self._own_key
        if type(value) is Chunks:
            value = key(value.whole()) if key else ("chunks", value.chunks)
        elif type(value) is Arguments:
            value = key(**value) if key else ("arguments", dict(value))
        else:
            value = key(value) if key else ("value", value)
        try:
            return digest(value)
        except Unkeyable:
            return ""


class Chunks(NamedTuple):
    """An input that has arrived as chunks, from `pipe`."""

    chunks: list[Any]
    pipe: Pipe

    def whole(self) -> Any:
        return join(self.chunks, self.pipe.label, self.pipe.type)

    def stream(self) -> Stream:
        again = Stream.of(*self.chunks)
        again.pipe.label, again.pipe.type = self.pipe.label, self.pipe.type
        return again


def _store_of(cache: Cache) -> Store:
    if (store := _STORES.get(cache)) is not None:
        return store
    if cache.path is None:
        return _STORES.setdefault(cache, MemoryStore(cache.ttl, cache.size))
    return _STORES.setdefault(cache, FileStore(cache.path, cache.ttl, cache.size))


def _options_reaching(node_run: NodeRun) -> list[object]:
    """The options for this node and for those inside it, each with its aim from here."""
    path = node_run.path
    return [
        (aim[len(path) :], option)
        for aim, option in node_run.run.options
        if aim[: len(path)] == path[: len(aim)] and not isinstance(option, Interceptor)
    ]


def _codec_for(node_run: NodeRun, node: PlanNode) -> Codec:
    types = declared_types(node)
    if schema := node_run.state and node_run.state.schema:
        types += [schema.type, *(field.change for field in schema.fields.values())]
    return _codec_of(tuple(types))


@lru_cache(256)
def _codec_of(types: tuple[Type, ...]) -> Codec:
    return Codec([*types, *map(parse, (Changes, Command, Overwrite, Send))])
