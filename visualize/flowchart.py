"""A sketch in Mermaid's syntax.

mermaid-py writes the statements. It escapes nothing, so users' text is escaped here. Its `Mermaid`
class calls a web service, and is never used.
"""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from functools import cache
from types import ModuleType
from typing import Any

from .sketch import Arrow, Box, Sketch

_SHAPES = {
    "node": "round-edge",
    "terminal": "stadium-shape",
    "graph": "subroutine-shape",
    "join": "hexagon",
    "constant": "parallelogram",
    "note": "normal",
}
_LINES = {"edge": ("normal", "arrow"), "arm": ("dotted", "arrow"), "read": ("dotted", "bullet")}

# All else keeps the viewer's theme. A mark sets both fill and text, to read on any page.
_RED = "stroke:#e03131,stroke-width:2px"
_MARKS = {  # the inside and the outline; a frame gets only the outline
    "fault": ("fill:#ffe3e3,color:#7d1010", _RED),
    "ran": ("fill:#d3f9d8,color:#14451f", "stroke:#2f9e44,stroke-width:2px"),
    "next": ("fill:#d0ebff,color:#0b3a66", "stroke:#1971c2,stroke-width:2px"),
    "waiting": ("fill:#fff3bf,color:#5c3c00", "stroke:#f08c00,stroke-width:3px"),
}

# Mermaid finds HTML, Markdown, maths, icons and directives in a label, even between quotes.
_MARKUP = re.compile(
    r"""
      [^\w \[\]|,.:'?!=/-]          # all but letters, digits and inert punctuation
    | (?<![^\W_])_ | _(?![^\W_])    # emphasis; inside a word, an underscore is none
    | :(?!\ )                       # fa:fa-icon, and links
    | (?<=direction)\               # "direction LR" anywhere on a line is a statement
    | ^- | (?<=\d)\.(?=\ |$)        # lists
    | ^\  | \ $                     # a space at either end would be trimmed
    """,
    re.VERBOSE,
)


@cache
def _mermaid_py() -> ModuleType:
    # It brings in `requests`, and prints a warning if IPython is absent.
    with redirect_stdout(io.StringIO()):
        import mermaid.flowchart

    module: ModuleType = mermaid.flowchart
    return module


def flowchart(sketch: Sketch, title: str, direction: str) -> str:
    # Inside a subgraph, Mermaid 11 knows top-down only as "TB".
    inner_direction = direction.replace("TD", "TB")
    nodes: dict[Box, Any] = {}
    for box in reversed(sketch.boxes):
        texts = [box.text, *box.marks, *filter(None, [box.progress]), *box.faults]
        nodes[box] = _mermaid_py().Node(
            box.id,
            _label([" - ".join(texts)] if box.inside else texts),  # a frame has room for one line
            shape=_SHAPES[box.kind],
            sub_nodes=[nodes[inner] for inner in box.inside],
            direction=inner_direction,
        )
    links = [_link(arrow, nodes) for arrow in sketch.arrows]
    outermost = [nodes[box] for box in sketch.outermost]
    chart = _mermaid_py().FlowChart(_yaml_string(title), outermost, links, direction)
    lines = chart.script.split("\n")
    head, statements = lines[:4], filter(None, lines[4:])
    return "\n".join([*head, *_indented([*statements, *_styles(sketch)]), ""])


def _link(arrow: Arrow, nodes: dict[Box, Any]) -> Any:
    shape, head = _LINES[arrow.kind]
    at_ends = [*arrow.source.faults, *arrow.target.faults]
    label = _label([arrow.text, *(code for code in arrow.faults if code not in at_ends)])
    source, target = nodes[arrow.source], nodes[arrow.target]
    return _mermaid_py().Link(source, target, shape=shape, head_right=head, message=label)


def _styles(sketch: Sketch) -> Iterator[str]:
    """mermaid-py cannot style a link, and loses the styles of nodes inside a subgraph."""
    for mark, (inside, outline) in _MARKS.items():
        marked = [box for box in sketch.boxes if mark == ("fault" if box.faults else box.progress)]
        for name, style in (mark, f"{inside},{outline}"), (f"{mark}Inside", outline):
            if ids := [box.id for box in marked if bool(box.inside) == (name != mark)]:
                yield f"classDef {name} {style}"
                yield f"class {','.join(ids)} {name}"
    if numbers := [str(number) for number, arrow in enumerate(sketch.arrows) if arrow.faults]:
        yield f"linkStyle {','.join(numbers)} {_RED}"


def _indented(statements: Iterable[str]) -> Iterator[str]:
    level = 1
    for statement in map(str.strip, statements):
        level -= statement == "end"
        yield "  " * level + statement
        level += statement.startswith("subgraph ")


def _label(texts: Iterable[str]) -> str:
    lines = (line for text in texts if text for line in text.split("\n"))
    return "<br>".join(_MARKUP.sub(lambda mark: f"#{ord(mark[0])};", _visible(s)) for s in lines)


def _visible(text: str) -> str:
    """Spell out what has no picture, such as a control character, as Python would."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda odd: ascii(odd[0])[1:-1], text)


def _yaml_string(text: str) -> str:
    """A title is YAML, where Mermaid's entities mean nothing."""
    special = r'["\\<%`\u2028\u2029\ufeff\ufffe\uffff]'
    escaped = re.sub(special, lambda mark: f"\\u{ord(mark[0]):04x}", _visible(text))
    return f'"{escaped}"'
