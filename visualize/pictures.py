"""Pictures made offline: SVG and PNG by mermaidx, and terminal text by termaid."""

import importlib
import os
import re
from pathlib import Path
from typing import Any

from ..compose import Snapshot
from ..compose.errors import needs_extra
from .diagram import Direction, to_mermaid

MAX_EDGES = 500

# By default a label's ground is half clear, and its line strikes through the text.
_STYLE = {"themeVariables": {"edgeLabelBackground": "#eeeeee"}}


def render(
    graph: object,
    path: str | os.PathLike[str],
    *,
    direction: Direction = "TD",
    depth: int | None = None,
    types: bool = True,
    run: Snapshot | None = None,
) -> None:
    """Write `to_mermaid`'s diagram to `path`, an `.svg` or `.png` file, and make its folder.

    The picture has a white ground, so that it reads on a dark page too. This blocks for a second
    or more, and needs the extra `draw`.
    """
    file = Path(path)
    if (kind := file.suffix.lower()) not in (".svg", ".png"):
        raise ValueError(f"cannot render {file.name!r}: end its name in .svg or .png")
    text = _within_limit(to_mermaid(graph, direction=direction, depth=depth, types=types, run=run))
    picture = _renderer("mermaidx").render(text, config={"maxTextSize": len(text), **_STYLE})
    if kind == ".png":
        content = picture.png(scale=2, background="#ffffff")
    else:
        content = picture.svg().replace("color: transparent", "color: white", 1).encode()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)


def to_text(
    graph: object,
    *,
    direction: Direction = "TD",
    depth: int | None = None,
    types: bool = True,
    run: Snapshot | None = None,
) -> str:
    """Draw `to_mermaid`'s diagram with box characters, for a terminal. Needs the extra `draw`."""
    text = _within_limit(to_mermaid(graph, direction=direction, depth=depth, types=types, run=run))
    return str(_renderer("termaid").render(text))


def _within_limit(text: str) -> str:
    edges = len(re.findall(r"^ +n\d+ -", text, re.MULTILINE))
    if edges > MAX_EDGES:
        raise ValueError(
            f"the diagram has {edges:,} edges, and a picture may have {MAX_EDGES}: "
            "open fewer levels of subgraphs with depth="
        )
    return text


def _renderer(name: str) -> Any:
    with needs_extra("draw", "a picture"):
        return importlib.import_module(name)
