"""The routes that list the graphs, describe one, and show the source of its nodes."""

import secrets
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Response

from ..compose.errors import file_and_line
from ..serve.errors import Refusal
from .chat import is_chat
from .graphs import Debugger, Loaded, nodes_in
from .problems import problem, reply

_LINES_BEFORE, _LINES_AFTER = 12, 28


def add_routes(api: FastAPI, debugger: Debugger) -> None:
    """Add the status, and each graph's description and source."""
    version = secrets.token_hex(8)

    @api.get("/dev/status")
    async def status() -> Response:
        graphs = [{"name": name, "ok": bool(each.app)} for name, each in debugger.graphs.items()]
        return reply({"version": version, "graphs": graphs})

    @api.get("/dev/graphs/{name}")
    def graph(name: str) -> Response:
        loaded = debugger.loaded(name)
        served = debugger.served(name) if loaded.app else None
        return reply(
            {
                "name": name,
                "description": loaded.description.to_dict() if loaded.description else None,
                "diagnostics": [asdict(diagnostic) for diagnostic in loaded.diagnostics],
                "traceback": loaded.traceback,
                "runnable": served is not None,
                "input_schema": served.input_schema if served else None,
                "chat": served is not None and is_chat(served),
            }
        )

    @api.get("/dev/graphs/{name}/source")
    def source(name: str, location: Annotated[str, Query(max_length=4096)]) -> Response:
        file, line = file_and_line(location)
        if file not in _named_files(debugger.loaded(name)):
            message = f"no node or fault of {name!a:.140} is in the file of {location!a:.300}"
            raise Refusal(404, "NOT_FOUND", message)
        return reply(_excerpt(file, line))


def _named_files(loaded: Loaded) -> set[str]:
    nodes = nodes_in(loaded.description) if loaded.description else ()
    locations = {each.location for each in (*nodes, *loaded.diagnostics)}
    return {file_and_line(location)[0] for location in locations if location}


def _excerpt(file: str, line: int) -> dict[str, Any]:
    try:
        text = Path(file).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        return problem(f"cannot read {file}: {error.strerror}")
    # `splitlines` would also break at a form feed, which Python does not count as a line's end.
    lines = text.removesuffix("\n").split("\n")
    first = max(1, line - _LINES_BEFORE)
    shown = lines[first - 1 : line + _LINES_AFTER]
    return {"file": file, "line": line, "first_line": first, "lines": shown}
