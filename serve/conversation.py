"""Using a graph as one side of a conversation: what goes in, and what a person sees of it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from itertools import takewhile
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, JsonValue
from typing_extensions import get_type_hints, is_typeddict

from ..components import Message, Outcome, Reply, TextPart
from ..components.internal import Speech, early_end, is_declined, members
from ..compose import Snapshot
from ..compose.internal import reduced_inputs
from .errors import Refusal
from .graphs import TOOL_FAILED, ServedGraph
from .inputs import bad_input

Intake = Literal["messages", "field", "message", "text"]
FinishReason = Literal["stop", "length", "content_filter"]

_CUT_OFF = early_end(Message.assistant(finish_reason="length"))


def takes(graph: ServedGraph) -> Intake | None:
    """How the graph takes a conversation, or `None` if it takes none.

    It may take a list of "messages", that list in a record's "field" named `messages`, or only
    the user's last "message" or its "text".
    """
    hint = graph.app.input_type
    if _holds_messages(hint):
        return "messages"
    if _holds_messages(_field_type(hint, "messages")):
        needs_more = set(graph.input_schema.get("required", ())) - {"messages"}
        return None if needs_more else "field"
    if Message in members(hint):
        return "message"
    return "text" if str in members(hint) else None


def as_input(graph: ServedGraph, messages: list[Message]) -> Any:
    """The graph's input for this conversation. Raises a 422 `Refusal` if it does not fit."""
    intake = takes(graph)
    if intake in ("messages", "field"):
        listed: JsonValue = [_written(message) for message in messages]
        return graph.parse_input({"messages": listed} if intake == "field" else listed)
    question = next((each for each in reversed(messages) if each.role == "user"), None)
    if question is None:
        raise _unfit("this graph answers the user's last message, and there is none; add one")
    if intake == "message":
        return graph.parse_input(_written(question))
    if isinstance(question.content, str):
        return graph.parse_input(question.content)
    texts = [part.text for part in question.content if isinstance(part, TextPart)]
    if len(texts) < len(question.content):
        raise _unfit("this graph takes only text; leave out the last message's images and files")
    return graph.parse_input("\n".join(texts))


def kept_messages(graph: ServedGraph, thread: Snapshot) -> list[Message]:
    """The conversation to which the graph adds its input. It is empty if the graph keeps none."""
    state = thread.state
    values = (field_of(state, name) for name in reduced_inputs(graph.app))
    lists = (value for value in values if isinstance(value, list | tuple))
    return [each for value in lists for each in value if isinstance(each, Message)]


def gives_text(graph: ServedGraph) -> bool:
    """Whether every output of the graph is one that `Answer` can read."""
    return all(
        _is_speech(hint)
        or _is_speech(_field_type(hint, "text"))
        or (_holds_messages(_field_type(hint, "messages")) and not _is_hand_off(hint))
        for hint in members(graph.app.output_type)
    )


class Answer:
    """Turns one run's output, whole or in chunks, into the text that a person should see.

    That is all that the assistant said, with a blank line between turns. `asked` is the
    conversation that the run was given, which a graph that gives its state repeats.
    """

    def __init__(self, graph: ServedGraph, asked: Sequence[Message] = ()) -> None:
        self.finish_reason: FinishReason = "stop"
        self._reads_text_field = any(
            _is_speech(_field_type(hint, "text")) for hint in members(graph.app.output_type)
        )
        self._asked = list(asked)
        self._speech = Speech()
        self._has_spoken = self._is_broken_off = False
        self._last_results: list[str] = []

    def messages_of(self, chunk: object) -> list[Message]:
        """The messages, or chunks of messages, that this chunk adds to the conversation."""
        if isinstance(chunk, str):
            return [Message.assistant(chunk)]
        if isinstance(chunk, Message):
            if chunk.role == "tool" and chunk.is_error:  # Its text may be that of an exception.
                return [Message.assistant(TOOL_FAILED)]
            return [chunk.model_copy(update={"role": "assistant"})]
        if isinstance(chunk, Reply):
            return chunk.messages
        if self._reads_text_field and (text := field_of(chunk, "text")) is not None:
            return self.messages_of(text)
        added = _added(field_of(chunk, "messages") or [], self._asked)
        # A state's messages are whole, and the finish reason keeps each apart from the next.
        return [each if each.finish_reason else _stopped(each) for each in added]

    def text_of(self, chunk: object) -> Iterator[str]:
        """The pieces of text that this chunk adds."""
        for message in self.messages_of(chunk):
            if message.role != "tool":
                self._last_results = []
            elif not message.is_error and message.text:
                self._last_results.append(message.text)
            if message.finish_reason:
                self._note_end(message)
                message = _stopped(message)  # `Speech` would raise for an early end.
            for piece in self._speech.text_of(message):
                self._has_spoken = True
                yield piece

    def end(self) -> Iterator[str]:
        """The text that is left once the run has finished: the results of `return_direct` tools.

        Raises a `Refusal` if the model's server broke the last answer off.
        """
        if self._is_broken_off:
            raise Refusal(500, "INCOMPLETE_ANSWER", "the model's answer was broken off; try again")
        if self._last_results:
            yield "\n\n" * self._has_spoken + "\n\n".join(self._last_results)

    def _note_end(self, message: Message) -> None:
        end = early_end(message)
        if is_declined(message):
            self.finish_reason = "content_filter"
        else:
            self.finish_reason = "length" if end is _CUT_OFF else "stop"
        self._is_broken_off = end is not None and self.finish_reason == "stop"


def _unfit(problem: str) -> Refusal:
    return bad_input(f"messages: {problem}")


def _written(message: Message) -> JsonValue:
    return message.model_dump(mode="json", exclude_defaults=True)


def _stopped(message: Message) -> Message:
    return message.model_copy(update={"finish_reason": "stop"})


def _added(messages: Sequence[Message], asked: list[Message]) -> list[Message]:
    """What a run has added to `asked`, though it may have removed or summarised some of that."""
    same = takewhile(lambda pair: pair[0] == pair[1], zip(messages, asked, strict=False))
    changed = messages[len(list(same)) :]
    added = _since_user(changed)
    if len(added) == len(changed):
        return added
    repeated = _since_user(asked)
    return added[len(repeated) :] if added[: len(repeated)] == repeated else added


def _since_user(messages: Sequence[Message]) -> list[Message]:
    last = max((at for at, each in enumerate(messages) if each.role == "user"), default=-1)
    return list(messages[last + 1 :])


def _is_speech(hint: object) -> bool:
    kinds = set(members(hint)) - {type(None)}
    return bool(kinds) and kinds <= {str, Message, Reply}


def _is_hand_off(hint: object) -> bool:
    """An `Outcome` has messages, but its answer is its value."""
    cls = get_origin(hint) or hint
    return isinstance(cls, type) and issubclass(cls, Outcome)


def _holds_messages(hint: object) -> bool:
    return any(
        Message in members(item)
        for each in members(hint)
        if get_origin(each) in (list, Sequence)
        for item in get_args(each)
    )


def _field_type(hint: Any, name: str) -> object:
    """The annotation of a record's field, or `None` if there is no such field."""
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        field = hint.model_fields.get(name)
        return field.annotation if field else None
    if is_typeddict(hint) or is_dataclass(hint):
        with suppress(NameError):  # One of its types is imported only for type checkers.
            return get_type_hints(hint).get(name)
    return None


def field_of(record: object, name: str) -> Any:
    """A field of a mapping or an object, or `None` if it has none of that name."""
    return record.get(name) if isinstance(record, Mapping) else getattr(record, name, None)
