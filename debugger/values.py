"""Any value of a graph, in the tagged form that the page's `value.js` draws.

`None`, booleans, text and the numbers that JavaScript reads exactly stand for themselves. All else
is an object with a `kind`, so a user's own dict can never pass for a message.
"""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from pydantic import BaseModel, JsonValue
from pydantic_core import from_json, to_json

from ..components import Document, FilePart, ImagePart, Message, TextPart, ToolCall

_MOST_PARTS = 1_000_000  # Lists that share their items can stand for any number of them.
_MOST_DEPTH = 40
_LONGEST_REPR = 10_000
_PART_SIZE = 12  # about how many characters of JSON a part adds to its own text
_MESSAGE_PARTS = frozenset(["role", "name", "content", "reasoning", "tool_calls", "is_error"])


class TooLarge(Exception):
    """A value does not fit in the room that `shown_within` was given."""


def shown(value: object) -> JsonValue:
    """The tagged form of any value. This never raises, and reads no iterator."""
    return _Tagger(math.inf).tag(value)


def shown_within(value: object, room: int) -> tuple[JsonValue, int]:
    """As `shown`, with what is left of `room` characters. Raises `TooLarge` once none is left."""
    tagger = _Tagger(room)
    return tagger.tag(value), int(tagger.room)


def deferred(label: str, address: str) -> JsonValue:
    """Stands for a large value, which the page gets from `address` if the person opens it."""
    return {"kind": "deferred", "label": label, "address": address}


def editable(value: object) -> JsonValue:
    """Plain JSON of a value, for a form. Raises `ValueError` if JSON cannot hold it."""
    plain: JsonValue = from_json(to_json(value), allow_inf_nan=False)
    return plain


class _Tagger:
    """One walk over a value, which counts what it has seen."""

    def __init__(self, room: float) -> None:
        self.room = room
        self._parts = 0
        self._around: set[int] = set()

    def tag(self, value: object) -> JsonValue:
        self._spend(_PART_SIZE)
        self._parts += 1
        if value is None or type(value) is bool:
            return value
        if type(value) is str:
            return self._text(value)
        if type(value) is int and abs(value) < 2**53:
            return value
        if id(value) in self._around:
            return _note("the value around this one, again")
        if len(self._around) >= _MOST_DEPTH:
            return _note(f"not shown below {_MOST_DEPTH} levels")
        self._around.add(id(value))
        try:
            return self._by_class(value)
        except TooLarge:
            raise
        except Exception as error:  # The user's own `__repr__` or `__iter__` runs in there.
            return _note(f"{_type_of(value)} that raised {_type_of(error)} when it was read")
        finally:
            self._around.remove(id(value))

    def _by_class(self, value: Any) -> JsonValue:
        if isinstance(value, Enum):
            return {"kind": "repr", "text": self._text(f"{_type_of(value)}.{value.name}")}
        if isinstance(value, int | float):
            return {"kind": "number", "text": self._text(repr(value))}
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, Message):
            return self._message(value)
        if isinstance(value, ToolCall):
            return self._call(value)
        if isinstance(value, Document):
            return self._passage(value)
        if isinstance(value, ImagePart | FilePart):
            name = value.filename if isinstance(value, FilePart) else "Image"
            return {"kind": "file", "name": self._text(name), "url": self._text(value.url)}
        if isinstance(value, Mapping):
            return self._record(value, ((_key_of(key), part) for key, part in value.items()))
        if (named := fields_in(value)) is not None:
            return self._record(value, named.items())
        if isinstance(value, list | tuple | Set | deque):
            return {"kind": "list", "type": _type_of(value), "items": self._items(value)}
        text = repr(value)
        if len(text) > _LONGEST_REPR:
            text = f"{text[:_LONGEST_REPR]}… and {len(text) - _LONGEST_REPR:,} more characters"
        return {"kind": "repr", "text": self._text(text)}

    def _items(self, items: Iterable[object]) -> list[JsonValue]:
        tagged: list[JsonValue] = []
        for item in items:
            if self._parts > _MOST_PARTS:
                return [*tagged, _REST]
            tagged.append(self.tag(item))
        return tagged

    def _record(self, value: object, parts: Iterable[tuple[str, object]]) -> JsonValue:
        pairs: list[JsonValue] = []
        for name, part in parts:
            if self._parts > _MOST_PARTS:
                pairs.append(["…", _REST])
                break
            pairs.append([self._text(name), self.tag(part)])
        return {"kind": "record", "type": _type_of(value), "fields": pairs}

    def _message(self, message: Message) -> JsonValue:
        parts = [message.content] if isinstance(message.content, str) else message.content
        return {
            "kind": "message",
            "role": self.tag(message.role),
            "name": self.tag(message.name),
            "content": self._items(p.text if isinstance(p, TextPart) else p for p in parts if p),
            "reasoning": self.tag(message.reasoning),
            "calls": self._items(message.tool_calls),
            "is_error": bool(message.is_error),
            "rest": self._rest(message, _MESSAGE_PARTS),
        }

    def _call(self, call: ToolCall) -> JsonValue:
        arguments: Any = self._text(call.arguments)
        with suppress(ValueError):  # A fragment, or a model's mistake, is shown as it was written.
            arguments = from_json(arguments)
        return {
            "kind": "call",
            "name": self.tag(call.name),
            "arguments": self.tag(arguments),
            "rest": self._rest(call, {"name", "arguments"}),
        }

    def _passage(self, passage: Document) -> JsonValue:
        source = passage.metadata.get("source")
        return {
            "kind": "passage",
            "text": self.tag(passage.text),
            "source": self._text(source) if isinstance(source, str) else None,
            "score": None if passage.score is None else f"{passage.score:.4g}",
            "rest": self._rest(passage, {"text"}),
        }

    def _rest(self, model: BaseModel, drawn: Set[str]) -> JsonValue:
        """The fields that have no place of their own on a card, unless they are empty."""
        rest = [
            (name, part)
            for name, part in model
            if name not in drawn and part is not None and not (type(part) is dict and not part)
        ]
        return self._record(model, rest) if rest else None

    def _text(self, text: str) -> str:
        self._spend(len(text))
        # A lone surrogate is spelled out, as it would otherwise be drawn as an unknown character.
        return str.encode(text, errors="backslashreplace").decode()

    def _spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise TooLarge


def fields_in(value: Any) -> dict[str, Any] | None:
    """The fields of a model, a dataclass or a named tuple, or `None` for any other value."""
    if isinstance(value, BaseModel):
        return dict(BaseModel.__iter__(value))
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    return None


def _key_of(key: object) -> str:
    return key if type(key) is str else f"[{key!r}]"


def _type_of(value: object) -> str:
    return type(value).__name__


def _note(text: str) -> JsonValue:
    return {"kind": "note", "text": text}


_REST = _note(f"the rest is not shown, as the value has over {_MOST_PARTS:,} parts")
