"""What an AG-UI request asks of a graph: a new turn, answers to a pause, or another try.

The client sends its whole conversation each time, and may have changed any of it. So the thread
decides what is new, and the client's tool calls, results and instructions never reach the graph.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from ag_ui import core as ui

from ..components import FilePart, ImagePart, Message, TextPart
from ..compose import Resume, Snapshot
from .conversation import as_input, kept_messages
from .errors import Refusal, known_refusal
from .execution import Call
from .graphs import ServedGraph, is_approval
from .inputs import bad_input

# Keys of a thread's metadata. They hold digests, as metadata is limited in size.
_LAST_MESSAGE = "edgewise.ag_ui.message"
_LAST_ANSWERS = "edgewise.ag_ui.answers"


@dataclass(frozen=True)
class Turn:
    """What to do for a request. Without a `call`, nothing runs.

    With `abandons`, the thread's unfinished run is dropped first. With `starts_over`, the answer
    to the user's last message comes from its start, and replaces what the client has of it.
    """

    call: Call | None = None
    abandons: bool = False
    starts_over: bool = False


def turn_for(graph: ServedGraph, body: ui.RunAgentInput, thread: Snapshot | None) -> Turn:
    """Decide what the request means for the thread as it stands, or raise a `Refusal`."""
    entries = body.resume or []
    cancelled = {entry.interrupt_id for entry in entries if entry.status == "cancelled"}
    if thread is None:
        if cancelled:  # Until a run finishes, the client can send nothing else.
            return Turn(abandons=True)
        if entries:
            raise known_refusal("UNKNOWN_THREAD", body.thread_id)
        return Turn(_new_call(graph, body, _said(body.messages)), starts_over=True)
    if thread.status == "running":
        raise known_refusal("THREAD_BUSY", body.thread_id)

    kept = kept_messages(graph, thread)
    new = _new_messages(body.messages, kept, thread.metadata.get(_LAST_MESSAGE))
    call = _new_call(graph, body, new if kept else _said(body.messages)) if new else None
    if thread.status == "paused" and entries:
        resume = _resume(entries, thread)
        approvals = {each.id for each in thread.interrupts if is_approval(each)}
        if call and len(cancelled) < len(entries):
            raise bad_input("messages: send a new message after the run that takes these answers")
        if call or cancelled - approvals:
            return Turn(call, abandons=True)
        return Turn(Call(resume, body.thread_id, {_LAST_ANSWERS: _answers_digest(entries)}))
    if call:
        return Turn(call)
    if thread.status == "paused":
        return Turn()

    # A client keeps its interrupts until a run finishes, so after a failure it answers them again.
    is_repeat = thread.metadata.get(_LAST_ANSWERS) == _answers_digest(entries)
    if thread.status != "finished" and (is_repeat or not entries):
        return Turn(Call(Resume(), body.thread_id), starts_over=True)
    if cancelled:
        return Turn(abandons=True)
    if thread.status != "finished":
        raise bad_input("resume: the run has taken other answers; repeat those, or cancel")
    if entries or _unanswered(body.messages):
        problem = "the thread has answered this already; send a message with a new id"
        raise Refusal(409, "ALREADY_FINISHED", problem)
    return Turn()


def up_to_question(messages: Sequence[ui.Message]) -> list[ui.Message]:
    """The messages without any that follow the user's last one."""
    ends = (at + 1 for at, each in enumerate(messages) if each.role == "user")
    return list(messages[: max(ends, default=0)])


def _new_call(graph: ServedGraph, body: ui.RunAgentInput, messages: list[Message]) -> Call:
    if not messages:
        raise bad_input("messages: there is no message of the user's; add one")
    value = as_input(graph, messages)
    if not graph.is_stored:
        return Call(value)
    return Call(value, body.thread_id, {_LAST_MESSAGE: _digest(messages[-1].id)})


def _new_messages(
    messages: Sequence[ui.Message], kept: list[Message], last_digest: object
) -> list[Message]:
    """The unanswered messages after the last one that the thread knows.

    One that has an answer is old even if the thread lacks it, as the graph may have removed it.
    """
    known, new = {each.id for each in kept}, dict[str, ui.UserMessage]()
    for message in reversed(_unanswered(messages)):
        if message.id in known or _digest(message.id) == last_digest:
            break
        new.setdefault(message.id, message)
    return [_from_user(message) for message in reversed(new.values())]


def _unanswered(messages: Sequence[ui.Message]) -> list[ui.UserMessage]:
    ends = (at + 1 for at, each in enumerate(messages) if each.role == "assistant")
    return [each for each in messages[max(ends, default=0) :] if each.role == "user"]


def _said(messages: Sequence[ui.Message]) -> list[Message]:
    """What the user and the assistant said, up to the user's last message."""
    said: list[Message] = []
    for message in up_to_question(messages):
        if message.role == "user":
            said.append(_from_user(message))
        elif message.role == "assistant" and message.content:
            said.append(Message.assistant(message.content, id=message.id))
    return said


def _from_user(message: ui.UserMessage) -> Message:
    if isinstance(message.content, str):
        return Message.user(message.content, id=message.id)
    return Message.user([_part(part) for part in message.content], id=message.id)


def _part(part: ui.ContentPart) -> TextPart | ImagePart | FilePart:
    if part.type == "text":
        return TextPart(text=part.text)
    if part.source.type != "data":
        raise bad_input('messages: an address is not fetched; send a source of the type "data"')
    url = f"data:{part.source.mime_type};base64,{part.source.value}"
    if part.type == "image":
        return ImagePart(url=url)
    if part.type == "document" and part.source.mime_type == "application/pdf":
        return FilePart(url=url)
    raise bad_input(f"messages: this {part.type} cannot be read; send text, an image or a PDF")


def _resume(entries: Sequence[ui.ResumeEntry], thread: Snapshot) -> Resume:
    waiting = {each.id: each for each in thread.interrupts}
    answers: dict[str, str] = {}
    # A pause that names no place was sent with an id of its own, and takes no answer.
    for at, entry in enumerate(entries if waiting else ()):
        if not (interrupt := waiting.pop(entry.interrupt_id, None)):
            problem = "no open question has this id, or it is answered twice"
            raise Refusal(422, "BAD_ANSWER", f"resume.{at}.interruptId: {problem}")
        if interrupt.takes_answer:
            answer = entry.payload if entry.status == "resolved" else False
            answers[interrupt.id] = json.dumps(answer)
    return Resume.from_json(answers=answers)


def _answers_digest(entries: Sequence[ui.ResumeEntry]) -> str:
    return _digest({entry.interrupt_id: [entry.status, entry.payload] for entry in entries})


def _digest(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
