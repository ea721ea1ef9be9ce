"""How cases are paired, and how far the interval can be trusted."""

import math
import random
from statistics import fmean, stdev

import pytest
from pydantic import BaseModel

from edgewise.evals import Case, Report, Result, compare


def report(scores, cases=None, name="s", **settings):
    cases = cases or [Case(number) for number in range(len(scores))]
    pairs = zip(cases, scores, strict=True)
    return Report([Result(case, None, {name: score}) for case, score in pairs], **settings)


class Question(BaseModel):
    tags: set[str]
    span: tuple[int, int]


def test_cases_pair_after_reordering_and_a_save(tmp_path):
    cases = [
        Case(Question(tags={"a", "b", "c"}, span=(1, 2))),
        Case({"x": 1, "y": 2}),
        Case("same", "one"),
        Case("same", "other"),
        Case(1, name="twice"),
        Case(2, name="twice"),
        Case(object(), name="opaque"),
    ]
    report([1, 2, 3, 4, 5, 6, 7], cases).save(tmp_path / "before.json")
    cases[1], cases[6] = Case({"y": 2, "x": 1}), Case(object(), name="opaque")
    after = report([7, 6, 2, 4, 3, 3, 0], cases[::-1])
    change = compare(Report.load(tmp_path / "before.json"), after)["s"]
    assert (change.worse, change.better) == ([cases[4], cases[0]], [cases[1]])
    assert change.difference == pytest.approx(-3 / 7)


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (report([1]), "only the earlier report has '1'"),
        (report([1, 1, 1]), "only the later report has '2'"),
        (report([1, 1], [Case(0), Case(1, "changed")]), "different cases"),
        (report([1, 1, 1], [Case(0), Case(1), Case(1)]), "list it as often in both"),
        (report([1, 1], name="other"), "earlier report has no score 'other'"),
        (report([1, 1], partial=True), "later report is partial"),
        (report([1, 1], [Case(object()), Case(object())]), "give each case a name"),
        (Report([], ["s"]), "no results"),
    ],
)
def test_a_partial_comparison_is_refused(after, message):
    with pytest.raises(ValueError, match=message):
        compare(report([1, 1]), after)


def test_scores_chooses_among_different_scorers():
    after = Report([Result(Case(0), None, {"s": 0, "new": 1})])
    with pytest.raises(ValueError, match="later report has no score 'new'"):
        compare(after, report([1]))
    assert list(compare(report([1]), after, scores=["s"])) == ["s"]


def test_scorer_errors_in_the_baseline_are_told():
    before = Report([Result(Case(0), None, {}, scorer_errors={"s": "broke"})])
    with pytest.warns(UserWarning, match="earlier report, the scorer 's' failed on 1 of 1"):
        assert "counted as zero" in str(compare(before, report([1])))


@pytest.mark.parametrize(
    ("count", "critical"), [(2, 12.7062), (3, 4.3027), (10, 2.2622), (31, 2.0423), (300, 1.9679)]
)
def test_the_interval_is_students(count, critical):
    scores = [number - count / 2 + 0.6 for number in range(count)]
    margin = critical * stdev(scores) / math.sqrt(count)
    low, high = compare(report([0] * count), report(scores))["s"].interval
    assert ((low + high) / 2, (high - low) / 2) == pytest.approx((fmean(scores), margin), rel=1e-4)


def test_repeats_are_not_more_cases():
    before, after = report([1, 1, 0, 1, 0, 1, 0.1]), report([0, 1, 0, 0, 1, 0, 0.1])
    assert compare(before, Report(after.results * 3))["s"].interval == pytest.approx(
        compare(before, after)["s"].interval
    )
    assert not compare(before, Report(before.results * 3))["s"].better


def test_a_duplicate_weighs_as_it_does_in_the_mean():
    cases = [Case("a"), Case("a"), Case("b")]
    change = compare(report([1, 1, 0], cases), report([0, 1, 0], cases))["s"]
    assert (change.difference, change.worse) == (pytest.approx(-1 / 3), [Case("a")])


def test_one_case_proves_nothing():
    change = compare(report([1]), report([0]))["s"]
    assert (change.difference, change.interval) == (-1, (-math.inf, math.inf))


@pytest.mark.parametrize("count", [2, 5, 6, 50])
def test_no_variance_is_not_certainty(count):
    passed, failed = report([1] * count), report([0] * count)
    assert compare(passed, failed)["s"].is_worse == (count >= 6)
    assert compare(failed, passed)["s"].is_better == (count >= 6)
    low, high = compare(passed, passed)["s"].interval
    assert -4 / count < low < 0 < high < 4 / count


@pytest.mark.parametrize("is_pass_fail", [False, True])
@pytest.mark.parametrize(("count", "repeat"), [(10, 1), (10, 3)])
def test_the_interval_misses_zero_about_once_in_twenty(is_pass_fail, count, repeat):
    chance = random.Random(1)
    cases = [Case(number) for number in range(count)] * repeat

    def run(ease):
        # Each version is good at other cases, which makes the repeats of a case alike.
        skill = [(each + chance.random()) / 2 for each in ease] * repeat
        draws = [each - chance.random() for each in skill]
        return report([draw > 0 for draw in draws] if is_pass_fail else draws, cases)

    misses = 0
    for _ in range(600):
        ease = [chance.random() for _ in range(count)]
        change = compare(run(ease), run(ease))["s"]
        misses += change.is_worse or change.is_better
    assert 0.025 < misses / 600 < 0.075
