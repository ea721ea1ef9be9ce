"""Makes a finished plan read-only, so that any number of runs can share it.

The passes fill in the plan's objects step by step, so those cannot be frozen dataclasses. Each
is switched to a subclass that refuses assignment, which costs far less than a frozen copy.
"""

from collections.abc import Iterable
from dataclasses import FrozenInstanceError
from typing import Any, NoReturn

from ..plan.model import Call, Each, Function, InputBinding, Link, Plan, PlanNode


def _frozen_subclass(base: type) -> type:
    def refuse(self: object, name: str, value: object = None) -> NoReturn:
        raise FrozenInstanceError(f"{base.__name__}.{name} cannot change once it is compiled")

    def new(cls: type, **fields: object) -> object:
        return base(**fields)  # So `dataclasses.replace` gives a copy that can be filled in.

    body = {"__slots__": (), "__setattr__": refuse, "__delattr__": refuse, "__new__": new}
    return type(base.__name__, (base,), body)


_FROZEN = {base: _frozen_subclass(base) for base in (Call, InputBinding, Link, Plan, PlanNode)}


def freeze_plan(plan: Plan) -> None:
    for node in plan.nodes.values():
        freeze_node(node)
    links = plan.links + plan.broken
    _freeze([link.router for link in links] + [link.route_input for link in links])
    _freeze([*links, plan])


def freeze_node(node: PlanNode) -> None:
    """Freeze a node and its parts. A subgraph has been frozen by its own passes."""
    body, options = node.body, node.options
    parts: list[object] = [
        node, node.into_body, node.into_post, node.from_fallback, node.input_binding,
        node.send_binding, node.merge_binding, options.pre, options.post, *node.bindings,
    ]  # fmt: skip
    if type(body) is Function:
        parts += body.calls[False] + body.calls[True]
    elif type(body) is Each:
        freeze_node(body.inner)
    if options.fallback:
        freeze_node(options.fallback)
        parts += [part.fallback_input for part in parts if isinstance(part, InputBinding)]
    _freeze(parts)


def _freeze(parts: Iterable[Any]) -> None:
    for part in filter(None, parts):
        if type(part) in _FROZEN:
            part.__class__ = _FROZEN[type(part)]
