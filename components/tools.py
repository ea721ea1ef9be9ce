"""From a function or a `Runnable` to something that a model can call."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache, partial
from typing import Annotated, Any, Unpack, overload

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)
from typing_extensions import TypedDict

from ..compose import Context, EdgewiseError, Runnable
from ..compose.internal import EnclosingContext, as_function, enclosing, is_mock
from .callbacks import evaluate
from .hints import adapter_of, any_typed_dict, faults, members
from .messages import Part
from .tool_conditions import call_approve, check_approve, check_when, is_context
from .tool_results import ToolResult, content_of

_ANY_OBJECT = TypeAdapter(dict[str, Any])


class ToolError(EdgewiseError):
    """Raise it in a tool to give the model this message as the result, and let the run go on."""


class Tool(Runnable[str, str | list[Part] | ToolResult]):
    """What a model may call: it runs from the arguments, as JSON text, to a message's content.

    That content is text, or a list of parts if the result holds an image or a file. If it has
    metadata, both come in a `ToolResult`.
    `tool` and `mcp_tools` make one; the constructor is not public. `parameters` is the JSON Schema
    of the arguments. `description`, `approve`, `when` and `return_direct` are as `tool` set them.
    """

    approve: bool | Callable[..., object] = False
    when: Callable[[Context[Any]], object] | None = None
    return_direct = False
    _source: Runnable[Any, Any] | None = None  # what it runs, which diagrams show in its place

    def __init__(
        self,
        name: str,
        description: str,
        parameters: dict[str, Any],
        fn: Callable[[Any, Context], object],
        validator: TypeAdapter[Any] = _ANY_OBJECT,
    ) -> None:
        def run(arguments: str, ctx: Context) -> Any:
            who = f"the tool {name!r}"
            own = enclosing(ctx, who)
            own.withdraw()
            result, finish = fn(self._parse(arguments), own), partial(_finish, own, who)
            return _awaited(result, finish) if inspect.isawaitable(result) else finish(result)

        inline = inspect.iscoroutinefunction(fn)
        super().__init__(run, name=name, inline=inline, types=[Part, ToolResult])
        self.description, self.parameters = description, parameters
        self._fn, self._validator = fn, validator

    def _parse(self, arguments: str, by_name: bool | None = None) -> Any:
        """The validated arguments. Raises a `ToolError` that says what is wrong with them."""
        try:
            return self._validator.validate_json(arguments.strip() or "{}", by_name=by_name)
        except ValidationError as error:
            raise ToolError(
                f"Bad arguments for {self.name}. {faults(error, 'arguments')}"
            ) from None

    def _bound(self, values: Any) -> "Tool":
        """This tool with arguments that are already validated, in place of any it is given."""
        bound = _renamed(self, self.name)
        vars(bound)["_parse"] = lambda _: values
        return bound

    async def _is_offered(self, ctx: Context) -> bool:
        who = f"when= of the tool {self.name!r}"
        return self.when is None or bool(await evaluate(self.when, self.when, ctx, who))

    async def _needs_approval(self, values: Any, ctx: Context) -> bool:
        if not callable(self.approve):
            return self.approve
        known = self.parameters.get("properties", {})
        ask = partial(call_approve, self.approve, known, _by_argument(self._validator, values))
        return bool(await evaluate(self.approve, ask, ctx, f"approve= of the tool {self.name!r}"))


ToolLike = Callable[..., object] | Runnable[Any, Any]


def _finish(ctx: EnclosingContext, who: str, returned: object) -> str | list[Part] | ToolResult:
    result = returned if isinstance(returned, ToolResult) else ToolResult(returned)
    content = content_of(result.content, who)
    ctx.check_unchanged(but=result.update or ())
    if result.update:
        ctx.update(result.update)
    return ToolResult(content, metadata=dict(result.metadata)) if result.metadata else content


async def _awaited(result: Awaitable[object], finish: Callable[[object], object]) -> object:
    return finish(await result)


@lru_cache(256)
def field_names(validator: TypeAdapter[Any]) -> list[dict[str, str]]:
    """The name that the model gives each field: of the arguments, then of each class in them."""
    own, read = (validator.json_schema(by_alias=by_alias) for by_alias in (False, True))
    names = [dict(zip(own.get("properties", ()), read.get("properties", ()), strict=True))]
    for key, schema in own.get("$defs", {}).items():
        aliases = read.get("$defs", {}).get(key, {}).get("properties", ())
        with suppress(ValueError):  # Two fields share an alias, so they go by their own names.
            names.append(dict(zip(schema.get("properties", ()), aliases, strict=True)))
    return names


def _by_argument(validator: TypeAdapter[Any], values: Any) -> dict[str, Any]:
    """Validated arguments, under the names that the model gives them."""
    names = field_names(validator)[0]
    if isinstance(values, BaseModel):
        declared = type(values).model_fields.items()
        return {names.get(name, f.alias or name): getattr(values, name) for name, f in declared}
    if is_dataclass(values):
        return {names.get(f.name, f.name): getattr(values, f.name) for f in fields(values)}
    return {names.get(name, name): value for name, value in values.items()}


class _Settings(TypedDict, total=False):
    name: str
    description: str
    approve: bool | Callable[..., object]
    when: Callable[[Context[Any]], object] | None
    return_direct: bool


@overload
def tool(fn: ToolLike, **settings: Unpack[_Settings]) -> Tool: ...
@overload
def tool(**settings: Unpack[_Settings]) -> Callable[[ToolLike], Tool]: ...
def tool(
    fn: ToolLike | None = None, **settings: Unpack[_Settings]
) -> Tool | Callable[[ToolLike], Tool]:
    """Make a tool of a typed function and its docstring, or of a `Runnable`. Also a decorator.

    With `approve=True` the run pauses before each call. `approve` may also be a function, which
    takes any of the tool's arguments by name, and a `Context`. With `when`, the tool is offered and
    allowed only while `when(ctx)` is true. With `return_direct=True` the result is an agent's final
    message. `name` and `description` replace the function's own.
    """
    if unknown := settings.keys() - _Settings.__optional_keys__:
        known = ", ".join(_Settings.__annotations__)
        raise TypeError(f"tool has no setting {min(unknown)!r}; it takes {known}")
    if fn is None:
        return partial(tool, **settings)
    if is_mock(fn) and callable(fn):
        made = _from_mock(as_function(fn), settings.get("name"))
    elif isinstance(fn, Tool):
        if not settings:
            return fn
        made = _renamed(fn, settings["name"]) if "name" in settings else copy.copy(fn)
    elif isinstance(fn, Runnable):
        made = _from_runnable(fn, settings.get("name", fn.name))
    elif callable(fn):
        made = _from_function(fn, settings.get("name"))
    else:
        raise TypeError(f"a tool is made of a function or a Runnable, not of {fn!r:.60}")
    vars(made).update({key: value for key, value in settings.items() if key != "name"})
    check_approve(made.approve, made.name, made.parameters.get("properties", {}))
    if made.when is not None:
        check_when(made.when, made.name)
    return made


def by_name(tools: Iterable[ToolLike]) -> dict[str, Tool]:
    """Each as a `Tool`, under the name that a model calls it by."""
    if not isinstance(tools, Iterable):
        raise TypeError(f"tools go in a list, as in [search]; this is {tools!r:.60}")
    named: dict[str, Tool] = {}
    for made in map(tool, tools):
        if named.setdefault(made.name, made) is not made:
            raise ValueError(f"two tools are named {made.name!r}: rename one with tool(..., name=)")
    return named


def _renamed(old: Tool, name: str) -> Tool:
    new = Tool(name, old.description, old.parameters, old._fn, old._validator)
    new.approve, new.when, new.return_direct = old.approve, old.when, old.return_direct
    new._source = old._source
    return new


def _from_function(fn: Callable[..., object], name: str | None) -> Tool:
    source, bound = (fn.func, fn.keywords) if isinstance(fn, partial) else (fn, {})
    name = name or str(getattr(source, "__name__", type(source).__name__))
    if inspect.isasyncgenfunction(fn):
        raise TypeError(f"the tool {name!r} streams; to join its chunks, pass runnable({name})")
    try:
        signature = inspect.signature(fn, eval_str=True)
    except NameError as error:
        raise TypeError(
            f"an annotation of the tool {name!r} cannot be resolved ({error}): "
            "import or define that name at the top of its module"
        ) from None
    # What a partial has bound, such as a customer's id, is not the model's to choose.
    params = [
        p
        for p in signature.parameters.values()
        if p.name not in bound and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    asked = {p.name: (p.annotation, p.default) for p in params if not is_context(p.annotation)}
    validator, schema = _arguments(name, asked)

    def call(arguments: Any, ctx: Context) -> Any:
        values = {key: value for key, (_, value) in zip(asked, arguments, strict=True)}
        leading = [values.get(p.name, ctx) for p in params if p.kind is p.POSITIONAL_ONLY]
        return fn(*leading, **{p.name: values.get(p.name, ctx) for p in params[len(leading) :]})

    async def call_async(arguments: Any, ctx: Context) -> Any:
        return await call(arguments, ctx)

    run = call_async if inspect.iscoroutinefunction(fn) else call
    return Tool(name, inspect.getdoc(source) or "", schema, run, validator)


def _from_mock(fn: Callable[..., object], name: str | None) -> Tool:
    """A mock that imitates no function takes whatever arguments the model writes."""
    params = inspect.signature(fn).parameters.values()
    if [p.kind for p in params] != [
        inspect.Parameter.VAR_POSITIONAL,
        inspect.Parameter.VAR_KEYWORD,
    ]:
        return _from_function(fn, name)
    schema = {"type": "object", "properties": {}, "additionalProperties": True}
    return Tool(name or fn.__name__, "", schema, lambda arguments, ctx: fn(**arguments))


def _from_runnable(app: Runnable[Any, Any], name: str) -> Tool:
    takes = app.input_type
    if takes is Any or str in members(takes):  # a model writes text, not messages
        takes = str
    validator, schema = _arguments(name, {"input": (takes, inspect.Parameter.empty)})
    is_record = "properties" in (own := adapter_of(takes).json_schema())
    if is_record:
        validator, schema = adapter_of(takes), own

    async def call(arguments: Any, ctx: Context) -> Any:
        return await app.invoke(arguments if is_record else arguments.p0)

    about = schema.pop("description", "")
    made = Tool(name, vars(app).get("description") or about, schema, call, validator)
    made._source = app
    return made


def _arguments(
    name: str, asked: dict[str, tuple[Any, Any]]
) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    """The validator and the schema of these parameters, each an annotation and a default."""
    empty = inspect.Parameter.empty
    # Aliases, because pydantic keeps names such as `json` and `_id` for itself.
    declared: dict[str, Any] = {
        f"p{number}": (
            Annotated[Any if hint is empty else hint, Field(alias=key)],
            ... if default is empty else default,
        )
        for number, (key, (hint, default)) in enumerate(asked.items())
    }
    try:
        with any_typed_dict():
            model = create_model(name, __config__=ConfigDict(extra="forbid"), **declared)
            return TypeAdapter(model), model.model_json_schema()
    except PydanticUserError as error:
        raise TypeError(
            f"a model cannot write the arguments of the tool {name!r} as JSON "
            f"({error.message.partition('. ')[0]}): take a Context and read such an object with "
            "ctx.option, or bind it with functools.partial"
        ) from None
