"""The records of a case file, as they are written. What their values mean is decided later."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError

from ..components import LoadError
from ..components.ingestion.yaml_syntax import MAX_VALUES, explain, parse_yaml
from ..components.internal import declared_separator, find_separator, numbered_rows, unique_keys

# The place of a case in its file, and its keys with their values.
Record = tuple[str, list[tuple[str, object]]]

_ONLY_A_HASH = re.compile(r": +#\S")
_FAILED_FORMULA = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|ERROR)!)")


class Bare(str):
    """A number, a boolean, a date or a null of JSON or YAML, as it is spelled."""


class Cell(str):
    """A cell of a table, which has no type of its own."""


class SemicolonCell(Cell):
    """A cell from a spreadsheet that may write 1234.5 as 1.234,5."""


@contextmanager
def placed(place: str) -> Iterator[None]:
    """Put `place` before the message of a `LoadError` from the block."""
    try:
        yield
    except LoadError as error:
        raise LoadError(f"{place}: {error}") from None
    except RecursionError:
        raise LoadError(f"{place}: its values are nested too deeply") from None


def is_comment(key: str) -> bool:
    """Whether a key or a column holds only notes for people."""
    return key.startswith("#")


def parse_json(text: str) -> object:
    """The value of JSON text. Its numbers keep their spelling."""
    try:
        return json.loads(
            text,
            parse_int=Bare,
            parse_float=Bare,
            parse_constant=_refuse_constant,
            object_pairs_hook=unique_keys,
        )
    except json.JSONDecodeError as error:
        problem = f"{text!r:.60} is not one JSON value ({error.msg}, at character {error.pos + 1})"
        raise LoadError(f'{problem}; write JSON on one line, as in {{"key": ["text"]}}') from None


def _refuse_constant(name: str) -> None:
    raise LoadError(f"JSON has no {name}; write null for a value that is missing")


def _json_lines(text: str) -> Iterator[Record]:
    # Not `splitlines`, which also cuts at characters that a JSON string may hold.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            with placed(place := f"line {number}"):
                pairs = _pairs(parse_json(line))
            yield place, pairs


def _pairs(case: object) -> list[tuple[str, object]]:
    if not isinstance(case, dict):
        raise LoadError('a case must have keys, as in {"input": "2 + 2", "expected": "4"}')
    return [(str(key), value) for key, value in case.items()]


class _AsSpelled(SafeConstructor):
    """YAML by itself would read the text 007 as 7, 1.10 as 1.1, and #fff as nothing."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, value in node.value:
            end = key.end_mark
            if value.value == "" and _ONLY_A_HASH.match(end.buffer, end.pointer):
                problem = f"the {key.value} is read as a comment; put text with a # in quotes"
                raise MarkedYAMLError(problem=problem, problem_mark=end)
        return super().construct_mapping(node, deep)


for _tag in ("int", "float", "bool", "null", "timestamp", "value"):
    _AsSpelled.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: Bare(node.value))


def _yaml(text: str) -> Iterator[Record]:
    try:
        # Only aliases can give a file more values than it has characters.
        tree, cases = parse_yaml(text, lambda _: True, MAX_VALUES + len(text), _AsSpelled)
    except Exception as error:  # ruamel lets through more than its own errors
        mark: Any = getattr(error, "problem_mark", None)
        problem = "; ".join(filter(None, explain(error)))
        raise LoadError(f"line {mark.line + 1}: {problem}" if mark else problem) from None
    if tree is None:
        return
    if not isinstance(cases, list):
        raise LoadError('it must be a list of cases; start each one with "- input:"')
    for node, case in zip(tree.value, cases, strict=True):
        with placed(place := f"line {node.start_mark.line + 1}"):
            pairs = _pairs(case)
        yield place, pairs


def _table(text: str) -> Iterator[Record]:
    separator, text = declared_separator(text)
    # The header alone decides, since the cases may be full of commas and semicolons.
    separator = separator or find_separator(text.lstrip("\n").partition("\n")[0], ",")
    kind = SemicolonCell if separator == ";" else Cell
    header: list[str] = []
    for number, (line, row) in enumerate(numbered_rows(text, separator), 1):
        cells = [cell if "\n" in cell.strip() else cell.strip() for cell in row]
        if not any(cells):
            continue
        if not header:
            header = cells
            continue
        place = f"row {number}" if number == line else f"row {number} (line {line})"
        with placed(place):
            _check_row(header, cells, separator)
        yield place, [(key, kind(cell)) for key, cell in zip(header, cells, strict=False) if key]


def _check_row(header: list[str], cells: list[str], separator: str) -> None:
    columns = [key for key in header if key]
    for index, cell in enumerate(cells):
        if cell and not any(header[index : index + 1]):
            problem = f"{cell!r:.60} is in column {index + 1}, which has no name in the first row"
            hint = f"name it, delete a title above the names, or quote text with {separator!r}"
            raise LoadError(f"{problem}; {hint}")
        if _FAILED_FORMULA.fullmatch(cell) and not is_comment(header[index]):
            raise LoadError(f"{header[index]} is {cell}, from a formula that failed; mend it")
    if any(header[len(cells) :]):
        problem = f"it has {len(cells)} of the {len(columns)} cells that the first row names"
        hint = f"write a {separator!r} for each empty cell, and quote text that has several lines"
        raise LoadError(f"{problem}; {hint}")
    if [cell for cell in cells if cell] == columns:
        raise LoadError("it repeats the names of the columns; delete it")


READERS: dict[str, Callable[[str], Iterator[Record]]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".csv": _table,
    ".tsv": _table,
}
