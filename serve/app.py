"""The application: its routes, its guard, and one shape for all its errors."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from ..compose import RunError, Runnable
from ..compose.internal import check_limit, check_seconds
from . import ag_ui, graph_routes, mcp_server, openai_chat, thread_routes
from .access import Access, Auth
from .errors import Refusal, refusal_for
from .graphs import ServedGraph
from .inputs import bad_input, invalid_fields
from .openapi import document
from .options import Options
from .runs import Runs


def create_app(
    graphs: Mapping[str, Runnable[Any, Any]],
    *,
    auth: Auth | None = None,
    options: Options | None = None,
    allow_update: bool = False,
    allowed_hosts: Iterable[str] | None = None,
    max_body_size: int = 10_000_000,
    max_runs: int = 2_000,
) -> FastAPI:
    """Make a FastAPI application that serves each graph under its name, alone or mounted.

    `auth(request)` gives a user's id, or `None` for a 401. Without it, a request from a foreign
    `Host` or `Origin` is refused, unless that is in `allowed_hosts`. `options(request, user)`
    gives a list of the run's options. `allow_update` lets a client change a state as it resumes.
    A body past `max_body_size` bytes gets a 413, and a run past `max_runs` at once a 429.
    """
    served = _served(graphs)
    if options is not None and not callable(options):
        hint = "give a function, such as lambda request, user: [...]"
        raise RunError("BAD_OPTION", f"options is of type {type(options).__name__}; {hint}")
    if not isinstance(allow_update, bool):
        raise RunError("BAD_OPTION", f"allow_update must be True or False, not {allow_update!r}")
    runs = Runs(options, check_limit("max_runs", max_runs))

    api = guarded_app(runs, auth, allowed_hosts, max_body_size, "GET /graphs lists the graphs")
    graph_routes.add_routes(api, served, runs, allow_update)
    for module in thread_routes, openai_chat, ag_ui, mcp_server:
        module.add_routes(api, served, runs)
    api.openapi = partial(document, api, served, allow_update, auth is not None)  # type: ignore[method-assign]
    return api


def guarded_app(
    runs: Runs,
    auth: Auth | None,
    allowed_hosts: Iterable[str] | None,
    max_body_size: int,
    not_found_hint: str,
    openapi_url: str | None = "/openapi.json",
) -> FastAPI:
    """Make an application that has the guard and the error replies, and no graph's routes yet."""
    # FastAPI's pages load their scripts from another site, and a redirect that adds or drops a
    # slash has the wrong address behind a proxy.
    api = FastAPI(
        title="edgewise",
        openapi_url=openapi_url,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    api.state.runs = runs
    if isinstance(allowed_hosts, Iterable) and not isinstance(allowed_hosts, str):
        allowed_hosts = list(allowed_hosts)
    guard = partial(Access, auth=auth, allowed_hosts=allowed_hosts, max_body_size=max_body_size)
    guard(api)  # This checks its arguments now. Starlette makes middleware at the first request.
    api.add_middleware(guard)
    for kind in Refusal, HTTPException, RequestValidationError, Exception:
        api.add_exception_handler(kind, partial(_error_reply, not_found_hint))
    return api


async def shut_down(api: FastAPI, grace: float = 25) -> None:
    """Pause the stored runs of an application from `create_app`, and wait for all runs to stop.

    What still runs after `grace` seconds is cancelled.
    """
    runs = getattr(getattr(api, "state", None), "runs", None)
    if not isinstance(runs, Runs):
        raise TypeError("shut_down takes what create_app gave, not the application that mounts it")
    await runs.shut_down(check_seconds("grace", grace, zero=True))


def _served(graphs: Mapping[str, Runnable[Any, Any]]) -> dict[str, ServedGraph]:
    hint = 'write create_app({"name": graph})'
    if not isinstance(graphs, Mapping):
        raise TypeError(f"graphs is a {type(graphs).__name__}, and not a mapping; {hint}")
    if not graphs:
        raise ValueError(f"there are no graphs to serve; {hint}")
    return {name: ServedGraph(name, app) for name, app in graphs.items()}


async def _error_reply(not_found_hint: str, request: Request, error: Exception) -> Response:
    if isinstance(error, Refusal):
        return error.response()
    if isinstance(error, RequestValidationError):
        return invalid_fields(error.errors()).response()
    if isinstance(error, HTTPException):
        return _http_refusal(request, error, not_found_hint).response(error.headers)
    return refusal_for(error).response()


def _http_refusal(request: Request, error: HTTPException, not_found_hint: str) -> Refusal:
    if error.status_code == 400:  # FastAPI could not decode a body.
        return bad_input("the body is not JSON in UTF-8")
    if error.status_code == 404:
        problem = f"nothing is served at {request.scope['path']!a:.200}"
        return Refusal(404, "NOT_FOUND", f"{problem}; {not_found_hint}")
    if error.status_code == 405:
        problem = f"this route does not take {request.method}"
        return Refusal(405, "METHOD_NOT_ALLOWED", f"{problem}; see the reply's Allow header")
    return refusal_for(error)
