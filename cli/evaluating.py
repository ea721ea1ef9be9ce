"""An evaluation from a shell. All that can be refused is refused before the first case runs."""

import os
import sys
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from ..compose import Runnable, runnable
from ..evals import Case, Report, compare, equals, load_cases
from ..evals.comparison import check_baseline
from ..evals.evaluation import Evaluation
from .messages import FAILED, INTERRUPTED, UsageError, say
from .targets import Target


class _GraphFile(Runnable[Any, Any]):
    """The graph of a file, from its task to its result, as `edgewise run` shows it."""

    @property
    def input_type(self) -> Any:
        return str

    @property
    def output_type(self) -> Any:
        return str

    async def invoke(self, value: Any, /, **call: Any) -> str:  # type: ignore[override]
        from ..spec.results import result_text

        return result_text(await super().invoke({"task": value}, **call))[0]


def evaluate_target(
    target: Target,
    cases_file: Path,
    *,
    scorers_file: Path | None,
    out: Path | None,
    baseline_file: Path | None,
    limit: int,
    repeat: int,
) -> int:
    """Run the cases, print the tables, and give the exit status."""
    app = _GraphFile(target.graph) if target.is_file else target.graph
    if not isinstance(app, Runnable):
        app = runnable(app)
    cases = load_cases(cases_file, app)
    scorers = _scorers(target, scorers_file, cases)
    evaluation = Evaluation(app, cases, scorers, limit=limit, repeat=repeat)
    baseline = _baseline(baseline_file, cases, list(scorers)) if baseline_file else None
    if out:
        _check_out(out, baseline_file)
    try:
        with redirect_stdout(sys.stderr):  # what nodes print
            anyio.run(partial(evaluation.run, progress=sys.stderr.isatty()))
    except BaseException as error:
        _keep_finished(evaluation.report(), out, len(cases) * repeat)
        if isinstance(error, KeyboardInterrupt):
            return INTERRUPTED
        raise
    report = evaluation.report()
    try:
        if out:
            report.save(out)
    finally:
        print(report, flush=True)
    return _verdict(report, baseline)


def _scorers(target: Target, file: Path | None, cases: list[Case]) -> Mapping[str, Any]:
    if file is None:
        if lacking := [case for case in cases if case.expected is None]:
            problem = f"the case {lacking[0].name or lacking[0].input!r:.60} has nothing expected"
            raise UsageError(f"{problem}; fill that in, or score it otherwise with --scorers")
        return {"correct": equals}
    scorers = getattr(target.module_at(file), "scorers", None)
    if not (scorers and isinstance(scorers, Mapping)):
        raise UsageError(f'{file} must define its scorers, as in scorers = {{"correct": equals}}')
    return scorers


def _baseline(file: Path, cases: list[Case], names: list[str]) -> Report:
    try:
        baseline = Report.load(file)
        check_baseline(baseline, cases, names)
    except (OSError, ValueError) as error:
        raise UsageError(f"--baseline {file} cannot be used: {error}") from None
    return baseline


def _check_out(out: Path, baseline: Path | None) -> None:
    out = out.expanduser()
    if out.exists():
        if baseline and out.samefile(baseline.expanduser()):
            problem = f"--out {out} is the baseline, which a worse run would then replace"
            raise UsageError(f"{problem}; name another file, and copy it if the run is good")
        if not out.is_file() or (out.stat().st_size and not _is_report(out)):
            raise UsageError(f"--out {out} would replace what is not a report; name another file")
    folder = next(each for each in out.resolve().parents if each.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        problem = f"--out {out} cannot be written in {folder} ({error.strerror})"
        raise UsageError(f"{problem}; name another file") from None


def _is_report(file: Path) -> bool:
    try:
        Report.load(file)
    except ValueError:
        return False
    return True


def _keep_finished(report: Report, out: Path | None, runs: int) -> None:
    say(f"\nstopped after {len(report.results):,} of {runs:,} runs")
    if not report.results:
        return
    # What an earlier run left at `out` may be whole, and so worth more than this.
    if not out or out.expanduser().exists():
        out = Path(".edgewise", f"eval-{os.urandom(4).hex()}.json")
    try:
        report.save(out)
        say(f"the finished runs are in {out}")
    finally:
        print(report, flush=True)


def _verdict(report: Report, baseline: Report | None) -> int:
    if any(result.scorer_errors for result in report.results):
        raise UsageError("a scorer raised an error, so its mean is not the graph's; mend it")
    if all(result.error for result in report.results):
        raise UsageError("every run failed, so nothing was scored; see the errors above")
    if baseline is None:
        return 0
    with warnings.catch_warnings(action="ignore"):  # The table says the same.
        comparison = compare(baseline, report)
    print(f"\n{comparison}", flush=True)
    worse = [name for name, change in comparison.items() if change.is_worse]
    if worse:
        say(f"significantly worse than the baseline: {', '.join(worse)}")
    return FAILED if worse else 0
