"""Pair the cases of two reports, and say how each score has changed."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ..compose.errors import listing, suggest
from .cases import Case
from .intervals import interval
from .plain import REPR
from .report import Report, Result, key_of, label_of, mean_of, unscored
from .tables import Table, Tabular, counted, listed


@dataclass(frozen=True)
class Change:
    """How one score changed. `difference` is the mean `after` less the mean `before`.

    `interval` is its 95% interval. `worse` and `better` are cases, the largest change first.
    """

    before: float
    after: float
    difference: float
    interval: tuple[float, float]
    worse: list[Case] = field(repr=False)
    better: list[Case] = field(repr=False)

    @property
    def is_worse(self) -> bool:
        """Whether the score is significantly worse: the whole interval is below zero."""
        return self.interval[1] < 0

    @property
    def is_better(self) -> bool:
        """Whether the score is significantly better: the whole interval is above zero."""
        return self.interval[0] > 0


class Comparison(Tabular, Mapping[str, Change]):
    """The `Change` of each score, by its name. It prints as a table."""

    def __init__(self, changes: Mapping[str, Change], cases: int, notes: Sequence[str]) -> None:
        self._changes, self._cases, self._notes = changes, cases, notes

    def __getitem__(self, name: str) -> Change:
        if name not in self._changes:
            raise KeyError(f"no score {name!r} was compared; {suggest(name, self._changes)}")
        return self._changes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._changes)

    def __len__(self) -> int:
        return len(self._changes)

    def _table(self) -> Table:
        rows = [["score", "before", "after", "difference", "95% interval", "verdict"]]
        notes = list(self._notes)
        for name, change in self.items():
            low, high = change.interval
            verdict = "worse" if change.is_worse else "better" if change.is_better else "unclear"
            means = f"{change.before:.3f}", f"{change.after:.3f}", f"{change.difference:+.3f}"
            rows.append([name, *means, f"{low:+.3f} to {high:+.3f}", verdict])
            heading = f"{name!r} fell on {counted(len(change.worse), 'case')}:"
            notes += listed(heading, [label_of(case) for case in change.worse])
        return Table(f"{counted(self._cases, 'case')} compared", rows, notes)


def compare(before: Report, after: Report, *, scores: Iterable[str] | None = None) -> Comparison:
    """Pair the cases of two reports, in any order, and give the `Change` of each score.

    The repeats of a case are averaged, as they are not independent cases. Raises `ValueError` if
    a report is partial, if the cases differ, or if the scores differ and `scores` does not choose.
    """
    reports = {"earlier": before, "later": after}
    for which, report in reports.items():
        _check_whole(report, which)
    names = _shared_names(before.names, after.names, scores)
    earlier, later = _by_case(before), _by_case(after)
    _check_cases([each.case for each in before.results], [each.case for each in after.results])
    notes = [
        f"in the {which} report, {note}"
        for which, report in reports.items()
        for name in names
        for note in unscored(report, name)
    ]
    for note in notes:
        warnings.warn(note, stacklevel=2)
    for which, report in reports.items():
        if failed := sum(bool(result.error) for result in report.results):
            notes.append(f"in the {which} report, {counted(failed, 'run')} failed, and scored zero")
    pairs = [(earlier[key], runs) for key, runs in later.items()]
    return Comparison({name: _change(pairs, name) for name in names}, len(pairs), notes)


def check_baseline(baseline: Report, cases: Sequence[Case], names: Sequence[str]) -> None:
    """Raise what `compare` would for these cases and scores, before they are paid for."""
    _check_whole(baseline, "earlier")
    _shared_names(baseline.names, names, None)
    _check_cases([result.case for result in baseline.results], cases)


def _check_whole(report: object, which: str) -> None:
    if not isinstance(report, Report):
        problem = f"compare() takes two reports, not a {type(report).__name__}"
        raise TypeError(f"{problem}; read a saved one with Report.load(path)")
    if report.partial:
        problem = f"the {which} report is partial, as its evaluation was stopped"
        raise ValueError(f"{problem}; run it again to the end")
    if not report.results:
        raise ValueError(f"the {which} report has no results; evaluate at least one case")


def _shared_names(
    earlier: Sequence[str], later: Sequence[str], chosen: Iterable[str] | None
) -> list[str]:
    if isinstance(chosen, str):
        raise TypeError(f"scores= takes a list of names; write scores=[{chosen!r}]")
    names = list(dict.fromkeys([*later, *earlier] if chosen is None else chosen))
    if not names:
        raise ValueError("there is no score to compare; evaluate with at least one scorer")
    for which, known in (("earlier", earlier), ("later", later)):
        if missing := [name for name in names if name not in known]:
            raise ValueError(
                f"the {which} report has no score {listing(missing)}, only {listing(known)}; "
                "evaluate both with the same scorers, or choose with compare(..., scores=[...])"
            )
    return names


def _check_cases(earlier: Sequence[Case], later: Sequence[Case]) -> None:
    keys = [key_of(case) for case in (*earlier, *later)]
    cases = dict(zip(keys, (*earlier, *later), strict=True))
    old, new = Counter(keys[: len(earlier)]), Counter(keys[len(earlier) :])
    for key, case in cases.items():
        if not case.name and f'{{"{REPR}": ' in key:
            problem = f"the case {label_of(case)!r} cannot be paired, as JSON cannot hold it"
            raise ValueError(f"{problem}; give each case a name of its own")
    faults = [
        f"only the {which} report has {listing([label_of(cases[key]) for key in only], 3)}"
        for which, own, other in (("earlier", old, new), ("later", new, old))
        if (only := [key for key in own if key not in other])
    ]
    if faults:
        raise ValueError(
            f"the reports have different cases: {', and '.join(faults)}. A case is known by its "
            "name, input and expected value; evaluate both graphs on the same cases"
        )
    # The reports may differ in `repeat`, but each case must have the same share of both means.
    uneven = [key for key in old if old[key] * len(later) != new[key] * len(earlier)]
    if uneven:
        key = max(uneven, key=lambda key: abs(old[key] * len(later) - new[key] * len(earlier)))
        raise ValueError(
            f"the case {label_of(cases[key])!r} is {old[key]} of {len(earlier)} in the earlier "
            f"report, but {new[key]} of {len(later)} in the later; list it as often in both"
        )


def _by_case(report: Report) -> dict[str, list[Result]]:
    runs: dict[str, list[Result]] = {}
    for result in report.results:
        runs.setdefault(key_of(result.case), []).append(result)
    return runs


def _change(pairs: Sequence[tuple[list[Result], list[Result]]], name: str) -> Change:
    means = [(mean_of(old, name), mean_of(new, name)) for old, new in pairs]
    # An error of rounding is no change.
    differences = [
        0.0 if math.isclose(old, new, rel_tol=1e-12) else new - old for old, new in means
    ]
    weights = [len(runs) for _, runs in pairs]
    earlier = [result.scores.get(name, 0.0) for runs, _ in pairs for result in runs]
    later = [result.scores.get(name, 0.0) for _, runs in pairs for result in runs]
    seen = {*earlier, *later}
    low, high = interval(differences, weights, scale=max(1.0, *map(abs, seen)))
    if seen <= {0, 1} and len(pairs) > 1:  # A rate of passing cannot change by more than one.
        low, high = max(low, -1.0), min(high, 1.0)
    moved = list(zip(differences, (runs[0].case for _, runs in pairs), strict=True))
    moved.sort(key=lambda pair: -abs(pair[0]))
    return Change(
        before=fmean(earlier),
        after=fmean(later),
        difference=fmean(differences, weights),
        interval=(low, high),
        worse=[case for difference, case in moved if difference < 0],
        better=[case for difference, case in moved if difference > 0],
    )
