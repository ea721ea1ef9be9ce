"""Results to and from the text that a store keeps."""

import json

from ..checkpoint.codec import Codec
from ..errors import RunError
from .keys import Unkeyable, digest


def to_entry(value: object, codec: Codec) -> str | None:
    """The text of `value`, or None if it would not come back the same in type and content."""
    try:
        entry = json.dumps([digest(value), codec.encode(value, "a result")])
    except (RunError, Unkeyable):
        return None
    return entry if from_entry(entry, codec) else None


def from_entry(entry: str, codec: Codec) -> list[object]:
    """A new copy of the value in a list, which is empty if the text or a class has changed."""
    try:
        expected, tree = json.loads(entry)
        value = codec.decode(tree)
        return [value] if digest(value) == expected else []
    except (RunError, Unkeyable, RecursionError, TypeError, ValueError):
        return []
