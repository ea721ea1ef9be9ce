"""Twelve wiring mistakes, each beside its mended twin, on every builder that can express it.

`MISTAKES` gives each one's code, and what its twin makes of "ab". A class per builder has a
method per mistake, which builds the faulty graph, or with `mended` the twin.
"""

from typing import Literal, TypedDict

import pytest
from edgewise.components import ChatTemplate, Message
from edgewise.compose import END, START, Chain, Workflow, first_of, passthrough

from graph_kit import DAG, PREGEL, a_or_b, accepted, glue, graph, length, refused, tag, upper

MISTAKES = {
    "str_into_int": ("TYPE_MISMATCH", "2"),
    "strs_into_ints": ("TYPE_MISMATCH", "195"),
    "optional_into_str": ("TYPE_MISMATCH", "AB"),
    "missing_field": ("MISSING_INPUT", "ab in AB"),
    "unknown_node": ("UNKNOWN_NODE", "ab.first.second"),
    "unreachable_node": ("UNREACHABLE_NODE", "ab.a+ab.b"),
    "dead_end": ("DEAD_END", "ab.a+ab.b"),
    "label_without_target": ("BRANCH_NOT_COVERED", "ab.a"),
    "parallel_writers": ("FAN_IN_CONFLICT", "ab.a+ab.b"),
    "cycle": ("ENDLESS_CYCLE", "ab.a.b"),
    "subgraph_input": ("TYPE_MISMATCH", "2"),
    "prompt_variable": ("MISSING_INPUT", "ab in AB"),
}
PROMPT = ChatTemplate("{question} in {tone}")


class Question(TypedDict):
    question: str


class Request(Question):
    tone: str


def show(number: int) -> str:
    return str(number)


def letters(text: str) -> list[str]:
    return list(text)


def codes(text: str) -> list[int]:
    return list(text.encode())


def total(numbers: list[int]) -> str:
    return str(sum(numbers))


def maybe(text: str) -> str | None:
    return text or None


def or_empty(text: str | None) -> str:
    return text or ""


def question(text: str) -> Question:
    return {"question": text}


def request(text: str) -> Request:
    return {"question": text, "tone": text.upper()}


def write(question: str, tone: str) -> str:
    return f"{question} in {tone}"


def first_text(messages: list[Message]) -> str:
    return messages[0].text


def always(text: str) -> Literal["a"]:
    return "a"


def has_text(text: str) -> bool:
    return bool(text)


class InARow:
    """The mistakes that need only steps in a row, which `self.row` lays out."""

    def str_into_int(self, mended):
        return self.row(length if mended else upper, show)

    def strs_into_ints(self, mended):
        return self.row(codes if mended else letters, total)

    def optional_into_str(self, mended):
        return self.row(maybe, or_empty if mended else passthrough, upper)

    def missing_field(self, mended):
        return self.row(request if mended else question, write)

    def subgraph_input(self, mended):
        return self.row(length if mended else upper, graph("START a END", a=show, of=(int, str)))

    def prompt_variable(self, mended):
        return self.row(request if mended else question, PROMPT, first_text)


class OnGraph(InARow):
    def __init__(self, trigger):
        self.trigger = trigger

    def graph(self, *runs, **nodes):
        return graph(*runs, trigger=self.trigger, **nodes)

    def row(self, *steps):
        nodes = {f"step{i}": step for i, step in enumerate(steps)}
        return self.graph(f"START {' '.join(nodes)} END", **nodes)

    def joined(self, source, *runs):
        g = self.graph(*runs, "meet END", meet=glue)
        g.add_edge(source, "meet")
        return g

    def unknown_node(self, mended):
        g = self.graph("START first", "second END")
        g.add_edge("first", "second" if mended else "secnod")
        return g

    def unreachable_node(self, mended):
        return self.joined(["a", "b"], "START a", "START b" if mended else "b")

    def dead_end(self, mended):
        return self.joined(["a", "b"] if mended else ["a"], "START a", "START b")

    def label_without_target(self, mended):
        g = self.graph("a END")
        g.add_branch(START, a_or_b, {"a": "a", "b": END} if mended else {"a": "a"})
        return g

    def parallel_writers(self, mended):
        if mended:
            return self.joined(["a", "b"], "START a", "START b")
        return self.graph(
            "START a meet END",
            "START b meet",
            a=question,
            b=question,
            meet=passthrough,
            of=(str, Question),
        )

    def cycle(self, mended):
        if not mended:
            return self.graph("START a b a")
        g = self.graph("START a b")
        g.add_branch("b", has_text, {True: END, False: "a" if self.trigger == PREGEL else END})
        return g


class OnWorkflow(InARow):
    def workflow(self, output, **inputs):
        wf = Workflow[str, str]()
        for name, source in inputs.items():
            wf.add_node(name, glue if name == "meet" else tag(name), input=source)
        wf.set_output(output)
        return wf

    def row(self, *steps):
        wf = Workflow[str, str]()
        last = wf.start
        for i, step in enumerate(steps):
            last = wf.add_node(f"step{i}", step, input=last)
        wf.set_output(last)
        return wf

    def unknown_node(self, mended):
        return self.workflow("second", first=START, second="first" if mended else "frist")

    def unreachable_node(self, mended):
        wf = self.workflow("meet", a=START, meet=["a", "b"])
        wf.add_node("b", tag("b"), **({"input": START} if mended else {}))
        return wf

    def dead_end(self, mended):
        return self.workflow("meet", a=START, b=START, meet=["a", "b"] if mended else ["a"])

    def label_without_target(self, mended):
        wf = self.workflow(first_of("a", START), a=START)
        wf.add_branch(START, a_or_b, {"a": "a", "b": END} if mended else {"a": "a"})
        return wf

    def parallel_writers(self, mended):
        wf = self.workflow("meet", a=START, b=START, **({"meet": ["a", "b"]} if mended else {}))
        if not mended:
            wf.add_node("meet", upper)
            for source in "ab":
                wf.add_branch(source, always, {"a": "meet"})
        return wf

    def cycle(self, mended):
        wf = self.workflow("b", b="a")
        wf.add_node("a", tag("a"), input=START, after=[] if mended else ["b"])
        return wf


class OnChain(InARow):
    def row(self, *steps):
        chain = Chain[str]()
        for step in steps:
            chain = chain.then(step)
        return chain

    def unknown_node(self, mended):
        first = Chain[str]().then(tag("first"), name="first")
        return first.then(tag("second"), input="first" if mended else "frist")

    def label_without_target(self, mended):
        arms = {"a": tag("a"), "b": tag("b")} if mended else {"a": tag("a")}
        return Chain[str]().branch(a_or_b, arms)


BUILDERS = {
    "pregel": OnGraph(PREGEL),
    "dag": OnGraph(DAG),
    "workflow": OnWorkflow(),
    "chain": OnChain(),
}
every_mistake = pytest.mark.parametrize(
    ("mistake", "builder"),
    [(name, kind) for name in MISTAKES for kind in BUILDERS if hasattr(BUILDERS[kind], name)],
)


@every_mistake
def test_the_mistake_is_refused(mistake, builder):
    code = "CYCLE_IN_DAG" if mistake == "cycle" and builder != "pregel" else MISTAKES[mistake][0]
    assert refused(getattr(BUILDERS[builder], mistake)(mended=False), code).hint


@every_mistake
async def test_its_mended_twin_runs(mistake, builder):
    app = accepted(getattr(BUILDERS[builder], mistake)(mended=True))
    assert await app.invoke("ab") == MISTAKES[mistake][1]
