"""Prompt templates whose variables are typed fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Formatter
from typing import Any, Literal, NotRequired, cast, get_args

from typing_extensions import TypedDict

from ..compose import Runnable
from ..compose.errors import suggest
from .messages import Message, Role
from .prompt_text import Piece, as_content, written

_Speaker = Literal["system", "user", "assistant"]
_BRACES = "write {{ and }} for literal braces"


@dataclass(frozen=True)
class History:
    """The place in a `ChatTemplate` for earlier messages, which come from the field `name`."""

    name: str = "history"


class ChatTemplate(Runnable[Any, list[Message]]):
    """A node from fields, one for each `{variable}`, to the messages of a prompt.

    A part is a `(role, template)` pair, a template alone for the user's turn, a `History`, whose
    field is optional, or a `Message`, which is passed on as it is. Documents are written as
    numbered passages with their source, a list of messages as a conversation, and images and
    files stay what they are. Braces inside a value stay text. A variable in `defaults` is optional.
    A template with one required variable also takes plain text, as the value of that variable.
    """

    def __init__(
        self,
        *parts: tuple[_Speaker, str] | str | History | Message,
        defaults: Mapping[str, object] | None = None,
    ) -> None:
        if not parts:
            raise ValueError('a ChatTemplate needs a part, such as ("user", "{question}")')
        super().__init__(_Filler([_parse(part) for part in parts], dict(defaults or {})))


@dataclass(frozen=True)
class _Turn:
    role: Role
    template: str
    variables: tuple[str, ...]

    def filled(self, values: Mapping[str, list[Piece]]) -> Message:
        pieces: list[Piece] = []
        for literal, name, _, _ in Formatter().parse(self.template):
            value = values[name] if name else []
            if self.role != "user" and not all(isinstance(piece, str) for piece in value):
                raise ValueError(
                    f"the variable {name!r} holds an image or a file, which a model does not take "
                    f'in the {self.role} turn: move {{{name}}} to a "user" part, '
                    "or pass only the text"
                )
            pieces += [literal, *value]
        return Message(role=self.role, content=as_content(pieces))


class _Filler:
    def __init__(self, parts: list[_Turn | History | Message], defaults: dict[str, object]) -> None:
        self._parts, self._defaults = parts, defaults
        self._variables = dict.fromkeys(
            name for part in parts if isinstance(part, _Turn) for name in part.variables
        )
        fields: dict[str, object] = dict.fromkeys(self._variables, object)
        for name in defaults:
            if name not in fields:
                raise ValueError(f"the template has no variable {name!r}; {suggest(name, fields)}")
            fields[name] = NotRequired[object]
        for part in parts:
            if isinstance(part, History):
                if part.name in self._variables:
                    raise ValueError(f"{part.name!r} names a History and a variable: rename one")
                fields[part.name] = NotRequired[Sequence[Message]]
        self.input_type = cast(Any, TypedDict)("PromptVariables", fields)
        required = [name for name in self._variables if name not in defaults]
        self._text_field = required[0] if len(required) == 1 else None
        self._expected = tuple(part.name for part in parts if isinstance(part, History))

    async def invoke(self, values: Mapping[str, Any]) -> list[Message]:
        values = {**self._defaults, **values}
        pieces = {name: list(written(values[name])) for name in self._variables}
        messages: list[Message] = []
        for part in self._parts:
            if isinstance(part, _Turn):
                messages.append(part.filled(pieces))
            elif isinstance(part, History):
                messages += values.get(part.name, ())
            else:
                messages.append(part)
        return messages


def _parse(part: object) -> _Turn | History | Message:
    match part:
        case History() | Message():
            return part
        case str() if part not in get_args(Role):
            return _Turn("user", part, _variables(part))
        case ("system" | "user" | "assistant" as role, str() as template):
            return _Turn(cast(Role, role), template, _variables(template))
        case list():
            raise ValueError("a prompt's parts are separate arguments: write ChatTemplate(*parts)")
    raise ValueError(
        f"{part!r} is not a part of a prompt: give a History, a Message, or a pair such as "
        '("user", "{question}"), whose role is "system", "user" or "assistant"'
    )


def _variables(template: str) -> tuple[str, ...]:
    try:
        pieces = list(Formatter().parse(template))
    except ValueError as error:
        raise ValueError(f"cannot read the template {template!r} ({error}): {_BRACES}") from None
    names: list[str] = []
    for _, name, spec, conversion in pieces:
        if name is None:
            continue
        if not name.isidentifier() or spec or conversion:
            raise ValueError(
                f"the variable {name!r} in the template {template!r} is not a plain name: "
                f"pick and format values in a node before the prompt, and {_BRACES}"
            )
        names.append(name)
    return tuple(names)
