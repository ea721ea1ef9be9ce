"""Tables for a terminal and for a notebook, in which users' text stays text."""

import html
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

_LONGEST_QUOTE = 200
_MOST_LISTED = 5


@dataclass(frozen=True)
class Table:
    """A title, rows of which the first is the header, and lines to show below them."""

    title: str
    rows: Sequence[Sequence[str]]
    notes: Sequence[str]


class Tabular(ABC):
    """Prints as its table, also with rich and in a notebook."""

    @abstractmethod
    def _table(self) -> Table: ...

    def __str__(self) -> str:
        table = self._table()
        rows = [[_visible(cell) for cell in row] for row in table.rows]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = [table.title]
        for row in rows:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            figures = [gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True)]
            lines.append("  ".join([row[0] + gaps[0], *figures]).rstrip())
        return "\n".join([*lines, *map(_visible, table.notes)])

    def __repr__(self) -> str:
        return str(self)

    def __rich__(self) -> Any:
        from rich.text import Text

        return Text(str(self))

    def _repr_html_(self) -> str:
        table = self._table()
        rows = "".join(
            f"<tr>{''.join(_element('td' if number else 'th', cell) for cell in row)}</tr>"
            for number, row in enumerate(table.rows)
        )
        notes = _element("pre", *table.notes) if table.notes else ""
        # These classes keep a notebook from reading the text between dollar signs as a formula.
        start = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{start}{_element('p', table.title)}<table>{rows}</table>{notes}</div>"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def listed(heading: str, items: Sequence[str]) -> list[str]:
    """Return the lines of a note: its heading and the first few items, or none without items."""
    lines = [f"  {item}" for item in items[:_MOST_LISTED]]
    if len(items) > _MOST_LISTED:
        lines.append(f"  and {len(items) - _MOST_LISTED:,} more")
    return [heading, *lines] if items else []


def _visible(text: str) -> str:
    """Spell out the characters that could steer a terminal, break a line or fail to encode."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _element(tag: str, *lines: str) -> str:
    text = "\n".join(map(_visible, lines))
    return f"<{tag}>{html.escape(text)}</{tag}>"
