"""The routes that list graphs, and run one."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from ..visualize import to_mermaid
from .bodies import RunBody, call_for
from .errors import thread_header
from .graphs import ServedGraph
from .inputs import read_body
from .runs import Runs, event_stream
from .sse import sse


class Health(BaseModel):
    """The server takes requests."""

    status: Literal["ok"]


class GraphSummary(BaseModel):
    """A graph, with the JSON Schemas of what it takes and gives."""

    name: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]


class GraphDetails(GraphSummary):
    """A graph, with its schemas, its description and a Mermaid flowchart of it."""

    description: str
    mermaid: str


def add_routes(
    api: FastAPI, graphs: Mapping[str, ServedGraph], runs: Runs, allow_update: bool
) -> None:
    """Add `/health`, `/graphs`, and each graph's own page, `invoke` and `stream`."""
    for graph in graphs.values():
        _add_graph(api, graph, runs, allow_update)

    @api.get("/graphs", operation_id="graphs")
    async def list_graphs() -> list[GraphSummary]:
        return [GraphSummary(**_summary(graph)) for graph in graphs.values()]

    @api.get("/health", operation_id="health")
    async def health() -> Health:
        return Health(status="ok")

    api.add_route("/health", _alive, methods=["HEAD"], include_in_schema=False)


async def _alive(_: Request) -> Response:
    return Response()


def _summary(graph: ServedGraph) -> dict[str, Any]:
    return {
        "name": graph.name,
        "input_schema": graph.input_schema,
        "output_schema": graph.output_schema,
    }


def _add_graph(api: FastAPI, graph: ServedGraph, runs: Runs, allow_update: bool) -> None:
    async def invoke(request: Request) -> Response:
        call = call_for(await read_body(request, RunBody), graph, allow_update)
        outcome = await runs.invoke(request, graph, call)
        return JSONResponse(outcome.body(), headers=thread_header(outcome.thread_id))

    async def stream(request: Request) -> Response:
        call = call_for(await read_body(request, RunBody), graph, allow_update)
        run = await runs.start(request, graph, call)
        return event_stream(run, (sse(event) async for event in run.events()))

    @cache
    def details() -> GraphDetails:
        mermaid = to_mermaid(graph.app)
        return GraphDetails(**_summary(graph), description=graph.description, mermaid=mermaid)

    def describe() -> GraphDetails:
        return details()

    # These read their own bodies, as FastAPI would validate them as Python values and not as
    # JSON. So they are plain routes, which `openapi.py` describes.
    path = f"/graphs/{graph.name}"
    api.add_route(f"{path}/invoke", invoke, methods=["POST"], include_in_schema=False)
    api.add_route(f"{path}/stream", stream, methods=["POST"], include_in_schema=False)
    api.add_api_route(path, describe, operation_id=f"{graph.name}_describe", tags=[graph.name])
