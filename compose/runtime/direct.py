"""The fast paths, which call a function without the layers of `node.py` and `routing.py`.

They serve a run that has no streams, listeners, interceptors or recorder, and only the nodes whose
options all allow it (`NodeOptions.allows_direct_call`). Without them an async node costs over half
as much again, and a plain `def` thirty times as much, as each call would change threads.
"""

from contextvars import copy_context
from functools import partial
from itertools import count
from typing import Any

from anyio.lowlevel import checkpoint

from ..plan.model import Arguments, Call, PlanNode
from ..plan.scheduler import Job, Ready, RouteJob, Scheduler, Targets
from .calls import begin, isolated
from .context import CURRENT, NodeRun
from .group import refuse_own_cancel
from .inputs import value_for
from .routing import targets_of
from .state import State, check_node, check_router, is_altered
from .workers import WORKER, in_thread

JOBS_PER_YIELD = 128  # This is about a millisecond of nodes that never await.
job_count = count(1)  # It counts for all runs together, as short ones may be called in a loop.


async def run_on_loop(
    graph: NodeRun, state: State | None, scheduler: Scheduler, ready: Ready, is_alone: bool
) -> Ready:
    """Run the one job in `ready`, an async node or a router, and return what is ready then.

    If the graph has no other task, this goes on for as long as one such job follows another.
    """
    (job,) = ready
    while True:
        if type(job) is RouteJob and job.link.is_direct:
            ready = scheduler.routed(job, _route(graph, state, job))
            if not is_alone or len(ready) != 1:
                return ready
            (job,) = ready
        if type(job) is not Job or not (call := (node := job.node).direct_call):
            return ready
        node_run = NodeRun(graph.run, graph, node.name, job.visit, state)
        try:
            value = job.input_binding.get(job.outputs) if job.input_binding else value_for(job)
            output = await isolated(node_run, begin(node_run, call, value))
            if node.accept or node_run.tallies:
                _check(node_run, node, output)
        except Exception as error:
            node_run.annotate_error(error)
            raise
        finally:
            node_run.finished = True
        ready = scheduler.finished(job, output)
        if not is_alone or len(ready) != 1:
            return ready
        (job,) = ready
        if not next(job_count) % JOBS_PER_YIELD:
            await checkpoint()


async def run_in_thread(
    graph: NodeRun, state: State | None, scheduler: Scheduler, job: Job
) -> Ready:
    """Run a graph's only job, a plain `def`, and those that follow it alone, in one thread.

    With no other job, nothing else touches the scheduler meanwhile. A node has a `thread_call`
    only if none of the user's code runs around it, so reducers always stay on the event loop.
    """
    return await in_thread(None, partial(_run_in_sequence, graph, state, scheduler, (job,)))


def _run_in_sequence(
    graph: NodeRun, state: State | None, scheduler: Scheduler, ready: Ready
) -> Ready:
    worker = WORKER.get()
    assert worker
    while len(ready) == 1 and type(job := ready[0]) is Job and (call := job.node.thread_call):
        node_run = worker.node_run = NodeRun(graph.run, graph, job.node.name, job.visit, state)
        if worker.abandoned:  # Checked only now, so that the node is either told or never starts.
            break
        try:
            output = _call(node_run, call, value_for(job))
            if node_run.tallies or job.node.accept:
                _check(node_run, job.node, output)
        except Exception as error:
            node_run.annotate_error(error)
            raise
        finally:
            node_run.finished = True
        ready = () if worker.abandoned else scheduler.finished(job, output)
    return ready


def _route(graph: NodeRun, state: State | None, job: RouteJob) -> Targets:
    """Choose a link's targets without awaiting. This is the fast form of `routing.route`."""
    link = job.link
    node_run = NodeRun(graph.run, graph, link.origin, job.visit, state)
    node_run.call_id = link.call_id
    assert link.route_input
    try:
        choice = link.route_input.get(job.outputs)
        if router := link.router:
            choice = _call(node_run, router, choice)
            if link.reads and state and is_altered(state):
                check_router(state)
            if type(choice) is str and (target := link.arms.get(choice)) in link.bindings:
                return (target,)
        return targets_of(link, choice)
    except Exception as error:
        node_run.annotate_error(error, "the router after")
        raise
    finally:
        node_run.finished = True


def _call(node_run: NodeRun, call: Call, value: Any) -> Any:
    """Call a function that does not await, with its own copy of the context variables."""
    run = copy_context().run
    run(CURRENT.set, node_run)
    try:
        if call.direct and type(value) is not Arguments:
            return run(call.fn, value)
        return run(begin, node_run, call, value)
    except StopIteration as error:  # Python would replace it later, and so lose its notes.
        raise RuntimeError("coroutine raised StopIteration") from error
    except BaseException as error:
        refuse_own_cancel(error)
        raise


def _check(node_run: NodeRun, node: PlanNode, output: Any) -> None:
    """Check the calls that a node made under a `retry`, and its changes to the state."""
    if node_run.run.calls:
        node_run.run.calls.check_complete(node_run)
    if accept := node.accept:
        accept(node, output)
        if (state := node_run.state) and is_altered(state):
            check_node(state, node, [output])
