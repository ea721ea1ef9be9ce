"""The blocks of a Markdown text, and the headings that each is under."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# Many passages repeat a heading or a table's header, so their length is bounded.
_LONGEST_HEADING = 200
LONGEST_LABELS = 2000

# The blank line of a quote, or a row of empty cells.
_ONLY_MARKS = re.compile(r"[\s>|]*")

Kind = Literal["text", "code", "heading", "opening", "closing", "rule"]


@dataclass(frozen=True, slots=True)
class Block:
    """A stretch of a text, with no white space at either end.

    An "opening" is a table's header or the fence before code, and a "closing" the fence after it.
    """

    kind: Kind
    start: int = 0
    end: int = 0
    depth: int = 0
    """How deep in lists, quotes and tables the cut before this block is."""
    section: int = 0
    headings: tuple[str, ...] = ()
    label: str = ""
    """The words of a heading or an opening."""
    header: "Block | None" = None
    """The header of the table that this block is a row of."""

    @property
    def is_frame(self) -> bool:
        """Whether it only introduces or ends other blocks, and so says nothing alone."""
        return self.kind not in ("text", "code")


def outline(parser: "MarkdownIt", text: str) -> list[Block]:
    """Blocks that hold all of the text but white space. Not all of them are frames."""
    blocks: list[Block] = []
    runs = [list(run) for _, run in groupby(_blocks(parser, text), lambda block: block.is_frame)]
    for run in runs:
        # Frames with no text to go with, or more than a passage can carry, are text themselves.
        room = LONGEST_LABELS
        spare = len(run) if run[0].is_frame else 0
        while spare and len(runs) > 1 and (room := room - len(run[spare - 1].label)) >= 0:
            spare -= 1
        if spare:
            blocks.append(replace(run[0], kind="text", end=run[spare - 1].end))
        blocks += run[spare:]
    return blocks


class _Tokens(list["Token"]):
    """The parser's output without the cells of tables, which would fill the memory."""

    def append(self, token: "Token") -> None:
        if token.type == "inline":
            if self[-1].type == "heading_open":
                self[-1].children = [token]
        elif token.nesting >= 0 and token.tag not in ("td", "th", "thead", "tbody"):
            super().append(token)


def _blocks(parser: "MarkdownIt", text: str) -> Iterator[Block]:
    # Each replacement keeps the length, so that offsets hold for the text as it was given.
    source = text.replace("\r\n", " \n").replace("\r", "\n")
    source = source.replace("\f", " ").replace("\ufeff", " ")
    lines = [0, *(found.end() for found in re.finditer("\n", source)), len(text)]
    tokens = _Tokens()
    parser.block.parse(source, parser, {}, tokens)

    marks: dict[int, tuple[Kind, Token | None]] = {0: ("text", None)}
    depths: dict[int, int] = {}
    previous = ""
    for token in tokens:
        # A table's first row is its header, which the table's own token marks.
        if token.map and previous != "table_open":
            first, after = token.map
            depths.setdefault(first, token.level)
            # What follows may have no token, as the definition of a link has none.
            marks[after] = ("text", None)
            marks.update({line: (kind, token) for line, kind in _marks(token, first, after)})
        previous = token.type

    path: dict[str, str] = {}
    headings: tuple[str, ...] = ()
    section = 0
    header = None
    for line, following in pairwise([*sorted(marks), len(lines) - 1]):
        kind, owner = marks[line]
        whole = text[lines[line] : lines[following]]
        start = lines[line] + len(whole) - len(whole.lstrip())
        end = lines[line] + len(whole.rstrip())
        if start >= end:
            continue
        label = ""
        if owner and kind in ("heading", "opening"):
            name = "".join(child.content for child in owner.children or ())
            words = {"heading_open": name, "fence": owner.info}
            label = " ".join(words.get(owner.type, text[start : lines[line + 1]]).split())
        if owner and kind == "heading" and owner.level == 0:
            path = {tag: above for tag, above in path.items() if tag < owner.tag}
            path[owner.tag] = label[:_LONGEST_HEADING]
            headings = tuple(filter(None, path.values()))
            section += 1
        if kind == "heading" and len(label) > _LONGEST_HEADING:
            kind = "text"
        elif kind == "text" and _ONLY_MARKS.fullmatch(whole):
            kind = "rule"
        is_row = owner is not None and owner.tag == "tr"
        depth = depths.get(line, 0)
        block = Block(kind, start, end, depth, section, headings, label, header if is_row else None)
        if kind == "opening":
            header = block
        yield block


def _marks(token: "Token", first: int, after: int) -> Iterator[tuple[int, Kind]]:
    """The lines on which a token starts a block, each with the block's kind."""
    if token.type == "fence":
        yield first, "opening"
        if code := token.content:
            yield first + 1, "code"
        if first + 1 + code.count("\n") + (code[-1:] not in ("", "\n")) < after:
            yield after - 1, "closing"
    else:
        kinds: dict[str, Kind] = {
            "heading_open": "heading",
            "table_open": "opening",
            "code_block": "code",
            "hr": "rule",
        }
        yield first, kinds.get(token.type, "text")
