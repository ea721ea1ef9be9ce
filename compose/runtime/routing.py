"""Runs a branch, a switch or a `Command` to find which of its targets come next."""

from collections.abc import Hashable, Mapping
from typing import Any

from ..control import Send, goto_annotation, name_of
from ..errors import RunError, listing, with_article
from ..events import Routed
from ..plan.model import Link
from ..plan.read_only import is_read_only
from ..plan.scheduler import RouteJob, Targets
from ..plan.sources import END
from .calls import run_call
from .context import NodeRun
from .inputs import pass_input
from .state import State, check_router, is_altered, own_view


async def route(graph: NodeRun, state: State | None, job: RouteJob) -> Targets:
    """Return the targets that a branch, a switch or a `Command` chooses."""
    link, outputs, recorder = job.link, job.outputs, graph.run.recorder
    if state and link.reads:
        state, outputs = own_view(state, outputs)
    node_run = NodeRun(graph.run, graph, link.origin, job.visit, state)
    node_run.call_id = link.call_id

    async def call_router(value: Any) -> Targets:
        choice = await run_call(node_run, link.router, value, None, True) if link.router else value
        return targets_of(link, choice)

    async def choose(_: object = None) -> Targets:
        assert link.route_input
        chunks = bool(link.router and link.router.takes_chunks)
        targets: Targets = await pass_input(link.route_input, outputs, chunks, call_router, None)
        if link.reads and state and is_altered(state):
            check_router(state)
        if targets or link.kind != "goto":
            _report(node_run, link, targets)
        return targets

    try:
        if not recorder or not link.router:  # The other choices follow from recorded outputs.
            return await choose()
        node_run.is_read_only = is_read_only(link.router.fn)
        targets: Targets = await recorder.once(node_run, "route", choose, flush=False)
        for name in _names(targets):
            if name not in link.bindings:
                raise RunError("GRAPH_CHANGED", f"{_chooser(link)} no longer leads to {name!r}")
        return targets
    except Exception as error:
        node_run.annotate_error(error, "the router after")
        raise
    finally:
        node_run.finished = True


def _report(node_run: NodeRun, link: Link, targets: Targets) -> None:
    """Send `Routed`. A choice without a router is made again on a resume, but reported once."""
    recorder = None if link.router else node_run.run.recorder
    if recorder and recorder.recall(node_run, "choice"):
        return
    if node_run.run.hooks:
        node_run.emit(Routed(node_run.path, _names(targets), turn=node_run.reported_number or 0))
    if recorder:  # It is recorded even without listeners, as the resume may have some.
        recorder.record(node_run, "choice", list(_names(targets)))


def _names(targets: Targets) -> tuple[str, ...]:
    return tuple(str(getattr(target, "node", target)) for target in targets)


def targets_of(link: Link, choice: Any) -> Targets:
    """Return the targets that a router's result, a `Command` or the value of a switch selects."""
    if link.kind == "goto" and (choice := choice.goto) is None:
        return ()
    targets = [_by_class(link, choice)] if link.kind == "switch" else _chosen(link, choice)
    if END in link.bindings or link.anywhere:
        return targets
    return [target for target in targets if target != END]  # In a Workflow, END picks no node.


def _chosen(link: Link, choice: Any) -> list[Any]:
    many = isinstance(choice, list | set | frozenset) or (
        isinstance(choice, tuple) and not any(choice == label for label in link.arms)
    )
    labels = choice if many else [choice]
    if link.single and len(labels) > 1:
        problem = f"{_chooser(link)} is annotated to pick one label, but gave {choice!r:.80}"
        raise RunError("UNKNOWN_ROUTE", problem)
    names = dict.fromkeys(_by_label(link, label) for label in labels if type(label) is not Send)
    return [*names, *(_sent(link, label) for label in labels if type(label) is Send)]


def _chooser(link: Link) -> str:
    return f"the router after {link.source}" if link.router else f"the Command of {link.source}"


def _by_label(link: Link, label: Any) -> str:
    arms: Mapping[Any, str] = link.anywhere or link.arms
    for key in label, name_of(label):
        if isinstance(key, Hashable) and key in arms:
            return arms[key]
    problem = f"{_chooser(link)} gave {label!r:.80}, but its labels are {listing(arms, 20)}"
    raise RunError("UNKNOWN_ROUTE", problem + _to_declare(link, name_of(label)))


def _to_declare(link: Link, name: object) -> str:
    """Return the hint for a `goto` to a target that its node's annotation omits."""
    if link.kind != "goto" or link.anywhere or not isinstance(name, str):
        return ""
    return f"; to go there, annotate it -> {goto_annotation([*link.arms, name])}"


def _sent(link: Link, send: Send) -> Send:
    if not link.reads and link.router:
        raise RunError("UNKNOWN_ROUTE", f"{_chooser(link)} gave a Send, which needs a StateGraph")
    name, targets = send.node, link.anywhere or link.bindings
    if not isinstance(name, str) or name not in targets or name == END:
        known = listing(target for target in targets if target != END)
        problem = f"{_chooser(link)} sends to {name!r:.80}, but it can send only to {known}"
        raise RunError("UNKNOWN_ROUTE", problem + ("" if name == END else _to_declare(link, name)))
    return send


def _by_class(link: Link, value: Any) -> str:
    if link.ints_are_floats and type(value) is int:
        return link.arms[float]
    for cls, target in link.arms.items():
        if isinstance(value, cls):
            return target
    if isinstance(value, int) and float in link.arms:  # An int is a valid float.
        return link.arms[float]
    classes = ", ".join(cls.__name__ for cls in link.arms)
    problem = f"{link.source} gave {with_article(type(value))}, but its switch has only {classes}"
    raise RunError("UNKNOWN_ROUTE", f"{problem}; an `object` arm catches the rest")
