"""What all chat models have in common."""

import copy
import json
import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, fields, replace
from functools import partial
from math import inf
from typing import Any, Protocol, Self, TypeVar, overload

from typing_extensions import TypeForm

from ..compose import Context, Runnable, concat, runnable
from ..compose.errors import suggest
from ..compose.internal import check_count, check_number
from .cutoffs import early_end, note_limit
from .messages import Message, conversation, revised
from .model_calls import note_model
from .options import overlay
from .partials import emit_partials
from .structured import Asker, Shape
from .tools import Tool, by_name
from .transcript import for_model

T = TypeVar("T")
_Chunks = AbstractAsyncContextManager[AsyncIterator[Message]]
ATTEMPTS = 3
_FREE_CHOICES = (None, "auto", "none")  # the values of `tool_choice` that force no call


class ChatModel(Protocol):
    """Anything that answers a conversation, whole or in chunks. A `str` is one user message."""

    def invoke(self, messages: Sequence[Message] | str, /) -> Awaitable[Message]:
        """The whole answer."""
        ...

    def stream(self, messages: Sequence[Message] | str, /) -> AsyncIterator[Message]:
        """Chunks that concatenate to the whole answer."""
        ...

    def with_tools(self, tools: Iterable[Any], /) -> "ChatModel":
        """A new model that is offered these functions, `Runnable`s or tools."""
        ...


# Providers differ in the highest temperature that they take, so that is left to them.
_NUMBERS: dict[str, Callable[[str, object], float]] = {
    "temperature": partial(check_number, least=0),
    "top_p": partial(check_number, least=0, most=1),
    "max_tokens": check_count,
    "seed": partial(check_count, least=-inf),
}


@dataclass(frozen=True, kw_only=True)
class ChatOptions:
    """Settings for model calls. A field left `None` comes from wider options, or the provider.

    One that the provider lacks is left out, with a warning. `tool_choice` is `"auto"`, `"none"`,
    `"required"` or a tool's name. It and `parallel_tool_calls` apply only to a model with tools.
    The keys of `extra_body` are added to the request as they are, and overlaid one by one.
    """

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    seed: int | None = None
    reasoning_effort: str | None = None
    tool_choice: str | None = None
    parallel_tool_calls: bool | None = None
    extra_body: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name, check in _NUMBERS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, check(name, value))
        stop: object = self.stop
        if stop is not None and not (
            isinstance(stop, Collection) and all(isinstance(each, str) for each in stop)
        ):
            raise ValueError(f'stop must be a list of texts, such as ["END"], not {stop!r:.60}')
        choice: object = self.tool_choice
        if choice is not None and not (isinstance(choice, str) and choice):
            raise ValueError(
                'tool_choice must be "auto", "none", "required" or the name of a tool, '
                f"not {choice!r:.60}"
            )
        if not isinstance(parallel := self.parallel_tool_calls, bool | None):
            raise ValueError(f"parallel_tool_calls must be True or False, not {parallel!r:.60}")
        if self.extra_body is not None:
            object.__setattr__(self, "extra_body", _json_object(self.extra_body))


def _json_object(body: object) -> dict[str, Any]:
    """A copy of `extra_body`. Its values may be secrets, so no error shows them."""
    if not isinstance(body, Mapping) or not all(isinstance(key, str) for key in body):
        raise ValueError('extra_body must be a dict with text keys, such as {"top_k": 40}')
    try:
        copied: dict[str, Any] = json.loads(json.dumps(dict(body), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"extra_body must hold only JSON values ({error})") from None
    return copied


_NO_OPTIONS = ChatOptions()


def checked_options(options: object, unknown: Collection[str]) -> ChatOptions:
    """The `options=` of a model's constructor. `unknown` names the keywords that it lacks."""
    if unknown:
        name = min(unknown)
        is_option = name in (field.name for field in fields(ChatOptions))
        hint = f"; write options=ChatOptions({name}=...)" if is_option else ""
        raise TypeError(f"this model has no setting {name!r}{hint}")
    if not isinstance(options, ChatOptions | None):
        raise TypeError(
            "options= takes one ChatOptions, such as ChatOptions(temperature=0), "
            f"not a {type(options).__name__}"
        )
    return options or _NO_OPTIONS


class _Unforced(ChatOptions):
    """Ends the reach of the choices in wider options, so that a model's own applies again."""


def _combined(own: ChatOptions, layers: Sequence[ChatOptions]) -> ChatOptions:
    """The options of a run, widest first, laid over a model's own."""
    options = own
    for layer in layers:
        body = {**(options.extra_body or {}), **(layer.extra_body or {})}
        options = replace(overlay(options, [layer]), extra_body=body or None)
        if isinstance(layer, _Unforced):
            options = replace(options, tool_choice=own.tool_choice)
    return options


def without_forced_choice(ctx: Context) -> list[ChatOptions]:
    """Options for an inner call, such as a tool's, that the run's forced choice must not reach."""
    options = _combined(_NO_OPTIONS, ctx.options(ChatOptions))
    if options.tool_choice in _FREE_CHOICES:
        return []
    # It repeats the other fields, for a model of the user's that reads only the closest options.
    return [_Unforced(**vars(replace(options, tool_choice="auto")))]


def free_to_answer(model: object, ctx: Context) -> list[ChatOptions]:
    """Options for a call of `model` that lift a forced choice, the run's or its own."""
    options = _combined(_NO_OPTIONS, ctx.options(ChatOptions))
    own = model._request.options.tool_choice if isinstance(model, BaseChat) else None
    is_free = (options.tool_choice or own) in _FREE_CHOICES
    return [] if is_free else [replace(options, tool_choice="auto")]


@dataclass(frozen=True)
class Request:
    """One call of a model. A model keeps one without messages, and fills it in for each call."""

    model: str
    options: ChatOptions
    tools: Sequence[Tool] = ()
    shape: Shape | None = None
    messages: Sequence[Message] = ()


def check_model(model: object) -> None:
    """Refuse a name or a class where a model belongs, and note anything else as a chat model."""
    if isinstance(model, str | type):
        raise TypeError(f'model is {model!r:.60}: give a chat model, such as OpenAIChat("name")')
    note_model(model)


@overload
def structured(
    model: ChatModel, output: TypeForm[T], /, *, attempts: int = ATTEMPTS, partial: bool = False
) -> Runnable[Sequence[Message] | str, T]: ...
@overload
def structured(
    model: ChatModel, output: object, /, *, attempts: int = ATTEMPTS, partial: bool = False
) -> Runnable[Sequence[Message] | str, Any]: ...
def structured(
    model: ChatModel, output: object, /, *, attempts: int = ATTEMPTS, partial: bool = False
) -> Runnable[Any, Any]:
    """A node in which `model` gives a validated `output`: a class, a union, a `Literal`, a list...

    After an invalid answer the model is told the fault and asked again, up to `attempts` calls in
    all; then comes a `ModelError`, as it does at once for a refusal. With `partial`, the dict or
    list so far is sent in `Emitted` events as it grows. A built-in model is held to the schema by
    its provider, and is offered no tools. Any other is shown the schema in a system message.
    """
    check_model(model)
    attempts = check_count("attempts", attempts, 1)
    shape, plain = Shape(output), is_scripted(model)
    held = held_to(model, shape)

    async def ask(messages: list[Message], ctx: Context) -> Message:
        if not partial:
            return await held.invoke(messages)
        opened: _Chunks = (
            held.stream(messages) if isinstance(held, BaseChat) else held.chunks(messages)
        )
        async with opened as chunks:
            return await emit_partials(chunks, shape, ctx.emit, plain=plain)

    return Runnable(Asker(ask, shape, attempts, plain=plain), name="structured")


def has_own_structured(model: object) -> bool:
    """Whether the user has given this model a `structured` method."""
    method = getattr(model, "structured", None)
    return method is not None and getattr(method, "__func__", None) is not BaseChat.structured


def structured_by(model: Any, output: object) -> Runnable[Sequence[Message] | str, Any]:
    """The model's own `structured` if it has one, which may in turn call the function."""
    own = has_own_structured(model)
    node: Runnable[Any, Any] = model.structured(output) if own else structured(model, output)
    return node


def is_scripted(model: object) -> bool:
    """Whether its answers come from a script, which writes a value without the schema's wrapper."""
    return isinstance(model, BaseChat) and model.provider == "scripted"


def held_to(model: ChatModel, shape: Shape) -> "BaseChat | _Instructed":
    """A node in which `model` is asked to answer in `shape`."""
    if isinstance(model, BaseChat):
        return model._derive(shape=shape, tools=())
    return _Instructed(model, shape)


class _Instructed:
    def __init__(self, model: ChatModel, shape: Shape) -> None:
        self._model: Runnable[list[Message], Message] = runnable(model)
        self._instruction = Message.system(shape.instruction)

    async def invoke(self, messages: list[Message]) -> Message:
        return await self._model.invoke([self._instruction, *messages])

    def chunks(self, messages: list[Message]) -> _Chunks:
        return self._model.stream([self._instruction, *messages])


class Backend(Protocol):
    """Where answers come from. Models that derive from one another share theirs."""

    provider: str

    async def answer(self, request: Request) -> Message: ...
    def chunks(self, request: Request) -> AsyncGenerator[Message, None]: ...
    async def aclose(self) -> None: ...


class BaseChat(Runnable[Sequence[Message] | str, Message]):
    """The built-in models, which differ only in their backend."""

    def __init__(self, backend: Backend, request: Request) -> None:
        super().__init__(_Calls(backend, request))
        self._backend, self._request = backend, request
        self.model: str = request.model
        self.provider: str = backend.provider

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.model!r}>"

    def _derive(self, **changes: Any) -> Self:
        derived = copy.copy(self)
        BaseChat.__init__(derived, self._backend, replace(self._request, **changes))
        return derived

    def with_tools(self, tools: Iterable[Any], /) -> Self:
        """A new model that is offered these functions, `Runnable`s or tools, and no others."""
        return self._derive(tools=list(by_name(tools).values()))

    @overload
    def structured(
        self, output: TypeForm[T], /, *, attempts: int = ATTEMPTS, partial: bool = False
    ) -> Runnable[Sequence[Message] | str, T]: ...
    @overload
    def structured(
        self, output: object, /, *, attempts: int = ATTEMPTS, partial: bool = False
    ) -> Runnable[Sequence[Message] | str, Any]: ...
    def structured(
        self, output: object, /, *, attempts: int = ATTEMPTS, partial: bool = False
    ) -> Runnable[Any, Any]:
        """A node that gives a validated `output`. It is `structured(self, output, ...)`."""
        return structured(self, output, attempts=attempts, partial=partial)

    async def aclose(self) -> None:
        """Close the connections made on this event loop. A later call opens new ones."""
        await self._backend.aclose()


class _Calls:
    def __init__(self, backend: Backend, blank: Request) -> None:
        self._backend, self._blank = backend, blank

    def _request(self, messages: Sequence[Message] | str, ctx: Context) -> Request:
        options = _combined(self._blank.options, ctx.options(ChatOptions))
        choice, names = options.tool_choice, [tool.name for tool in self._blank.tools]
        if not names:  # A run's options reach all its models, and providers would refuse these.
            options = replace(options, tool_choice=None, parallel_tool_calls=None)
        elif choice not in (*_FREE_CHOICES, "required", *names):
            raise ValueError(
                f"tool_choice is {choice!r}, but the model is offered no such tool; "
                f"{suggest(choice, [*names, 'auto', 'none', 'required'])}"
            )
        return replace(self._blank, options=options, messages=for_model(conversation(messages)))

    def _id_suffix(self) -> str:
        """Providers repeat ids, and `add_messages` would take the second answer for an edit."""
        return "" if self._backend.provider == "scripted" else f"-{os.urandom(8).hex()}"

    async def invoke(self, messages: Sequence[Message] | str, ctx: Context) -> Message:
        request = self._request(messages, ctx)
        answer = note_limit(await self._backend.answer(request), request.options.max_tokens)
        return _with_suffix(answer, self._id_suffix())

    async def stream(
        self, messages: Sequence[Message] | str, ctx: Context
    ) -> AsyncIterator[Message]:
        request, suffix = self._request(messages, ctx), self._id_suffix()
        async with aclosing(self._backend.chunks(request)) as chunks:
            async for chunk in chunks:
                if early_end(chunk):
                    # The count of tokens, which tells whose limit it was, may come afterwards.
                    # So may a second finish reason, which must not hide this one.
                    last = concat([chunk, *[later async for later in chunks]])
                    last = last.model_copy(update={"finish_reason": chunk.finish_reason})
                    yield _with_suffix(note_limit(last, request.options.max_tokens), suffix)
                else:
                    yield _with_suffix(chunk, suffix)


def _with_suffix(message: Message, suffix: str) -> Message:
    return revised(message, {"id": message.id + suffix}) if suffix and message.id else message
