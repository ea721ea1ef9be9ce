"""A report's means, its table and its file."""

import json
import os
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr
from rich.console import Console

from edgewise.components import Usage
from edgewise.evals import Case, Report, Result, compare

SAMPLE = Path(__file__).with_name("report-1.json")


def one(output="out", **parts):
    return Report([Result(Case("in"), output, {"right": 1.0}, **parts)])


def test_a_failed_run_stays_in_the_mean():
    failed = Result(Case("b"), None, {"right": 0.0}, error="ValueError: no")
    report = Report([*one().results, failed])
    assert report.mean("right") == 0.5
    assert "in the earlier report, 1 run failed" in str(compare(report, report))
    assert str(report).splitlines() == [
        "2 cases",
        "score   mean",
        "right  0.500",
        "1 run failed, and scored zero:",
        '  "b": ValueError: no',
    ]


def test_a_scorer_that_raised_does_not_raise_the_mean():
    unscored = Result(Case("b"), "out", {}, scorer_errors={"right": "KeyError: 1"})
    report = Report([*one().results, unscored])
    with pytest.warns(UserWarning, match="'right' failed on 1 of 2 runs"):
        assert report.mean("right") == 0.5
    assert '"b": KeyError: 1' in str(report)


def test_there_is_no_mean_of_an_unknown_score_or_of_nothing():
    with pytest.raises(KeyError, match="did you mean 'right'"):
        one().mean("rigth")
    empty = Report([], ["right"], partial=True)
    assert "partial" in str(empty)
    with pytest.raises(ValueError, match="no results"):
        empty.mean("right")


def test_users_text_stays_text():
    text = "[/bold]<img src=x>:smile:\x1b[2J\r\n\u202e\ud800"
    report = Report([Result(Case(1, name=text), None, {text: 0.0}, error=text)])
    better = Report([Result(Case(1, name=text), None, {text: 1.0})])
    for table in (report, compare(better, report)):
        console = Console(width=300)
        with console.capture() as captured:
            console.print(table)
        for shown in (str(table), repr(table), captured.get()):
            assert r"[/bold]<img src=x>:smile:\x1b[2J\r\n\u202e\ud800" in shown
            assert shown.replace("\n", "").isprintable()
        assert "<img" not in table._repr_html_()
        assert "&lt;img src=x&gt;" in table._repr_html_()


def test_a_report_comes_back_as_it_was_saved(tmp_path):
    result = Result(
        Case({"q": "é\ud800"}, [1], "naïve"),
        "\ud800",
        {"a": 0.1 + 0.2},
        error="\ud800",
        seconds=1.5,
        usage=Usage(input_tokens=3),
        reasons={"a": "\ud800"},
        scorer_errors={"b": "broke"},
    )
    Report([result], ["b", "a"], partial=True).save(tmp_path / "new" / "report.json")
    loaded = Report.load(tmp_path / "new" / "report.json")
    assert (loaded.results, loaded.names, loaded.partial) == ([result], ["b", "a"], True)


class Hostile:
    def __repr__(self):
        raise RuntimeError


class Login(BaseModel):
    key: SecretStr
    day: date


@dataclass
class Box:
    item: object


@pytest.mark.parametrize(
    ("output", "stored"),
    [
        (Box(object()), {"item": {"$repr": "<object object>"}}),
        ([1, Hostile()], [1, {"$repr": "<Hostile>"}]),
        (float("nan"), {"$repr": "nan"}),
        pytest.param(1 << 20_000, {"$repr": hex(1 << 20_000)}, id="huge"),
        (b"\xff", "_w=="),
        ({1: "a", "1": "b"}, [["1", "b"], [1, "a"]]),
        ({"b", "a"}, ["a", "b"]),
        (Login(key="hunter2", day=date(2020, 1, 2)), {"key": "*" * 10, "day": "2020-01-02"}),
    ],
)
def test_any_output_is_saved(tmp_path, output, stored):
    one(output).save(tmp_path / "report.json")
    assert Report.load(tmp_path / "report.json").results[0].output == stored


def test_cycles_depth_and_iterators_are_saved(tmp_path):
    cycle, deep, numbers = [], [], iter([1, 2])
    cycle.append(cycle)
    for _ in range(5000):
        deep = [deep]
    one([cycle, deep, numbers]).save(tmp_path / "report.json")
    assert Report.load(tmp_path / "report.json").results[0].output[0] == [{"$repr": "..."}]
    assert list(numbers) == [1, 2]


def test_a_failed_save_leaves_the_old_report(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    one("old").save(path := tmp_path / "report.json")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        one("new").save(path)
    assert Report.load(path).results[0].output == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_saving_keeps_a_link_and_the_files_permissions(tmp_path):
    one("old").save(path := tmp_path / "report.json")
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    (link := tmp_path / "latest.json").symlink_to(path)
    one("new").save(link)
    assert Report.load(path).results[0].output == "new"
    assert path.stat().st_mode & 0o777 == 0o644


def test_the_stored_sample_opens_and_pairs_with_todays_cases():
    report = Report.load(SAMPLE)
    answered, failed, unscored = report.results
    assert (answered.output, answered.reasons) == ("Zürich", {"polite": "It is curt."})
    assert (answered.seconds, answered.usage.total_tokens) == (0.25, 15)
    assert failed.error == "TimeoutError: too slow"
    assert unscored.scorer_errors == {"polite": "ValueError: no grade"}
    assert report.mean("right") == 2 / 3
    cases = [
        Case("Largest Swiss city?", "Zürich", "city"),
        Case(Box({2, 1})),
        Case(Hostile(), 1, "x"),
    ]
    today = Report([Result(case, None, {"right": 1.0}) for case in cases])
    assert compare(report, today, scores=["right"])["right"].better == [cases[1]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2.*upgrade edgewise"),
        ('"format"', '"other"', "is not a report"),
        ('"results": [', '"results": ', "not JSON"),
        ('"right": 1.0', '"right": NaN', "damaged at 'results.0.scores.right'"),
        ('"right",', '"wrong",', "damaged: its results have the score 'right'"),
        ('"partial": false,', "", "damaged at 'partial'"),
    ],
)
def test_another_file_is_refused(tmp_path, old, new, message):
    (path := tmp_path / "report.json").write_text(
        SAMPLE.read_text("utf-8").replace(old, new), "utf-8"
    )
    with pytest.raises(ValueError, match=message):
        Report.load(path)


def test_a_report_opens_after_a_tool_rewrote_it(tmp_path):
    text = json.dumps(json.loads(SAMPLE.read_bytes()), sort_keys=True).replace("1.0", "1")
    (path := tmp_path / "report.json").write_text(text, "utf-16")
    assert Report.load(path).results == Report.load(SAMPLE).results
