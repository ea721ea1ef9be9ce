"""The body of a Chat Completions request, and the ways in which services want it different."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from enum import Flag, auto
from itertools import groupby
from typing import Any

from ..chat import Request
from ..messages import Message, ToolCall
from ..openai_form import Fields, write_call, write_content, write_results
from .openai_schema import answer_format
from .wire import arguments_of, present, stops, wire_name, with_call_ids


class Quirks(Flag):
    """How a service differs from most others. An address cannot tell, as it may be a proxy's."""

    NEW_LIMIT_FIELD = auto()
    OPENAI_SCHEMAS = auto()
    NO_JSON_SCHEMA = auto()
    NEEDS_REASONING = auto()
    NEEDS_SIGNATURE = auto()
    NO_REASONING = auto()
    SHORT_CALL_IDS = auto()
    NO_IMAGES = auto()
    NO_FILES = auto()


_REASONING_FIELDS = "(reasoning_content|reasoning_details|extra_content)"
_UNKNOWN = "(unsupported|unknown|unrecognized|not permitted|not allowed)"
# What a service says when it refuses a request that overlooks its quirk.
_SIGNS = {
    Quirks.NEW_LIMIT_FIELD: r"use \W*max_completion_tokens|max_tokens\W* is not supported",
    Quirks.NO_JSON_SCHEMA: (
        r"response_format type is unavailable|json_schema\W* is not supported"
        r"|unknown variant \W*json_schema"
    ),
    Quirks.NEEDS_REASONING: r"reasoning_content.*passed back|missing \W*reasoning_content",
    Quirks.NEEDS_SIGNATURE: r"missing a \W*thought_signature",
    Quirks.NO_REASONING: f"{_REASONING_FIELDS}.{{0,40}}{_UNKNOWN}|{_UNKNOWN}.*{_REASONING_FIELDS}",
    Quirks.SHORT_CALL_IDS: r"id\W*string too long",
    Quirks.NO_IMAGES: (
        r"unknown variant \W*image_url|image_url is only supported|image input"
        r"|not support (multimodal|image)"
    ),
    Quirks.NO_FILES: (
        r"unknown variant \W*file|content part type\W*file|unsupported content\[\]\.type"
        r"|invalid message format|not support file"
    ),
}
_LONGEST_ID = 40
# Gemini documents this signature for the calls that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def quirks_in(error: str) -> Quirks:
    """The quirks that the words of an error point to."""
    found = Quirks(0)
    for quirk, sign in _SIGNS.items():
        if re.search(sign, error, re.IGNORECASE):
            found |= quirk
    return found


def body_of(request: Request, quirks: Quirks) -> dict[str, Any]:
    """The arguments of the SDK's `create`."""
    options, shape, messages = request.options, request.shape, with_call_ids(request.messages)
    form: dict[str, Any] | None = None
    if shape and Quirks.NO_JSON_SCHEMA in quirks:
        form, messages = {"type": "json_object"}, _instructed(messages, shape.instruction)
    elif shape:
        schema = answer_format(shape, at_openai=Quirks.OPENAI_SCHEMAS in quirks)
        form = {"type": "json_schema", "json_schema": schema}
    # The old field comes first, since a server that lacks the new one ignores it in silence.
    limit = "max_completion_tokens" if Quirks.NEW_LIMIT_FIELD in quirks else "max_tokens"
    return present(
        model=request.model,
        messages=list(_turns(messages, quirks)),
        response_format=form,
        temperature=options.temperature,
        top_p=options.top_p,
        stop=stops(options),
        seed=options.seed,
        reasoning_effort=options.reasoning_effort,
        extra_body=dict(options.extra_body or {}) or None,
        **{limit: options.max_tokens},
        **_tool_fields(request),
    )


def _tool_fields(request: Request) -> dict[str, Any]:
    if not request.tools:  # The options for tools are refused without any.
        return {}
    choice: object = (name := request.options.tool_choice)
    if name and name not in ("auto", "none", "required"):
        choice = {"type": "function", "function": {"name": wire_name(name)}}
    functions = [
        {"name": wire_name(t.name), "description": t.description, "parameters": t.parameters}
        for t in request.tools
    ]
    return {
        "tools": [{"type": "function", "function": function} for function in functions],
        "tool_choice": choice,
        "parallel_tool_calls": request.options.parallel_tool_calls,
    }


def _instructed(messages: list[Message], instruction: str) -> list[Message]:
    """Add to the system prompt. Some chat templates take only one."""
    if messages and messages[0].role == "system":
        return [Message.system(f"{messages[0].text}\n\n{instruction}"), *messages[1:]]
    return [Message.system(instruction), *messages]


def _turns(messages: Sequence[Message], quirks: Quirks) -> Iterator[dict[str, Any]]:
    for are_results, run in groupby(messages, lambda message: message.role == "tool"):
        if are_results:
            results = ((_call_id(each.tool_call_id, quirks), _content(each)) for each in run)
            yield from write_results(results, lambda part: _is_left_out(part, quirks))
        else:
            yield from (_turn(message, quirks) for message in run)


def has_left_out(request: Request, quirks: Quirks) -> bool:
    """Whether the body lacks an image or a file of a tool's result."""
    results = (message for message in request.messages if message.role == "tool")
    contents = (content for content in map(_content, results) if not isinstance(content, str))
    return any(_is_left_out(part, quirks) for content in contents for part in content)


def _is_left_out(part: Fields, quirks: Quirks) -> bool:
    if "text" in part:
        return False
    return (Quirks.NO_FILES if "filename" in part else Quirks.NO_IMAGES) in quirks


def _content(message: Message) -> str | list[Fields]:
    content = message.content
    return content if isinstance(content, str) else [part.model_dump() for part in content]


def _turn(message: Message, quirks: Quirks) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": write_content(_content(message))}
    if message.role != "assistant":
        return turn
    calls = [_call(call, quirks) for call in message.tool_calls]
    if calls and Quirks.NEEDS_SIGNATURE in quirks:
        calls[0].setdefault("extra_content", _UNSIGNED)  # Only a turn's first call is signed.
    if Quirks.NO_REASONING not in quirks:
        if (details := message.provider_data.get("reasoning_details")) is not None:
            turn["reasoning_details"] = details
        if message.provider_data.get("reasoning_content"):
            turn["reasoning_content"] = message.reasoning
    if Quirks.NEEDS_REASONING in quirks:
        turn.setdefault("reasoning_content", "")
    if calls:
        turn["tool_calls"] = calls
    return turn


def _call(call: ToolCall, quirks: Quirks) -> dict[str, Any]:
    # A server that parses old calls for its template refuses broken JSON.
    arguments = "{}" if arguments_of(call) is None else call.arguments
    extra = None if Quirks.NO_REASONING in quirks else call.provider_data.get("extra_content")
    written = write_call(_call_id(call.id, quirks), wire_name(call.name), arguments)
    return written | present(extra_content=extra)


def _call_id(id: str | None, quirks: Quirks) -> str | None:
    if id and len(id) > _LONGEST_ID and Quirks.SHORT_CALL_IDS in quirks:
        return hashlib.sha256(id.encode(errors="replace")).hexdigest()[:_LONGEST_ID]
    return id
