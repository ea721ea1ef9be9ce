"""What the providers' request formats have in common."""

import hashlib
import json
import re
import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from ..chat import ChatOptions, Request
from ..errors import ModelError
from ..messages import Message, Role, ToolCall
from ..prompt_text import has_attachment


def present(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def stops(options: ChatOptions) -> list[str] | None:
    return [options.stop] if isinstance(options.stop, str) else list(options.stop or ()) or None


def refuse_images(request: Request, *roles: Role) -> None:
    """Raise `ModelError` for an image in a turn of which the protocol carries only the text."""
    for number, message in enumerate(request.messages, 1):
        if message.role in roles and has_attachment(message):
            raise ModelError(
                f"message {number} holds an image or a file, which this provider does not take "
                f"in the {message.role} turn: put it in a user message"
            )


def wire_name(name: str) -> str:
    """A name that providers accept. The digest keeps `a.b` apart from `a_b` and `a/b`."""
    if re.fullmatch(r"[\w-]{1,64}", name, re.ASCII):
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{re.sub('[^A-Za-z0-9_-]', '_', name)[:55]}_{digest}"


def own_names(request: Request) -> Mapping[str, str]:
    """The way back from `wire_name`, for the tools on offer."""
    return {wire_name(tool.name): tool.name for tool in request.tools}


def arguments_of(call: ToolCall) -> dict[str, Any] | None:
    """A call's arguments, or `None` if the model wrote something else than a JSON object."""
    try:
        arguments = json.loads(call.arguments)
    except ValueError:
        return None
    return arguments if isinstance(arguments, dict) else None


def new_call_id() -> str:
    """An id for a call that came without one."""
    return f"call_{uuid.uuid4().hex[:24]}"


def with_call_ids(messages: Sequence[Message]) -> list[Message]:
    """Give an id to each call that has none, and to its result. They are paired in order."""
    if all(call.id for message in messages for call in message.tool_calls):
        return list(messages)
    paired: list[Message] = []
    waiting: deque[str] = deque()
    for place, message in enumerate(messages):
        changes: dict[str, Any] = {}
        if not all(call.id for call in message.tool_calls):
            waiting, calls = deque(), list(message.tool_calls)
            for number, call in enumerate(message.tool_calls):
                if not call.id:
                    waiting.append(f"call_{place}_{number}")
                    calls[number] = call.model_copy(update={"id": waiting[-1]})
            changes["tool_calls"] = calls
        elif message.role == "tool" and not message.tool_call_id and waiting:
            changes["tool_call_id"] = waiting.popleft()
        paired.append(message.model_copy(update=changes) if changes else message)
    return paired
