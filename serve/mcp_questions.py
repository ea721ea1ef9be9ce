"""A pause as a question to an MCP client, and the client's reply as an answer."""

import json

from mcp import types

from ..compose import Interrupt
from .graphs import interrupt_json, is_approval
from .mcp_schemas import Form

_APPROVE = {"type": "boolean", "title": "Approve"}
_NO_FIELDS = {"type": "object", "properties": {}}


class Question:
    """One open interrupt. It must take no answer, or have a schema."""

    def __init__(self, interrupt: Interrupt) -> None:
        self._interrupt = interrupt
        schema = interrupt.schema
        self._is_approval = is_approval(interrupt)
        if self._is_approval:
            schema = _APPROVE
        self._form = None if schema is None else Form(schema or {"type": "string"})

    def request(self, problem: str) -> types.ElicitRequestFormParams:
        """Return what the client is to show. `problem` is what was wrong with its last answer."""
        return types.ElicitRequestFormParams(
            message=f"{problem}\n\n{self._text()}" if problem else self._text(),
            requested_schema=self._form.schema if self._form else _NO_FIELDS,
        )

    def answer(self, reply: types.ElicitResult) -> str:
        """Return the answer in an accepted reply as JSON text, or raise a `Refusal`."""
        return self._form.answer(reply.content or {}) if self._form else "null"

    def _text(self) -> str:
        payload = self._interrupt.payload
        if not self._interrupt.takes_answer:
            return f"The run is paused at {' > '.join(map(str, self._interrupt.path))}. Go on?"
        if self._is_approval:
            return f"Run the tool {payload.name} with {payload.arguments}?"
        return as_text(interrupt_json(self._interrupt)["payload"])


def as_text(value: object) -> str:
    """Return text as it is, and any other JSON value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
