"""Checking an answer against its question's JSON Schema, before the node that asked runs again.

The run has the last word, since only the node knows the answer's class and its `check=`. What a
client may not give as an input is refused here, where the schema tells which class it would become.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import pydantic
from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match

from ..components import FilePart, ImagePart, Message, ToolCall
from ..compose import Interrupt, Resume
from ..compose.internal import NO_ANSWER, ParsedJson
from .errors import Fault, Refusal
from .graphs import holds_path
from .inputs import check_input

_Faults = Iterator[ValidationError]
_KEYWORDS = Draft202012Validator.VALIDATORS


def _properties(validator: Any, properties: Any, value: Any, schema: Any) -> _Faults:
    """Also refuse an unknown key, as the run does."""
    yield from _KEYWORDS["properties"](validator, properties, value, schema)
    if "additionalProperties" not in schema:
        yield from _KEYWORDS["additionalProperties"](validator, False, value, schema)


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> _Faults:
    """Check the values of a dict whose keys have a pattern, and leave its keys to the run."""
    for each in patterns.values():
        yield from _KEYWORDS["additionalProperties"](validator, each, value, {})


class _Forbidden(ValidationError):
    """A part that fits its type, and that a client may not give."""


def _title(validator: Any, title: str, value: Any, schema: Any) -> _Faults:
    for cls in _with_subclasses([ImagePart, FilePart, Message, ToolCall]):
        if title == (cls.model_config.get("title") or cls.__name__):
            try:
                with suppress(pydantic.ValidationError):
                    check_input(cls.model_validate(value), "")
            except Refusal as refusal:
                field, _, problem = refusal.message.partition(": ")
                yield _Forbidden(problem, path=[field.removeprefix(".")])


def _with_subclasses(
    classes: Sequence[type[pydantic.BaseModel]],
) -> Iterator[type[pydantic.BaseModel]]:
    for cls in classes:
        yield cls
        yield from _with_subclasses(cls.__subclasses__())


def _union(validator: Any, members: Any, value: Any, schema: Any) -> _Faults:
    """Try every member, since the run need not choose the first that fits."""
    faults = [list(validator.descend(value, each)) for each in members]
    if forbidden := [each for each in chain(*faults) if isinstance(each, _Forbidden)]:
        yield forbidden[0]
    elif all(faults):
        yield ValidationError("it fits none of the allowed types", context=[*chain(*faults)])


def _left_to_the_run(*_: object) -> _Faults:
    return iter(())


# Pydantic reads patterns, repeated items and multiples in its own way, and in linear time.
_SKIPPED = dict.fromkeys(["pattern", "uniqueItems", "multipleOf"], _left_to_the_run)
_CHANGED = {
    "properties": _properties,
    "patternProperties": _pattern_properties,
    "title": _title,
    "anyOf": _union,
    "oneOf": _union,
}
_Validator = validators.extend(Draft202012Validator, _CHANGED | _SKIPPED)  # type: ignore[no-untyped-call]
_FORMATS = FormatChecker(["date"])


def has_answers(value: object) -> bool:
    """Whether a call's value is a `Resume` that answers something."""
    return isinstance(value, Resume) and (bool(value.answers) or value.value is not NO_ANSWER)


def check_answers(resume: Resume, interrupts: Sequence[Interrupt]) -> None:
    """Raise a 422 that names the field, if an answer does not fit its question's schema."""
    questions = [each for each in interrupts if each.takes_answer]
    for question in questions:
        if resume.answers:
            place, answer = f"resume.answers.{question.id}", resume.answers.get(question.id)
        else:
            place, answer = "resume.value", resume.value if len(questions) == 1 else None
        if not isinstance(answer, ParsedJson):
            continue
        if question.schema is None:
            raise _refused(place, "JSON cannot give its type, so only the program can answer")
        if holds_path(question.schema):
            raise _refused(place, "a client may not give a path; let the node expect a str")
        check_input(answer.value, place)
        validator = _Validator(question.schema, format_checker=_FORMATS)
        if fault := best_match(islice(validator.iter_errors(answer.value), 10)):
            field = ".".join([place, *map(str, fault.absolute_path)])
            refusal = _refused(field, problem := _shortened(fault.message))
            refusal.faults = [Fault((question.id, *fault.absolute_path), problem)]
            raise refusal


def _refused(field: str, problem: str) -> Refusal:
    return Refusal(422, "BAD_ANSWER", f"{field:.200}: {problem}; the question is still open")


def _shortened(message: str) -> str:
    """Cut out the middle of a message that repeats a long answer."""
    return message if len(message) < 300 else f"{message[:100]} ... {message[-150:]}"
