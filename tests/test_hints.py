"""Every hint leads to the fix: a faulty program, edited as its hint says, has no fault left.

A case is a program and the ways out of its fault. A way is `(says, old, new)`: `says` is a pattern
that the hint must hold, and the edit replaces `old` by `new`, or with no `old` adds a last line.
In `new`, `\\1` is code copied from the hint. A way with several edits has more `old, new` pairs.
"""

import ast
import re
import textwrap
import warnings
from pathlib import Path

import pytest

from edgewise.compose import CompileError, GraphWarning
from edgewise.spec import validate

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/reference/errors.md").read_text()
SECTIONS = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##|\Z)", PAGE, re.DOTALL | re.MULTILINE))
PRINT = 'print(f"{fault.code}: {fault.message}")'


def example(code):
    """The program or graph file that the page shows for a code."""
    return re.search(r"```(?:python|yaml).*?\n(.*?)```", SECTIONS[code], re.DOTALL)[1]


HELPERS = compile(
    """
import operator
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, NotRequired, TypedDict

from edgewise.components import ReActAgent, ScriptedChat
from edgewise.compose import *
from edgewise.compose.checkpoint import MemoryCheckpointer, SqliteCheckpointer

class Note(TypedDict):
    text: str

class Desk(TypedDict):
    text: str
    count: int
    draft: NotRequired[str]

def same(text: str) -> str: ...
def is_short(text: str) -> bool: ...
def size(text: str) -> int: ...
def glue(parts: list[str]) -> str: ...
def pair(a: str, b: str) -> str: ...
def edit(text: str) -> dict: ...

def graph(names, *edges, **settings):
    g = Graph[str, str](**settings)
    for name in names:
        g.add_node(name, same)
    if edges:
        g.add_edges(*edges)
    return g

def desk(node, state=Desk, **options):
    g = StateGraph[state]()
    g.add_edges(START, g.add_node("a", node, **options), END)
    return g

options = {}
""",
    "helpers",
    "exec",
)


def faults_of(program):
    """The faults of a graph file, those that a program prints, or else those of its `g`."""
    if program.startswith("id: "):
        Path("graph.yaml").write_text(program)
        return validate("graph.yaml")
    names = {"__name__": __name__, "shown": []}
    exec(HELPERS, names)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GraphWarning)
        exec(program.replace(PRINT, "shown.append(fault)"), names)
        if PRINT in program:
            return names["shown"]
        try:
            names["g"].compile(**names["options"])
        except CompileError as error:
            return error.diagnostics
    return names["g"].check()


def follow(program, way, text):
    says, *edits = way
    found = re.search(says, text)
    assert found, f"{says!r} is not in {text!r}"
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in program
        code = found.expand(new)
        program = program.replace(old, code) if old else f"{program}\n{code}"
    assert not (left := faults_of(program)), "\n".join([program, *map(str, left)])


def hint_in(program, code):
    faults = faults_of(program)
    hints = [fault.hint for fault in faults if fault.code == code]
    assert hints, f"no {code} among {faults}"
    return hints[0]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


SHOW = "for fault in g.check():"
NODE_B = 'g.add_node("b", passthrough)'
NODE_C = 'g.add_node("c", passthrough)'
JOIN = r'(add_edge\(\["a", "b"\], "c"\))'
BRANCH = r'g.add_branch("b", is_short, {True: "a", False: END})'

# The ways out of each example in the error reference, by its hint and by the text after "Fix:".
CATALOGUE = {
    "TYPE_MISMATCH": [
        (r"\.switch\({str: \.\.\., None: \.\.\.}\)", ".then(shout)",
         ".switch({str: shout, None: str})"),
        ("convert the value in a node", ".then(", ".then(lambda v: v or '').then("),
    ],
    "UNKNOWN_NODE": [
        ("choose from 'a'|correct the name", '"a", END)', '"a")', '"a", "b"', '"a", END'),
        ("add the node", '"a", END)', '"a")', SHOW, f'g.add_edge({NODE_B}, END)\n{SHOW}'),
    ],
    "UNKNOWN_FIELD": [
        ("did you mean ('.*')", '"txt"', r"\1"),
        ("declare the field", "    text: str", "    text: str\n    txt: str"),
    ],
    "MISSING_INPUT": [
        (r'{\.\.\., ("title"): source}', '{"name"', r'{\1: same, "name"'),
        ("give it a default", "title: str", 'title: str = ""'),
    ],
    "DUPLICATE_NODE": [
        ("another name|rename one", 'passthrough)\ng.add_node("a"', 'passthrough)\ng.add_node("b"',
         '"a", END', '"a", "b", END'),
    ],
    "BAD_NODE": [(r"(chain = chain\.then)", "chain.then", r"\1")],
    "BAD_EDGE": [("remove", 'END, "a"', "END")],
    "BAD_OPTION": [("remove", ", max_steps=5", "")],
    "ALREADY_COMPILED": [(r"before compile\(\)|`check\(\)` leaves", "g.compile()", "g.check()")],
    "UNREACHABLE_NODE": [
        ("remove it", NODE_B, "", 'g.add_edge("b", END)', ""),
        (r'add_edge\(\.\.\., "b"\)|add an edge to it', '"a", END)', '"a", "b")'),
    ],
    "DEAD_END": [
        ("use its output", '"a", END)', '"a")', SHOW, 'g.add_edge("b", END)\n' + SHOW),
        ("annotate it `?(-> None)", NODE_B,
         'def log(text: str) \\1: ...\ng.add_node("b", log)'),
    ],
    "CYCLE_IN_DAG": [("Pregel mode|leave out `trigger=`", 'trigger="all_predecessor"', "")],
    "ENDLESS_CYCLE": [
        ("turn one edge into add_branch", '"b", "a")', '"b")', 'g.add_edge("b", END)', BRANCH),
        (r"`(g\.add_branch.*)`", '"b", "a")', '"b")', 'g.add_edge("b", END)', r"\1"),
    ],
    "BRANCH_NOT_COVERED": [
        (r"{\.\.\., (False): \.\.\.}", "True: END", r'True: END, \1: "a"'),
        ("add the arm", "True: END", 'True: END, False: "a"'),
    ],
    "FAN_IN_CONFLICT": [
        (r'add_edge\((\["a", "b"\]), ', '"a", END)', '"a")', '"b", END)', '"b")',
         SHOW, 'g.add_edges(\\1, g.add_node("c", glue), END)\n' + SHOW),
    ],
    "UNEVEN_JOIN": [
        ("write a join|" + JOIN, NODE_C, "", '"b", "c", END', '"b"',
         'g.add_edge("a", "c")', 'g.add_edges(["a", "b"], g.add_node("c", glue), END)'),
    ],
    "JOIN_NEVER_READY": [
        ("an edge from each arm|separate edges", '["a", "b"], ', '"a", ',
         SHOW, 'g.add_edge("b", "c")\n' + SHOW),
    ],
    "NO_CONCAT": [
        (r"take (?:an `)?(AsyncIterator\[int\])", "def double(number: int)",
         r"async def double(n: \1)"),
        ("yield lists", "AsyncIterator[int]", "AsyncIterator[list[int]]", "number: int",
         "n: list[int]"),
    ],
    "STATE_MISMATCH": [("state_factory=", "Chain[str]()", "Chain[str](state_factory=Note)")],
    "INVALID_CONCURRENT_GRAPH_UPDATE": [
        (r"as in `?(Annotated\[.*\])", "g = ", "class Note(TypedDict):\n    text: \\1\ng = "),
    ],
    "UNRESOLVED_TYPE": [("import", "def price", "from builtins import str as Decimal\ndef price")],
    "UNREAD_FIELD": [
        ('write "limit" in place of "limt"|correct the name', "limt", "limit"),
        ("a dict join", ".then(find)",
         '.then(find, input={"query": const(""), "site": const("")})'),
    ],
    "MIXED_CHUNKS": [
        ("with one class", "[str | bytes]", "[str]"),
        (r"take (?:an `)?(AsyncIterator\[.*\])", "def size(content: str | bytes)",
         r"async def size(content: \1)"),
    ],
    "UNUSED_ROUTE": [("remove the arm", ", int: END", "")],
    "EDGE_AND_BRANCH": [
        ("END`? one of the branch's targets", '"a", END)', '"a")', '["log"]', '["log", END]'),
    ],
    "OUTER_RECOVERY": [(r"ReActAgent\(retry=", "), retry=Retry(3))", ", retry=Retry(3)))")],
    "YAML_SYNTAX": [("keep one|correct the text", "id: again", "")],
    "INVALID_FIELD": [("'llm'|a value that the message allows", "kind: chat", "kind: llm")],
    "IGNORED_FIELD": [("remove", ", owner: sales", "")],
    "NO_ENTRY_NODE": [("and an edge from it", "[]", "[{id: b}]\nedges: [{from: b, to: finalize}]")],
    "MULTIPLE_ENTRY_NODES": [
        ("add an edge to each|lead to the others", "", "  - {from: a, to: b}",
         "  - {from: a, to: finalize}\n", ""),
    ],
    "FINALIZE_UNREACHABLE": [("add an edge .*finalize", "[]", "[{from: a, to: finalize}]")],
    "UNBOUNDED_CYCLE": [
        (r"defaults\.max_iterations", "", "defaults: {max_iterations: 2}"),
        (r"runner\.max_loops", "id: a", "id: a, runner: {max_loops: 2}"),
    ],
    "JUDGE_ROUTE_COVERAGE_ERROR": [
        ('when: "?(judge.route == redo)', "", r"  - {from: a, to: finalize, when: \1}"),
        ("one without a `when`", "", "  - {from: a, to: finalize}"),
    ],
    "HITL_GATING_VIOLATION": [("add `?(mode: plan)", "runner: {", r"runner: {\1, ")],
    "STATE_SCHEMA_MERGE_TYPE_MISMATCH": [
        (r"make its type (\w+)", "type: list", r"type: \1"),
        ("choose another merge|change one", "sum_int", "append_list"),
    ],
    "PARALLEL_STATE_SCHEMA_MISSING": [
        ("declare", "", "state_schema: {notes: {type: list, merge: append_list}}"),
    ],
    "PARALLEL_METADATA_DROPPED": [("(writes_state)", "{id: c}", r"{id: c, \1: [notes]}")],
    "PARALLEL_BRANCH_COUNT": [("list every branch", "[b]", "[b, c]")],
    "PARALLEL_JOIN_INVALID": [("'d'|at which all branches meet", "join: e", "join: d")],
    "PARALLEL_FINALIZE_BEFORE_JOIN": [("lead .* to (a|the) join", "c, to: finalize", "c, to: d")],
    "PARALLEL_SIDE_EFFECT": [
        ("after (the|its) join", "runner: {mode: plan, force_tool: shell.exec}, ", "",
         "{id: d}", "{id: d, runner: {mode: plan, force_tool: shell.exec}}"),
    ],
    "PARALLEL_NONDETERMINISTIC_MERGE": [("append_list|keeps both", "last_write", "append_list")],
}  # fmt: skip


def case(code, program, *ways):
    program = textwrap.dedent(program)
    return [pytest.param(code, program, way, id=f"{code}-{way[0][:30]}") for way in ways]


LINE = "id: line\nnodes: [{id: a}]\nedges: [{from: a, to: finalize}]"
MAYBE = """
g = Graph[str | None, str]()
g.add_node("a", same)
g.add_node("b", lambda _: "")
g.add_edge(START, "a")
g.add_edge("a", END)
"""
BOSS = """
def boss(state):
    return Command(goto="work" if state["count"] else END)
g = StateGraph[Desk]()
g.add_edge(START, g.add_node("boss", boss))
g.add_edge(g.add_node("work", edit), "boss")
"""
ANNOTATE = r"annotate 'boss' (-> .*)"

# The other hints, whose faults the catalogue has no example of.
OTHERS = [
    *case("UNREACHABLE_NODE", BOSS, (ANNOTATE, "(state)", r"(state) \1")),
    *case("UNREACHABLE_NODE", BOSS.replace("(state)", "(state) -> dict"), (ANNOTATE, "-> dict",
     r"\1")),
    *case(
        "UNREACHABLE_NODE",
        'def boss(state): return Command(goto=state["text"])\ng = StateGraph[Desk]()\n'
        'g.add_edge(START, g.add_node("a", boss))\ng.add_edge(g.add_node("b", edit), END)',
        (r"as in (-> .*)", "(state)", r"(state) \1"),
        (r'add_edge\(\.\.\.(, "b"\))', "", r'g.add_edge("a"\1'),
    ),
    *case(
        "EDGE_AND_BRANCH",
        BOSS.replace("(state)", '(state) -> Command[Literal["work"]]') + 'g.add_edge("boss", END)',
        ("remove it, and .*" + ANNOTATE, '-> Command[Literal["work"]]', r"\1",
         'g.add_edge("boss", END)', ""),
    ),
    *case(
        "DEAD_END",
        BOSS.replace("(state)", '(state) -> Command[Literal["work"]]'),
        (ANNOTATE, '-> Command[Literal["work"]]', r"\1"),
    ),
    *case(
        "DEAD_END",
        BOSS.replace("(state)", '(state) -> Command[Literal["work"]]')
        .replace("END", 'state["text"]'),
        (ANNOTATE, '-> Command[Literal["work"]]', r"\1"),
    ),
    *case(
        "DEAD_END",
        "def boss(state): return Command(goto=END)\n"
        'g = StateGraph[Desk]()\ng.add_edge(START, g.add_node("boss", boss))',
        (ANNOTATE, "(state)", r"(state) \1"),
    ),
    *case(
        "DEAD_END",
        'g = StateGraph[Desk]()\ng.add_edge(START, g.add_node("a", edit))',
        (r"(add_edge\(.*?END\))", "", r"g.\1"),
    ),
    *(
        way
        for field in ("list[int]", "dict[str, int]", "Note | None")
        for way in case(
            "INVALID_CONCURRENT_GRAPH_UPDATE",
            f"""
            def combine(old, change): ...
            def give(state) -> {field}: ...
            class S(TypedDict):
                value: {field}
            g = desk(give, S, into="value")
            g.add_edges(START, g.add_node("b", give, into="value"), END)
            """,
            (r"as in (.*)", f"value: {field}", r"value: \1"),
        )
    ),
    *case(
        "INVALID_CONCURRENT_GRAPH_UPDATE",
        """
        def step(state: Desk) -> Desk: ...
        g = desk(step)
        g.add_edges(START, g.add_node("b", step), END)
        """,
        (r'(writes=)\["field"\]', "(step", r'(step, \1["text"]', ", step", r', step, \1["count"]'),
    ),
    *case(
        "INVALID_CONCURRENT_GRAPH_UPDATE",
        """
        def fan(text: str) -> list[Send[str]]: ...
        class S(TypedDict):
            text: str
        g = StateGraph[S]()
        g.add_edge(g.add_node("a", same, into="text"), END)
        g.add_branch(START, fan, ["a"])
        """,
        (r"as in (.*)", "    text: str", r"    text: \1"),
    ),
    *case("DEAD_END", 'g = graph("a", START, "a")', (r"(add_edge\(.*?END\))", "", r"g.\1")),
    *case(
        "DEAD_END",
        'g = Workflow[str, str]()\ng.add_node("a", same, input=START)',
        ("(set_output)", "", r'g.\1("a")'),
    ),
    *case("UNREACHABLE_NODE", 'g = graph("a", "a", END)', (r"(add_edge\(.*?\))", "", r"g.\1")),
    *case(
        "UNREACHABLE_NODE",
        'g = Workflow[str, str]()\ng.set_output(g.add_node("a", same))',
        ("(input=)", "same", r"same, \1START"),
    ),
    *case(
        "TYPE_MISMATCH",
        MAYBE.replace('g.add_node("b", lambda _: "")\n', ""),
        ("(narrow=True)", 'START, "a"', r'START, "a", \1'),
    ),
    *case(
        "TYPE_MISMATCH",
        MAYBE + 'g.add_edge("b", END)',
        (r"(add_switch\(.*)\.\.\.}\)", 'add_edge(START, "a")', r'\1"b"})'),
    ),
    *case(
        "TYPE_MISMATCH",
        'g = Graph[list[str], str]()\ng.add_edges(START, g.add_node("a", same), END)',
        (r"as in (.*)", "START", r"\1"),
        (r"each\(\.\.\.\)", "same)", "each(same))", ", str]", ", list[str]]"),
    ),
    *case(
        "TYPE_MISMATCH",
        'g = Graph[Desk, int]()\ng.add_edge(START, END)',
        ("pick the field that fits: (.*)", "START", r"\1"),
    ),
    *case(
        "TYPE_MISMATCH",
        'g = Graph[str, str]()\ng.add_edges(START, g.add_node("a", glue), END)',
        ("write the source as (.*)", "START", r"\1"),
    ),
    *case(
        "TYPE_MISMATCH",
        "g = Graph[object, str]()\ng.add_edge(START, END)",
        ("(narrow=True)", "END", r"END, \1"),
    ),
    *case(
        "TYPE_MISMATCH",
        "g = Chain[int]().then(same)",
        ("change one annotation", "[int]", "[str]"),
        ("add a step that turns int into str", ".then", ".then(lambda n: str(n)).then"),
    ),
    *case(
        "TYPE_MISMATCH",
        "g = Chain[list[str]]().then(same)",
        (r"each\(\.\.\.\)", "(same)", "(each(same))"),
    ),
    *case(
        "TYPE_MISMATCH",
        'g = Workflow[str, str]()\ng.set_output(g.add_node("a", same, input=const(1)))',
        ("change the constant to a str", "const(1)", 'const("1")'),
    ),
    *case(
        "TYPE_MISMATCH",
        'g = Graph[str, str]()\ng.add_edges(START, g.add_node("a", pair), END)',
        (r"feed it .*: {(.*): \.\.\., (.*): \.\.\.}", "START", r"{\1: START, \2: START}"),
    ),
    *case(
        "TYPE_MISMATCH",
        'g = graph("a", [START], "a", END)',
        ("a list join fits a list", 'graph("a", [START], "a",', 'graph("")\n'
         'g.add_edges([START], g.add_node("a", glue),'),
    ),
    *case(
        "TYPE_MISMATCH",
        "def backup(text: str) -> str: ...\ndef first(text: str) -> int: ...\n"
        "g = Chain[str]().then(first, fallback=backup)",
        ("such as (.*)", "-> str", r"-> \1", "-> int:", r"-> \1:"),
    ),
    *case("TYPE_MISMATCH", "g = Chain[str]().then(each(same))", (r"leave out each\(\)", "each",
     "")),
    *case(
        "TYPE_MISMATCH",
        "g = desk(same)",
        ('(into=)"field"', "same", r'same, \1"text"'),
        ("return a dict of fields", "same", "edit"),
    ),
    *case(
        "TYPE_MISMATCH",
        'g = desk(size, into="text")',
        ("change its annotation, or that of the field", "size", "same"),
    ),
    *case(
        "TYPE_MISMATCH",
        "def node(value: int) -> None: ...\ng = desk(node)",
        ("choose from .*'(count)'", "value", r"\1"),
    ),
    *case(
        "TYPE_MISMATCH",
        'def fan(text: str) -> list[Send[str]]: ...\ng = desk(fan)',
        (r"as Command\(goto=", "list[Send[str]]", "Command[Send[str]]"),
    ),
    *case(
        "TYPE_MISMATCH",
        'g = graph("a", "a", END)\ng.add_branch(START, size, {"x": "a"})',
        ("change its annotation or the labels", '"x"', "1"),
    ),
    *case("UNKNOWN_NODE", 'g = graph("a", START, "a", "END")', ("without quotes", '"END"', "END")),
    *case(
        "UNKNOWN_NODE",
        'g = graph("", START, "a", END)',
        (r'(add_node\("a", )\.\.\.', "", r"g.\1same)"),
    ),
    *case(
        "UNKNOWN_NODE",
        'g = graph(["write"], START, "wirte", END)',
        ("did you mean ('.*')", '"wirte"', r"\1"),
    ),
    *case(
        "UNKNOWN_NODE",
        'g = graph("")\na = g.add_node("a", same)\ng.add_edges(START, graph("a")["a"], END)',
        ("that this graph's add_node returned", 'graph("a")["a"]', "a"),
    ),
    *case(
        "UNKNOWN_FIELD",
        'g = Graph[Note, str]()\ng.add_edge(g.start["txt"], END)',
        ("did you mean ('.*')", '"txt"', r"\1"),
    ),
    *case(
        "UNKNOWN_FIELD",
        'g = Graph[Note | None, str]()\ng.add_edge(g.start["text"], END)',
        ("route by class first, with add_switch", "Note |", "Memo |", "g = ",
         "@dataclass\nclass Memo:\n    text: str\ng = ", 'g.add_edge(g.start["text"], END)',
         'g.add_edge(g.add_node("a", same, input=g.start["text"]), END)\n'
         'g.add_edge(g.add_node("b", lambda _: ""), END)\n'
         'g.add_switch(START, {Memo: "a", None: "b"})'),
    ),
    *case(
        "UNKNOWN_FIELD",
        'def node(state) -> Note: ...\ng = desk(node, writes=["count"])',
        ("add it there", '"count"', '"count", "text"'),
    ),
    *case(
        "UNKNOWN_FIELD",
        'def node(word: str, n: int) -> str: ...\ng = Chain().then(each(node, over="wrd"))',
        ("did you mean ('.*')", '"wrd"', r"\1"),
    ),
    *case(
        "MISSING_INPUT",
        'def node(draft: str) -> None: ...\ng = desk(node)',
        ("give the parameter a default", "draft: str", 'draft: str = ""'),
        ("make it a required field", "g = desk(node",
         "class S(TypedDict):\n    draft: str\ng = desk(node, S"),
    ),
    *case(
        "MISSING_INPUT",
        "def node(state, ctx) -> None: ...\ng = desk(node)",
        ("(ctx: Context)", "ctx", r"\1"),
    ),
    *case(
        "MISSING_INPUT",
        'g = Workflow[str, str]()\ng.add_node("a", same, input=START)\n'
        'g.set_output(g.add_node("b", same, after=["a"]))',
        ("(input=)", "after=", r"\1START, after="),
    ),
    *case(
        "MISSING_INPUT",
        'g = graph("a", START, "a")\ng.add_edge(g.add_node("b", same, input="a"), END)\n'
        'g.add_edge(START, "b")',
        ("lead to it through ('a')", 'START, "b"', r'\1, "b"'),
    ),
    *case(
        "DUPLICATE_NODE",
        "g = Graph[str, str]()\ng.add_edges(START, g.add_node(same), g.add_node(same), END)",
        (r"as in (.*)\.\.\.", "add_node(same), END", r"\1same), END"),
    ),
    *case(
        "BAD_NODE",
        "class S(TypedDict):\n    state: str\ndef node(state) -> None: ...\ng = desk(node, S)",
        ("write (.*) for the whole", "(state)", r"(\1)"),
        ("or (state: .*) for the field", "(state)", r"(\1)"),
        (r"call it (\w+)", "desk(node", r"desk(lambda \1: None"),
    ),
    *case(
        "UNKNOWN_FIELD",
        "def node(counts) -> None: ...\ng = desk(node)",
        (r"call it (\w+)", "counts", r"\1"),
        ("write (.*) for the whole", "counts", r"\1"),
    ),
    *case(
        "UNREAD_FIELD",
        "def node(text: str, counts: int = 0) -> None: ...\ng = desk(node)",
        (r'write "(\w+)" in place of "counts"', "counts", r"\1"),
    ),
    *case(
        "BAD_NODE",
        'def node(text: str = "") -> str: ...\ng = Chain[str]().then(node)',
        ("remove the default of 'text'", ' = ""', ""),
        (r"write \((\*, )text=", "(text", r"(\1text"),
    ),
    *case(
        "MIXED_CHUNKS",
        "async def parts(text: str) -> AsyncIterator[str | list[str]]:\n    yield text\n"
        "def use(part: str | list[str]) -> str: ...\ng = Chain[str]().then(parts).then(use)",
        ("with one class", "[str | list[str]]", "[str]"),
        ("take (.*)", "def use(part: str | list[str])", r"async def use(parts: \1)"),
    ),
    *(
        way
        for code, text in [("INVALID_FIELD", "{ task }"), ("INVALID_FIELD", "${task}"),
                           ("IGNORED_FIELD", "{{task}}"), ("IGNORED_FIELD", "$task")]
        for way in case(
            code,
            LINE.replace("id: a", f"id: a, prompt: 'Do {text}'"),
            (r"write ({\w+})", text, r"\1"),
        )
    ),
    *case(
        "IGNORED_FIELD",
        LINE.replace("id: a", "id: a, system_append: 'Do {task}'"),
        ("move it to (prompt)", "system_append", r"\1"),
    ),
    *case("BAD_NODE", "g = Chain[str]().parallel({})", ("give it a dict", "{}", '{"a": same}')),
    *case("BAD_NODE", 'g = Chain[str]().then("same")', ("not a name", '"same"', "same")),
    *case(
        "BAD_NODE",
        "class Step:\n    def invoke(self, text: str) -> str: ...\ng = Chain[str]().then(Step)",
        (r"pass an instance: (Step)\(", "(Step)", r"(\1())"),
    ),
    *case(
        "BAD_NODE",
        'async def step(text: str) -> str: ...\ng = Chain[str]().then(step("x"))',
        ("without calling it", 'step("x")', "step"),
    ),
    *case(
        "BAD_NODE",
        "def step(chunks: Iterator[str]) -> str: ...\ng = Chain[str]().then(step)",
        (r"(async def) f(\(.*\[)", "def step(chunks: Iterator[", r"\1 step\2"),
    ),
    *case("BAD_NODE", 'g = graph([""], START, "", END)', ("but an empty one", '""', '"a"')),
    *case("BAD_EDGE", 'g = graph("a", START, "a")\ng.add_edge(END, "a")',
          ("swap the source and the target", 'END, "a"', '"a", END')),
    *case("BAD_EDGE", 'g = graph("a", START, "a", [END])', ("one name or handle", "[END]", "END")),
    *case(
        "BAD_EDGE",
        'g = graph("ab")\ng.add_branch(START, is_short, {True: "a", False: "b"})\n'
        'g.add_edge(first_of("a", "b"), END)',
        ('(trigger=".*")', '"ab"', r'"ab", \1'),
        ("an edge from each source", 'first_of("a", "b")', '"a"', "", 'g.add_edge("b", END)'),
    ),
    *case(
        "BAD_EDGE",
        'def pick(text: str) -> str: ...\ng = graph("a", "a", END)\ng.add_branch(START, pick)',
        ("as a dict or a list", "START, pick", 'START, pick, ["a"]'),
        ("a Literal of node names", "-> str", '-> Literal["a"]'),
    ),
    *case(
        "BAD_EDGE",
        'g = graph("a", "a", END)\ng.add_switch(START, {})',
        ("map classes to nodes", "{}", '{str: "a"}'),
    ),
    *case(
        "BAD_EDGE",
        'g = graph("a", "a", END)\ng.add_switch(START, {Literal["x"]: "a"})',
        ("use a plain class", 'Literal["x"]', "str"),
    ),
    *case(
        "BAD_EDGE",
        "g = Workflow[str, str]()\ng.set_output(START)\ng.set_output(g.start)",
        ("call it once", "g.set_output(g.start)", ""),
    ),
    *case(
        "BAD_EDGE",
        "g = desk(edit, input=START)",
        (r'(g\.state)\["question"\]', "g = desk(edit, input=START)", "g = StateGraph[Desk]()\n"
         r'g.add_edges(START, g.add_node("a", edit, input=\1["text"]), END)'),
    ),
    *case(
        "BAD_EDGE",
        'g = StateGraph[Desk]()\ng.add_edge(START, g.add_node("a", same))\n'
        'g.add_switch("a", {str: END})',
        ("add the node with (into=)", "same", r'same, \1"text"'),
    ),
    *case("BAD_OPTION", 'g = graph("a", START, "a", END, trigger="all")',
          ('or (".*") .DAG', '"all"', r"\1")),
    *case("BAD_OPTION", 'g = graph("a", START, "a", END, max_steps=0)',
          ("leave it out", ", max_steps=0", "")),
    *case("BAD_OPTION", "g = Chain[str]().then(same, retry=3)",
          (r"write (Retry.*)SomeError(.*)", "3", r"\1OSError\2")),
    *case("BAD_OPTION", "g = Chain[str]().then(same, share_state=True)",
          ("remove it", ", share_state=True", "")),
    *case("BAD_OPTION", "g = desk(edit, writes=3)", ("a list of the names", "3", '["text"]')),
    *case("BAD_OPTION", "g = desk(same, into=3)", ("the name of one field", "3", '"text"')),
    *case(
        "BAD_OPTION",
        "g = Chain[str](state_factory=dict).then(same, pre=lambda value: value)",
        ("add the missing parameter", "value:", "value, state:"),
    ),
    *case(
        "BAD_OPTION",
        "store = MemoryCheckpointer()\ng = Chain[str]().then(runnable(same, checkpointer=store))",
        ("to the root graph alone", ", checkpointer=store", "", "",
         'options["checkpointer"] = store'),
    ),
    *case(
        "INTERRUPT_REQUIRES_CHECKPOINTER",
        "g = Chain[str]().then(same, interrupt_before=True)",
        (r'checkpointer=(Sqlite.*)', "", 'with \\1 as store:\n    g.compile(checkpointer=store)\n'
         'options["checkpointer"] = MemoryCheckpointer()'),
    ),
    *case(
        "NOT_SERIALIZABLE",
        "class Live: ...\ndef make(text: str) -> Live: ...\ng = Chain[str]().then(make)\n"
        'options["checkpointer"] = MemoryCheckpointer()',
        ("store plain data", "-> Live", "-> dict"),
        ("call (register_codec)", "", "from edgewise.compose.checkpoint import \\1\n"
         r"\1(Live, str, lambda _: Live())"),
    ),
    *case(
        "NO_CONCAT",
        "class Part: ...\nasync def parts(text: str) -> AsyncIterator[Part]:\n    yield Part()\n"
        "def use(part: Part) -> str: ...\ng = Chain[str]().then(parts).then(use)",
        (r"(register_concat\(Part, )fn", "", r"\1max)"),
    ),
    *case(
        "STATE_MISMATCH",
        'def node(text: str, ctx: Context[Note]) -> str: ...\ng = Graph[str, str]()\n'
        'g.add_edges(START, g.add_node("a", node), END)',
        (r"Graph\[I, O, (\w+)\]", "[str, str]", r"[str, str, \1]"),
    ),
    *case(
        "STATE_MISMATCH",
        "def node(text: str, ctx: Context[int]) -> None: ...\ng = desk(node)",
        ("write (.*) in place of int", "[int]", r"[\1]"),
    ),
    *case("STATE_MISMATCH", "g = desk(lambda s: None, int)", ("with a TypedDict", "int", "Note")),
    *case(
        "STATE_MISMATCH",
        "class S(TypedDict):\n    text: Annotated[str, lambda old: old]\ng = desk(edit, S)",
        (r"a function of \((.*)\)", "lambda old", r"lambda \1"),
    ),
    *case(
        "BRANCH_NOT_COVERED",
        'g = Graph[str | None, str | None]()\ng.add_switch(START, {str: END})',
        (r"{\.\.\., (.*): \.\.\.}", "str: END", r"str: END, \1: END"),
    ),
    *case(
        "UNUSED_ROUTE",
        'def pick(text: str) -> Literal["a"]: ...\ng = graph("a", "a", END)\n'
        'g.add_branch(START, pick, {"a": "a", "b": END})',
        ("remove that arm", ', "b": END', ""),
    ),
    *case(
        "UNEVEN_JOIN",
        'g = graph("ab", START, "a", "b")\ng.add_edge(g.add_node("c", same), END)\n'
        'g.add_edge("a", "c")\ng.add_edge("b", "c")',
        (JOIN, 'add_edge("a", "c")\ng.add_edge("b", "c")', r"\1", "same", "glue"),
    ),
    *case(
        "UNEVEN_JOIN",
        """
        def first(text: str) -> TypedDict("A", {"a": str}): ...
        def second(a: object) -> TypedDict("B", {"b": str}): ...
        g = Graph[str, dict]()
        g.add_edges(START, g.add_node("a", first), g.add_node("b", second), END)
        g.add_edge("a", END)
        """,
        ('(trigger=".*")', "dict]()", r"dict](\1)"),
    ),
    *case(
        "JOIN_NEVER_READY",
        'g = graph("ab", START, "a")\n'
        'g.add_edges(["a", "b"], g.add_node("c", glue), "b")\n' + BRANCH,
        ("separate edges", '["a", "b"]', '"a"', "glue", 'glue, input=["a"]'),
    ),
]  # fmt: skip


@pytest.mark.parametrize("code", CATALOGUE)
def test_the_example_in_the_catalogue(code):
    program = example(code)
    fix = " ".join(SECTIONS[code].partition("**Fix:**")[2].split())
    texts = [hint_in(program, code), fix]
    for text in texts:
        assert any(re.search(way[0], text) for way in CATALOGUE[code]), f"no way follows {text!r}"
    for way in CATALOGUE[code]:
        for text in [text for text in texts if re.search(way[0], text)] or texts:
            follow(program, way, text)


@pytest.mark.parametrize(("code", "program", "way"), OTHERS)
def test_another_hint(code, program, way):
    follow(program, way, hint_in(program, code))


def test_no_code_of_compile_time_is_left_out():
    """Those are the codes that the compiler's source names, other than to raise a `RunError`."""
    found = set()
    for folder in "compose/builders", "compose/compile", "spec":
        for file in (ROOT / folder).rglob("*.py"):
            nodes = list(ast.walk(ast.parse(file.read_text())))
            calls = (node for node in nodes if isinstance(node, ast.Call))
            raised = {call.args[0] for call in calls if getattr(call.func, "id", "") == "RunError"}
            found |= {n.value for n in nodes if isinstance(n, ast.Constant) and n not in raised}
    codes = found & SECTIONS.keys()
    assert codes == {*CATALOGUE, *(each.values[0] for each in OTHERS)}
    # The catalogue shows these two at run time.
    assert codes - CATALOGUE.keys() == {"INTERRUPT_REQUIRES_CHECKPOINTER", "NOT_SERIALIZABLE"}
