"""Any value as plain JSON data, which is how a report stores it and how cases are paired."""

import json
import math
import re
from collections import deque
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from pydantic import BaseModel, JsonValue
from pydantic_core import to_jsonable_python

REPR = "$repr"  # the only key of the object that stands for a value that JSON cannot hold
_MOST_DEPTH = 100
_MOST_BITS = 2000  # Python may be set to refuse integers of over 640 digits as text.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def plain(value: object, around: tuple[int, ...] = ()) -> JsonValue:
    """Return `value` as JSON data. This never raises, and reads no iterator.

    Equal values give equal data in every process, and the data gives itself again.
    """
    if id(value) in around or (len(around) >= _MOST_DEPTH and not _is_scalar(value)):
        return {REPR: "..."}
    try:
        return _by_class(value, (*around, id(value)))
    except Exception:  # The user's own serializers and properties run in there.
        return _by_repr(value)


def canonical(data: JsonValue) -> str:
    """Return JSON text that does not depend on the order of keys."""
    return json.dumps(data, sort_keys=True, ensure_ascii=False)


def _is_scalar(value: object) -> bool:
    return value is None or isinstance(value, str | int | float)


def _by_class(value: Any, around: tuple[int, ...]) -> JsonValue:
    if isinstance(value, Enum):
        return plain(value.value, around)
    if isinstance(value, float) and not math.isfinite(value):
        return {REPR: str(value)}
    if isinstance(value, int) and value.bit_length() > _MOST_BITS:
        return {REPR: hex(value)}
    if _is_scalar(value):
        scalar: JsonValue = value
        return scalar
    if isinstance(value, BaseModel):
        return _by_class(value.model_dump(warnings=False), around)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name), around) for field in fields(value)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: plain(item, around) for key, item in value.items()}
        return sorted((plain(pair, around) for pair in value.items()), key=canonical)
    if isinstance(value, Set):
        return sorted((plain(item, around) for item in value), key=canonical)
    if isinstance(value, list | tuple | deque):
        return [plain(item, around) for item in value]
    if hasattr(value, "__next__"):
        return _by_repr(value)
    converted: JsonValue = to_jsonable_python(value, bytes_mode="base64")
    return converted


def _by_repr(value: object) -> JsonValue:
    try:
        return {REPR: _ADDRESS.sub("", repr(value))}
    except Exception:
        return {REPR: f"<{type(value).__name__}>"}
