"""Running a graph on cases, and scoring each run."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import anyio

from ..components import Meter
from ..compose import Event, Interrupted, Runnable
from ..compose.errors import show_path
from ..compose.internal import (
    check_count,
    check_limit,
    check_options,
    copy_data,
    error_texts,
    has_store,
    map_limited,
    progress_bar,
)
from .cases import Case
from .report import Report, Result
from .routes import RouteScorer
from .scoring import BoundScorer, Score, Scorer


async def evaluate(
    app: Runnable[Any, Any],
    cases: Iterable[Case],
    scorers: Mapping[str, Scorer],
    *,
    limit: int = 8,
    repeat: int = 1,
    options: Iterable[object] = (),
    progress: bool = False,
) -> Report:
    """Run `app` on each case `repeat` times, `limit` runs at once, and score every run.

    A scorer is a function, plain or async, that takes any of `input`, `output`, `expected` and
    `events` by name, and returns a number or a bool. A run that raises or pauses scores zero. A
    scorer that raises gives no score, and is listed in the result's `scorer_errors`. `options` go
    to every run, and to no scorer. `progress` shows a bar on standard error.
    """
    evaluation = Evaluation(app, cases, scorers, limit=limit, repeat=repeat, options=options)
    await evaluation.run(progress=progress)
    return evaluation.report()


class _RunMeter(Meter):
    """Counts the tokens of one run. It sets no budget, so a remote node may run without it."""

    _stays_local = True


class Evaluation:
    """One call of `evaluate`, which still has its finished runs after it was cancelled."""

    def __init__(
        self,
        app: Runnable[Any, Any],
        cases: Iterable[Case],
        scorers: Mapping[str, Scorer],
        *,
        limit: int,
        repeat: int,
        options: Iterable[object] = (),
    ) -> None:
        """Refuse bad arguments now, as they would otherwise pass for a graph that scores zero."""
        if not isinstance(app, Runnable):
            raise TypeError(
                f"evaluate takes a compiled graph, not {app!r:.60}; call compile() on a builder, "
                "or runnable(fn) on a function"
            )
        self._app, self._limit = app, check_limit("limit", limit)
        repeat = check_count("repeat", repeat, 1)
        self._runs = [case for case in _checked_cases(cases) for _ in range(repeat)]
        self._scorers = _bound_scorers(scorers, app)
        self._wants_events = any(scorer.wants_events for scorer in self._scorers.values())
        self._options = list(options) if isinstance(options, Iterator) else options
        check_options(app, self._options)
        self._results: dict[int, Result] = {}

    async def run(self, *, progress: bool) -> None:
        """Run and score all cases."""

        async def run_one(index: int) -> None:
            self._results[index] = await self._result(self._runs[index])
            advance()

        with progress_bar(self._app.name, len(self._runs), progress) as advance:
            await map_limited(run_one, len(self._runs), self._limit)

    def report(self) -> Report:
        """The runs that have been scored so far, in the order of the cases."""
        results = [self._results[index] for index in sorted(self._results)]
        return Report(results, self._scorers, partial=len(results) < len(self._runs))

    async def _result(self, case: Case) -> Result:
        events: list[Event] = []
        meter, output, error = _RunMeter(), None, None
        # A thread that the run named itself could not be found, and deleted, after a failure.
        thread_id = f"eval-{os.urandom(12).hex()}" if has_store(self._app) else None
        value, started = copy_data(case.input), time.perf_counter()
        try:
            output = await self._app.invoke(
                value,
                options=[*self._options, meter],
                hooks=[events.append] if self._wants_events else [],
                thread_id=thread_id,
            )
        except Exception as failure:
            error = _text_of(failure)
        finally:
            seconds = time.perf_counter() - started
            output = copy_data(output)  # The graph may change this object in a later run.
            if thread_id:
                with anyio.CancelScope(shield=True):
                    await self._app.threads.delete(thread_id)
        if events and (depth := len(events[0].path)):  # `evaluate` was called inside a node.
            events = [replace(event, path=event.path[depth:]) for event in events]
        scores, reasons, scorer_errors = await self._score(case, output, error, events)
        return Result(case, output, scores, error, seconds, meter.usage, reasons, scorer_errors)

    async def _score(
        self, case: Case, output: Any, error: str | None, events: list[Event]
    ) -> tuple[dict[str, float], dict[str, str], dict[str, str]]:
        """Return the scores of a run, their reasons, and the errors of the scorers that raised."""
        scores: dict[str, float] = {}
        reasons: dict[str, str] = {}
        scorer_errors: dict[str, str] = {}
        values = {"input": case.input, "output": output, "expected": case.expected}
        for name, scorer in self._scorers.items():
            try:
                score = Score(0.0) if error else await scorer.score(values, events)
            except Exception as failure:
                scorer_errors[name] = _text_of(failure)
                continue
            scores[name] = score.value
            if score.reason is not None:
                reasons[name] = score.reason
        return scores, reasons, scorer_errors


def _checked_cases(cases: Iterable[Case]) -> list[Case]:
    if isinstance(cases, str | os.PathLike):
        raise TypeError(f"cases is a path; write load_cases({str(cases)!r}, app)")
    listed = list(cases)
    if not listed:
        raise ValueError("there are no cases to evaluate; give at least one Case")
    for index, case in enumerate(listed):
        if not isinstance(case, Case):
            raise TypeError(f"cases[{index}] is {case!r:.60}; write Case(input, expected)")
    return listed


def _bound_scorers(
    scorers: Mapping[str, Scorer], app: Runnable[Any, Any]
) -> dict[str, BoundScorer]:
    if not isinstance(scorers, Mapping) or not all(isinstance(name, str) for name in scorers):
        raise TypeError(
            f'scorers is {scorers!r:.60}; give each a name, as in {{"correct": equals}}'
        )
    for scorer in scorers.values():
        if isinstance(scorer, RouteScorer):
            scorer.check(app)
    return {name: BoundScorer(name, scorer) for name, scorer in scorers.items()}


def _text_of(error: Exception) -> str:
    if isinstance(error, Interrupted):  # Its own text says to resume a thread that is now gone.
        places = dict.fromkeys(show_path(each.path) for each in error.interrupts if each.path)
        return f"Interrupted: the run paused at {', '.join(places) or 'its root'}"
    return error_texts(error)[0]
