"""Where the parts of a drawing go. The page sends their sizes, and Graphviz's dot places them.

Parts are known by their positions in lists, so only numbers reach Graphviz.
"""

import json
import threading
from collections.abc import Iterator
from typing import Annotated, Any, Self

import pygraphviz
from pydantic import BaseModel, Field, model_validator

# dot cannot be stopped, so these bound its work. The page has the same limits.
MAX_BOXES = 1500
MAX_ARROWS = 3000

_POINTS_PER_INCH = 72
_GRAPHVIZ = threading.Lock()  # It keeps its state in global variables.

Length = Annotated[int, Field(ge=1, le=2000)]
Index = Annotated[int, Field(ge=0)]
Point = tuple[float, float]


class Box(BaseModel):
    """A shape, or a frame if another box has it as `parent`. A frame's size is its title's.

    `last` marks the END of a graph.
    """

    size: tuple[Length, Length]
    parent: Index | None = None
    last: bool = False


class Arrow(BaseModel):
    source: Index
    target: Index
    label: tuple[Length, Length] | None = None


class Drawing(BaseModel):
    boxes: list[Box] = Field(min_length=1, max_length=MAX_BOXES)
    arrows: list[Arrow] = Field(max_length=MAX_ARROWS)

    @property
    def frames(self) -> set[int]:
        return {box.parent for box in self.boxes if box.parent is not None}

    @model_validator(mode="after")
    def check_indexes(self) -> Self:
        if any(box.parent is not None and box.parent >= n for n, box in enumerate(self.boxes)):
            raise ValueError("a frame must come before the boxes inside it")
        shapes = set(range(len(self.boxes))) - self.frames
        if any(not {arrow.source, arrow.target} <= shapes for arrow in self.arrows):
            raise ValueError("an arrow must join two boxes that are not frames")
        return self


def lay_out(drawing: Drawing) -> dict[str, Any]:
    """Give each box as `[left, top, width, height]`, and each arrow as a Bezier curve."""
    source = "\n".join(_statements(drawing))
    with _GRAPHVIZ:
        graph = pygraphviz.AGraph(string=source)
        placed = json.loads(graph.draw(format="json0", prog="dot", args="-q"))
        graph.close()
    objects = {item["name"]: item for item in placed["objects"]}
    edges = {int(edge["id"]): edge for edge in placed.get("edges", ()) if "id" in edge}
    frames = drawing.frames
    return {
        "bounds": _rectangle(placed["bb"]),
        "boxes": [
            _rectangle(objects[f"cluster{n}"]["bb"])
            if n in frames
            else _around(objects[f"n{n}"], box)
            for n, box in enumerate(drawing.boxes)
        ],
        "arrows": [_curve(edges[n]) for n in range(len(drawing.arrows))],
    }


def _statements(drawing: Drawing) -> Iterator[str]:
    yield "digraph { newrank=true; ranksep=0.32; nodesep=0.4; labeljust=l; nslimit=4; mclimit=0.5"
    yield 'node [shape=box, fixedsize=true, label=""]; edge [arrowsize=0.7]'
    inside: dict[int | None, list[int]] = {}
    for n, box in enumerate(drawing.boxes):
        inside.setdefault(box.parent, []).append(n)
    yield from _boxes(drawing, inside, None)
    for n, arrow in enumerate(drawing.arrows):
        label = f", label={_space(arrow.label)}" if arrow.label else ""
        yield f"n{arrow.source} -> n{arrow.target} [id={n}{label}]"
    yield from _keep_end_lowest(drawing)
    yield "}"


def _keep_end_lowest(drawing: Drawing) -> Iterator[str]:
    """dot ignores `rank=sink` under `newrank`, so unseen edges put END below the rest."""
    boxes = drawing.boxes
    outermost = {n for n, box in enumerate(boxes) if box.parent is None}
    ends = [n for n in outermost if boxes[n].last]
    dead_ends = outermost - drawing.frames - {arrow.source for arrow in drawing.arrows}
    exits = {n for n, box in enumerate(boxes) if box.last and box.parent in outermost}
    already_above = {arrow.source for arrow in drawing.arrows if arrow.target in ends}
    for n in sorted((dead_ends | exits) - already_above - set(ends)):
        yield from (f"n{n} -> n{end} [style=invis, weight=0]" for end in ends[:1])


def _boxes(
    drawing: Drawing, inside: dict[int | None, list[int]], frame: int | None
) -> Iterator[str]:
    for n in inside[frame]:
        box = drawing.boxes[n]
        if n in inside:
            yield f"subgraph cluster{n} {{ margin=14; label={_space(box.size)}"
            yield from _boxes(drawing, inside, n)
            yield "}"
            continue
        width, height = (length / _POINTS_PER_INCH for length in box.size)
        yield f"n{n} [width={width:.4f}, height={height:.4f}]"


def _space(size: tuple[int, int]) -> str:
    """An empty label of this size. The page writes the text."""
    table = (
        f'table border="0" cellpadding="0" fixedsize="true" width="{size[0]}" height="{size[1]}"'
    )
    return f"<<{table}><tr><td></td></tr></table>>"


def _point(text: str) -> Point:
    """In Graphviz y grows upwards, and on the page downwards."""
    x, y = text.split(",")
    return float(x), -float(y)


def _rectangle(corners: str) -> list[float]:
    left, bottom, right, top = map(float, corners.split(","))
    return [left, -top, right - left, top - bottom]


def _around(node: dict[str, Any], box: Box) -> list[float]:
    (x, y), (width, height) = _point(node["pos"]), box.size
    return [x - width / 2, y - height / 2, width, height]


def _curve(edge: dict[str, Any]) -> dict[str, Any]:
    """`pos` has the tip of the arrowhead, as `e,x,y`, and then the points of the curve."""
    tip, *points = edge["pos"].split()
    return {
        "points": [_point(point) for point in points],
        "tip": _point(tip.removeprefix("e,")),
        "label": _point(edge["lp"]) if "lp" in edge else None,
    }
