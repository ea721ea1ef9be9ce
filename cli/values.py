"""Between the text of a command line and a graph's values."""

import json
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic_core import to_json

from ..compose import Runnable
from ..compose.control import NO_ANSWER
from .messages import UsageError


def parse_input(app: Runnable[Any, Any], text: str) -> object:
    """Text as it is, or JSON validated into the graph's input type."""
    try:
        adapter = TypeAdapter[Any](_input_type(app))
    except PydanticUserError as error:
        raise UsageError(f"{app!r} takes a value that JSON cannot give") from error
    try:
        return text if app.input_type is str else adapter.validate_json(text)
    except ValidationError as error:
        faults = error.errors()
    # A faulty JSON object or list must not pass as text, but `42` may.
    if faults[0]["type"] == "json_invalid" or not text.lstrip().startswith(("{", "[")):
        try:  # a path, a date, or a union with text in it
            return adapter.validate_python(text)
        except ValidationError:
            pass
    lines = (f"{'.'.join(map(str, ['INPUT', *each['loc']]))}: {each['msg']}" for each in faults[:8])
    raise UsageError("\n  ".join([f"INPUT must be JSON for {app._node.intake.type}", *lines]))


def _input_type(app: Runnable[Any, Any]) -> Any:
    """A misspelt field of a state must not vanish."""
    schema, wanted = app._node.intake.schema, app.input_type
    return with_config({"extra": "forbid"})(wanted) if schema and schema.is_dict else wanted


def as_json(value: object, indent: int | None = None) -> str:
    return to_json(value, indent=indent, fallback=repr, bytes_mode="base64").decode()


def parse_option(option: str, text: str | None) -> object:
    try:
        return NO_ANSWER if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        example = """true, 3 or '"some text"'"""
        raise UsageError(f"{option} is not JSON ({error}); write it as {example}") from None
