"""Nodes that cannot have a `Cache`."""

from ...plan.model import Each, Function, PlanNode
from .report import ReportError


def check_cache(node: PlanNode, report_error: ReportError) -> None:
    from ...caching.keys import never_keyable  # It needs the codec, which is slow to import.

    name, body, cache = repr(node.name), node.body, node.options.cache
    assert cache
    if _uses_state(node):
        message = f"{name} has a cache, but uses the graph's state, which is not part of its key"
        report_error("BAD_OPTION", message, "pass what it needs in its input, or remove cache=")
    if cache.key:
        return
    hint = "give Cache a key= that returns what tells its inputs apart, or remove cache="
    if isinstance(body, Function) and body.calls[False][False].takes_chunks:
        message = f"{name} has a cache, but takes chunks, so it starts before its input is known"
        report_error("BAD_OPTION", message, "let it take the whole value, or remove cache=")
    elif reason := never_keyable(body.input_spec.type, "its input"):
        message = f"{name} has a cache, but its input cannot be part of a key: {reason}"
        report_error("BAD_OPTION", message, hint)


def _uses_state(node: PlanNode) -> bool:
    if isinstance(node.body, Each):
        return _uses_state(node.body.inner)
    if isinstance(node.body, Function):
        return any(call.states for calls in node.body.calls for call in calls)
    return node.options.share_state
