"""The cases on which a graph is evaluated, and how the keys of a file make one."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError

from ..components import LoadError
from ..components.internal import decode
from ..compose import Runnable, runnable
from ..compose.errors import listing, suggest
from ..compose.internal import Compilable
from .case_files import READERS, Cell, is_comment, placed
from .case_values import Shape, is_blank

_KEYS = ("input", "expected", "name")


@dataclass(frozen=True)
class Case:
    """An input for a graph, what scorers should expect of its output, and a name for reports."""

    input: Any
    expected: Any = None
    name: str | None = None


def load_cases(
    path: str | os.PathLike[str], app: Runnable[Any, Any] | Compilable[Any, Any]
) -> list[Case]:
    """Read a file of JSON lines, YAML or CSV, whose keys are `input`, `expected` and `name`.

    Each input is validated into the input type of `app`, and `expected` is read by its output
    type. A fault, or a value that could mean two things, raises a `LoadError` that names the row.
    """
    app = app if isinstance(app, Runnable) else runnable(app)
    file = Path(path).expanduser()
    with placed(str(path)):
        if not (read := READERS.get(file.suffix.lower())):
            raise LoadError(f"the name of a case file must end in one of {listing(READERS)}")
        try:
            takes = Shape(app.input_type)
        except PydanticUserError:
            problem = f"{app!r} takes a value that a file cannot give"
            raise LoadError(f"{problem}; make each Case in Python") from None
        graph = app.describe()
        gives = Shape.of_output(app.output_type, is_state=graph.output_type == graph.state_type)
        cases: list[Case] = []
        places: dict[str, str] = {}
        for place, pairs in read(_text(file)):
            with placed(place):
                case = _case(pairs, takes, gives)
                if case.name in places:
                    raise LoadError(f"{places[case.name]} is also named {case.name!r}; rename one")
            if case.name:
                places[case.name] = place
            cases.append(case)
        if not cases:
            raise LoadError("it has no cases; a table needs a first row that names its columns")
    return cases


def _text(file: Path) -> str:
    try:
        text = decode(file.read_bytes(), "utf-8")
    except OSError as error:
        raise LoadError(f"it cannot be read ({error.strerror}); check its path") from None
    except LoadError:
        text = None
    if text is None or "\0" in text:
        raise LoadError('it is not text in UTF-8; save it as that, or in Excel as "CSV UTF-8"')
    return text


def _case(pairs: list[tuple[str, object]], takes: Shape, gives: Shape) -> Case:
    has_input = any(_split(key)[0] == "input" for key, _ in pairs)
    # Under each key is its whole value, at "", or else the values of its fields.
    parts: dict[str, dict[str, object]] = {key: {} for key in _KEYS}
    for written, value in pairs:
        if is_comment(written):
            continue
        key, field = _meaning(written, [] if has_input else takes.fields)
        field = _field_named(field, (takes if key == "input" else gives).fields) or field
        if field in parts[key] or (parts[key] and (not field or "" in parts[key])):
            raise LoadError(f"{written!r} gives the {key} a second time; keep one of them")
        parts[key][field] = value
    if all(map(is_blank, parts["input"].values())):
        raise LoadError("the input is missing or empty; fill it in, or delete the case")
    given = parts["input"].get("", parts["input"])
    expected = parts["expected"].get("", parts["expected"])
    if all(isinstance(each, Cell) and not each for each in parts["expected"].values()):
        expected = None
    return Case(takes.input(given), gives.expected(expected), _name(parts["name"].get("")))


def _split(written: str) -> tuple[str, str]:
    key, _, field = written.strip().partition(".")
    return key.lower(), field


def _meaning(written: str, fields: list[str]) -> tuple[str, str]:
    """The part of a case that a key or a column gives, and which field of it, if only one."""
    key, field = _split(written)
    own = _field_named(written, fields)
    if own and key in _KEYS:
        problem = f"{written!r} may be the case's {key} or a field of its input"
        raise LoadError(f"{problem}; write the field as input.{own}, and the others likewise")
    if own:
        return "input", own
    if key not in _KEYS or (key == "name" and field):
        hint = f"{suggest(written, [*_KEYS, *fields])} (a name that starts with # is ignored)"
        raise LoadError(f"the key or column {written!r:.60} is unknown; {hint}")
    return key, field


def _field_named(written: str, fields: list[str]) -> str | None:
    if written in fields:
        return written
    spelled = written.strip().lower().replace(" ", "_")
    return next((field for field in fields if field.lower() == spelled), None)


def _name(written: object) -> str | None:
    if is_blank(written):
        return None
    if not isinstance(written, str):
        raise LoadError("the name is not text; put it in quotes")
    return str(written)
