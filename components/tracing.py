"""A run's events as OpenTelemetry spans."""

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ..compose import Event, NodeFailed, NodeFinished, NodeStarted, NodeStopped
from ..compose.errors import needs_extra
from .messages import Message

if TYPE_CHECKING:
    from opentelemetry.trace import Span, TracerProvider


def otel_hook(
    tracer_provider: "TracerProvider | None" = None, *, content: bool = False
) -> Callable[[Event], None]:
    """A hook that makes a span of each turn, nested as the turns are (extra `otel`).

    The outermost is a child of the caller's current span, and model calls have the GenAI
    attributes. Prompts, answers and the text of errors are recorded only with `content=True`.
    One hook serves any number of runs at once. The provider defaults to the global one.
    """
    return _Spans(tracer_provider, content)


class _Spans:
    """Spans are never made current: a turn may end in another task than the one it began in."""

    def __init__(self, provider: "TracerProvider | None", content: bool) -> None:
        with needs_extra("otel", "otel_hook"):
            from opentelemetry import trace
        self._trace = trace
        self._tracer = trace.get_tracer("edgewise", tracer_provider=provider)
        self._content = content
        # Each turn's span, and whether it is a model call. No two threads touch one key at once.
        self._open: dict[int | None, tuple[Span, bool]] = {}

    def __call__(self, event: Event) -> None:
        if event.turn not in self._open:
            if isinstance(event, NodeStarted):
                self._start(event)
        elif isinstance(event, NodeFailed) and not event.final:
            self._open[event.turn][0].add_event("exception", self._exception(event.error))
        elif isinstance(event, NodeFinished | NodeFailed | NodeStopped):
            span, is_chat = self._open.pop(event.turn)
            try:
                self._conclude(span, is_chat, event)
            finally:
                span.end()

    def _start(self, event: NodeStarted) -> None:
        model, provider = getattr(event.node, "model", None), getattr(event.node, "provider", None)
        is_chat = isinstance(model, str) and isinstance(provider, str)
        attributes: dict[str, Any] = {"edgewise.path": [str(step) for step in event.path]}
        if is_chat:
            attributes["gen_ai.operation.name"] = "chat"
            attributes["gen_ai.provider.name"] = provider
            attributes["gen_ai.request.model"] = model
            if self._content and event.input is not None:
                attributes["gen_ai.input.messages"] = _messages(event.input)
        parent = self._open.get(event.parent)
        span = self._tracer.start_span(
            f"chat {model}" if is_chat else _name(event),
            context=self._trace.set_span_in_context(parent[0]) if parent else None,
            kind=self._trace.SpanKind.CLIENT if is_chat else self._trace.SpanKind.INTERNAL,
            attributes=attributes,
        )
        self._open[event.turn] = span, is_chat

    def _conclude(self, span: "Span", is_chat: bool, event: Event) -> None:
        if isinstance(event, NodeStopped):
            span.set_attribute("edgewise.stopped", True)
        elif isinstance(event, NodeFailed):
            about = self._exception(event.error)
            span.add_event("exception", about)
            span.set_attribute("error.type", about["exception.type"])
            span.set_status(self._trace.StatusCode.ERROR, about.get("exception.message"))
        elif is_chat and isinstance(event, NodeFinished) and isinstance(event.output, Message):
            reply = event.output
            if reply.finish_reason:
                span.set_attribute("gen_ai.response.finish_reasons", [reply.finish_reason])
            if reply.usage:
                span.set_attribute("gen_ai.usage.input_tokens", reply.usage.input_tokens)
                span.set_attribute("gen_ai.usage.output_tokens", reply.usage.output_tokens)
            if self._content:
                span.set_attribute("gen_ai.output.messages", _messages([reply]))

    def _exception(self, error: BaseException) -> dict[str, str]:
        # An error's text often quotes the input or the answer, so it counts as content.
        message = {"exception.message": str(error)} if self._content else {}
        return {"exception.type": type(error).__qualname__, **message}


def _name(event: NodeStarted) -> str:
    """The node's name. An item's index is left out, since back ends group spans by name."""
    names = [step for step in event.path if isinstance(step, str)]
    own = getattr(event.node, "name", None) or getattr(event.node, "__name__", "run")
    return names[-1] if names else str(own)


def _messages(given: object) -> str:
    """A conversation in the conventions' JSON form, without images and provider data."""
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
