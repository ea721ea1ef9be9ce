"""Copies of plain data that later changes to the original do not reach."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from .arrays import is_numpy
from .codecs import codec_of
from .instances import Layout

ATOMS = frozenset({type(None), bool, int, float, str, bytes})
MAPPINGS = frozenset({dict, OrderedDict, Counter, defaultdict})

layout_of: Callable[[Any], Layout | None] = lru_cache(1024)(Layout.of)


def copy_data(value: Any, known: dict[int, Any] | None = None) -> Any:
    """Copy the collections, dataclasses, models and values with a codec, and share all else.

    A live object, such as a client or a lock, is not ours to copy. No user code runs but codecs.
    `known` maps the `id` of a part to a copy that is already made, and gains the new ones.
    """
    if type(value) in ATOMS:
        return value
    if type(value) is dict and not known and ATOMS.issuperset(map(type, value.values())):
        return value.copy()
    try:
        return _copy(value, {} if known is None else known)
    except RecursionError:
        return value


def _copy(value: Any, known: dict[int, Any]) -> Any:
    cls = type(value)
    if cls in ATOMS:
        return value
    if (address := id(value)) in known:
        return known[address]
    known[address] = value  # A cycle leads back to the original.
    made: Any = value
    if cls is list or cls is tuple:
        made = cls([item if type(item) in ATOMS else _copy(item, known) for item in value])
    elif cls in MAPPINGS:
        made = value.copy()
        for key, item in made.items():
            if type(item) not in ATOMS:
                made[key] = _copy(item, known)
    elif cls is deque:
        made = deque([_copy(item, known) for item in list(value)], value.maxlen)
    elif cls is set or cls is bytearray:
        made = value.copy()
    elif codec := codec_of(cls):
        with suppress(Exception):  # What its codec refuses is shared, like a live object.
            content = known[-address] = codec.encode(value)  # kept, so that no id is used again
            made = codec.decode(_copy(content, known))
    elif (layout := layout_of(cls)) and not hasattr(cls, "__del__"):  # A copy would clean up too.
        fields, more = layout.split(value)
        more = {key: part if key == "set" else _copied(part, known) for key, part in more.items()}
        made = layout.join(_copied(fields, known), more)
    known[address] = made
    return made


def _copied(fields: dict[str, Any], known: dict[int, Any]) -> dict[str, Any]:
    return {name: _copy(field, known) for name, field in fields.items()}


def fields_of(state: Any) -> dict[Any, Any]:
    """The parts of a dict, a dataclass or a model. Any other value has none."""
    if type(state) is dict:
        return state
    layout = layout_of(type(state))
    return layout.split(state)[0] if layout else {}


def overwrite(target: Any, source: Any) -> None:
    """Give `target` the content of `source`, a value of the same class, if it can be changed."""
    if isinstance(target, dict | set):
        target.clear()
        target.update(source)
    elif isinstance(target, list | deque):
        target.clear()
        target.extend(source)
    elif is_numpy(type(target)):
        if target.ndim and (target.dtype, target.shape) == (source.dtype, source.shape):
            target[...] = source
    elif codec_of(type(target)) and not isinstance(target, tuple):
        held: Any = object.__getstate__(source) or {}
        for attributes in held if isinstance(held, tuple) else [held]:  # its dict, and its slots
            for name, part in (attributes or {}).items():
                object.__setattr__(target, name, part)
    elif not isinstance(target, tuple):
        for name, field in fields_of(source).items():
            object.__setattr__(target, name, field)
