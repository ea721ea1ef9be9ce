"""Checking a scorer, calling it with the arguments that it asks for, and reading its score."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

from anyio import to_thread

from ..compose import Event
from ..compose.errors import suggest
from ..compose.internal import copy_data, lenient_signature

Scorer: TypeAlias = Callable[..., object]

_VALUES = ("input", "output", "expected")
_ARGUMENTS = (*_VALUES, "events")


@dataclass(frozen=True)
class Score:
    """A score, with the reason for it if the scorer gave one."""

    value: float
    reason: str | None = None


class BoundScorer:
    """A user's scorer, with the names of the arguments that it takes."""

    def __init__(self, name: str, scorer: Scorer) -> None:
        if not callable(scorer):
            raise TypeError(
                f"the scorer {name!r} is {scorer!r:.60}; give a function, such as "
                "`lambda output, expected: output == expected`"
            )
        self._scorer, self._wanted = scorer, _arguments_of(name, scorer)
        self.wants_events = "events" in self._wanted

    async def score(self, values: Mapping[str, Any], events: list[Event]) -> Score:
        """Call the scorer on copies, so that what it changes reaches no other scorer or report."""
        given = {k: list(events) if k == "events" else copy_data(values[k]) for k in self._wanted}
        call = partial(self._scorer, **given)
        if inspect.iscoroutinefunction(self._scorer):
            result = call()
        else:
            # The result comes in a list, as trio refuses a thread that returns a coroutine.
            [result] = await to_thread.run_sync(lambda: [call()], abandon_on_cancel=True)
        if inspect.isawaitable(result):  # A lambda may give a coroutine.
            result = await result
        return result if isinstance(result, Score) else Score(_number(result))


def _arguments_of(name: str, scorer: Scorer) -> list[str]:
    wanted: list[str] = []
    for parameter in lenient_signature(scorer).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            wanted += _VALUES  # Events cost time and memory, so they must be asked for by name.
        elif parameter.name in _ARGUMENTS and parameter.kind is not parameter.POSITIONAL_ONLY:
            wanted.append(parameter.name)
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL:
            if parameter.kind is parameter.POSITIONAL_ONLY:
                hint = "a scorer gets its arguments by name, so wrap it in a lambda"
            elif getattr(scorer, "__module__", "").startswith(f"{__package__}."):
                hint = f"call it to make the scorer: {scorer.__name__}(...)"
            else:
                hint = suggest(parameter.name, _ARGUMENTS)
            raise TypeError(f"the scorer {name!r} cannot be given {parameter.name!r}; {hint}")
    already_bound = scorer.keywords if isinstance(scorer, partial) else {}
    return [argument for argument in wanted if argument not in already_bound]


def _number(result: Any) -> float:
    if getattr(result, "shape", None) == ():  # numpy's bool is no `Real`
        result = result.item()
    if not isinstance(result, Real | Decimal) or not math.isfinite(result):
        raise ValueError(f"the scorer returned {result!r:.60}; return a finite number or a bool")
    return float(result)
