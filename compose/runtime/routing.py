"""Asking a branch or a switch which of its targets run."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

from ..control import Send, name_of
from ..errors import RunError, listing
from ..plan.model import Link
from ..plan.scheduler import Question, Targets
from ..plan.sources import END
from .calls import run_call
from .context import Turn
from .inputs import give


async def answer(turn: Turn, question: Question) -> Targets:
    link, journal = question.link, turn.run.journal

    async def ask() -> Targets:
        assert link.question
        chunks = bool(link.router and link.router.takes_chunks)
        choose = partial(_route, turn, link)
        targets: Targets = await give(link.question, question.outputs, chunks, choose, None)
        return targets

    try:
        if not journal or not link.router:  # the others follow from what is recorded
            return await ask()
        targets: Targets = await journal.once(turn, "route", lambda _: ask(), flush=False)
        for name in (getattr(target, "node", target) for target in targets):
            if name not in link.feeds:
                raise RunError("GRAPH_CHANGED", f"{_chooser(link)} no longer leads to {name!r}")
        return targets
    except Exception as error:
        turn.blame(error, "the router after")
        raise
    finally:
        turn.over = True


async def _route(turn: Turn, link: Link, value: Any) -> Targets:
    if link.kind == "switch":
        targets: list[Any] = [_by_class(link, value)]
    elif link.router:
        targets = _chosen(link, await run_call(turn, link.router, value, None, True))
    else:
        targets = [] if value.goto is None else _chosen(link, value.goto)
    # A Workflow's branch to END is wired to nothing.
    return [t for t in targets if t != END or END in link.feeds or link.anywhere]


def _chosen(link: Link, given: Any) -> list[Any]:
    many = isinstance(given, list | set | frozenset) or (
        isinstance(given, tuple) and not any(given == label for label in link.arms)
    )
    labels = given if many else [given]
    if link.single and len(labels) > 1:
        problem = f"{_chooser(link)} is annotated to pick one label, but gave {given!r:.80}"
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
    raise RunError("UNKNOWN_ROUTE", problem)


def _sent(link: Link, send: Send) -> Send:
    if not link.reads and link.router:
        raise RunError("UNKNOWN_ROUTE", f"{_chooser(link)} gave a Send, which needs a StateGraph")
    name, targets = send.node, link.anywhere or link.feeds
    if not isinstance(name, str) or name not in targets or name == END:
        known = listing(target for target in targets if target != END)
        problem = f"{_chooser(link)} sends to {name!r:.80}, but it can send only to {known}"
        raise RunError("UNKNOWN_ROUTE", problem)
    return send


def _by_class(link: Link, value: Any) -> str:
    for cls, target in link.arms.items():
        if isinstance(value, cls):
            return target
    if isinstance(value, int) and float in link.arms:  # an int is a valid float
        return link.arms[float]
    classes = ", ".join(cls.__name__ for cls in link.arms)
    raise RunError(
        "UNKNOWN_ROUTE",
        f"{link.source} gave a {type(value).__name__}, but its switch has only {classes}; "
        "an `object` arm catches the rest",
    )
