"""JSON, JSON Lines and Jupyter notebooks."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from ..documents import Document, set_aside
from ..errors import LoadError
from .decoding import decode
from .plain import NO_TEXT, Report, whole_file

_TEXT_KEYS = ("text", "content", "page_content")
_ID_KEYS = ("id", "_id")
_MAX_DEPTH = 64
# The start of an object or a list, in JSON or in a near miss of it. "[draft] Hello" is text.
MEANT_AS_JSON = re.compile(r"""\s*(\{\s*(["'“]|\w+\s*:|//)|\[\s*(["'“{\[]|-?[\d.]+\s*,))""")
_COLOR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def read_json(data: bytes, source: str, report: Report, encoding: str | None) -> list[Document]:
    # Numbers keep their spelling, and an object is a tuple of pairs, so a repeated key is kept.
    value = _parse(decode(data, encoding), parse_float=str, parse_int=str, object_pairs_hook=tuple)
    return whole_file("\n".join(_outline(value, 0)), source)


def _parse(text: str, **hooks: Any) -> Any:
    if not text.strip():
        raise LoadError(NO_TEXT)
    try:
        return json.loads(text, **hooks)
    except (ValueError, RecursionError) as error:
        raise LoadError(f"it cannot be read as JSON ({error})") from None


def unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """An `object_pairs_hook` for `json.loads`, with which a key given twice is a `LoadError`."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise LoadError(f"the JSON has the key {key!r} {count} times in one object; keep one")
    return dict(pairs)


def _outline(value: object, depth: int) -> Iterator[str]:
    """The lines of a nested Markdown list, with an item for each key or element."""
    if depth > _MAX_DEPTH:
        raise LoadError(f"it is nested more than {_MAX_DEPTH} levels deep")
    if not isinstance(value, list | tuple):
        yield _scalar(value)
        return
    indent = "  " * depth
    for key, item in enumerate(value, 1) if isinstance(value, list) else value:
        if isinstance(item, list | tuple):
            yield f"{indent}- {key}:"
            yield from _outline(item, depth + 1)
        else:
            line = _scalar(item) if isinstance(value, list) else f"{key}: {_scalar(item)}"
            yield f"{indent}- " + line.replace("\n", f"\n{indent}  ")


def _scalar(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def read_notebook(data: bytes, source: str, report: Report, encoding: str | None) -> list[Document]:
    notebook = _parse(decode(data, "utf-8"))  # the format allows no other encoding
    try:
        language = notebook.get("metadata", {}).get("language_info", {}).get("name", "")
        blocks = [block for cell in notebook["cells"] for block in _blocks(cell, language)]
    except (AttributeError, KeyError, TypeError):
        raise LoadError("it is not a notebook of format 4; save it again in Jupyter") from None
    return whole_file("\n\n".join(filter(None, blocks)), source)


def _blocks(cell: dict[str, Any], language: str) -> Iterator[str]:
    # A notebook's text is a string or a list of lines, and `join` takes both.
    text = "".join(cell["source"])
    yield _fenced(text, language) if cell["cell_type"] == "code" else text.strip("\n")
    for output in cell.get("outputs", []):
        forms = output.get("data", {})
        if "text/markdown" in forms:
            yield "".join(forms["text/markdown"])
        elif output["output_type"] == "error":
            yield _fenced(f"{output['ename']}: {output['evalue']}", "text")
        elif not any(form.startswith("image/") for form in forms):
            yield _fenced("".join(output.get("text") or forms.get("text/plain", "")), "text")


def _fenced(code: str, language: str) -> str:
    code = _COLOR.sub("", code).strip("\n")
    fence = "`" + max(re.findall("``+", code), key=len, default="``")
    return f"{fence}{language}\n{code}\n{fence}" if code.strip() else ""


def read_json_lines(
    data: bytes, source: str, report: Report, encoding: str | None
) -> list[Document]:
    documents: list[Document] = []
    faults: list[str] = []
    # Not `splitlines`, which also cuts at characters that a JSON string may hold.
    for number, line in enumerate(decode(data, encoding).split("\n"), 1):
        if line.strip():
            try:
                documents.append(_record(line, source, number))
            except LoadError as error:
                faults.append(f"line {number} {error}")
    reason = "; ".join(faults[:3]) + (f"; {len(faults) - 3} more lines too" if faults[3:] else "")
    if not documents:
        raise LoadError(reason or NO_TEXT)
    if faults:
        report(f"only in part: {reason}")
    return documents


def _record(line: str, source: str, number: int) -> Document:
    try:
        fields = from_json(line)
    except ValueError as error:
        cause = str(error).replace(" at line 1 ", " at ")
        raise LoadError(f"is not one JSON value ({cause})") from None
    text = _take(fields, _TEXT_KEYS, str) if isinstance(fields, dict) else None
    if text is None:
        raise LoadError('is not an object with a "text" string')
    id = _take(fields, _ID_KEYS, str, int)
    if title := _take(fields, ("title",), str):
        fields["title"] = title
    nested = _take(fields, ("metadata",), dict) or {}
    clashes = [key for key in fields if key in nested and nested[key] != fields[key]]
    fields = set_aside(nested, clashes) | fields
    place = {"source": source, "line": number}
    return Document(
        id=f"{source}:{number}" if id in (None, "") else str(id),
        text=text,
        metadata=set_aside(fields, place) | place,
    )


def _take(fields: dict[str, Any], names: tuple[str, ...], *types: type) -> Any:
    """Remove and give the first field with one of these names, in any letter case."""
    for name in names:
        for key, value in fields.items():
            if key.strip().lower() == name and type(value) in types:
                return fields.pop(key)
    return None
