"""Scorers that hold an output against the expected answer."""

import json
from typing import Any

from ..components import Message, Reply
from .plain import plain


def equals(output: Any, expected: Any) -> bool:
    """Whether the output is the expected value. Nothing is trimmed, and case matters.

    A `Message` or a `Reply` equals its text. Any other value also equals its JSON form, as a file
    of cases would hold it.
    """
    if output == expected:
        return True
    if isinstance(expected, Message) and not expected.tool_calls:
        # A model's answer also has an id and usage, which none can expect.
        expected = expected.text
    given = plain(text_or_value(output))
    if _spells(given, expected) or _spells(expected, given):
        raise TypeError(
            f"the output {given!r:.60} and the expected {expected!r:.60} differ only in that one "
            "is text; give the case a value of the output's type, or convert it in your own scorer"
        )
    if _is_part_of(expected, given):
        raise ValueError(
            "the output has the expected fields, but others too; expect them all, or pick one in "
            'your own scorer, as in `equals(output["answer"], expected["answer"])`'
        )
    return bool(given == expected)


def contains(output: Any, expected: Any) -> bool:
    """Whether the output's text has the expected text in it, or every one of a list of texts.

    The output is a `str`, a `Message` or a `Reply`. Case matters.
    """
    text = text_or_value(output)
    if text is not None and not isinstance(text, str):
        raise TypeError(
            f"contains reads a str, a Message or a Reply, but the output is {output!r:.60}; pick "
            'the text, as in `lambda output, expected: contains(output["answer"], expected)`'
        )
    parts = expected if isinstance(expected, list | tuple | set | frozenset) else [expected]
    if not parts or not all(isinstance(part, str) and part for part in parts):
        raise ValueError(
            f"the case expects {expected!r:.60}; contains needs a text that is not empty, or a "
            "list of them"
        )
    return text is not None and all(part in text for part in parts)


def text_or_value(value: object) -> object:
    """The text of a model's or an agent's answer. Any other value is returned as it is."""
    return value.text if isinstance(value, Message | Reply) else value


def _spells(text: object, value: object) -> bool:
    """Whether `text` is just the way that a file writes this number or bool."""
    is_scalar = isinstance(value, int | float)
    return is_scalar and isinstance(text, str) and text.lower() == json.dumps(value)


def _is_part_of(part: object, whole: object) -> bool:
    """Whether `whole` is a dict that has the fields of `part`, and more."""
    return isinstance(part, dict) and isinstance(whole, dict) and part.items() < whole.items()
