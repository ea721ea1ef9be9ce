"""The functions in a tool's `approve=` and `when=`."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, get_origin

from ..compose import Context
from ..compose.internal import lenient_signature
from .callbacks import takes
from .hints import members

_MANY = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


def is_context(hint: object) -> bool:
    return any((get_origin(member) or member) is Context for member in members(hint))


def check_when(when: object, name: str) -> None:
    if not takes(when, 1):
        raise TypeError(
            f"when= of the tool {name!r} takes a function of a Context, as in "
            f"when=lambda ctx: ctx.state['is_admin']; this is {when!r:.60}"
        )


def check_approve(approve: object, name: str, arguments: Collection[str]) -> None:
    if isinstance(approve, bool):
        return
    if not callable(approve):
        raise TypeError(
            f"approve= of the tool {name!r} takes True, False or a function, not {approve!r:.60}"
        )
    for p in lenient_signature(approve).parameters.values():
        is_given = p.name in arguments or _takes_context(p, arguments)
        if not is_given and p.kind not in _MANY and p.default is p.empty:
            raise TypeError(
                f"approve= of the tool {name!r} takes {p.name!r}, which is no argument of that "
                f"tool. It may take {', '.join([*arguments, 'ctx'])}"
            )


def call_approve(
    approve: Callable[..., object], known: Collection[str], given: Mapping[str, Any], ctx: Context
) -> object:
    """Call it with the arguments that it names. One that the model left out is `None`."""
    leading, named, rest = [], dict[str, Any](), dict(given)
    for p in lenient_signature(approve).parameters.values():
        if p.kind is p.VAR_KEYWORD:
            named |= rest
        elif p.kind is not p.VAR_POSITIONAL:
            default = None if p.default is p.empty else p.default
            value = ctx if _takes_context(p, known) else rest.pop(p.name, default)
            if p.kind is p.POSITIONAL_ONLY:
                leading.append(value)
            else:
                named[p.name] = value
    return approve(*leading, **named)


def _takes_context(p: inspect.Parameter, arguments: Collection[str]) -> bool:
    """A lambda has no annotations, so the name `ctx` counts too."""
    if isinstance(p.annotation, str):
        is_annotated = p.annotation.partition("[")[0].rpartition(".")[2] == "Context"
    else:
        is_annotated = p.annotation is not p.empty and is_context(p.annotation)
    return is_annotated or (p.name == "ctx" and p.name not in arguments)
