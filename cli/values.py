"""Between the text of a command line and a graph's values."""

import io
import json
import re
import sys
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from ..components import LoadError
from ..components.internal import MEANT_AS_JSON, unique_keys
from ..compose import Runnable
from ..compose.internal import NO_ANSWER, validate_json
from .messages import UsageError


def read_input(argument: str) -> str:
    """The text of INPUT, which for `-` is standard input."""
    text = argument
    if argument == "-":
        try:
            text = _standard_input()
        except UnicodeError as error:
            raise _not_text(str(error)) from None
    # Python passes on a byte of an argument that it could not decode as a surrogate.
    if odd := re.search("[\0\ud800-\udfff]", text):
        raise _not_text(f"character {odd.start() + 1} is {odd[0]!a}")
    return text.removeprefix("\ufeff")


def _standard_input() -> str:
    if not isinstance(sys.stdin, io.TextIOWrapper):  # as in a notebook
        return sys.stdin.read()
    data = sys.stdin.buffer.read()
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()


def _not_text(cause: str) -> UsageError:
    return UsageError(f"INPUT is not text in UTF-8 or UTF-16 ({cause}); save it as UTF-8")


def parse_input(app: Runnable[Any, Any], text: str) -> object:
    """Text as it is, or JSON validated into the graph's input type."""
    if app.input_type is str:
        return text
    try:
        adapter = TypeAdapter[Any](app.input_type)
    except PydanticUserError as error:
        raise UsageError(f"{app!r} takes a value that JSON cannot give") from error
    try:
        value = validate_json(adapter, text)
    except ValidationError as error:
        faults = error.errors()
    else:
        _load_json(text)  # pydantic lets a repeated key pass
        return value
    # A faulty JSON object or list must not pass as text, but `42` may.
    is_json = faults[0]["type"] != "json_invalid"
    if not (text.lstrip().startswith(("{", "[")) if is_json else MEANT_AS_JSON.match(text)):
        with suppress(ValidationError):  # a path, a date, or a union with text in it
            return adapter.validate_python(text.removesuffix("\n"))
    lines = (f"{'.'.join(map(str, ['INPUT', *each['loc']]))}: {each['msg']}" for each in faults[:8])
    raise UsageError("\n  ".join([f"INPUT must be JSON for {app.describe().input_type}", *lines]))


def _load_json(text: str) -> object:
    """As `json.loads`, but a key that is given twice is a `UsageError`."""
    try:
        return json.loads(text, object_pairs_hook=unique_keys)
    except LoadError as error:
        raise UsageError(str(error)) from None


def as_json(value: object, indent: int | None = None) -> str:
    return to_json(value, indent=indent, fallback=_plain, bytes_mode="base64").decode()


def _plain(value: Any) -> object:
    """The repr of a NumPy array would leave out most of its numbers."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def parse_option(option: str, text: str | None) -> object:
    try:
        return NO_ANSWER if text is None else _load_json(text)
    except (ValueError, RecursionError) as error:
        example = """true, 3 or '"some text"'"""
        raise UsageError(f"{option} is not JSON ({error}); write it as {example}") from None
