"""A graph's types as MCP takes them: objects for a tool, and flat forms for a question."""

import json
from collections.abc import Mapping
from typing import Any

from .errors import Refusal
from .inputs import bad_input

Schema = dict[str, Any]

_NULL = {"type": "null"}
_FORMATS = ("date", "date-time", "email", "uri")
_LABELS = ("title", "description")
_KEYWORDS = ("type", "enum", "default", "minimum", "maximum", "minLength", "maxLength", *_LABELS)


class AsObject:
    """A type as a JSON object: a record is one already, and any other goes under `key`."""

    def __init__(self, schema: Schema, key: str) -> None:
        root = _resolved(schema, schema)
        self._key = key
        self._is_record = root.get("type") == "object" and "properties" in root
        self.schema = root
        if not self._is_record:
            inner = {word: value for word, value in schema.items() if word != "$defs"}
            self.schema = {
                "type": "object",
                "properties": {key: inner},
                "required": [key],
                "additionalProperties": False,
            } | _definitions(schema)

    def wrap(self, value: Any) -> Any:
        """Return the object that holds a value of the type."""
        return value if self._is_record else {self._key: value}

    def unwrap(self, fields: Mapping[str, Any]) -> Any:
        """Return the value that an object holds, or raise a `Refusal`."""
        if self._is_record:
            return fields
        if list(fields) != [self._key]:
            problem = f"Give exactly one field, {self._key!r}, in place of {list(fields)!r:.200}."
            raise bad_input(problem)
        return fields[self._key]


class Form:
    """The form for an answer. A field that a form cannot show is asked for as JSON text."""

    def __init__(self, answer_schema: Schema) -> None:
        self._object = AsObject(answer_schema, "value")
        root = self._object.schema
        required = root.get("required", [])
        self._json_fields: set[str] = set()
        # A form has no null, so a field that may be null is left empty for that.
        self._nulls: dict[str, None] = {}
        properties = {}
        for name, field in root["properties"].items():
            if name in required and _NULL in field.get("anyOf", []):
                self._nulls[name] = None
            if (shown := _flat(field, root)) is None:
                self._json_fields.add(name)
                shown = _as_json_text(field, root)
            properties[name] = shown
        self.schema: Schema = {
            "type": "object",
            "properties": properties,
            "required": [name for name in required if name not in self._nulls],
        }

    def answer(self, content: Mapping[str, Any]) -> str:
        """Return the answer in a filled form as JSON text, or raise a `Refusal`."""
        fields = {**self._nulls, **content}
        for name in self._json_fields.intersection(content):
            try:
                fields[name] = json.loads(content[name])
            except (TypeError, ValueError, RecursionError) as error:
                problem = f"The field {name!r} takes JSON text: {error}."
                raise Refusal(422, "BAD_ANSWER", problem) from None
        return json.dumps(self._object.unwrap(fields))


def _definitions(root: Schema) -> Schema:
    return {"$defs": root["$defs"]} if "$defs" in root else {}


def _resolved(schema: Schema, root: Schema) -> Schema:
    """Return the schema with the definition that it refers to in place of its `$ref`."""
    rest = dict(schema)
    name = rest.pop("$ref", "").removeprefix("#/$defs/")
    definitions: dict[str, Schema] = root.get("$defs", {})
    return definitions[name] | rest if name in definitions else schema


def _flat(field: Schema, root: Schema) -> Schema | None:
    """Return a field in the few keywords that a form has, or `None` if it needs more."""
    choices = [choice for choice in field.get("anyOf", []) if choice != _NULL]
    field = _resolved(choices[0] | field if len(choices) == 1 else field, root)
    if "const" in field:
        field = field | {"enum": [field["const"]]}
    kinds = ("string",) if "enum" in field else ("string", "boolean", "integer", "number")
    if field.get("type") not in kinds:
        return None
    flat = {word: field[word] for word in _KEYWORDS if field.get(word) is not None}
    return flat | ({"format": field["format"]} if field.get("format") in _FORMATS else {})


def _as_json_text(field: Schema, root: Schema) -> Schema:
    schema = json.dumps(field | _definitions(root), ensure_ascii=False)
    return {"type": "string", "description": f"JSON text that fits this schema: {schema}"}
