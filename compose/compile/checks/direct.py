"""Decides which nodes and routers may take the fast paths in `runtime/direct.py`.

It also finds the links along which a step of one node can go straight on to the next step.
"""

from inspect import iscoroutinefunction

from ...plan.model import Arguments, Function, Link, Plan, PlanNode
from ...plan.sources import END, STATE, Adapted, Fields, Pick, walk
from ...types import ANY


def find_direct_calls(plan: Plan, streaming_nodes: list[PlanNode]) -> None:
    """A plain `def` without a return annotation never qualifies, as it may return an awaitable."""
    excluded = {plan.start, plan.end, *streaming_nodes}
    for node in plan.nodes.values():
        body, options = node.body, node.options
        node.only_link = _only_link(node)
        if node in excluded or not isinstance(body, Function) or not options.allows_direct_call():
            continue
        if node.borrows_state:
            continue
        call = body.calls[False][False]
        if call.style == "coroutine" and iscoroutinefunction(call.fn):
            node.direct_call = call
        elif call.style == "plain" and call.output is not ANY and not options.inline:
            node.thread_call = None if _has_user_code_around(plan, node) else call
    for link in plan.links:
        link.is_direct = not (router := link.router) or (
            router.style == "plain" and not router.streams and router.output is not ANY
        )


def _only_link(node: PlanNode) -> Link | None:
    """An edge to END does not count, as it may have carried a stream before the step ends."""
    if len(node.links) != 1 or node.is_read or node.options.interrupt_after:
        return None
    link = node.links[0]
    is_join = len(link.source.nodes) != 1
    return None if is_join or (link.kind == "edge" and END in link.targets) else link


def _has_user_code_around(plan: Plan, node: PlanNode) -> bool:
    """Whether making a node's input or applying its output may call the user's code.

    That may be a reducer, `copy=`, or a constructor, validator or property of a class.
    """
    if plan.schema and plan.schema.calls_user_code:
        return True
    bindings = [*node.inputs, node.send_binding, node.merge_binding]
    return any(
        isinstance(part, Adapted)
        or (isinstance(part, Pick) and part.base is not STATE)
        or (isinstance(part, Fields) and part.make not in (None, Arguments))
        for binding in bindings
        if binding and binding.carries
        for part in walk(binding.source)
    )
