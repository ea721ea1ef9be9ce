"""The debugger's application: its page, its routes and its guard."""

from pathlib import Path

from fastapi import FastAPI, Request, Response

from ..serve.app import guarded_app
from . import graph_routes, run_routes, thread_routes, trace_routes
from .graphs import Debugger, Loaded
from .guard import Guard, token_auth
from .layout import lay_out

_PAGE = Path(__file__).parent / "page"
_MAX_BODY_SIZE = 50_000_000
# `mimetypes` asks the system, and some Windows machines call a script plain text.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}


def create_debugger(loaded: list[Loaded], *, token: str, port: int) -> FastAPI:
    """Make the application for a loopback `port`. All but the page's own files needs `token`."""
    debugger = Debugger(loaded)
    files = {f"/page/{file.name}": file for file in _PAGE.iterdir() if file.suffix in _MEDIA_TYPES}
    files["/"] = _PAGE / "index.html"
    hint = "open the debugger at the address that edgewise dev printed"
    api = guarded_app(debugger.runs, token_auth(token, files), None, _MAX_BODY_SIZE, hint, None)

    async def page_file(request: Request) -> Response:
        file = files[request.scope["path"]]
        return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix])

    for path in files:
        api.add_route(path, page_file, methods=["GET"])
    for module in graph_routes, run_routes, thread_routes, trace_routes:
        module.add_routes(api, debugger)
    api.post("/dev/layout")(lay_out)
    # `add_middleware` would leave the reply to an unexpected exception outside the guard.
    api.middleware_stack = Guard(api.build_middleware_stack(), port)
    return api
