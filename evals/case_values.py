"""From what a case file says to values of a graph's types, which tell the text 007 from 7."""

import json
import re
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from ..components import LoadError, Message, Reply
from ..components.internal import MEANT_AS_JSON
from ..compose.errors import nearest
from ..compose.internal import validate_json
from .case_files import Bare, Cell, SemicolonCell, parse_json

Schema = dict[str, Any]

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_BOOLEANS = {"true": True, "false": False}
_NULLS = ("", "~", "null", "Null", "NULL")
_NUMBERS, _COLLECTIONS = {"integer", "number"}, {"array", "object"}
_ANY = {"string", "boolean", "null", *_NUMBERS, *_COLLECTIONS}


def is_blank(value: object) -> bool:
    """Whether the file gives no value here. The word null in a cell is text."""
    if isinstance(value, Bare):
        return value in _NULLS
    return value is None or (isinstance(value, Cell) and not value)


class _Schemas(GenerateJsonSchema):
    def decimal_schema(self, schema: object) -> Schema:
        """Pydantic's own schema for a Decimal is the same as for `float | str`."""
        return {"type": "number", "format": "decimal"}


class Shape:
    """A type, with the JSON Schema by which the values in a file are read."""

    def __init__(self, annotation: Any, *, is_state: bool = False) -> None:
        self._is_state = is_state
        self._adapter = TypeAdapter[Any](annotation)
        self._root = self._adapter.json_schema(schema_generator=_Schemas)
        self._choices = self._expand([self._root])
        self.fields = [key for each in self._choices for key in each.get("properties", ())]

    @classmethod
    def of_output(cls, annotation: object, *, is_state: bool) -> "Shape":
        """What is expected of a message is its text, and of a type without a schema, anything."""
        with suppress(PydanticUserError):
            return cls(str if annotation in (Message, Reply) else annotation, is_state=is_state)
        return cls(Any)

    def input(self, written: object) -> object:
        """A value of this type."""
        plain = self._read(written, self._choices, "input")
        try:
            return self._validate(plain)
        except ValidationError as error:
            raise _refusal("input", error.errors()) from None

    def expected(self, written: object) -> object:
        """A value of this type, or else plain data for a scorer, such as the ids to be found."""
        if is_blank(written):
            return None
        plain = self._read(written, self._choices, "expected")
        try:
            value = self._validate(plain)
        except ValidationError as error:
            faults = error.errors()
        else:
            return plain if self._has_guessed(plain, value) else value
        if isinstance(plain, dict) and any(nearest(key, self.fields) for key in plain):
            # These are fields of the output. Some may be left out, but none may be wrong.
            if wrong := [fault for fault in faults if fault["type"] != "missing"]:
                raise _refusal("expected", wrong)
        elif not (isinstance(plain, dict | list) or _kinds(self._choices) & _COLLECTIONS):
            raise _refusal("expected", faults)
        return plain

    def _has_guessed(self, plain: object, value: object) -> bool:
        """Whether a state's class has filled in defaults, which say nothing of how a run ends."""
        is_partial = isinstance(plain, dict) and not plain.keys() >= set(self.fields)
        return self._is_state and is_partial and not isinstance(value, dict)

    def _validate(self, plain: object) -> object:
        return validate_json(self._adapter, json.dumps(plain))

    def _expand(self, schemas: list[Schema | bool]) -> list[Schema]:
        """The schemas that a value may follow, without references and unions."""
        found: list[Schema] = []
        for schema in schemas:
            if isinstance(schema, bool):
                found += [{}] * schema
            elif "$ref" in schema:
                found += self._expand([self._root["$defs"][schema["$ref"].rpartition("/")[2]]])
            elif members := schema.get("anyOf") or schema.get("oneOf"):
                found += self._expand(members)
            else:
                found.append(schema)
        return found

    def _read(self, value: object, choices: list[Schema], where: str) -> object:
        """Plain data, in which each number and each cell has the kind that `choices` ask for."""
        kinds = _kinds(choices)
        if isinstance(value, Cell) and _holds_json(value, kinds):
            value = parse_json(value)
        if isinstance(value, dict):
            return self._read_mapping(value, choices, where)
        if isinstance(value, list):
            return [
                self._read(item, self._items(choices, index), f"{where}.{index}")
                for index, item in enumerate(value)
            ]
        if is_blank(value):
            return None
        if isinstance(value, bool):
            value = Bare(json.dumps(value))
        if not isinstance(value, str):
            raise LoadError(f"{where} is not text, a number, a list or a mapping; remove its tag")
        if kinds - {"null"} == {"array"}:  # One item may be expected among those of the output.
            choices = self._items(choices, 0)
        return _scalar(value, choices, where)

    def _read_mapping(
        self, mapping: dict[Any, object], choices: list[Schema], where: str
    ) -> object:
        records = [each for each in choices if each.get("type") == "object"]
        required = {key for each in records for key in each.get("required", ())}
        found = {}
        for key, value in mapping.items():
            if isinstance(value, Cell) and not value and (key not in required or where != "input"):
                continue  # An empty cell leaves a field out.
            schemas = [
                each.get("properties", {}).get(key, each.get("additionalProperties", False))
                for each in records
            ]
            found[str(key)] = self._read(value, self._expand(schemas) or [{}], f"{where}.{key}")
        return found

    def _items(self, choices: list[Schema], index: int) -> list[Schema]:
        schemas = [
            [*each.get("prefixItems", [])[index:], each.get("items", {})][0]
            for each in choices
            if each.get("type") == "array"
        ]
        # Where the output is no list, a list names several answers of the output's type.
        return self._expand(schemas) or choices


def _kinds(choices: list[Schema]) -> set[str]:
    return {kind for each in choices for kind in ([each["type"]] if "type" in each else _ANY)}


def _holds_json(cell: str, kinds: set[str]) -> bool:
    if not kinds & _COLLECTIONS:
        return False
    if "string" not in kinds:
        return cell.startswith(("[", "{"))
    return bool(MEANT_AS_JSON.match(cell) or re.fullmatch(r"\[[-0-9.]*\]|\{\}", cell))


def _scalar(text: str, choices: list[Schema], where: str) -> object:
    """A number or a boolean if the type asks for one. Text is left for pydantic to judge."""
    kinds = _kinds(choices)
    if _NUMBER.fullmatch(text) and any("date" in each.get("format", "") for each in choices):
        # Pydantic would take a spreadsheet's count of days for seconds since 1970.
        raise LoadError(f"{where} is the number {text:.60}; write a date as 2024-12-31")
    takes_text = "string" in kinds
    if kinds & _NUMBERS and not takes_text:
        if text.lower() == "nan":
            raise LoadError(f"{where} is {text}, which equals no number; fill it in")
        text = _with_decimal_point(text, kinds, where)
        if any(each.get("format") == "decimal" for each in choices):
            return str(text)  # As a float, it would lose digits.
    if not isinstance(text, Bare | Cell):
        return text
    value: object
    if kinds & _NUMBERS and _NUMBER.fullmatch(text) and len(text) < 400:
        value = json.loads(text)
        if isinstance(value, float) and "number" not in kinds:
            return str(text)  # 1.23E+17 is what a spreadsheet has left of a long integer.
    elif "boolean" in kinds and text.lower() in _BOOLEANS:
        value = _BOOLEANS[text.lower()]
    else:
        return str(text)
    if isinstance(text, Cell) and takes_text:
        problem = f"{where} is {text:.60}, and the graph's type does not say whether that is text"
        raise LoadError(f"{problem}; annotate it with one type, or use JSON lines or YAML")
    return value


def _with_decimal_point(text: str, kinds: set[str], where: str) -> str:
    is_local = isinstance(text, SemicolonCell)
    if _MAY_BE_THOUSANDS.fullmatch(text) and (is_local or "number" not in kinds):
        whole, fraction = text[:-4], text[-3:]
        problem = f"{where} is {text}, which may have a decimal mark or a thousands mark"
        raise LoadError(f"{problem}; write {whole}{fraction} or {whole}.{fraction}0")
    if is_local and re.fullmatch(r"[-+]?[0-9]+,[0-9]+", text):
        return Cell(text.replace(",", "."))
    return text


def _refusal(key: str, faults: list[Any]) -> LoadError:
    def line(fault: Any) -> str:
        where = ".".join(map(str, [key, *fault["loc"]]))
        if fault["type"] == "missing":
            return f"{where} is missing"
        shown = "empty" if fault["input"] is None else f"{fault['input']!r:.60}"
        hint = "; write a date as 2024-12-31" if fault["type"].startswith("date") else ""
        return f"{where} is {shown}: {fault['msg']}{hint}"

    side = "takes" if key == "input" else "gives"
    return LoadError(
        "\n  ".join([f"{key} does not fit what the graph {side}", *map(line, faults[:8])])
    )
