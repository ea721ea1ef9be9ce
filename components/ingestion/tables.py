"""CSV and TSV, and the Markdown table that rows of cells make."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from ..documents import Document
from ..errors import LoadError
from .decoding import decode
from .plain import Report, whole_file

_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.I)
_QUOTED_CELL = re.compile(r'(?:^|\t)"(?:[^"]|"")*+"([^\t\n])?', re.M)  # and what follows in it
# A tie goes to the first, since a comma is the likeliest to be part of a cell.
_SEPARATORS = "\t;,|"


def read_csv(data: bytes, source: str, report: Report, encoding: str | None) -> list[Document]:
    separator, text = declared_separator(decode(data, encoding))
    separator = separator or find_separator(text, "\t" if source.lower().endswith(".tsv") else ",")
    rows = (
        [" ".join(cell.split()).replace("|", r"\|") for cell in row]
        for _, row in numbered_rows(text, separator)
    )
    return whole_file(markdown_table(rows), source)


def declared_separator(text: str) -> tuple[str | None, str]:
    """The separator that a first line such as `sep=;` names, and the text with that line blank."""
    declared = _DECLARED_SEPARATOR.match(text)
    return (declared[1], "\n" + text[declared.end() :]) if declared else (None, text)


def find_separator(text: str, usual: str) -> str:
    """The separator that cuts most of the first rows into the same number of cells."""

    def fit(separator: str) -> tuple[int, int]:
        rows = csv.reader(io.StringIO(text[:65_536]), delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in islice(filter(None, rows), 100))
        count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
        return (count, width) if width > 1 else (0, 0)

    # A .tsv file with a tab in it needs no guess.
    if usual == "\t" and usual in text:
        return usual
    best = max(_SEPARATORS, key=fit)
    return best if fit(best) > (0, 0) else usual


def numbered_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, with the line on which it starts."""
    # Spreadsheets quote a whole cell. Other writers of TSV never quote, so a quote there is text.
    bare = separator == "\t" and any(each[1] for each in _QUOTED_CELL.finditer(text))
    line = 1
    try:
        rows = csv.reader(
            io.StringIO(text),
            delimiter=separator,
            quoting=csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        for row in rows:
            yield line, row
            line = rows.line_num + 1
    except (csv.Error, ValueError) as error:
        raise LoadError(
            f"the row at line {line} cannot be read ({error}); check its quotes"
        ) from None


def markdown_table(rows: Iterable[list[str]]) -> str:
    """A table whose header is the first row, or the first after any titles. Cells are escaped."""
    titles: list[str] = []
    header: list[str] = []
    lines: list[str] = []
    width = 1
    for row in filter(any, rows):
        while not row[-1]:
            row.pop()
        width = max(width, len(row))
        if header:
            lines.append(_line(row))
        elif len(row) == 1:
            titles.append(row[0])
        else:
            header = row
    if not header:
        if not titles:
            return ""
        header, lines, titles = titles[:1], [_line([cell]) for cell in titles[1:]], []
    # Markdown fills up a short row by itself, but drops the cells that the header lacks.
    header += [""] * (width - len(header))
    return "\n\n".join([*titles, "\n".join([_line(header), _line(["---"] * width), *lines])]) + "\n"


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"
