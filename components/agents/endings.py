"""The ways in which an agent may end, as its `output=` lists them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar, Union

from pydantic import BaseModel, ConfigDict, ValidationError

from ...compose import Context
from ..hints import adapter_of, members
from ..messages import Message
from ..replies import Reply
from ..structured import is_record, refuse_value
from ..tools import Tool

T = TypeVar("T")


class Outcome(BaseModel, Generic[T]):
    """In an agent's `output=`: a value, with what the agent added to the conversation."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    value: T
    messages: list[Message]


class Endings:
    """Each record class has a hand-off, which is a tool. `type` is the union of all the values."""

    def __init__(self, output: Any) -> None:
        refuse_value(output, "output=")
        self.allows_reply = Reply in members(output)
        self._outcomes: dict[Any, type[Outcome[Any]] | None] = {}  # by the type of the value
        for member in members(output):
            self._add(member)
        self.needs_messages = self.allows_reply or any(self._outcomes.values())
        self.type: Any = Union[*self._outcomes] if self.needs_messages else output
        self._classes = {_tool_name(cls): cls for cls in self._outcomes if is_record(cls)}
        self._adapters = {kind: adapter_of(kind) for kind in self._outcomes}
        if self.allows_reply and (odd := [k for k in self._outcomes if not is_record(k)]):
            raise TypeError(
                f"output= has {odd[0]!r} beside Reply, so the model could never choose it: "
                "make it the field of a pydantic model or a dataclass"
            )
        if len(self._classes) < sum(map(is_record, self._outcomes)):
            raise TypeError("output= has two classes of one name: rename one, as the model sees it")

    def tools_for(self, *models: object) -> list[Tool]:
        """The hand-offs. Models that take no tools get none, and their answer is converted."""
        if all(hasattr(model, "with_tools") for model in models):
            return [self._hand_off(name, cls) for name, cls in self._classes.items()]
        if self.allows_reply:
            raise TypeError("output= has classes beside Reply, so the model needs with_tools")
        return []

    def _add(self, member: Any) -> None:
        if member is Outcome:
            raise TypeError("output= has a bare Outcome: give its type, as in Outcome[Refund]")
        is_outcome = isinstance(member, type) and issubclass(member, Outcome)
        held = members(member.model_fields["value"].annotation) if is_outcome else [member]
        for kind in held if member is not Reply else ():
            if kind in self._outcomes:
                raise TypeError(f"output= has {kind!r} twice: keep it alone or in one Outcome")
            self._outcomes[kind] = member if is_outcome else None

    def _hand_off(self, name: str, cls: type) -> Tool:
        async def accept(value: object, ctx: Context) -> str:
            return "Handed off."

        schema = self._adapters[cls].json_schema()
        if "$ref" in schema:  # a class that holds itself, but providers want an object at the root
            schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
        about = f"{schema.pop('description', '')}\n\nCalling this ends your turn.".strip()
        return Tool(name, about, schema, accept, self._adapters[cls])

    def taken(self, asker: Message, results: Sequence[Message]) -> list[int]:
        """The numbers of a turn's calls that are hand-offs, and have succeeded."""
        pairs = enumerate(zip(asker.tool_calls, results, strict=True))
        return [n for n, (call, got) in pairs if call.name in self._classes and not got.is_error]

    def handed_off(self, name: str, arguments: str, messages: list[Message]) -> Any:
        """What the agent gives for a call of the hand-off with that name."""
        cls = self._classes[name]
        value = self._adapters[cls].validate_json(arguments.strip() or "{}")
        return self._given(cls, value, messages)

    def converted(self, value: Any, messages: list[Message]) -> Any:
        """What the agent gives for a value of `type`."""
        kinds = sorted(self._outcomes, key=lambda kind: kind is not type(value))
        for kind in kinds if self.needs_messages else ():
            with suppress(ValidationError):
                if kind is not type(value):
                    self._adapters[kind].validate_python(value, strict=True)
                return self._given(kind, value, messages)
        return value

    def _given(self, kind: Any, value: Any, messages: list[Message]) -> Any:
        outcome = self._outcomes[kind]
        return outcome.model_construct(value=value, messages=messages) if outcome else value


def _tool_name(cls: type) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", cls.__name__).rstrip("_")[:64] or "_"
