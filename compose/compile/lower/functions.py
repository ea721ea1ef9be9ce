"""Reads the signature of a function or component, to decide how it is called."""

from collections import abc
from collections.abc import AsyncIterator, Hashable
from dataclasses import replace
from types import FunctionType
from typing import Any, Final, TypeVar

from ...plan.model import Call, Function, InputSpec
from ...runtime.context import Context
from ...runtime.output import Output
from ...types import (
    ANY,
    NEVER,
    NONE,
    OBJECT,
    Field,
    Param,
    Signature,
    Type,
    arguments,
    class_of,
    fields,
    is_keyed,
    is_mock,
    members,
    parse,
    real_attribute,
    record,
    shape_of,
    signature,
    union,
)
from ..blueprint import Scope
from ..checks.report import ReportError

T = TypeVar("T")

METHODS = ("invoke", "stream", "collect", "transform")
_ASYNC = (abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator)
_STREAMS = (*_ASYNC, abc.Iterator, abc.Generator, Output)
_SPECIAL = {None, Context, *_STREAMS}  # None: no one class
_VALUE_AND_STATE = [Param(name, ANY, True, "positional") for name in ("value", "state")]
# Which kind of method serves best, as (takes chunks, gives chunks), by [stream_in][stream_out].
_INVOKE, _STREAM, _COLLECT, _TRANSFORM = (False, False), (False, True), (True, False), (True, True)
_PREFERENCE = (
    ((_INVOKE, _STREAM, _COLLECT, _TRANSFORM), (_STREAM, _TRANSFORM, _INVOKE, _COLLECT)),
    ((_COLLECT, _INVOKE, _TRANSFORM, _STREAM), (_TRANSFORM, _STREAM, _COLLECT, _INVOKE)),
)


def passthrough(value: T) -> T:
    """The node that gives what it gets. A stream keeps flowing through it."""
    return value


async def _pass_value(value: T) -> T:
    return value


async def _pass_chunks(chunks: AsyncIterator[T]) -> AsyncIterator[T]:
    async for chunk in chunks:
        yield chunk


def only(call: Call) -> Function:
    pair = call, call
    return Function((pair, pair), call.input_spec, call.output)


def stand_in(takes: Type = ANY, gives: Type = NEVER) -> Function:
    """A body that never runs: for START and END, and in place of a faulty node."""
    return only(Call(_pass_value, "coroutine", InputSpec(takes), gives))


def read_function(
    node: Any, who: str, scope: Scope, report_error: ReportError, seen: dict[Hashable, Call]
) -> Function:
    """`seen` has earlier calls by their shape, as most nodes of a graph share a few signatures."""
    if node is passthrough:
        value = read_call(_pass_value, who, None, report_error)
        chunks = read_call(_pass_chunks, who, None, report_error)
        return Function(((value, value), (value, chunks)), value.input_spec, value.output)
    if type(node) is FunctionType and not node.__dict__:
        if like := seen.get(shape := shape_of(node)):
            return only(_direct_call(node, like.style, like.input_spec, like.output))
        call = read_call(node, who, scope, report_error)
        if shape and call.direct and not call.streams:
            seen[shape] = call
        return only(call)
    methods = [name for name in METHODS if callable(real_attribute(node, name))]
    if methods and not isinstance(node, type):
        calls = [read_call(getattr(node, name), who, scope, report_error, name) for name in methods]
    elif callable(node) and not methods:
        calls = [read_call(node, who, scope, report_error)]
    else:
        report_error("BAD_NODE", f"{who} is {node!r:.60}, which is not a node", _hint(node))
        return stand_in()
    calls = [_as_stated(node, call) for call in calls]
    if len(calls) == 1:
        return only(calls[0])
    kinds = {(call.takes_chunks, call.gives_chunks): call for call in reversed(calls)}
    (a, b), (c, d) = (
        [next(kinds[kind] for kind in order if kind in kinds) for order in row]
        for row in _PREFERENCE
    )
    typed = [call.output for call in calls if call.output is not ANY]
    return Function(((a, b), (c, d)), calls[0].input_spec, union(typed) if typed else ANY)


def _hint(node: object) -> str:
    if isinstance(node, str):
        return "pass the node itself, and not a name or the result of calling it"
    if isinstance(node, type):
        return f"pass an instance: {node.__name__}(...)"
    if isinstance(node, abc.Coroutine | abc.Generator | abc.AsyncGenerator):
        getattr(node, "close", bool)()  # or Python adds a warning that it was never awaited
        return "pass the function itself, without calling it"
    return "pass a function, a graph, or an object with invoke, stream, collect or transform"


def _as_stated(node: object, call: Call) -> Call:
    """A component's `input_type` and `output_type` overrule its annotations."""
    if (stated := _stated(node, "input_type")) is not None:
        wanted = parse(stated)
        known = fields(wanted) if is_keyed(wanted) and not call.takes_chunks else None
        takes_kwargs = call.input_spec.rest is not None and not call.value_name
        how: Final = "parameters" if takes_kwargs else "dict"
        input_spec = InputSpec(wanted) if known is None else InputSpec(wanted, how, known)
        # Only a prompt template states these two.
        text_field, expected = _stated(node, "_text_field"), _stated(node, "_expected") or ()
        input_spec = replace(input_spec, text_field=text_field, expected=expected)
        call = replace(call, input_spec=input_spec)
    if (stated := _stated(node, "output_type")) is not None:
        call = replace(call, output=parse(stated))
    return call


def _stated(node: object, name: str) -> Any:
    value = real_attribute(node, name)
    return None if is_mock(value) else value


def read_call(fn: Any, who: str, scope: Scope, report_error: ReportError, role: str = "") -> Call:
    """`role` is "handler" for `pre` and `post`, or the name of a component's method."""
    found, handler = signature(fn, scope), role == "handler"
    if not handler and (call := _from_value_to_value(fn, found)):
        return call
    for text in found.unresolved:
        message = f"an annotation of {who} cannot be resolved, and counts as Any: {text}"
        report_error("UNRESOLVED_TYPE", message, "import or define that name where the function is")
    if handler and found.params and found.params[0].kind == "args":
        found = found._replace(params=(*_VALUE_AND_STATE, *found.params[1:]))
    call = Call(fn, found.style, InputSpec(ANY), found.returns)
    params = _take_context_and_state(call, found.params, handler)
    if handler and not call.state_name:
        report_error("BAD_OPTION", f"{who} must take (value, state)", "add the missing parameter")
    _read_input(call, params, role)
    call.positional = _leading(found.params, call)
    call.direct = call.positional == (call.value_name,) and len(params) == len(found.params)
    if "generator" in call.style or class_of(call.output) in _STREAMS:
        if call.style == "plain" and class_of(call.output) in (abc.Iterator, abc.Generator):
            call.style = "generator"
        item = arguments(call.output, abc.AsyncIterable) or arguments(call.output, abc.Iterable)
        call.gives_chunks, call.output = True, item[0] if item else ANY
    blocking = call.style == "generator" or (call.style == "plain" and not call.gives_chunks)
    if (call.takes_chunks and blocking) or class_of(call.input_spec.type) is abc.Iterator:
        message = f"{who} takes chunks, which only an async function can"
        report_error("BAD_NODE", message, "write it as async def f(chunks: AsyncIterator[...])")
        call.input_spec = InputSpec(ANY)
    return call


def _from_value_to_value(fn: Any, found: Signature) -> Call | None:
    """A shortcut for the commonest function: one parameter, and no context or stream."""
    if len(found.params) != 1 or found.returns_text or "generator" in found.style:
        return None
    name, takes, required, kind, unresolved = found.params[0]
    if not required or kind != "either" or unresolved:
        return None
    if class_of(takes) in _SPECIAL or class_of(found.returns) in _SPECIAL:
        return None
    input_spec = InputSpec(takes, "whole", {name: Field(takes)})
    return _direct_call(fn, found.style, input_spec, found.returns)


def _direct_call(fn: Any, style: str, input_spec: InputSpec, output: Type) -> Call:
    call, (name,) = Call(fn, style, input_spec, output), input_spec.parameters
    call.value_name, call.positional, call.direct = name, (name,), True
    return call


def _take_context_and_state(call: Call, params: tuple[Param, ...], handler: bool) -> list[Param]:
    """Note in `call` the parameters that get the context and the state, and return the rest."""
    rest: list[Param] = []
    for param in params:
        context = next((t for t in members(param.type) if class_of(t) is Context), None)
        if context or (param.text and _bare_name(param.text) == "Context"):
            call.context_name = param.name
            wanted = (arguments(context, Context) or (ANY,))[0] if context else ANY
            call.states += () if wanted in (ANY, OBJECT, NONE) else (wanted,)
        elif handler and len(rest) == 1 and not call.state_name and param.kind != "kwargs":
            call.state_name = param.name
            call.states += (param.type,)
        else:
            rest.append(param)
    return rest


def _bare_name(annotation: str) -> str:
    return annotation.partition("[")[0].rpartition(".")[2].strip("'\"")


def _read_input(call: Call, params: list[Param], method: str) -> None:
    named, required, rest = {}, [], None
    for param in params:
        if param.kind == "kwargs":
            rest = param.type
        elif param.kind != "args":
            named[param.name] = Field(param.type, param.required)
        if param.required:
            required.append(param)
    required = required or [p for p in params[:1] if p.kind == "args"]
    if len(required) != 1:
        how: Final = "parameters" if required else "nothing"
        defaulted = [p.name for p in params if p.kind in ("positional", "either") and not required]
        call.input_spec = InputSpec(record(named), how, named, rest, defaulted=tuple(defaulted))
        return
    wanted = required[0].type
    call.value_name = required[0].name
    if class_of(wanted) in _ASYNC or (wanted is ANY and method in ("collect", "transform")):
        call.takes_chunks = True
        call.input_spec = InputSpec((arguments(wanted, abc.AsyncIterable) or (ANY,))[0])
    else:
        call.input_spec = InputSpec(wanted, "whole", named, rest)


def _leading(params: tuple[Param, ...], call: Call) -> tuple[str, ...]:
    """The parameters to pass by position: a decorator's wrapper may not know their names."""
    names = []
    for param in params:
        always = param.required or param.name in (call.value_name, call.state_name)
        if param.kind in ("keyword", "kwargs") or not (always or param.kind == "positional"):
            break
        names.append(param.name)
    return tuple(names)
