"""A graph as its clients see it: its schemas, and its values as JSON."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property, lru_cache
from types import new_class
from typing import Any, Literal

from pydantic import JsonValue, PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic_core import to_jsonable_python
from typing_extensions import is_typeddict

from ..components import Message, ToolCall
from ..compose import GraphDescription, Interrupt, RunError, Runnable, Snapshot
from ..compose.internal import change_types, has_store, validate_json
from .errors import Refusal, refusal_for
from .inputs import bad_input, check_input, invalid

# A name is also a part of a path, the name of an MCP tool, and the id of a model.
_NAME = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_PATH_FORMATS = "path", "file-path", "directory-path"
_MESSAGE_KEYS = frozenset(Message.model_fields)
_CALL_KEYS = frozenset(ToolCall.model_fields)
TOOL_FAILED = "The tool call failed."


class ServedGraph:
    """A `Runnable` under the name by which clients call it.

    `output_type` is `Any` where JSON Schema cannot describe what the graph declares.
    """

    def __init__(self, name: str, app: Runnable[Any, Any]) -> None:
        _check_entry(name, app)
        self.name = name
        self.app = app
        self.is_stored = has_store(app)
        described = app.describe()
        self.description = _description(described)
        try:
            self._input = TypeAdapter[Any](app.input_type)
            self.input_schema = self._input.json_schema()
        except PydanticUserError as error:
            raise TypeError(
                f"cannot serve {name!r}: JSON cannot give its input, {described.input_type}; "
                "start the graph with a node that takes plain data and makes that value"
            ) from error
        if holds_path(self.input_schema):
            raise TypeError(
                f"cannot serve {name!r}: its input holds a path, with which a client could name "
                "any file of the server; take a str, and look up the file in a node"
            )
        self.output_type: Any = _output_type(app.output_type, described)
        try:
            self.output_schema = schema_of(self.output_type, "serialization")
        except PydanticUserError:  # Its values may still be JSON, as those of a NumPy array are.
            self.output_type, self.output_schema = Any, {}

    def parse_input(self, data: JsonValue) -> Any:
        """Validate `data` as JSON into the graph's input type, or raise a 422 `Refusal`."""
        return _parse(self._input, data, "input")

    def parse_update(self, changes: Mapping[str, JsonValue]) -> dict[str, Any]:
        """Validate changes to the state, each into its field's type, or raise a 422 `Refusal`."""
        parsed = {}
        for name, change in changes.items():
            place = f"resume.update.{name:.80}"
            if name not in self._changes:
                raise bad_input(f"{place}: the state has no such field that a client can set")
            parsed[name] = _parse(self._changes[name], change, place)
        return parsed

    async def find_thread(self, stored_id: str) -> Snapshot | None:
        """The thread as it is now, or `None` if the store has none with this id."""
        try:
            return await self.app.threads.get(stored_id)
        except RunError as error:
            if error.code != "UNKNOWN_THREAD":
                raise
            return None

    @cached_property
    def _changes(self) -> dict[str, TypeAdapter[Any]]:
        adapters = {}
        for name, annotation in change_types(self.app).items():
            with suppress(PydanticUserError):
                if not holds_path(schema_of(annotation, "validation")):
                    adapters[name] = TypeAdapter[Any](annotation)
        return adapters


def _parse(adapter: TypeAdapter[Any], data: JsonValue, place: str) -> Any:
    try:
        value = validate_json(adapter, text := json.dumps(data))
        check_input(value, place)
        if _is_lazy(adapter):  # The check has used up its iterators.
            value = validate_json(adapter, text)
    except ValidationError as error:
        raise invalid(error, place) from None
    except Refusal:
        raise
    except Exception as error:  # One of the user's own validators has a fault.
        raise refusal_for(error) from error
    return value


@lru_cache(maxsize=1024)
def _is_lazy(adapter: TypeAdapter[Any]) -> bool:
    """Whether its type holds an `Iterable`, whose items pydantic validates as they are read."""
    return any(part.get("type") == "generator" for part in objects_in(adapter.core_schema))


def holds_path(schema: dict[str, Any]) -> bool:
    """Whether a value of this schema could name a file of the server."""
    return any(part.get("format") in _PATH_FORMATS for part in objects_in(schema))


def schema_of(annotation: Any, mode: Literal["validation", "serialization"]) -> dict[str, Any]:
    return TypeAdapter[Any](annotation).json_schema(mode=mode)


def _check_entry(name: object, app: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(
            f"cannot serve a graph under the name {name!r:.140}; use 1 to 128 ASCII letters, "
            "digits, '_', '-' and '.', and do not start with '-' or '.'"
        )
    if not isinstance(app, Runnable):
        raise TypeError(
            f"cannot serve {name!r}: it is {app!r:.80}, and not a Runnable; "
            "call compile() on a builder, or runnable() on a function"
        )


def _output_type(declared: Any, graph: GraphDescription) -> Any:
    """A state that is a `TypedDict` lacks the fields that no node has written, whatever it says."""
    if not (is_typeddict(declared) and _has_state(graph, graph.output_type)):
        return declared
    optional = with_config(json_schema_extra=lambda schema: schema.pop("required", None))
    return optional(new_class(f"Partial{declared.__name__}", (declared,)))


def _has_state(graph: GraphDescription, state_type: str) -> bool:
    inner = (node.graph for node in graph.nodes if node.graph)
    return graph.state_type == state_type or any(_has_state(each, state_type) for each in inner)


def _description(graph: GraphDescription) -> str:
    """The docstring of a lone function or component, or else the graph's types."""
    doc = graph.nodes[1].doc if graph.kind == "node" else None
    return doc or f"Takes {graph.input_type} and gives {graph.output_type}."


def to_json(value: object, *, lenient: bool = False) -> JsonValue:
    """Convert a graph's value to what a client may see of it.

    Messages lose their provider data, and a failed tool result loses its text, which may be that
    of an exception. What JSON cannot hold raises a 500 `Refusal`. With `lenient`, which is for
    what is only looked at, such a part is `None` instead. `bytes` are UTF-8, as in an input.
    """
    try:
        return _converted(value, lenient)
    except Exception as error:  # The user's own serializers run in there.
        if not lenient:
            problem = f"a {type(value).__name__} is not JSON: {error}"
            raise refusal_for(_NotJson(problem)) from error
    # One field, such as the bytes of an image, must not hide the rest of a state.
    parts = _fields_of(value)
    return None if parts is None else {key: _or_none(part) for key, part in parts.items()}


def _or_none(value: object) -> JsonValue:
    with suppress(Exception):
        return _converted(value, lenient=True)
    return None


def _fields_of(value: Any) -> dict[str, object] | None:
    """The fields of a dict or a dataclass. A model has its own rules for what it shows."""
    if isinstance(value, Mapping):
        return {key: part for key, part in value.items() if isinstance(key, str)}
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return None


def _converted(value: object, lenient: bool) -> JsonValue:
    fallback = _listed_or_none if lenient else _listed
    plain = to_jsonable_python(value, fallback=fallback)
    text = json.dumps(plain, ensure_ascii=False, allow_nan=lenient)
    text.encode()  # A lone surrogate fails here, and not in the middle of a reply.
    if lenient:
        plain = json.loads(text, parse_constant=lambda _: None)
    if '"provider_data"' in text:
        for part in objects_in(plain):
            _withhold(part)
    shown: JsonValue = plain
    return shown


class _NotJson(Exception):
    """A graph gave a value that cannot be sent."""


def _listed(value: Any) -> object:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}; return plain data or a model")
    return value.tolist()


def _listed_or_none(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else None


def _withhold(part: dict[str, Any]) -> None:
    """Messages are known by their keys, as one may lie in any class, or be dumped already."""
    is_message = part.keys() >= _MESSAGE_KEYS
    if is_message or part.keys() >= _CALL_KEYS:
        part["provider_data"] = {}
    if is_message and part["role"] == "tool" and part["is_error"]:
        part["content"] = TOOL_FAILED


def objects_in(data: object) -> Iterator[dict[str, Any]]:
    """Every object in some JSON, at any depth."""
    waiting = [data]
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict):
            yield part
            waiting += part.values()
        elif isinstance(part, list):
            waiting += part


def is_approval(interrupt: Interrupt) -> bool:
    """Whether this is the question of a tool with `approve=`."""
    return isinstance(interrupt.payload, ToolCall) and interrupt.expect == "bool | str | ToolCall"


def interrupt_json(interrupt: Interrupt) -> dict[str, JsonValue]:
    """An open question. Its `schema` is `None` if it takes no answer that JSON can give."""
    return {
        "id": interrupt.id,
        "path": [*interrupt.path],
        "payload": to_json(interrupt.payload, lenient=True),
        "schema": interrupt.schema,
    }
