"""The OpenAPI document, with each graph's own types and every status."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, create_model

from .graphs import ServedGraph

Json = dict[str, Any]

_DATA = {"type": "object", "required": ["data"], "properties": {"data": {"type": "string"}}}
DATA_EVENTS = {"text/event-stream": {"itemSchema": _DATA}}  # of a protocol that names no events

_GUARD_STATUSES = {
    401: "The credentials are missing or wrong.",
    403: "The Host or Origin is foreign.",
    413: "The body is larger than max_body_size.",
    500: "A node or the server failed. The cause is in the server's log.",
}
_RUN_STATUSES = {
    404: "There is no such graph or thread.",
    409: "The thread is busy, paused or finished, or its run was stopped.",
    422: "The request is faulty. The message names the field.",
    429: "The server has max_runs runs already.",
    503: "The server is shutting down, or cannot reach its store.",
}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["code", "message"],
            "properties": {"code": {"type": "string"}, "message": {"type": "string"}},
        }
    },
}
# No class can have this name, so none of the user's is replaced.
_ERROR_NAME = "edgewise.Error"
_ERROR_REF = {"$ref": f"#/components/schemas/{_ERROR_NAME}"}
_DROPPED: Json = {
    "type": "object",
    "required": ["count"],
    "properties": {"count": {"type": "integer"}},
}
_EXACT = ConfigDict(extra="forbid")


class OpenQuestion(BaseModel):
    """A place at which a run waits. `schema` is the JSON Schema of its answer, if it takes one."""

    model_config = ConfigDict(alias_generator=lambda name: name.removesuffix("_"))

    id: str
    path: list[str]
    payload: Any
    schema_: Json | None


class RunPaused(BaseModel):
    """The run waits. Post `resume` with this `thread_id` to go on."""

    status: Literal["paused"]
    interrupts: list[OpenQuestion]
    thread_id: str


def document(
    api: FastAPI, graphs: Mapping[str, ServedGraph], allow_update: bool, has_auth: bool
) -> Json:
    """Describe `api`, once."""
    if api.openapi_schema:
        return api.openapi_schema
    typed = [route for graph in graphs.values() for route in _run_routes(graph, allow_update)]
    made = get_openapi(title=api.title, version=api.version, routes=[*typed, *api.routes])
    schemas = made["components"]["schemas"]
    schemas[_ERROR_NAME] = _ERROR
    for name in "HTTPValidationError", "ValidationError":  # FastAPI's own 422, which is replaced
        schemas.pop(name, None)
    for path, operations in made["paths"].items():
        for operation in operations.values():
            _add_errors(operation, path, has_auth)
    for name in graphs:
        _add_events(made["paths"], f"/graphs/{name}")
    if has_auth:
        made["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    api.openapi_schema = made
    return made


def _run_routes(graph: ServedGraph, allow_update: bool) -> Iterator[APIRoute]:
    """Routes that are never served, from which FastAPI reads the types of the real ones."""
    title = "".join(word[:1].upper() + word[1:] for word in re.split(r"[\W_]+", graph.name))
    finished: Any = create_model(
        f"{title}Finished",
        status=Literal["finished"],
        output=graph.output_type,
        thread_id=str | None,
    )

    def endpoint(body: Any) -> None: ...

    endpoint.__annotations__ = {"body": _body_type(graph, title, allow_update)}
    for verb, reply in ("invoke", finished | RunPaused), ("stream", None):
        yield APIRoute(
            f"/graphs/{graph.name}/{verb}",
            endpoint,
            methods=["POST"],
            response_model=reply,
            name=verb,
            operation_id=f"{graph.name}_{verb}",
            description=graph.description,
            tags=[graph.name],
        )


def _body_type(graph: ServedGraph, title: str, allow_update: bool) -> Any:
    def model(name: str, **fields: Any) -> Any:
        return create_model(f"{title}{name}", __config__=_EXACT, **fields)

    if not graph.is_stored:
        return model("Start", input=graph.app.input_type, detach=(bool, False))
    shared = {"metadata": (Json | None, None), "detach": (bool, False)}
    start = model("Start", input=graph.app.input_type, thread_id=(str | None, None), **shared)
    update = {"update": (Json | None, None)} if allow_update else {}
    answer = model("Answer", value=(Any, None), answers=(Json | None, None), **update)
    return start | model("Resume", thread_id=str, resume=answer, **shared)


def _add_errors(operation: Json, path: str, has_auth: bool) -> None:
    if path == "/health":
        return
    is_listing = re.fullmatch(r"/graphs(/[^/{]+)?|/v1/models", path)
    for status, text in (_GUARD_STATUSES | ({} if is_listing else _RUN_STATUSES)).items():
        content = {"application/json": {"schema": _ERROR_REF}}
        operation["responses"][str(status)] = {"description": text, "content": content}
    if has_auth:
        operation["security"] = [{"bearer": []}, {}]  # `auth` may read something else


def _add_events(paths: Json, path: str) -> None:
    """Describe a graph's two streams, which end with what its `invoke` gives."""
    reply = paths[f"{path}/invoke"]["post"]["responses"]["200"]["content"]["application/json"]
    finished, paused = reply["schema"]["anyOf"]
    # A chunk may lack fields of the output, so the output's schema does not describe it.
    data = {"chunk": {}, "emitted": {}, "dropped": _DROPPED}
    data |= {"finished": finished, "paused": paused, "error": _ERROR_REF}
    events = {"oneOf": [_event(name, schema) for name, schema in data.items()]}
    for other, operations in paths.items():
        if other.startswith(f"{path}/") and other.endswith("/stream"):
            for operation in operations.values():
                operation["responses"]["200"] = {
                    "description": "Server-sent events, ending with finished, paused or error.",
                    "content": {"text/event-stream": {"itemSchema": events}},
                }


def _event(name: str, schema: object) -> Json:
    data = {"type": "string", "contentMediaType": "application/json", "contentSchema": schema}
    return {
        "type": "object",
        "required": ["event", "data"],
        "properties": {"id": {"type": "string"}, "event": {"const": name}, "data": data},
    }
