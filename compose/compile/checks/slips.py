"""Finds parameters that would be given something else than their author meant, or nothing."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NoReturn

from ...errors import RunError
from ...plan.model import InputBinding, InputSpec
from ...plan.schema import Schema
from ...plan.sources import END, STATE, Adapted, Adapter
from ...types import ANY, NONE, Type, checker, fields, fits, is_vague, members, overlaps
from .hints import code
from .report import Fault, Report
from .topology import Topology

# What people call the whole state, however much one of its fields may look like it.
_WHOLE_STATE = {"state", "data", "input", "inputs", "value", "values"}


def check_state_readers(topology: Topology, schema: Schema, report: Report) -> None:
    """Check the parameter names of the nodes and routers that read the state."""
    plan = topology.plan
    offered = {name: field.type for name, field in schema.fields.items()}

    def check(
        takes: InputSpec, binding: InputBinding, who: str, name: str, location: str, is_sure: bool
    ) -> None:
        faults = list(_lone_parameter(takes, who, schema))
        if binding.written is not STATE or takes.how == "nothing":
            faults += unread_fields(takes, offered, "the state", who)
        for fault in faults:
            if is_sure or fault[0] == "BAD_NODE":
                report.add(name, location, *fault)
            elif fault[0] == "UNKNOWN_FIELD":  # It is no slip if only a `Send` starts the node.
                binding.rewrite(Adapted(binding.source, partial(_fail, fault)))

    for name, node in plan.nodes.items():
        if name == END or not node.reads_state or not (binding := node.input_binding):
            continue
        takes = node.input_spec
        gets_state = binding.written is STATE and takes.how == "whole" and takes.type is not ANY
        if gets_state and not node.options.fallback:  # Its annotation leaves no doubt.
            continue
        links = topology.incoming[name]
        is_sure = any(not link.sends or name in (link.by_label or ()) for link in links)
        check(takes, binding, repr(name), name, node.location, is_sure)
        if (fallback := node.options.fallback) and (binding := binding.fallback_input):
            who = f"the fallback of {name!r}"
            check(fallback.input_spec, binding, who, name, node.location, is_sure)
    for link in plan.links:
        if link.router and link.route_input:
            who = f"the router after {link.source}"
            check(link.router.input_spec, link.route_input, who, link.origin, link.location, True)


def _lone_parameter(takes: InputSpec, who: str, schema: Schema) -> Iterator[Fault]:
    """Only its name says whether a parameter without an annotation gets the state or a field."""
    required = [name for name, field in takes.parameters.items() if field.required]
    names = required or takes.defaulted[:1]
    if len(names) != 1 or takes.parameters[name := names[0]].type is not ANY:
        return
    if name == "state" and name in schema.fields:
        message = f"the parameter 'state' of {who} may mean the whole state, or its field 'state'"
        hint = (
            f"write state: {schema.type} for the whole (in a lambda, call it s), "
            f"or state: {schema.fields[name].type} for the field"
        )
        yield "BAD_NODE", message, hint
    elif required and name not in schema.fields:
        means_whole = name in _WHOLE_STATE or "state" in _words(name)
        if means_whole or _words(name) == _words(str(schema.type)):
            return
        if close := _misspelt(name, schema.fields):
            message = f"the parameter {name!r} of {who} names no field, and would get the state"
            hint = f"call it {close} for that field, or write {name}: {schema.type} for the whole"
            yield "UNKNOWN_FIELD", message, hint


def unread_fields(
    takes: InputSpec, offered: Mapping[str, Type], producer: str, consumer: str
) -> Iterator[Fault]:
    """Optional parameters that get nothing, beside a field that seems to be meant for them."""
    for name, wanted in takes.parameters.items():
        if wanted.required or name in offered:
            continue
        spare = [
            key
            for key, actual in offered.items()
            if key not in takes.parameters and overlaps(actual, wanted.type)
        ]
        close = _misspelt(name, spare)
        if name in takes.expected:
            exact = [key for key in spare if _is_exactly(offered[key], wanted.type)]
            if close := close or _extended(name, exact):
                yield _unread("UNKNOWN_FIELD", name, close, producer, consumer)
                continue
            close = next(iter(exact), None)
        if close:
            yield _unread("UNREAD_FIELD", name, close, producer, consumer)


def _is_exactly(actual: Type, wanted: Type) -> bool:
    return fits(actual, wanted) and not is_vague(actual, wanted)


def _unread(kind: str, name: str, close: str, producer: str, consumer: str) -> Fault:
    message = f"{consumer} gets no {name!r}, and does not read {close!r} of {producer}"
    hint = f"write {code(close)} in place of {code(name)}, or feed it a dict join of what it needs"
    return kind, message, hint


def unread_guard(takes: InputSpec, producer: str, consumer: str) -> Adapter:
    """Refuses what `unread_fields` does, in a mapping whose keys only a run can show."""
    accepts = {name: checker(takes.parameters[name].type) for name in takes.expected}

    def check(value: object) -> object:
        for name in takes.expected:
            if isinstance(value, Mapping) and name not in value:
                others = (key for key in value if type(key) is str and key not in takes.parameters)
                spare = [key for key in others if value[key] and accepts[name](value[key])]
                if close := _misspelt(name, spare) or _extended(name, spare):
                    _fail(_unread("UNKNOWN_FIELD", name, close, producer, consumer))
        return value

    return check


def ignored_input(takes: InputSpec, actual: Type, consumer: str) -> Fault | None:
    """The fault of a function whose parameters all have defaults, if one could take `actual`."""
    for member in members(actual) if takes.defaulted else ():
        first = takes.defaulted[0]
        named = [name for name in takes.defaulted if name in (fields(member) or ())]
        if named or (member != NONE and overlaps(member, takes.parameters[first].type)):
            return _ignores(consumer, first, by_field=bool(named))
    return None


def ignored_guard(takes: InputSpec, consumer: str) -> Adapter:
    """Refuses what `ignored_input` does, in a value whose type only a run can show."""
    first = takes.defaulted[0]
    accepts = checker(takes.parameters[first].type)

    def check(value: object) -> None:
        named = isinstance(value, Mapping) and any(name in value for name in takes.defaulted)
        if named or (value is not None and accepts(value)):
            _fail(_ignores(consumer, first, by_field=named))

    return check


def _ignores(consumer: str, name: str, *, by_field: bool) -> Fault:
    message = f"{consumer} would ignore its input, because {name!r} has a default"
    way = "feed it a dict join of the fields" if by_field else f"remove the default of {name!r}"
    return "BAD_NODE", message, f"{way}; or to ignore the input, write (*, {name}=...)"


def _fail(fault: Fault, value: object = None) -> NoReturn:
    raise RunError(fault[0], f"{fault[1]}; {fault[2]}")


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[^\W_A-Z]+|[A-Z]+", name)]


def _misspelt(name: str, known: Iterable[str]) -> str | None:
    """The known name that is a slip away. It decides on errors, so `nearest` is too generous."""
    from difflib import get_close_matches

    letters = "".join(_words(name))
    spelled = {"".join(_words(other)): other for other in known}
    swapped = [other for other in spelled if len(other) > 3 and sorted(other) == sorted(letters)]
    close = swapped or get_close_matches(letters, spelled, n=1, cutoff=0.81)
    return spelled[close[0]] if close else None


def _extended(name: str, known: Iterable[str]) -> str | None:
    """The known name that only adds or drops words, as `chat_history` does to `history`."""
    words = set(_words(name))
    return next((k for k in known if (own := set(_words(k))) <= words or words <= own), None)
