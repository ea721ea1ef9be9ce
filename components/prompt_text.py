"""How a value is written for a model to read."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from dataclasses import fields, is_dataclass
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from .cutoffs import check_complete, early_end
from .documents import Document, headings_of
from .messages import FilePart, ImagePart, Message, Part, TextPart
from .replies import Reply

Piece = str | ImagePart | FilePart


def written(value: Any) -> Iterator[Piece]:
    """The text, images and files of a value. Never a message's reasoning or provider data."""
    if isinstance(value, Reply):
        value = value.final if value.messages else ""
    if isinstance(value, Message):
        check_complete(value)
        yield from _content(value)
    elif isinstance(value, Part):
        yield value.text if isinstance(value, TextPart) else value
    elif _is_list_of(value, Part):  # the content of one message
        for part in value:
            yield from written(part)
    elif _is_list_of(value, Document):
        yield "\n\n".join(
            f"[{number}] {_place(document)}\n{document.text}"
            for number, document in enumerate(value, 1)
        )
    elif isinstance(value, Document):
        yield from written([value])
    elif holds_messages(value):
        for number, (name, member) in enumerate(_members(value)):
            yield ("\n\n" if number else "") + ("" if name is None else f"{name}:\n")
            yield from _turn(member) if isinstance(member, Message) else written(member)
    else:
        yield str(value)


def as_content(pieces: Iterable[Piece]) -> str | list[Part]:
    """The content of a message: plain text, unless there is an image or a file."""
    parts: list[Part] = []
    for _, group in groupby(filter(None, pieces), lambda piece: isinstance(piece, str)):
        run = list(group)
        attached = [piece for piece in run if not isinstance(piece, str)]
        parts += attached or [TextPart(text="".join(map(str, run)))]
    message = Message.user(parts)
    return parts if has_attachment(message) else message.text


def has_attachment(message: Message) -> bool:
    """Whether the content holds an image or a file, which `message.text` leaves out."""
    return not all(isinstance(piece, str) for piece in _content(message))


def holds_messages(value: object, outer: tuple[int, ...] = ()) -> bool:
    """Whether a message, or a part of one, is anywhere in a value."""
    if isinstance(value, Message | Reply | Part):
        return True
    if id(value) in outer:  # it contains itself
        return False
    return any(holds_messages(member, (*outer, id(value))) for _, member in _members(value))


def _place(document: Document) -> str:
    return " > ".join([str(document.metadata.get("source", document.id)), *headings_of(document)])


def _is_list_of(value: object, kind: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)


def _members(value: Any) -> Iterable[tuple[object, object]]:
    """What a record or a collection holds, each with its name if it has one."""
    if isinstance(value, Mapping):
        return value.items()
    # A field that its class hides may be a secret.
    if isinstance(value, BaseModel):
        declared = type(value).model_fields.items()
        shown = [name for name, field in declared if field.repr and not field.exclude]
        return [(name, getattr(value, name)) for name in shown]
    if is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in fields(value) if field.repr]
    if isinstance(value, list | tuple | deque | ValuesView):
        return [(None, item) for item in value]
    return ()


def _content(message: Message) -> list[Piece]:
    if isinstance(message.content, str):
        return [message.content]
    return [part.text if isinstance(part, TextPart) else part for part in message.content]


def _turn(message: Message) -> Iterator[Piece]:
    yield f"{message.role}{' (failed)' if message.is_error else ''}: "
    yield from _content(message)
    notes = [f"[calls {call.name} with {call.arguments or '{}'}]" for call in message.tool_calls]
    # Not an error, or one such turn would block its conversation for good.
    if end := early_end(message):
        notes.append(f"[this answer {end.cause}]")
    yield "\n".join(["", *notes] if message.content else notes)
