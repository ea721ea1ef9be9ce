"""A graph with four mistakes. compile() reports them all, before anything runs.

python examples/miswired.py
"""

from dataclasses import dataclass
from typing import Literal

from edgewise.compose import END, START, CompileError, Graph


@dataclass
class Page:
    text: str


def lookup(question: str) -> Page | None:
    return Page("Owls hunt at night.") if "owl" in question else None


def summarize(page: Page) -> str:
    return page.text[:80]


def answer(question: str, summary: str) -> str:
    return f"{question} {summary}"


def review(draft: str) -> Literal["good", "weak"]:
    return "good" if len(draft) > 20 else "weak"


def publish(draft: str) -> str:
    return draft.strip()


graph = Graph[str, str](name="helpdesk")
graph.add_node("lookup", lookup)
graph.add_node("summarize", summarize)
graph.add_node("answer", answer)
graph.add_node("publish", publish)
graph.add_edge(START, "lookup")
graph.add_edge("lookup", "summarize")  # lookup may find nothing
graph.add_edge({"summary": "summarize"}, "answer")  # answer needs the question too
graph.add_branch("answer", review, {"good": "publish"})  # a weak draft has nowhere to go
graph.add_edge("pubish", END)  # a typo

if __name__ == "__main__":
    try:
        graph.compile()
    except CompileError as error:
        print(error)
