"""The results of an evaluation, their table and their file."""

import json
import os
import secrets
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError

from ..components import Usage
from ..compose.errors import suggest
from ..compose.internal import make_folder, open_private
from .cases import Case
from .plain import canonical, plain
from .tables import Table, Tabular, counted, listed, shortened

_FORMAT = "edgewise-report"
_VERSION = 1


@dataclass(frozen=True)
class Result:
    """One run of one case.

    `error` says why the graph gave no output. `reasons` holds what a judge said of its score. A
    scorer that raised is in `scorer_errors`, and not in `scores`.
    """

    case: Case
    output: Any
    scores: dict[str, float]
    error: str | None = None
    seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)
    reasons: dict[str, str] = field(default_factory=dict)
    scorer_errors: dict[str, str] = field(default_factory=dict)


class Report(Tabular):
    """What `evaluate` found. It prints as a table.

    `results` has one `Result` for each repeat of each case, and `names` are those of the scores.
    `partial` says that the evaluation was stopped before all its cases had run.
    """

    def __init__(
        self, results: Iterable[Result], names: Iterable[str] = (), *, partial: bool = False
    ) -> None:
        self.results = list(results)
        scored = (name for each in self.results for name in (*each.scores, *each.scorer_errors))
        self.names = list(dict.fromkeys([*names, *scored]))
        self.partial = partial

    def mean(self, name: str) -> float:
        """Return the mean of a score over all results.

        A run that failed counts as zero. So does one whose scorer raised, with a warning.
        """
        if name not in self.names:
            raise KeyError(f"the report has no score {name!r}; {suggest(name, self.names)}")
        if not self.results:
            raise ValueError(f"{name!r} has no mean, as the report has no results")
        for note in unscored(self, name):
            warnings.warn(f"{note}; see scorer_errors in report.results", stacklevel=2)
        return mean_of(self.results, name)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as JSON. The file is replaced whole, or else left as it was.

        A value that JSON cannot hold is stored as `{"$repr": ...}`.
        """
        stored = {
            "format": _FORMAT,
            "version": _VERSION,
            "partial": self.partial,
            "names": self.names,
            "results": [_stored(result) for result in self.results],
        }
        text = json.dumps(stored, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
        # Python's escape for a lone surrogate is also JSON's.
        _replace(Path(path).expanduser(), text.encode(errors="backslashreplace"))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved report. Inputs, expected values and outputs come back as plain JSON data."""
        stored = _read(Path(path).expanduser())
        results = [
            Result(**{**dict(result), "case": Case(**dict(result.case))})
            for result in stored.results
        ]
        report = cls(results, stored.names, partial=stored.partial)
        if unlisted := [name for name in report.names if name not in stored.names]:
            problem = f"{path} is damaged: its results have the score {unlisted[0]!r}"
            raise ValueError(f'{problem}, which "names" lacks; spell it alike in both')
        return report

    def _table(self) -> Table:
        results = self.results
        cases = len({key_of(result.case) for result in results})
        title = counted(cases, "case")
        if cases != len(results):
            title += f", {counted(len(results), 'run')}"
        if self.partial:
            title += " (partial: the evaluation was stopped)"
        if not results:
            return Table(title, [], [])
        rows = [[name, f"{mean_of(results, name):.3f}"] for name in self.names]
        failed = [f"{label_of(r.case)}: {shortened(r.error)}" for r in results if r.error]
        notes = listed(f"{counted(len(failed), 'run')} failed, and scored zero:", failed)
        for name in self.names:
            raised = [
                f"{label_of(result.case)}: {shortened(result.scorer_errors[name])}"
                for result in results
                if name in result.scorer_errors
            ]
            for note in unscored(self, name):
                notes += listed(f"{note}:", raised) or [note]
        if tokens := sum(result.usage.total_tokens for result in results):
            notes.append(f"{counted(tokens, 'token')} in all")
        return Table(title, [["score", "mean"], *rows], notes)


def mean_of(results: Iterable[Result], name: str) -> float:
    """A missing score counts as zero, as leaving out the hard cases would raise the mean."""
    return fmean(result.scores.get(name, 0.0) for result in results)


def unscored(report: Report, name: str) -> list[str]:
    """Return a note if the scorer gave no score for some runs that did not fail."""
    count = sum(name not in result.scores and not result.error for result in report.results)
    runs = counted(len(report.results), "run")
    return [f"the scorer {name!r} failed on {count:,} of {runs}, counted as zero"] if count else []


def key_of(case: Case) -> str:
    """Return what a case is known by, which is the same once it has been saved and loaded."""
    return canonical([case.name, plain(case.input), plain(case.expected)])


def label_of(case: Case) -> str:
    """Return a case's name, or else the start of its input."""
    return shortened(case.name or canonical(plain(case.input)))


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _StoredCase(_Stored):
    name: str | None
    input: Any
    expected: Any


class _StoredResult(_Stored):
    case: _StoredCase
    output: Any
    scores: dict[str, FiniteFloat]
    error: str | None
    seconds: float
    usage: Usage
    reasons: dict[str, str]
    scorer_errors: dict[str, str]


class _StoredReport(_Stored):
    format: str
    version: int
    partial: bool
    names: list[str]
    results: list[_StoredResult]


def _stored(result: Result) -> dict[str, object]:
    case = result.case
    return {
        "case": {"name": case.name, "input": plain(case.input), "expected": plain(case.expected)},
        "output": plain(result.output),
        "scores": {name: float(score) for name, score in result.scores.items()},
        "error": result.error,
        "seconds": result.seconds,
        "usage": result.usage.model_dump(),
        "reasons": result.reasons,
        "scorer_errors": result.scorer_errors,
    }


def _replace(path: Path, content: bytes) -> None:
    path = path.resolve()  # A link stays, and its target is replaced.
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot save a report as {path}, which is not a file; name a .json file")
    make_folder(path.parent)
    draft = path.with_name(f".report-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb", opener=open_private) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _read(path: Path) -> _StoredReport:
    fix = "give a file that report.save() or `edgewise eval --out` wrote"
    try:
        data = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a report, as it is not JSON ({error}); {fix}") from None
    if not isinstance(data, dict) or data.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a report; {fix}")
    if isinstance(version := data.get("version"), int) and version > _VERSION:
        problem = f"{path} is a report of version {version}, and this release reads {_VERSION}"
        raise ValueError(f"{problem}; upgrade edgewise")
    try:
        return _StoredReport.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ValueError(f"{path} is damaged at {place!r}: {first['msg']}; {fix}") from None
