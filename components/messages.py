"""Chat messages, and how the chunks of one are joined."""

import base64
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..compose import register_concat
from .hints import faults
from .openai_form import read_turn, write_conversation

M = TypeVar("M", bound=BaseModel)
Role = Literal["system", "user", "assistant", "tool"]

# The formats that all providers take. They go by the content, so a file's name cannot be trusted.
_IMAGE_STARTS = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
}


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class TextPart(_Frozen):
    """Text in a message that also holds images or files."""

    text: str


class ImagePart(_Frozen):
    """An image in a message: a `data:` URL, or an address that the provider fetches."""

    url: str

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Read a PNG, JPEG, GIF or WebP file. Any other raises `ValueError`."""
        data = Path(path).expanduser().read_bytes()
        if (media_type := media_type_of(data)) and media_type in _IMAGE_STARTS:
            return cls(url=data_url(media_type, data))
        raise ValueError(
            f"{os.fspath(path)!r} is not a PNG, JPEG, GIF or WebP image: convert it to one, "
            "or use FilePart.from_path for a PDF"
        )


class FilePart(_Frozen):
    """A PDF in a message: a `data:` URL, or an address that the provider fetches."""

    url: str
    filename: str = "document.pdf"

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Read a PDF, which keeps its name. Any other file raises `ValueError`."""
        file = Path(path).expanduser()
        data = file.read_bytes()
        if media_type_of(data) != "application/pdf":
            raise ValueError(
                f"{os.fspath(path)!r} is not a PDF: use ImagePart.from_path for an image, "
                "or load_documents for the text of another file"
            )
        return cls(url=data_url("application/pdf", data), filename=file.name)


def media_type_of(data: bytes) -> str | None:
    """The type of an image or a PDF that all providers take, or `None` for anything else."""
    for media_type, start in _IMAGE_STARTS.items():
        if re.match(start, data, re.DOTALL):
            return media_type
    return "application/pdf" if b"%PDF-" in data[:1024] else None


def data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


Part = TextPart | ImagePart | FilePart


class Usage(_Frozen):
    """The tokens that one model call read and wrote.

    `cached_tokens` are those of the input that were read from the provider's cache, and
    `reasoning_tokens` those of the output that went into thinking.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens


class ToolCall(_Frozen):
    """A model's request to run a tool or, in a chunk, a fragment of one.

    `arguments` is JSON text. `index` tells which call a fragment belongs to.
    """

    id: str | None = None
    name: str = ""
    arguments: str = ""
    index: int | None = None
    provider_data: dict[str, Any] = Field(default_factory=dict)


class Message(_Frozen):
    """One turn of a conversation, or a chunk of one.

    `provider_data` holds whatever a provider wants back unchanged on later turns, and
    `max_tokens` if the user's own limit cut the answer off.
    """

    role: Role
    content: str | list[Part] = ""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    id: str | None = None
    reasoning: str = ""
    usage: Usage | None = None
    finish_reason: str | None = None
    is_error: bool = False
    provider_data: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)
    name: str | None = None

    # What type errors add where one of these classes is given for a message.
    __conversion_hint__: ClassVar[tuple[tuple[type, ...], str]] = (
        (dict, tuple),
        'write Message.user("...") for one message, or Message.from_openai(dicts) for a list of '
        '{"role": ..., "content": ...}, which Message.to_openai(messages) gives back',
    )
    # What compile errors add where a message is given for a `str`.
    __text_hint__: ClassVar[str] = "put the node `text`, from edgewise.components, between them"

    @property
    def text(self) -> str:
        """The content without its images and files."""
        if isinstance(content := self.content, str):
            return content
        return "".join(part.text for part in content if isinstance(part, TextPart))

    def _has_own_id(self) -> bool:
        """Whether its id stands for one answer, so that a cache's hit must not repeat it."""
        return self.role == "assistant" and bool(self.id)

    @classmethod
    def system(cls, content: str, **fields: Any) -> Self:
        """Instructions for the model."""
        return cls(role="system", content=content, **fields)

    @classmethod
    def user(cls, content: str | list[Part], **fields: Any) -> Self:
        """What the user said."""
        return cls(role="user", content=content, **fields)

    @classmethod
    def assistant(cls, content: str = "", **fields: Any) -> Self:
        """What the model said."""
        return cls(role="assistant", content=content, **fields)

    @classmethod
    def tool(cls, content: str | list[Part], tool_call_id: str, **fields: Any) -> Self:
        """The result of the tool call with that id."""
        return cls(role="tool", content=content, tool_call_id=tool_call_id, **fields)

    @classmethod
    def from_openai(cls, dicts: Iterable[Any]) -> list[Self]:
        """Read a conversation in the form of OpenAI's Chat Completions, or raise `ValueError`."""
        if isinstance(dicts, Mapping | str | BaseModel):
            raise TypeError("from_openai takes a whole conversation: put one message in a list")
        messages: list[Self] = []
        for at, turn in enumerate(dicts):
            try:
                messages.append(cls.model_validate(read_turn(turn)))
            except ValueError as error:
                cause = faults(error, "it") if isinstance(error, ValidationError) else error
                raise ValueError(f"cannot read the message at index {at}: {cause}") from None
        return messages

    @staticmethod
    def to_openai(messages: "Sequence[Message]") -> list[dict[str, Any]]:
        """Write a conversation in the form of OpenAI's Chat Completions."""
        if isinstance(messages, Message):
            raise TypeError("to_openai takes a list: write Message.to_openai([message])")
        shared = {"role", "content", "name", "tool_calls", "tool_call_id"}
        dumps = (message.model_dump(include=shared) for message in checked_messages(messages))
        return list(write_conversation(dumps))


def checked_messages(messages: Iterable[Message]) -> list[Message]:
    """The messages as a list of its own, for a function that no graph's type check may guard."""
    if isinstance(messages, Mapping):
        raise not_a_message(messages)
    listed = list(messages)
    for message in listed:
        if not isinstance(message, Message):
            raise not_a_message(messages if isinstance(messages, tuple) else message)
    return listed


def not_a_message(value: object) -> TypeError:
    return TypeError(f"{value!r:.80} is not a Message: {Message.__conversion_hint__[1]}")


def conversation(messages: Sequence[Message] | str) -> list[Message]:
    """A model's input as a list of its own."""
    return [Message.user(messages)] if isinstance(messages, str) else checked_messages(messages)


def revised(message: Message, changes: dict[str, Any]) -> Message:
    """`message.model_copy(update=changes)` at under half the cost, as each token needs one."""
    extra, private = message.__pydantic_extra__, message.__pydantic_private__
    return assembled(
        type(message),
        message.__dict__ | changes,
        message.__pydantic_fields_set__.union(changes),
        None if extra is None else extra.copy(),
        None if private is None else private.copy(),
    )


_SLOTS = "__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"
_set_fields, _set_given, _set_extra, _set_private = (vars(BaseModel)[s].__set__ for s in _SLOTS)


def assembled(
    cls: type[M], fields: dict[str, Any], given: set[str], extra: Any = None, private: Any = None
) -> M:
    """A model of parts that are known to be valid. `model_construct` costs more than a check."""
    made = object.__new__(cls)
    _set_fields(made, fields)
    _set_given(made, given)
    _set_extra(made, extra)
    _set_private(made, private)
    return made


def _join_messages(chunks: Sequence[Message]) -> Message:
    fields = [chunk.__dict__ for chunk in chunks]  # A model's attributes are slower to read.

    def stated(name: str) -> list[Any]:
        """The values of a field, without the empty ones that most chunks have."""
        return list(filter(None, map(itemgetter(name), fields)))

    reasons = stated("finish_reason")
    return Message(
        **{name: _shared(name, stated(name)) for name in ("role", "id", "name", "tool_call_id")},
        content=_join_content([each["content"] for each in fields]),
        tool_calls=_join_calls(call for calls in stated("tool_calls") for call in calls),
        reasoning="".join(stated("reasoning")),
        usage=join_usage(stated("usage")),
        finish_reason=reasons[-1] if reasons else None,
        is_error=bool(stated("is_error")),
        provider_data=_join_data(stated("provider_data")),
        metadata=_join_data(stated("metadata")),
    )


def _shared(name: str, stated: list[Any]) -> Any:
    """The value of a field on which all chunks that state it must agree."""
    values = list(dict.fromkeys(stated))
    if len(values) > 1:
        raise ValueError(
            f"cannot join chunks of different messages ({name} {values[0]!r} and {values[1]!r}); "
            "to stream several messages, yield each in a list"
        )
    return values[0] if values else None


def _join_content(contents: list[str | list[Part]]) -> str | list[Part]:
    texts = [content for content in contents if isinstance(content, str)]
    if len(texts) == len(contents):
        return "".join(texts)
    parts: list[Part] = []
    for content in filter(None, contents):
        parts += [TextPart(text=content)] if isinstance(content, str) else content
    joined: list[Part] = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, TextPart)):
        if is_text:
            joined.append(TextPart(text="".join(p.text for p in run if isinstance(p, TextPart))))
        else:
            joined += run
    return joined


def join_usage(reports: list[Usage]) -> Usage | None:
    # Servers report running totals, once or in every chunk, so a sum would count twice.
    if not reports:
        return None
    return Usage(**{name: max(getattr(r, name) for r in reports) for name in Usage.model_fields})


def sum_usage(*calls: Usage) -> Usage:
    """The tokens of several model calls together."""
    return Usage(**{name: sum(getattr(c, name) for c in calls) for name in Usage.model_fields})


def _join_data(pieces: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Lists under one key are appended; of other values, the last stands."""
    joined: dict[str, Any] = {}
    for piece in pieces:
        for key, value in piece.items():
            if isinstance(value, list) and isinstance(joined.get(key), list):
                joined[key] += value
            else:
                joined[key] = value.copy() if isinstance(value, list) else value
    return joined


@dataclass
class _Draft:
    """A tool call whose fragments are still arriving."""

    index: int | None
    id: str | None = None
    name: str = ""
    fragments: list[ToolCall] = field(default_factory=list[ToolCall])

    def arguments(self) -> str:
        return "".join(fragment.arguments for fragment in self.fragments)

    def continues_with(self, fragment: ToolCall) -> bool:
        if None not in (fragment.index, self.index) and fragment.index != self.index:
            return False
        if fragment.id and self.id:
            return fragment.id == self.id
        if fragment.name and self.name:
            # Without ids, a repeated name is a second call only if it opens a second object.
            reopens = fragment.arguments.startswith("{") and is_json(self.arguments())
            return fragment.name == self.name and not reopens
        return True


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


class CallDrafts:
    """The tool calls of one message, as their fragments arrive."""

    def __init__(self) -> None:
        self.drafts: list[_Draft] = []
        self._by_id: dict[str | None, _Draft] = {}
        self._by_index: dict[int | None, _Draft] = {}  # under None: the call last added to

    def add(self, fragment: ToolCall) -> _Draft:
        """Add a fragment to the call that it continues or opens, and return that call."""
        draft = self._by_id.get(fragment.id) or self._by_index.get(fragment.index)
        if draft is None or not draft.continues_with(fragment):
            draft = _Draft(fragment.index)
            self.drafts.append(draft)
        draft.fragments.append(fragment)
        draft.name = draft.name or fragment.name
        if fragment.id:
            draft.id = fragment.id
            self._by_id[fragment.id] = draft
        self._by_index[fragment.index] = self._by_index[None] = draft
        return draft


def _join_calls(fragments: Iterable[ToolCall]) -> list[ToolCall]:
    calls = CallDrafts()
    for fragment in fragments:
        calls.add(fragment)
    return [
        ToolCall(
            id=draft.id,
            name=draft.name,
            arguments=draft.arguments(),
            index=draft.index,
            provider_data=_join_data(fragment.provider_data for fragment in draft.fragments),
        )
        for draft in calls.drafts
    ]


register_concat(Message, _join_messages, piecewise=["text", "reasoning"])
