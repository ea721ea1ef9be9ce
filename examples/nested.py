"""Graphs nested three deep: a Graph runs a Workflow, which runs a Chain.

python examples/nested.py
"""

from collections import Counter
from dataclasses import dataclass

from edgewise.compose import END, START, Chain, Graph, NodeFinished, Workflow


@dataclass
class Article:
    title: str
    body: str


@dataclass
class Summary:
    title: str
    topic: str


def split(text: str) -> list[str]:
    return text.lower().split()


def commonest(words: list[str]) -> str:
    return Counter(words).most_common(1)[0][0] if words else "nothing"


def parse(page: str) -> Article:
    title, _, body = page.partition("\n")
    return Article(title, body)


def render(summary: Summary) -> str:
    return f"'{summary.title}' is about {summary.topic}."


# A Chain is steps in a row.
find_topic = Chain[str]().then(split).then(commonest)

# A Workflow is wired by its data: it picks the fields of an Article, and builds a Summary.
summarize = Workflow[Article, Summary]()
topic = summarize.add_node("find_topic", find_topic, input=summarize.start["body"])
summarize.set_output({"title": summarize.start["title"], "topic": topic})

# Any builder is a node. One compile() checks all three, and the edges between them.
graph = Graph[str, str](name="digest")
graph.add_node("parse", parse)
graph.add_node("summarize", summarize)
graph.add_node("render", render)
graph.add_edges(START, "parse", "summarize", "render", END)
app = graph.compile()

if __name__ == "__main__":
    # Events come from every depth, each with the path of its node.
    for event in app.sync.events("Night watch\nOwls see owls"):
        if isinstance(event, NodeFinished):
            print(f"{'/'.join((app.name, *event.path))}: {event.output}")
