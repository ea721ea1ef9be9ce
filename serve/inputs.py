"""What a client sends: reading a body, and refusing the values that it may not give."""

import json
import math
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel, JsonValue, ValidationError
from pydantic_core import from_json

from ..components import FilePart, ImagePart, Message, ToolCall
from .errors import Fault, Refusal

Body = TypeVar("Body", bound=BaseModel)
_MOST_FAULTS = 8
_MOST_LISTED = 100
_UNION_MEMBER = re.compile(r"[a-z-]+\[.*\]")  # pydantic's name for one, such as "list[str]"


def bad_input(message: str) -> Refusal:
    """A 422. Its text may quote a key of the client's, which need not be valid Unicode."""
    return Refusal(422, "BAD_INPUT", message.encode(errors="backslashreplace").decode())


def invalid(error: ValidationError, *place: str) -> Refusal:
    """A 422 that names the first few faulty fields, and repeats none of their values."""
    return invalid_fields(error.errors(include_url=False, include_input=False), *place)


def invalid_fields(faults: Any, *place: str) -> Refusal:
    """As `invalid`, for a list of pydantic's error details."""
    lines = [
        f"{_field([*place, *fault['loc']]):.200}: {fault['msg']:.300}"
        for fault in faults[:_MOST_FAULTS]
    ]
    if len(faults) > _MOST_FAULTS:
        lines.append(f"and {len(faults) - _MOST_FAULTS} more")
    refusal = bad_input("; ".join(lines))
    refusal.faults = [Fault((*place, *each["loc"]), each["msg"]) for each in faults[:_MOST_LISTED]]
    return refusal


def _field(steps: list[object]) -> str:
    names = (name for name in map(str, steps) if not _UNION_MEMBER.fullmatch(name))
    return ".".join(names) or "the body"


async def read_json(request: Request) -> JsonValue:
    """The request's body, or a 422 `Refusal` if it is not standard JSON in UTF-8."""
    # A page of another site can post any other type with the user's cookies, and without asking.
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/json":
        raise bad_input("the body must be JSON, with the header Content-Type: application/json")
    body = await request.body()
    try:
        # Unlike Python's parser, this one refuses lone surrogates, and nesting past 200 levels.
        data: JsonValue = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise bad_input(f"the body is not JSON in UTF-8: {error}") from None
    try:
        json.dumps(data, allow_nan=False)
    except ValueError:  # A number such as 1e999 was read as infinity.
        raise bad_input("the body has a number that is too large; send it as text") from None
    return data


async def read_body(request: Request, model: type[Body]) -> Body:
    """The request's body as a `model`, or a 422 `Refusal` that names the field."""
    data = await read_json(request)
    if not isinstance(data, dict):
        raise bad_input("the body must be a JSON object")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise invalid(error) from None


def check_input(value: object, place: str) -> None:
    """Raise a 422 `Refusal` if a client's value, at any depth, is one that it may not give.

    A model's server fetches the address in an image or a file, and it may be on this machine or
    network. Provider data goes to that server as it is, so it could hold such an address too.
    """
    if isinstance(value, str | int | None):
        return
    if isinstance(value, float) and not math.isfinite(value):
        raise bad_input(f"{place}: Input should be a finite number")
    if isinstance(value, ImagePart | FilePart) and not value.url.startswith("data:"):
        raise bad_input(f"{place}.url: an address is not fetched; send the content as a data: URL")
    if isinstance(value, Message | ToolCall) and value.provider_data:
        raise bad_input(f"{place}.provider_data: a client cannot set this; leave it out")
    for key, part in _parts(value):
        if not isinstance(part, str | int | None):
            check_input(part, f"{place}.{key!s:.40}")


def _parts(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset | deque | Iterator):
        return enumerate(value)
    # A default is the program's own choice.
    if isinstance(value, BaseModel):
        return ((name, getattr(value, name)) for name in value.model_fields_set)
    if is_dataclass(value):
        given = ((field, getattr(value, field.name, None)) for field in fields(value))
        return ((field.name, part) for field, part in given if part is not field.default)
    return ()
