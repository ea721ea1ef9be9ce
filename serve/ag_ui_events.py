"""A run's output as the events of AG-UI."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from uuid import uuid4

from ag_ui import core as ui

from ..components import Message, Reply, ToolCall
from ..compose import Interrupt, concat
from .graphs import TOOL_FAILED, is_approval, to_json

# In a call's id, it stands before what the server added to make the id the only one.
_COPY_MARK = "~"


class Transcript:
    """Turns chunks of messages into events, for a client that already has `history`.

    Text is sent as it comes, and a message's tool calls once they are whole. Each message gets a
    new id, as the client would append its text to an earlier one with the same id.
    """

    def __init__(self, history: Sequence[ui.Message]) -> None:
        self._id = str(uuid4())
        self._is_text_open = False
        self._head: list[Message] = []  # what tells whether a chunk continues the last message
        self._fragments: list[ToolCall] = []
        self._call_ids: set[str] = set()
        self._waiting = defaultdict[str, deque[str]](deque)  # the client's ids, by the model's
        answered = {each.tool_call_id for each in history if each.role == "tool"}
        for message in history:
            if message.role == "assistant" and message.tool_calls:
                self._waiting.clear()
                for call in message.tool_calls:
                    self._call_ids.add(call.id)
                    if call.id not in answered:
                        self._waiting[_stem(call.id)].append(call.id)

    def add(self, chunk: Message) -> Iterator[ui.BaseEvent]:
        """The events for one message, or chunk of one."""
        if self._begins_message(chunk):
            yield from self.end_message()
            self._id = str(uuid4())
            if chunk.role == "assistant":
                self._waiting.clear()
        if chunk.role == "tool":
            waiting = self._waiting[_stem(chunk.tool_call_id)]
            yield ui.ToolCallResultEvent(
                message_id=self._id,
                tool_call_id=waiting.popleft() if waiting else chunk.tool_call_id or self._id,
                content=TOOL_FAILED if chunk.is_error else chunk.text,
                role="tool",
            )
        elif chunk.role == "assistant":
            if chunk.text:
                if not self._is_text_open:
                    self._is_text_open = True
                    yield ui.TextMessageStartEvent(message_id=self._id, role="assistant")
                yield ui.TextMessageContentEvent(message_id=self._id, delta=chunk.text)
            self._fragments += chunk.tool_calls
            if chunk.finish_reason:
                yield from self.end_message()

    def end_text(self) -> Iterator[ui.BaseEvent]:
        """Close the open text. After a failure, this leaves out calls that may be half written."""
        if self._is_text_open:
            self._is_text_open = False
            yield ui.TextMessageEndEvent(message_id=self._id)

    def end_message(self) -> Iterator[ui.BaseEvent]:
        """Close the open text, and send the calls of its message."""
        yield from self.end_text()
        # Fragments are joined only across chunks, and a lone chunk is taken as it is.
        whole = concat([Message.assistant(), Message.assistant(tool_calls=self._fragments)])
        self._fragments = []
        for call in whole.tool_calls:
            call_id = self._new_call_id(call)
            yield ui.ToolCallStartEvent(
                tool_call_id=call_id, tool_call_name=call.name, parent_message_id=self._id
            )
            yield ui.ToolCallArgsEvent(tool_call_id=call_id, delta=call.arguments or "{}")
            yield ui.ToolCallEndEvent(tool_call_id=call_id)

    def question(self, interrupt: Interrupt) -> ui.Interrupt:
        """An open question, with the id of the call that it is about if the client has that."""
        payload, reason, call_id = interrupt.payload, "paused", None
        if is_approval(interrupt):
            waiting = self._waiting[_stem(payload.id)]
            reason, call_id = "tool_call", waiting[0] if len(waiting) == 1 else None
        elif interrupt.takes_answer:
            reason = "input_required"
        shown = to_json(payload, lenient=True)
        return ui.Interrupt(
            id=interrupt.id,
            reason=reason,
            message=shown if isinstance(shown, str) else None,
            tool_call_id=call_id,
            response_schema=interrupt.schema,
            metadata={"path": [*interrupt.path], "payload": shown},
        )

    def _begins_message(self, chunk: Message) -> bool:
        """Let a `Reply` decide, so that the client's messages are those that `invoke` gives."""
        bare = Message(
            role=chunk.role,
            id=chunk.id,
            content="." if chunk.content or chunk.tool_calls or chunk.reasoning else "",
            finish_reason=chunk.finish_reason,
        )
        joined = concat([Reply(messages=self._head), Reply(messages=[bare])]).messages
        begins = len(joined) > len(self._head)
        self._head = [joined[-1].model_copy(update={"content": ""})]
        return begins

    def _new_call_id(self, call: ToolCall) -> str:
        """Some models repeat ids, and the client would overwrite the earlier call."""
        call_id = call.id
        if not call_id or call_id in self._call_ids:
            call_id = f"{_stem(call.id)}{_COPY_MARK}{uuid4()}"
        self._call_ids.add(call_id)
        self._waiting[_stem(call_id)].append(call_id)
        return call_id


def _stem(call_id: str | None) -> str:
    return (call_id or "").partition(_COPY_MARK)[0]
