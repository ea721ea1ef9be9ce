"""A run's events as OpenTelemetry spans."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

from pydantic_core import to_json

from ..compose import (
    Context,
    Emitted,
    Event,
    NodeFailed,
    NodeFinished,
    NodeStarted,
    NodeStopped,
    Runnable,
)
from ..compose.errors import needs_extra
from ..compose.internal import emit_to
from .agents.agent import is_agent
from .agents.endings import Outcome
from .messages import Message, ToolCall
from .replies import Reply
from .tool_results import ToolResult
from .tools import Tool

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider


def otel_hook(
    tracer_provider: "TracerProvider | None" = None, *, content: bool = False
) -> Callable[[Event], None]:
    """A hook that makes a span of each turn, nested as the turns are (extra `otel`).

    The outermost is a child of the caller's current span, and agents, tools, models and embedders
    follow the GenAI conventions. Messages, tools' arguments and results, and the text of errors
    are recorded only with `content=True`.
    One hook serves any number of runs at once. The provider defaults to the global one.
    """
    return _Spans(tracer_provider, content)


def trace_embedded_tokens(ctx: Context, count: int) -> None:
    """Put a count on an embedder's span: its output is only vectors, and has no room for one."""
    emit_to(ctx, _Spans, _EmbeddedTokens(count))


@dataclass(frozen=True)
class _EmbeddedTokens:
    count: int


@dataclass(frozen=True)
class _Turn:
    span: "Span"
    operation: str | None  # as the GenAI conventions call it
    call_id: str | None  # of the tool call that the turn handles, until it reaches its tool


class _Spans:
    """Spans are never made current: a turn may end in another task than the one it began in."""

    def __init__(self, provider: "TracerProvider | None", content: bool) -> None:
        with needs_extra("otel", "otel_hook"):
            from opentelemetry import trace
        self._trace = trace
        self._tracer = trace.get_tracer("edgewise", tracer_provider=provider)
        self._content = content
        self._open: dict[int | None, _Turn] = {}  # No two threads touch one key at once.

    def __call__(self, event: Event) -> None:
        turn = self._open.get(event.turn)
        if turn is None:
            if isinstance(event, NodeStarted):
                self._open[event.turn] = self._start(event)
        elif isinstance(event, Emitted) and isinstance(event.value, _EmbeddedTokens):
            turn.span.set_attribute("gen_ai.usage.input_tokens", event.value.count)
        elif isinstance(event, NodeFailed) and not event.final:
            turn.span.add_event("exception", self._exception(event.error))
        elif isinstance(event, NodeFinished | NodeFailed | NodeStopped):
            del self._open[event.turn]
            try:
                self._conclude(turn, event)
            finally:
                turn.span.end()

    def _start(self, event: NodeStarted) -> _Turn:
        parent = self._open.get(event.parent)
        call_id = parent.call_id if parent else None
        if isinstance(event.input, ToolCall):
            call_id = event.input.id
        operation, subject, about = _identify(event.node, call_id)
        if self._content and event.input is not None:
            if operation == "execute_tool":
                about["tool.call.arguments"] = str(event.input)
            elif operation in ("chat", "invoke_agent"):
                about["input.messages"] = _messages(event.input)
        attributes = _gen_ai({"operation.name": operation, **about})
        kinds = self._trace.SpanKind
        span = self._tracer.start_span(
            f"{operation} {subject}" if operation else _name(event),
            context=self._trace.set_span_in_context(parent.span) if parent else None,
            kind=kinds.CLIENT if operation in ("chat", "embeddings") else kinds.INTERNAL,
            attributes={"edgewise.path": [str(step) for step in event.path], **attributes},
        )
        return _Turn(span, operation, None if operation else call_id)

    def _conclude(self, turn: _Turn, event: NodeFinished | NodeFailed | NodeStopped) -> None:
        span = turn.span
        if isinstance(event, NodeStopped):
            span.set_attribute("edgewise.stopped", True)
        elif isinstance(event, NodeFailed):
            about = self._exception(event.error)
            span.add_event("exception", about)
            span.set_attribute("error.type", about["exception.type"])
            span.set_status(self._trace.StatusCode.ERROR, about.get("exception.message"))
        else:
            if event.cached:  # The counts in its output are those of an earlier call.
                span.set_attribute("edgewise.cached", True)
            else:
                span.set_attributes(_gen_ai(_outcome(turn.operation, event.output)))
            if self._content:
                span.set_attributes(_gen_ai(_said(turn.operation, event.output)))

    def _exception(self, error: BaseException) -> dict[str, str]:
        # An error's text often quotes the input or the answer, so it counts as content.
        message = {"exception.message": str(error)} if self._content else {}
        return {"exception.type": type(error).__qualname__, **message}


def _gen_ai(attributes: dict[str, Any]) -> dict[str, Any]:
    return {f"gen_ai.{name}": value for name, value in attributes.items() if value is not None}


def _identify(node: Any, call_id: str | None) -> tuple[str | None, str, dict[str, Any]]:
    """The GenAI operation that a node performs, if any, its subject and its attributes."""
    if is_agent(node):
        return "invoke_agent", node.name, {"agent.name": node.name}
    if isinstance(node, Tool):
        about = {"tool.name": node.name, "tool.type": "function", "tool.call.id": call_id}
        return "execute_tool", node.name, about
    model, provider = getattr(node, "model", None), getattr(node, "provider", None)
    if isinstance(model, str):
        provider = provider if isinstance(provider, str) else None
        about = {"request.model": model, "provider.name": provider}
        if _gives_vectors(node):
            return "embeddings", model, about
        if provider is not None:
            return "chat", model, about
    return None, "", {}


def _gives_vectors(node: Any) -> bool:
    try:
        gives = (
            node.output_type
            if isinstance(node, Runnable)
            else get_type_hints(node.invoke)["return"]
        )
    except (AttributeError, KeyError, NameError, TypeError):
        return False
    for _ in range(2):
        if get_origin(gives) not in (list, Sequence) or not get_args(gives):
            return False
        gives = get_args(gives)[0]
    return gives is float


def _outcome(operation: str | None, output: object) -> dict[str, Any]:
    """What a result tells without its content. An agent has no counts, or sums would double."""
    about: dict[str, Any] = {}
    if operation == "chat" and isinstance(output, Message):
        if output.finish_reason:
            about["response.finish_reasons"] = [output.finish_reason]
        if usage := output.usage:
            about["usage.input_tokens"] = usage.input_tokens
            about["usage.output_tokens"] = usage.output_tokens
            # A count of 0 may only mean that the provider gave none.
            about["usage.cache_read.input_tokens"] = usage.cached_tokens or None
            about["usage.reasoning.output_tokens"] = usage.reasoning_tokens or None
    elif operation == "embeddings" and isinstance(output, list) and output:
        about["embeddings.dimension.count"] = len(output[0])
    return about


def _said(operation: str | None, output: Any) -> dict[str, Any]:
    """The content of a result."""
    if operation == "execute_tool":
        content = output.content if isinstance(output, ToolResult) else output
        return {"tool.call.result": Message.user(content).text}
    if operation == "invoke_agent" and isinstance(output, Reply):
        return {"output.messages": _messages(output.messages[-1:])}
    if operation == "invoke_agent":
        # The messages of an `Outcome` may hold images, files and provider data.
        value = output.value if isinstance(output, Outcome) else output
        output = Message.assistant(to_json(value, fallback=str).decode())
    if operation in ("chat", "invoke_agent"):
        return {"output.messages": _messages([output])}
    return {}


def _name(event: NodeStarted) -> str:
    """The node's name. An item's index is left out, since back ends group spans by name."""
    names = [step for step in event.path if isinstance(step, str)]
    own = getattr(event.node, "name", None) or getattr(event.node, "__name__", "run")
    return names[-1] if names else str(own)


def _messages(given: object) -> str:
    """A conversation in the conventions' JSON form, without images, files and provider data."""
    given = given.messages if isinstance(given, Reply) else given
    messages = [Message.user(given)] if isinstance(given, str) else given
    listed = messages if isinstance(messages, Sequence) else []
    return json.dumps([_message(m) for m in listed if isinstance(m, Message)], ensure_ascii=False)


def _message(message: Message) -> dict[str, object]:
    parts: list[dict[str, object]] = []
    if message.reasoning:
        parts.append({"type": "reasoning", "content": message.reasoning})
    if message.role == "tool":
        parts.append(
            {"type": "tool_call_response", "id": message.tool_call_id, "response": message.text}
        )
    elif message.text:
        parts.append({"type": "text", "content": message.text})
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    reason = {"finish_reason": message.finish_reason} if message.finish_reason else {}
    return {"role": message.role, "parts": parts, **reason}
