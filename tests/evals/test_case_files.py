"""Case files as people and spreadsheets save them: the right value, or an error with its row."""

import csv
import json
import random
from datetime import date
from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from edgewise.components import Document, LoadError, Message
from edgewise.compose import END, START, StateGraph, runnable
from edgewise.evals import Case, equals, load_cases


class Order(BaseModel):
    code: str
    count: int = 1
    tags: list[str] = []


class Person(BaseModel):
    name: str = ""
    age: int


@pytest.fixture
def load(tmp_path):
    def call(suffix, content, takes=str, gives=str):
        def step(value):
            return value

        step.__annotations__ = {"value": takes, "return": gives}
        path = tmp_path / f"cases.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_cases(path, runnable(step))

    return call


@pytest.mark.parametrize("suffix", ["csv", "yaml"])
@pytest.mark.parametrize(
    ("written", "gives", "value"),
    [
        *((text, str, text) for text in ["007", "no", "4", "1.10", "TRUE", "2024-01-02", "1e3"]),
        ("4", Message, "4"),
        ("4", int, 4),
        ("4", float, 4.0),
        ("4", Literal[4, 5], 4),
        ("4", Literal["4", "5"], "4"),
        ("no", bool, False),
        ("TRUE", bool, True),
        ("007", Any, "007"),
        ("no", Any, "no"),
        ("0.12345678901234567891", Decimal, Decimal("0.12345678901234567891")),
        ("2024-01-02", date, date(2024, 1, 2)),
        ("", int, None),
        ("[7]", list[Document], ["7"]),
        ("[7]", list[int], [7]),
        ("7", list[int], 7),
    ],
)
def test_expected_is_read_by_the_output_type(load, suffix, written, gives, value):
    start = "input,expected\nq," if suffix == "csv" else "- input: q\n  expected: "
    [case] = load(suffix, start + written, gives=gives)
    assert (case.expected, type(case.expected)) == (value, type(value))


def test_json_numbers_follow_the_types(load):
    line = '{"input": 1.10, "expected": "4", "name": 7, "#why": 1}'
    assert load("jsonl", line, gives=int) == [Case("1.10", 4, "7")]
    grades = load("jsonl", '{"input": "q", "expected": {"7": 2}}', gives=list[Document])
    assert grades == [Case("q", {"7": 2})]


def test_columns_are_fields(load):
    text = 'Code, count,tags,expected.code,# notes,\n007,,"[""a"", 1]",08,x,\n,,,,,\n1,2,,,,\n'
    assert load("csv", text, Order, Order) == [
        Case(Order(code="007", tags=["a", "1"]), Order(code="08")),
        Case(Order(code="1", count=2)),
    ]
    text = "name,input.name,input.age\nfirst,A,3"
    assert load("csv", text, Person) == [Case(Person(name="A", age=3), name="first")]


def test_semicolons_and_decimal_commas(load):
    text = "input;expected\r\na, b, c;1,5\r\nd;0,125\r\n".encode("utf-16")
    assert load("csv", text, gives=float) == [Case("a, b, c", 1.5), Case("d", 0.125)]
    assert load("csv", "input\na; b\nc; d") == [Case("a; b"), Case("c; d")]


BOMB = "- input: &a0 [x, x]\n" + "".join(
    f"- input: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("suffix", "text", "types", "message"),
    [
        ("csv", "input,expcted\na,b", (), "did you mean 'expected'"),
        ("csv", "input,expected,Expected\na,b,c", (), "a second time"),
        ("csv", "code,cuont\na,1", (Order,), "did you mean 'count'"),
        ("csv", "code,count\na,1\n,2", (Order,), "(?s)row 3.*input.code is empty"),
        ("csv", "name,age\nA,1", (Person,), "input.name"),
        ("csv", 'input,expected\n"a\nb",c\n,d', (), r"row 3 \(line 4\): the input is missing"),
        ("csv", "input,expected\na,1,5", (), "row 2.*column 3"),
        ("csv", "input,expected\na\nb,c", (), "row 2.*1 of the 2"),
        ("csv", 'input,expected\n"a,b\nc,d', (), "line 2.*quotes"),
        ("csv", "input,expected\na,#N/A", (), "formula"),
        ("csv", "input,expected\na,b\ninput,expected", (), "row 3.*repeats"),
        ("csv", "input,name\na,x\nb,x", (), "row 3: row 2 is also named"),
        ("csv", "input;expected\na;1.234", (str, float), "1234 or 1.2340"),
        ("csv", "input,expected\na,1.000", (str, int), "thousands"),
        ("csv", "input,expected\na,1.23E+17", (str, int), "integer"),
        ("csv", "input,expected\na,four", (str, int), "integer"),
        ("csv", "input,expected\na,4", (str, Any), "whether that is text"),
        ("csv", "input,expected\na,['x']", (str, list[str]), "JSON"),
        ("csv", "input\n86400", (date,), "write a date"),
        ("csv", "input\n1/2/2024", (date,), "write a date"),
        ("csv", "input\nNaN", (float,), "no number"),
        ("csv", "input\n", (), "no cases"),
        ("csv", "input\né".encode("cp1252"), (), "CSV UTF-8"),
        ("yaml", "- input: ticket #12\n", (), "line 1.*quotes"),
        ("yaml", "- input: a\n  expected: #fff\n", (), "line 2.*quotes"),
        ("yaml", "- input: a\n  expected: b\n  input: c", (), "line 3.*duplicate"),
        ("yaml", "- {input: a, b, expected: c}", (), "comma"),
        ("yaml", "- input: a\n  expected: {cdoe: x}", (str, Order), "cdoe"),
        ("yaml", "input: a", (), "list of cases"),
        pytest.param("yaml", BOMB, (), "aliases expand", id="aliases"),
        ("yaml", "- &a {input: *a}", (), "nest"),
        ("jsonl", '\n{"input": "a", "input": "b"}', (), "line 2.*2 times"),
        ("jsonl", '{"input": "a", "expected": NaN}', (), "NaN"),
        ("jsonl", '{"input": true}', (int,), "integer"),
        ("jsonl", '{"input": {"code": "a", "cuont": 2}}', (Order,), "cuont"),
        pytest.param("jsonl", "[" * 100_000, (), "line 1", id="brackets"),
        ("xlsx", "", (), "must end in"),
    ],
)
def test_a_fault_is_named_with_its_place(load, suffix, text, types, message):
    with pytest.raises(LoadError, match=message):
        load(suffix, text, *types)


@pytest.mark.parametrize("separator", ",;\t")
def test_what_a_writer_saves_comes_back(load, tmp_path, separator):
    rng = random.Random(1)
    pieces = ["007", ",", ";", '"', "\n", "é", " ", "null", "[", "\u2028", "#"]
    rows = [[f"a{''.join(rng.choices(pieces, k=5))}z" for _ in "12"] for _ in range(100)]
    with open(tmp_path / "saved", "w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["input", "expected"], *rows])
    lines = [json.dumps({"input": a, "expected": b}, ensure_ascii=False) for a, b in rows]
    cases = [Case(*row) for row in rows]
    assert load("csv", (tmp_path / "saved").read_bytes()) == cases
    assert load("jsonl", "\n".join(lines)) == cases


def test_the_defaults_of_a_state_are_not_expected_of_a_run(load, tmp_path):
    def tag(code: str) -> list[str]:
        return [code]

    graph = StateGraph[Order]()
    graph.add_edges(START, graph.add_node("tag", tag, into="tags"), END)
    app, path = graph.compile(), tmp_path / "states.yaml"
    part, whole = "{code: a, tags: [a]}", "{code: a, count: 2, tags: [a]}"
    path.write_text(
        "".join(f"- {{input: {{code: a, count: 2}}, expected: {it}}}\n" for it in (part, whole))
    )
    some, every = load_cases(path, app)
    output = app.sync.invoke(some.input)
    assert some.expected == {"code": "a", "tags": ["a"]}
    with pytest.raises(ValueError, match="expect them all"):
        equals(output, some.expected)
    assert every.expected == output
    [case] = load("yaml", f"- {{input: a, expected: {part}}}", gives=Order)
    assert case.expected == Order(code="a", tags=["a"])
