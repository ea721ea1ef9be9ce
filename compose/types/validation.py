"""Running the validators of a pydantic class, with a say in how each field is validated."""

from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

Validate = Callable[[Any], Any]
Treatment = Callable[[Any, Validate], Any]  # makes a field's value, and may use its validators
CoreSchema = dict[str, Any]

_TAKE_RAW = "function-before", "function-wrap", "function-plain", "json"
_RECORDS = "model", "dataclass"
_PLAIN: dict[str, Any] = {"bool": bool, "float": float, "int": int, "str": str}
_FIELDS = "model-fields", "dataclass-args"


class Call(NamedTuple):
    """How one instance is to be made."""

    treatments: Mapping[str, Treatment]
    private: Mapping[str, Any]  # the private attributes that it has before any hook sees it
    post_init: bool  # whether a dataclass takes `InitVar`s and runs its `__post_init__`
    check_keys: Callable[[Any], None]  # gets the data as the `before` validators leave it


_call = ContextVar[Call]("validation")


class Validation:
    """The validation of one model or pydantic dataclass, as its core schema describes it."""

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        schema = cls.__pydantic_core_schema__
        self._definitions = schema.get("definitions", [])
        self._layers: list[CoreSchema] = []  # from the outside in, down to the fields
        while schema and not (self._layers and self._layers[-1]["type"] in _FIELDS):
            if schema["type"] == "definition-ref":
                schema = next(d for d in self._definitions if d["ref"] == schema["schema_ref"])
            if schema["type"] != "definitions":
                self._layers.append({key: part for key, part in schema.items() if key != "ref"})
            schema = schema.get("schema")
        record = next((layer for layer in self._layers if layer["type"] in _RECORDS), {})
        self.config = record.get("config", {})
        self.has_own_init = bool(record.get("custom_init"))
        is_usual = record and not record.get("root_model") and self._layers[-1]["type"] in _FIELDS
        found = self._layers[-1]["fields"] if is_usual else {}
        self.fields = found if isinstance(found, dict) else {each["name"]: each for each in found}
        self.takes_raw = any(layer["type"] in _TAKE_RAW for layer in self._layers)
        self.has_hooks = len(self._layers) > 2 or bool(record.get("post_init"))
        self._adapters: dict[str, Any] = {}
        self._validators: dict[bool, Any] = {}

    def aliases(self, name: str) -> list[list[Any]]:
        """The paths by which the constructor finds a field in a mapping, its name aside."""
        alias = self.fields[name].get("validation_alias")
        if not alias or not self.config.get("validate_by_alias", True):
            return []
        if isinstance(alias, str):
            return [[alias]]
        return alias if isinstance(alias[0], list) else [alias]

    def key(self, name: str) -> str:
        """The key under which the class's own code expects a field."""
        keys = [path[0] for path in self.aliases(name) if len(path) == 1]
        return keys[0] if keys and not self.config.get("validate_by_name") else name

    def converts(self, name: str) -> bool:
        """Whether a validator of the field gets a value before its type is checked."""
        return any(kind in _TAKE_RAW for kind in _kinds(self.fields[name]["schema"]))

    def unchanged_class(self, name: str) -> type | None:
        """A class whose values the field takes just as they are, whatever they are."""
        schema = self.fields[name]["schema"]
        schema = schema["schema"] if schema["type"] == "default" else schema
        if schema.keys() - {"type", "metadata", "strict"} or self.has_hooks or self.has_own_init:
            return None
        cls = _PLAIN.get(schema["type"])
        settings = {"str": "str_", "float": "allow_inf_nan"}.get(schema["type"])
        return None if settings and any(key.startswith(settings) for key in self.config) else cls

    def is_by_item(self, name: str) -> bool:
        """Whether the field is a list of which nothing is asked but that each item is valid."""
        schema = self.fields[name]["schema"]
        schema = schema["schema"] if schema["type"] == "default" else schema
        is_free = schema["type"] == "list" and not schema.keys() & {"min_length", "max_length"}
        return is_free and not self.takes_raw

    def may_take(self, name: str, value: object) -> bool:
        """Whether the class may make a field from a value that is not of the field's type."""
        from pydantic import TypeAdapter, ValidationError

        if self.takes_raw or self.converts(name):
            return True
        if name not in self._adapters:
            strict = self.config.get("strict", False)
            config: Any = {"arbitrary_types_allowed": True, "strict": strict}
            for key in "coerce_numbers_to_str", "from_attributes":
                config[key] = self.config.get(key, False)
            hint = self.cls.__pydantic_fields__[name].annotation
            # In a tuple, as pydantic refuses a config for a type that has its own.
            self._adapters[name] = TypeAdapter(tuple[hint], config=config)  # type: ignore[valid-type]
        try:
            self._adapters[name].validate_python((value,))
        except ValidationError:
            return False
        return True

    def run(self, data: dict[str, Any], call: Call) -> Any:
        if call.post_init not in self._validators:
            self._validators[call.post_init] = self._validator(call.post_init)
        token = _call.set(call)
        try:
            return self._validators[call.post_init].validate_python(data, by_name=True)
        finally:
            _call.reset(token)

    def _validator(self, with_init_vars: bool) -> Any:
        from pydantic_core import SchemaValidator
        from pydantic_core import core_schema as core

        *outer, innermost = self._layers
        treated = {
            name: _treated(name, field)
            for name, field in self.fields.items()
            if with_init_vars or not field.get("init_only")
        }
        is_model = innermost["type"] == "model-fields"
        schema: Any = innermost | {"fields": treated if is_model else [*treated.values()]}
        schema = core.no_info_before_validator_function(_with_keys_checked, schema)
        for layer in reversed(outer):
            if layer["type"] in _RECORDS:
                # Given this layer, pydantic would reuse the class's validator and ignore ours.
                make = partial(_model if is_model else _dataclass, self.cls)
                schema = core.no_info_after_validator_function(make, schema)
            else:
                schema = layer | {"schema": schema}
        return SchemaValidator(core.definitions_schema(schema, self._definitions), self.config)


def _kinds(schema: Any) -> Iterator[object]:
    """The kinds of schema inside one, apart from those in the classes that it refers to."""
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _kinds(part)
    elif isinstance(schema, dict) and schema.get("type") not in _RECORDS:
        yield schema.get("type")
        for key in "schema", "items_schema", "keys_schema", "values_schema", "choices":
            yield from _kinds(schema.get(key))


def _treated(name: str, field: CoreSchema) -> CoreSchema:
    from pydantic_core import core_schema as core

    def treat(value: Any, validate: Validate) -> Any:
        treatment = _call.get().treatments.get(name)
        return treatment(value, validate) if treatment else validate(value)

    inner, wrap = field["schema"], partial(core.no_info_wrap_validator_function, treat)
    if inner["type"] == "default":
        return field | {"schema": inner | {"schema": wrap(inner["schema"])}}
    return field | {"schema": wrap(inner)}


def _with_keys_checked(data: Any) -> Any:
    _call.get().check_keys(data)
    return data


def _model(cls: Any, parts: tuple[Any, Any, Any]) -> object:
    made = object.__new__(cls)
    slots = "__dict__", "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__"
    for slot, part in zip(slots, [*parts, dict(_call.get().private) or None], strict=True):
        object.__setattr__(made, slot, part)
    if cls.__pydantic_post_init__:
        made.model_post_init(None)
    return made


def _dataclass(cls: Any, parts: tuple[Any, Any]) -> object:
    made, (values, init_vars) = object.__new__(cls), parts
    for name, value in values.items():
        object.__setattr__(made, name, value)
    if hasattr(made, "__post_init__") and _call.get().post_init:
        made.__post_init__(*init_vars or ())
    return made
