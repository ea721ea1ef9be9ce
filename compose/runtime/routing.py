"""Asking a branch or a switch which of its targets run."""

from collections.abc import Collection
from enum import Enum
from typing import Any

from ..errors import RunError, listing
from ..plan.model import Link
from .calls import run_call
from .context import Turn


async def route(turn: Turn, link: Link, value: Any) -> Collection[str]:
    if link.router is None:
        return _wired(link, [_by_class(link, value)])
    answer = await run_call(turn, link.router, value, None, True)
    many = isinstance(answer, list | set | frozenset)
    if many or (isinstance(answer, tuple) and answer not in link.arms):
        if link.single and len(answer) > 1:
            problem = f"the router after {link.source} is annotated to pick one label"
            raise RunError("UNKNOWN_ROUTE", f"{problem}, but gave {answer!r:.80}")
        return _wired(link, [_by_label(link, label) for label in answer])
    return _wired(link, [_by_label(link, answer)])


def _wired(link: Link, targets: list[str]) -> list[str]:
    return [target for target in dict.fromkeys(targets) if target in link.feeds]


def _by_label(link: Link, label: Any) -> str:
    for key in (label, label.value) if isinstance(label, Enum) else (label,):
        try:
            return link.arms[key]
        except (KeyError, TypeError):
            continue
    raise RunError(
        "UNKNOWN_ROUTE",
        f"the router after {link.source} gave {label!r:.80}, "
        f"but its labels are {listing(link.arms, 20)}",
    )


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
