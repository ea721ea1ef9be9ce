"""Checking an answer against its question's JSON Schema, before the node that asked runs again.

The run has the last word, since only the node knows the answer's class and its `check=`.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from jsonschema.exceptions import best_match

from ..compose import Interrupt, Resume
from ..compose.internal import ParsedJson
from .errors import Refusal

_Faults = Iterator[ValidationError]
_KEYWORDS = Draft202012Validator.VALIDATORS


def _properties(validator: Any, properties: Any, value: Any, schema: Any) -> _Faults:
    """Also refuse an unknown key, as the run does."""
    yield from _KEYWORDS["properties"](validator, properties, value, schema)
    if "additionalProperties" not in schema:
        yield from _KEYWORDS["additionalProperties"](validator, False, value, schema)


def _left_to_the_run(*_: object) -> _Faults:
    return iter(())


# Pydantic reads patterns, repeated items and multiples in its own way, and in linear time.
_SKIPPED = dict.fromkeys(
    ["pattern", "patternProperties", "uniqueItems", "multipleOf"], _left_to_the_run
)
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {"properties": _properties, "oneOf": _KEYWORDS["anyOf"], **_SKIPPED},
)
_FORMATS = FormatChecker(["date"])


def check_answers(resume: Resume, interrupts: Sequence[Interrupt]) -> None:
    """Raise a 422 that names the field, if an answer does not fit its question's schema."""
    questions = [each for each in interrupts if each.takes_answer]
    for question in questions:
        if resume.answers:
            place, answer = f"resume.answers.{question.id}", resume.answers.get(question.id)
        else:
            place, answer = "resume.value", resume.value if len(questions) == 1 else None
        if not (isinstance(answer, ParsedJson) and question.schema):
            continue
        validator = _Validator(question.schema, format_checker=_FORMATS)
        if fault := best_match(islice(validator.iter_errors(answer.value), 10)):
            field = ".".join([place, *map(str, fault.absolute_path)])
            problem = _shortened(fault.message)
            raise Refusal(422, "BAD_ANSWER", f"{field:.200}: {problem}; the question is still open")


def _shortened(message: str) -> str:
    """Cut out the middle of a message that repeats a long answer."""
    return message if len(message) < 300 else f"{message[:100]} ... {message[-150:]}"
