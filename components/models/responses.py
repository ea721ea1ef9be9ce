"""OpenAI's Responses protocol, without storage at the server."""

import hashlib
import importlib
import json
import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import anyio.to_thread

from ...compose import concat
from ..chat import ChatOptions, Request
from ..messages import ImagePart, Message, Part, TextPart, ToolCall, Usage
from .openai_schema import answer_format
from .remote import Server
from .wire import (
    arguments_of,
    new_call_id,
    own_names,
    present,
    refuse_images,
    stops,
    wire_name,
    with_call_ids,
)

Item = dict[str, Any]

_LEAST_MAX_TOKENS = 16
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}


def takes(options: ChatOptions) -> bool:
    """Whether OpenAI can honour these options through this protocol."""
    has_room = options.max_tokens is None or options.max_tokens >= _LEAST_MAX_TOKENS
    return has_room and not _lacking(options)


def _lacking(options: ChatOptions) -> list[str]:
    return list(present(stop=stops(options), seed=options.seed))


class Responses:
    """Asks `server` through the Responses API."""

    # Left out of a cache's key.
    _unkeyed: ClassVar[tuple[str, ...]] = ("_is_imported",)

    def __init__(self, server: Server) -> None:
        self._server, self._is_imported = server, False

    async def _prepare(self, request: Request, **more: Any) -> Callable[[], Awaitable[Any]]:
        """A function that sends the request."""
        client = await self._server.client()
        if not self._is_imported:  # The SDK would import this on first use, and block the loop.
            await anyio.to_thread.run_sync(importlib.import_module, "openai.resources.responses")
            self._is_imported = True
        return partial(_create, client, _body(request, at_openai=self._server.is_provider()) | more)

    async def answer(self, request: Request) -> Message:
        start = await self._prepare(request)
        with self._server.explained("a response"):
            response = self._server.checked(await start())
            return _Reader(self._server, request).finish(response.to_dict(warnings=False))

    async def chunks(self, request: Request) -> AsyncGenerator[Message, None]:
        start, read = await self._prepare(request, stream=True), _Reader(self._server, request).read
        async with aclosing(self._server.streamed(start, read)) as chunks:
            async for chunk in chunks:
                yield chunk


async def _create(client: Any, body: dict[str, Any]) -> Any:
    """Send a request, and if it is refused, once more without the reasoning of earlier turns.

    Only the organisation that reasoning was encrypted for can read it, and servers differ in
    how they say so.
    """
    from openai import BadRequestError

    try:
        return await client.responses.create(**body)
    except BadRequestError:
        items = [item for item in body["input"] if item["type"] != "reasoning"]
        if len(items) == len(body["input"]):
            raise
    return await client.responses.create(**body | {"input": items})


def _body(request: Request, *, at_openai: bool) -> dict[str, Any]:
    refuse_images(request, "assistant")
    options, shape, effort = request.options, request.shape, request.options.reasoning_effort
    for name in _lacking(options):
        said = f'OpenAIChat ignores {name}, which the Responses API lacks: pass api="chat"'
        warnings.warn(said, stacklevel=1)
    # llama.cpp ignores the format without a word, so other servers are shown the schema too.
    lead = [Message.system(shape.instruction)] if shape and not at_openai else []
    body = present(
        model=request.model,
        input=[
            item for message in lead + with_call_ids(request.messages) for item in _items(message)
        ],
        store=False,
        # OpenAI sends this unasked, and a model that does not reason refuses to be asked.
        include=None if effort in (None, "none") else ["reasoning.encrypted_content"],
        reasoning=effort and {"effort": effort},
        text=shape
        and {"format": {"type": "json_schema", **answer_format(shape, at_openai=at_openai)}},
        temperature=options.temperature,
        top_p=options.top_p,
        max_output_tokens=options.max_tokens,
        **_tools(request),
    )
    extra = dict(options.extra_body or {})
    for name in ("reasoning", "text"):  # A summary or a verbosity must not displace our settings.
        if name in body and isinstance(extra.get(name), Mapping):
            extra[name] = {**body[name], **extra[name]}
    return body | present(extra_body=extra or None)


def _tools(request: Request) -> dict[str, Any]:
    if not request.tools:
        return {}
    choice: object = request.options.tool_choice
    if isinstance(choice, str) and choice not in ("auto", "none", "required"):
        choice = {"type": "function", "name": wire_name(choice)}
    tools = [
        {
            "type": "function",
            "name": wire_name(tool.name),
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": False,  # The default would make every optional argument required.
        }
        for tool in request.tools
    ]
    parallel = request.options.parallel_tool_calls
    return {"tools": tools, "tool_choice": choice, "parallel_tool_calls": parallel}


def _items(message: Message) -> list[Item]:
    if message.role == "assistant":
        items = list(_said(message))
        while items and items[-1]["type"] == "reasoning":  # It is refused if it led to nothing.
            items.pop()
        return items
    content = message.content
    parts = content if isinstance(content, str) else [_part(part) for part in content] or ""
    if message.role == "tool":
        call_id = wire_name(message.tool_call_id or "")
        return [{"type": "function_call_output", "call_id": call_id, "output": parts}]
    return [{"type": "message", "role": message.role, "content": parts}]


def _part(part: Part) -> Item:
    if isinstance(part, TextPart):
        return {"type": "input_text", "text": part.text}
    if isinstance(part, ImagePart):
        return {"type": "input_image", "image_url": part.url, "detail": "auto"}
    if part.url.startswith("data:"):
        return {"type": "input_file", "filename": part.filename, "file_data": part.url}
    return {"type": "input_file", "file_url": part.url}


def _said(message: Message) -> Iterator[Item]:
    """An assistant's turn, as the model wrote it, unless its text or calls have been edited.

    No item has an id, since some servers would look it up and find nothing.
    """
    text, calls = message.text, iter(message.tool_calls)
    outline: list[Item] = [{"type": "message", "start": 0, "end": len(text)}]
    outline += [{"type": "function_call"}] * len(message.tool_calls)
    if (kept := message.provider_data.get("responses")) and kept["digest"] == _digest(message):
        outline = kept["outline"]
    for entry in outline:
        if entry["type"] == "reasoning":
            yield entry
        elif entry["type"] == "function_call":
            call = next(calls)
            yield {
                "type": "function_call",
                "call_id": wire_name(call.id or ""),
                "name": wire_name(call.name),
                # A server that parses old calls for its template refuses broken JSON.
                "arguments": "{}" if arguments_of(call) is None else call.arguments,
            }
        elif said := text[entry["start"] : entry["end"]]:
            parts = [{"type": "output_text", "text": said, "annotations": []}]
            yield present(type="message", role="assistant", content=parts, phase=entry.get("phase"))


def _digest(message: Message) -> str:
    said = [message.text, *([call.name, call.arguments] for call in message.tool_calls)]
    return hashlib.sha256(json.dumps(said).encode()).hexdigest()[:16]


@dataclass
class _Output:
    """One item of an answer, and how much of it has been passed on."""

    item: Item
    call: int  # how many calls came before it
    written: dict[tuple[str, int], int] = field(default_factory=dict[tuple[str, int], int])
    span: dict[str, int] = field(default_factory=dict[str, int])  # in the message's text


class _Reader:
    """Makes chunks of one answer's events, or a message of a whole response."""

    def __init__(self, server: Server, request: Request) -> None:
        self._server, self._request, self._names = server, request, own_names(request)
        self._id: str | None = None
        self._outputs: list[_Output] = []
        self._by_key: dict[object, _Output] = {}
        self._chunks: list[Message] = []
        self._lengths = {"content": 0, "reasoning": 0}
        self._calls = 0
        self._is_refusal = False

    def read(self, event: Any) -> Message | None:
        data, passed_on = event.to_dict(warnings=False), len(self._chunks)
        match data["type"].removeprefix("response.").split("."):
            case ["error"]:
                raise self._server.failed(data)
            case ["created"]:
                self._id = data["response"].get("id") or None
            case ["output_item", "added"]:
                self._open(data["item"], data)
            case ["output_item", "done"]:
                self._close(data["item"], data)
            case [kind, "delta"] if output := self._find(data, {}):
                number = data.get("summary_index") or data.get("content_index") or 0
                self._write(output, kind, number, data["delta"])
            case ["completed" | "incomplete" | "failed" as status]:
                self.finish({"status": status} | data["response"])
        new = self._chunks[passed_on:]
        return concat(new) if new else None

    def finish(self, response: Item) -> Message:
        """Add the last chunk, and return the whole answer."""
        if response.get("error") or response.get("status") == "failed":
            raise self._server.failed(response.get("error"))
        self._id = self._id or response.get("id") or None
        if not self._outputs:
            for index, item in enumerate(response["output"]):
                self._close(item, {"output_index": index})
        usage = _usage(response.get("usage"))
        reason = self._finish_reason(response, usage)
        self._add(finish_reason=reason, usage=usage, provider_data=self._kept())
        whole: Message = concat(self._chunks)
        return whole

    def _add(self, **fields: Any) -> None:
        self._chunks.append(Message.assistant(id=self._id, **fields))

    def _find(self, event: Item, item: Item) -> _Output | None:
        return next(filter(None, map(self._by_key.get, _keys(event, item))), None)

    def _open(self, item: Item, event: Item) -> _Output:
        output = _Output(item | {"encrypted_content": None}, self._calls)  # It is partial so far.
        self._outputs.append(output)
        self._by_key |= dict.fromkeys(_keys(event, item), output)
        if item["type"] == "function_call":
            name = self._names.get(item["name"], item["name"])
            call = ToolCall(id=item.get("call_id") or new_call_id(), name=name, index=output.call)
            self._add(tool_calls=[call])
            self._calls += 1
        return output

    def _close(self, item: Item, event: Item) -> None:
        """Pass on whatever the finished item holds beyond its deltas."""
        output = self._find(event, item) or self._open(item, event)
        output.item = item
        for kind, number, text in _texts(item):
            self._write(output, kind, number, text[output.written.get((kind, number), 0) :])

    def _write(self, output: _Output, kind: str, number: int, text: str) -> None:
        if not text:
            return
        is_new_item, is_new_part = not output.written, (kind, number) not in output.written
        output.written[kind, number] = output.written.get((kind, number), 0) + len(text)
        self._is_refusal |= kind == "refusal"
        # Remarks on the way to a structured answer would spoil its JSON.
        is_aside = self._request.shape and output.item.get("phase") == "commentary"
        if kind == "function_call_arguments":
            self._add(tool_calls=[ToolCall(arguments=text, index=output.call)])
        elif kind.startswith("reasoning") or (kind == "output_text" and is_aside):
            self._append("reasoning", text, as_paragraph=is_new_part)
        elif kind in ("output_text", "refusal"):
            self._append("content", text, as_paragraph=is_new_item)
            output.span["end"] = self._lengths["content"]
            output.span.setdefault("start", output.span["end"] - len(text))

    def _append(self, name: str, text: str, *, as_paragraph: bool) -> None:
        if as_paragraph and self._lengths[name]:
            text = f"\n\n{text}"
        self._lengths[name] += len(text)
        self._add(**{name: text})

    def _finish_reason(self, response: Item, usage: Usage | None) -> str:
        if self._is_refusal:
            return "refusal"
        if (status := response.get("status") or "completed") != "completed":
            reason = (response.get("incomplete_details") or {}).get("reason") or status
            return _FINISH_REASONS.get(reason, f"incomplete:{reason}".removesuffix(":incomplete"))
        # llama.cpp calls every answer complete, so there only the count shows a cut.
        limit = None if "incomplete_details" in response else self._request.options.max_tokens
        if limit and usage and usage.output_tokens >= limit:
            return "length"
        return "tool_calls" if self._calls else "stop"

    def _kept(self) -> dict[str, Any]:
        """The order of the items, with their reasoning and phases, if there are any to go back."""
        outline: list[Item] = []
        for output in self._outputs:
            item = output.item
            if item["type"] == "function_call":
                outline.append({"type": "function_call"})
            elif output.span:
                outline.append(present(type="message", phase=item.get("phase"), **output.span))
            elif item["type"] == "reasoning" and item.get("encrypted_content"):
                outline.append(present(**{"summary": []} | item | {"id": None, "status": None}))
        if not any(entry["type"] == "reasoning" or "phase" in entry for entry in outline):
            return {}
        digest = _digest(concat([Message.assistant(), *self._chunks]))
        return {"responses": {"digest": digest, "outline": outline}}


def _keys(event: Item, item: Item) -> list[object]:
    """What tells which item an event is about. llama.cpp gives ids, but no index."""
    if "output_index" in event:
        return [event["output_index"]]
    return [key for key in (event.get("item_id"), item.get("id"), item.get("call_id")) if key]


def _texts(item: Item) -> Iterator[tuple[str, int, str]]:
    """Each text of a finished item, with the name of its deltas and the number of its part."""
    if item["type"] == "function_call":
        yield "function_call_arguments", 0, item.get("arguments") or ""
    elif item["type"] in ("message", "reasoning"):
        for number, part in enumerate(item.get("summary") or ()):
            yield "reasoning_summary_text", number, part["text"]
        for number, part in enumerate(item.get("content") or ()):
            yield part["type"], number, part.get("text") or part.get("refusal") or ""


def _usage(report: Item | None) -> Usage | None:
    if not report:
        return None
    return Usage(
        input_tokens=report.get("input_tokens") or 0,
        output_tokens=report.get("output_tokens") or 0,
        cached_tokens=(report.get("input_tokens_details") or {}).get("cached_tokens") or 0,
        reasoning_tokens=(report.get("output_tokens_details") or {}).get("reasoning_tokens") or 0,
    )
