"""From a model's JSON to a validated value of the user's type."""

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any, Union

from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic_core import from_json
from typing_extensions import is_typeddict

from ..compose import Context
from .cutoffs import check_complete, early_end, is_declined
from .errors import ModelError
from .hints import adapter_of, any_typed_dict, faults, members
from .messages import Message, conversation

_FENCED = re.compile(r"\A```(?:json)?(.*)```\Z", re.DOTALL)


class Shape:
    """A type, as the JSON Schema that providers take, and the way back from an answer.

    The root of `schema` is an object. It is `strict` if a provider can enforce it, which takes
    closed objects and a type on every value.
    """

    def __init__(self, output: Any) -> None:
        refuse_value(output, "structured")
        self.type = output
        self.name = output.__name__ if isinstance(output, type) else str(output)
        try:
            self._adapter = adapter_of(output)
            self.schema = self._adapter.json_schema()
        except PydanticUserError as error:
            raise TypeError(
                f"a model cannot write {self.name} as JSON: use a pydantic model, dataclass, "
                "TypedDict, Literal, or a union or list of these"
            ) from error
        options = members(output) if members(output)[1:] else ()
        records = {member.__name__: member for member in options if is_record(member)}
        # Two classes may have the same fields, so each goes under its name.
        self._named = {name: adapter_of(record) for name, record in records.items()}
        self._wrapped = "properties" not in self.schema
        if self._wrapped:
            choices = [_holding(name, record) for name, record in records.items()]
            choices += [member for member in options if member not in records.values()]
            wrapper = _holding("value", Union[*choices] if choices else output)
            self.schema = wrapper.model_json_schema()
        parts = list(_parts(self.schema))
        self.strict = all(map(_is_closed, parts))
        if self.strict:
            for part in parts:
                _tighten(part)

    @property
    def instruction(self) -> str:
        """For the prompt of a model that cannot be held to the schema."""
        return f"Answer with JSON alone, in this schema: {json.dumps(self.schema)}"

    def read(self, text: str, *, plain: bool) -> Any:
        """The value in an answer, else `ValueError`. A `plain` answer lacks the wrapper."""
        try:
            data = from_json(_FENCED.sub(r"\1", text.strip()))
        except ValueError as error:
            raise ValueError(f"it is not JSON ({error})") from None
        adapter, data = self.unwrap(data, plain=plain)
        try:
            return adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            raise ValueError(faults(error, "it")) from None

    def unwrap(self, data: Any, *, plain: bool) -> tuple[TypeAdapter[Any], Any]:
        """What validates the value in an answer's JSON, and that value."""
        if self._wrapped and not plain and _only_key(data) == "value":
            data = data["value"]
        if (name := _only_key(data)) in self._named:
            return self._named[name], data[name]
        return self._adapter, data


def is_record(member: object) -> bool:
    return isinstance(member, type) and (
        issubclass(member, BaseModel) or is_dataclass(member) or is_typeddict(member)
    )


def refuse_value(output: object, who: str) -> None:
    """Raise `TypeError` for a value in place of a type. pydantic would take a dict for a schema."""
    if is_record(type(output)):
        fix = f"pass its class, {type(output).__name__}"
    elif isinstance(output, str | int | float | list | tuple | set | dict):
        fix = "pass a class such as a pydantic model, list[A] for several, or A | B for a choice"
    else:
        return
    raise TypeError(f"{who} takes a type, not the value {output!r:.60}: {fix}")


def _holding(key: str, value: Any) -> type[BaseModel]:
    with any_typed_dict():
        return create_model(f"{key}_holder", held=(value, Field(alias=key)))


def _only_key(data: object) -> str:
    return next(iter(data)) if isinstance(data, dict) and len(data) == 1 else ""


def _parts(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield schema
    inner = [*schema.get("$defs", {}).values(), *schema.get("properties", {}).values()]
    inner += [*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items")]
    for part in inner:
        if isinstance(part, dict):
            yield from _parts(part)


def _is_closed(part: dict[str, Any]) -> bool:
    if part.get("type") == "object":
        return "properties" in part and not part.get("additionalProperties")
    typed = part.keys() & {"type", "$ref", "anyOf", "oneOf", "enum", "const"}
    return bool(typed) and not part.keys() & {"prefixItems", "uniqueItems"}


def _tighten(part: dict[str, Any]) -> None:
    """Rewrite a part for strict mode: every field required, and no keyword that it refuses."""
    if "properties" in part:
        part.update(required=list(part["properties"]), additionalProperties=False)
    if "default" in part:
        default = f"Default: {json.dumps(part.pop('default'))}"
        part["description"] = f"{part.get('description', '')} {default}".strip()
    if "oneOf" in part:
        part["anyOf"] = part.pop("oneOf")
        part.pop("discriminator", None)
    if "$ref" in part and len(part) > 1:
        part["anyOf"] = [{"$ref": part.pop("$ref")}]


class Asker:
    """The node that asks until an answer validates."""

    def __init__(
        self,
        ask: Callable[[list[Message], Context], Awaitable[Message]],
        shape: Shape,
        attempts: int,
        plain: bool,
    ) -> None:
        self._ask, self._shape, self._attempts, self._plain = ask, shape, attempts, plain
        self.output_type = shape.type

    async def invoke(self, messages: Sequence[Message] | str, ctx: Context) -> Any:
        asked = conversation(messages)
        for _ in range(self._attempts):
            reply = await self._ask(asked, ctx)
            if is_declined(reply):
                check_complete(reply)
            try:
                value = self._shape.read(reply.text, plain=self._plain)
            except ValueError as error:
                fault = str(error)
            else:
                check_complete(reply)
                # Half of a number is valid too, so not even the user's own limit may cut one.
                if not (early_end(reply) and reply.text[-1:].isdigit()):
                    return value
                fault = "its number may be incomplete"
            complaint = f"That answer is not valid: {fault}. Answer again, with the JSON alone."
            asked = [*asked, Message.assistant(reply.text), Message.user(complaint)]
        advice = "describe the fields in the prompt, raise attempts=, or use a stronger model"
        if end := early_end(reply):
            advice = f"it {end.cause}, so {end.fix}"
        raise ModelError(
            f"the model gave no valid {self._shape.name} (attempts={self._attempts}). "
            f"Its last answer, {reply.text[:200]!r}, failed as {fault}; {advice}"
        )
