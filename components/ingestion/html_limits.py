"""Refusing a page that the converter would need too much memory for.

The converter aborts the whole process when memory runs out, so the need is estimated first.
"""

import re
from collections import Counter
from dataclasses import dataclass

from ..errors import LoadError

_MAX_SIZE = 20_000_000
_MAX_TAGS = 400_000
_MAX_CELLS = 5_000_000
_MAX_COPIED = 200_000_000

# A pattern for what may hold text that only looks like tags.
NOT_MARKUP = r"<!--.*?(?:-->|\Z)|<(?P<raw>script|style)\b.*?(?:</(?P=raw)|\Z)"
_TAG = re.compile(rf"{NOT_MARKUP}|<(?P<end>/?)(?P<name>[a-z][\w:-]*)(?P<rest>[^<>]*)", re.I | re.S)
_COLSPAN = re.compile(r"""colspan\s*=[\s"'+]*0*([0-9]{1,4})""", re.I)

# The converter indents each line within the first kind, and copies the text within both.
_INDENTING = re.compile("blockquote|menu|ol|ul")
_COPYING = re.compile(
    "abbr|article|aside|b|del|dfn|dl|em|figcaption|figure|footer|header|i|legend|main|mark|pre|q"
    "|rb|rt|s|section|strike|strong|sub|summary|sup|var"
)


def check_size(size: int) -> None:
    if size > _MAX_SIZE:
        raise LoadError(f"its HTML is larger than {_MAX_SIZE:,} bytes; split it into several")


def check_page(page: str) -> None:
    check_size(len(page))
    if page.count("<") > _MAX_TAGS:
        raise LoadError(f"it has more than {_MAX_TAGS:,} HTML tags; split it into several")
    _check_tables(page)
    _check_nesting(page)


@dataclass
class _Table:
    rows: int = 0
    columns: int = 0
    columns_in_row: int = 0


def _check_tables(page: str) -> None:
    """Each row is filled up to the width of its table."""
    tables = [_Table()]
    cells = 0
    for tag in _TAG.finditer(page):
        name, table = (tag["name"] or "").lower(), tables[-1]
        cells -= table.rows * table.columns
        if tag["end"]:
            if name == "table" and len(tables) > 1:
                tables.pop()
        elif name == "table":
            tables.append(_Table())
        elif name == "tr":
            table.rows += 1
            table.columns_in_row = 0
        elif name in ("td", "th"):
            span = _COLSPAN.search(tag["rest"])
            table.rows = table.rows or 1
            table.columns_in_row += min(int(span[1]), 1000) if span else 1  # HTML's own maximum
            table.columns = max(table.columns, table.columns_in_row)
        cells += table.rows * table.columns
        if cells > _MAX_CELLS:
            raise LoadError(f"its tables span more than {_MAX_CELLS:,} cells; check each colspan")


def _check_nesting(page: str) -> None:
    """Each level of nesting holds its own copy of the text within it."""
    levels = [("", 0, 0)]  # each open element's name, and the copies and indents within it
    opened: Counter[str] = Counter()
    copied = start = 0
    for tag in _TAG.finditer(page + "<end>"):
        _, copies, indents = levels[-1]
        lines = 1 + page.count("\n", start, tag.start())
        copied += copies * (tag.start() - start + 2 * indents * lines)
        if copied > _MAX_COPIED:
            raise LoadError("its HTML elements are nested too deeply; check their end tags")
        start = tag.end()
        name = (tag["name"] or "").lower()
        if tag["end"]:
            # An end tag also closes whatever was left open within its element.
            remaining = max(0, opened[name] - 1)
            while opened[name] > remaining:
                opened[levels.pop()[0]] -= 1
        elif name:
            is_indenting = bool(_INDENTING.fullmatch(name))
            is_copying = is_indenting or bool(_COPYING.fullmatch(name))
            levels.append((name, copies + is_copying, indents + is_indenting))
            opened[name] += 1
