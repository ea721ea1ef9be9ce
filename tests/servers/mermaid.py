"""Mermaid's own parser, in one Node.js process, and what it finds in a flowchart."""

import html
import re
from contextlib import contextmanager
from dataclasses import dataclass

from .node import node_program


@dataclass
class Vertex:
    """A node or a subgraph. `path` has the labels of the subgraphs around it, then its own."""

    id: str
    label: str
    path: tuple[str, ...]
    shape: str
    styles: list[str]


@dataclass
class Edge:
    source: Vertex
    target: Vertex
    label: str
    stroke: str
    head: str
    styles: list[str]


class Flowchart:
    """Labels are as a reader sees them: entities are decoded, and HTML tags have taken effect."""

    def __init__(self, model):
        self.title = model.get("title", "")
        self.direction = model["direction"]
        self.config = model["config"]
        styles = {style["id"]: style["styles"] for style in model["classes"]}
        boxes = {box["id"]: box for box in model["subgraphs"]}
        parents = {member: box["id"] for box in boxes.values() for member in box["nodes"]}
        labels = {node["id"]: shown(node["text"]) for node in model["vertices"]}
        labels |= {key: shown(box["title"]) for key, box in boxes.items()}

        def path(key):
            return (*(path(parents[key]) if key in parents else ()), labels[key])

        def vertex(item, shape):
            key, applied = item["id"], [rule for name in item["classes"] for rule in styles[name]]
            return Vertex(key, labels[key], path(key), shape, applied)

        self.subgraphs = [vertex(box, "subgraph") for box in boxes.values()]
        self.vertices = [
            vertex(node, node.get("type", "square"))
            for node in model["vertices"]
            if node["id"] not in boxes
        ]
        by_id = {item.id: item for item in self.vertices + self.subgraphs}
        self.edges = [
            Edge(
                source=by_id[link["start"]],
                target=by_id[link["end"]],
                label=shown(link["text"]),
                stroke=link["stroke"],
                head=link["type"],
                styles=link.get("style", []),
            )
            for link in model["edges"]
        ]


def shown(label):
    return html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"<br\s*/?>", "\n", label)))


@contextmanager
def parser():
    """Give a function from text to `Flowchart`, which raises `ValueError` if Mermaid refuses."""
    with node_program("The Mermaid parser", "mermaid.mjs") as ask:

        def parse(text):
            answer = ask(text)
            if "error" in answer:
                raise ValueError(f"Mermaid refused the diagram: {answer['error']}")
            return Flowchart(answer)

        yield parse
