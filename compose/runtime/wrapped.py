"""Running a node in the place of the one that wraps it.

The wrapper is what its graph sees and what a store records. Listeners see the wrapped node, at the
wrapper's path, with its own input, chunks and output.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..plan.model import PlanNode
from ..plan.sources import START
from .context import NodeRun, widest_first
from .node import run_reported
from .pipe import Pipe


async def run_wrapped(
    wrapper: NodeRun,
    node: PlanNode,
    value: Any,
    options: Sequence[object],
    stream_out: bool,
    out: Pipe | None,
) -> Any:
    """Run the only node of a chain as `wrapper`, with more options."""
    node_run = wrapper.new_attempt(1)
    if options:
        aimed = [*node_run.run.options, *((wrapper.path, option) for option in options)]
        node_run.run = replace(node_run.run, options=widest_first(aimed))
    [binding] = node.inputs
    node_run.origin = binding, {START: value}
    try:
        return await run_reported(node_run, node, stream_out, binding.get({START: value}), out)
    finally:
        node_run.finished, wrapper.cached = True, node_run.cached
