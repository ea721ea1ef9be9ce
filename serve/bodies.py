"""The body of `invoke` and `stream`, and the call that it asks for."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict

from ..compose import Resume
from ..compose.internal import NO_ANSWER
from .execution import Call
from .graphs import ServedGraph
from .inputs import bad_input


class _Exact(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class ResumeBody(_Exact):
    """How a stored run goes on. Leave it empty after a pause that asks nothing, or a failure."""

    value: Any = None
    answers: dict[str, Any] | None = None
    update: dict[str, Any] | None = None


class RunBody(_Exact):
    """As `null` is an input and an answer, what counts for those is whether the key was given."""

    input: Any = None
    resume: ResumeBody | None = None
    thread_id: str | None = None
    metadata: dict[str, Any] | None = None
    detach: bool = False


def call_for(body: RunBody, graph: ServedGraph, allow_update: bool) -> Call:
    """Check a body against its graph, or raise a 422 `Refusal`."""
    has_input = "input" in body.model_fields_set
    if body.resume is None:
        if not has_input:
            raise bad_input("input: Field required; or give resume, to go on with a thread")
        value = graph.parse_input(body.input)
    elif has_input:
        raise bad_input("resume: give either input, to start a run, or resume, but not both")
    elif not graph.is_stored:
        raise bad_input(f"resume: {graph.name!r} keeps no threads, as it has no checkpointer")
    elif body.thread_id is None:
        raise bad_input("thread_id: Field required; name the thread to resume")
    else:
        value = _resume(body.resume, graph, allow_update)
    return Call(value, thread_id=body.thread_id, metadata=body.metadata, detach=body.detach)


def _resume(given: ResumeBody, graph: ServedGraph, allow_update: bool) -> Resume:
    has_value = "value" in given.model_fields_set
    if has_value and given.answers is not None:
        raise bad_input("resume: give value for the only open question, or answers, but not both")
    if given.update is not None and not allow_update:
        raise bad_input("resume.update: a client may change the state only with allow_update=True")
    answers = given.answers or {}
    return Resume.from_json(
        json.dumps(given.value) if has_value else NO_ANSWER,
        answers={key: json.dumps(each) for key, each in answers.items()},
        update=graph.parse_update(given.update) if given.update else None,
    )
