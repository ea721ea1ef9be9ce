"""The routes that list threads, show one, and fork it from its history."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, ParamSpec
from urllib.parse import quote, urlencode

import anyio
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict

from ..components import Message
from ..compose import RunError, Snapshot, ThreadInfo
from ..compose.internal import fork_with_state, revision_of
from ..serve.errors import Refusal
from ..serve.graphs import ServedGraph
from ..serve.inputs import read_body
from ..serve.owners import Owner, new_thread_id
from ..serve.thread_models import Status
from .chat import conversation, is_chat
from .edits import BadEdit, StateEditor, problems_in
from .graphs import Debugger
from .problems import problem, problems_of, reply
from .thread_views import thread_view, whole_part
from .values import shown

P = ParamSpec("P")

_PAGE = 50
_KEPT_VIEWS = 16
_REST_FACTOR = 10  # Showing a running thread takes about one part in this many of the time.


class _Fork(BaseModel):
    """`edits` has JSON text for each changed field, as JavaScript would round a large number."""

    model_config = ConfigDict(extra="forbid", strict=True)

    at: int
    edits: dict[str, str] = {}


@dataclass(frozen=True)
class _View:
    """The last reply about a thread."""

    revision: str
    body: bytes | memoryview
    is_running: bool
    rests_until: float


def add_routes(api: FastAPI, debugger: Debugger) -> None:
    """Add the routes under `/dev/graphs/{name}/threads`."""
    routes = _ThreadRoutes(debugger)
    threads = "/dev/graphs/{name}/threads"
    thread = threads + "/{thread_id}"
    api.get(threads)(_with_problems(routes.list_threads))
    api.get(thread)(_with_problems(routes.get_thread))
    api.get(thread + "/value")(_with_problems(routes.get_value))
    api.get(thread + "/history")(_with_problems(routes.history))
    api.get(thread + "/history/{at}")(_with_problems(routes.step))
    api.get(thread + "/history/{at}/field")(_with_problems(routes.field))
    api.post(thread + "/fork")(_with_problems(routes.fork))


def _with_problems(
    route: Callable[P, Awaitable[Response]],
) -> Callable[P, Awaitable[Response]]:
    """Reply with what went wrong, since an edited graph may well refuse its old threads."""

    @wraps(route)
    async def guarded(*args: P.args, **kwargs: P.kwargs) -> Response:
        try:
            return await route(*args, **kwargs)
        except BadEdit as error:
            return reply({"problems": error.problems})
        except RunError as error:
            is_gone = error.code == "UNKNOWN_THREAD"
            return reply(problem("This thread does not exist." if is_gone else str(error)))
        except Refusal as refusal:
            return reply(problems_of(refusal))

    return guarded


async def _reply(build: Callable[[], object]) -> Response:
    """Decoding and writing a large value takes too long for the event loop."""
    return await anyio.to_thread.run_sync(lambda: reply(build()))


async def _read(graph: ServedGraph, stored_id: str) -> tuple[Snapshot, list[Message] | None]:
    """Return a thread, with its conversation if the graph is a chat."""
    now = await graph.app.threads.get(stored_id)
    await anyio.to_thread.run_sync(lambda: now.state)  # The snapshot keeps what it has decoded.
    return now, await conversation(graph, now) if is_chat(graph) else None


class _ThreadRoutes:
    def __init__(self, debugger: Debugger) -> None:
        self._debugger = debugger
        self._views: dict[str, _View] = {}

    async def list_threads(
        self, name: str, status: Status | None = None, text: str = "", after: str | None = None
    ) -> Response:
        """A page of threads, newest first. `text` is looked for in their ids and metadata."""
        graph, found = self._debugger.served(name), list[dict[str, Any]]()
        owner, wanted = self._debugger.owner(name), text.casefold()
        cursor = self._debugger.stored_id(name, after) if after else None
        while len(found) <= _PAGE:
            page = await graph.app.threads.search(owner.stored_metadata(), status, after=cursor)
            if not page:
                break
            listed = (_listed(owner, info) for info in page if owner.owns(info.id))
            found += [each for each in listed if _mentions(each, wanted)]
            cursor = page[-1].id
        following = found[_PAGE - 1]["id"] if len(found) > _PAGE else None
        return reply({"threads": found[:_PAGE], "next": following})

    async def get_thread(self, name: str, thread_id: str) -> Response:
        """The thread as it is now. The page polls this, so it is decoded only once it changes."""
        graph, stored_id = self._find(name, thread_id)
        status, revision = await revision_of(graph.app, stored_id)
        if view := self._views.get(stored_id):
            still_runs = view.is_running and status == "running"
            if view.revision == revision or (still_runs and time.monotonic() < view.rests_until):
                return Response(view.body, media_type="application/json")

        def address(part: str) -> str:
            query = urlencode({"part": part, "revision": revision})
            return f"/dev/graphs/{name}/threads/{quote(thread_id, safe='')}/value?{query}"

        began = time.monotonic()
        now, messages = await _read(graph, stored_id)
        built = await _reply(
            lambda: {"id": thread_id, "revision": revision} | thread_view(now, messages, address)
        )
        rests_until = began + (time.monotonic() - began) * _REST_FACTOR
        self._views.pop(stored_id, None)
        self._views[stored_id] = _View(revision, built.body, now.status == "running", rests_until)
        if len(self._views) > _KEPT_VIEWS:
            del self._views[next(iter(self._views))]
        return built

    async def get_value(self, name: str, thread_id: str, part: str) -> Response:
        """The whole of a value that was too large for `get_thread`."""
        graph, stored_id = self._find(name, thread_id)
        now, messages = await _read(graph, stored_id)
        return await _reply(lambda: {"value": shown(whole_part(now, messages, part))})

    async def history(self, name: str, thread_id: str) -> Response:
        """The steps and stops of the root graph, oldest first, without their states."""
        graph, stored_id = self._find(name, thread_id)
        past = await graph.app.threads.history(stored_id)
        steps = [
            {"at": at, "status": step.status, "next": step.next, "asks": _asks(step)}
            for at, step in enumerate(past)
        ]
        return reply({"steps": steps})

    async def step(self, name: str, thread_id: str, at: int) -> Response:
        """The fields of the state at one step."""
        editor, _ = await self._editor(name, thread_id, at)
        return await _reply(lambda: {"fields": editor.shown_fields()})

    async def field(self, name: str, thread_id: str, at: int, field: str) -> Response:
        """One of those fields as JSON text, if that holds all of it."""
        editor, _ = await self._editor(name, thread_id, at)
        return await _reply(lambda: {"text": editor.text_of(field)})

    async def fork(self, request: Request, name: str, thread_id: str) -> Response:
        """Copy the thread up to a step, with the edited fields replaced. This runs nothing."""
        body = await read_body(request, _Fork)
        editor, step = await self._editor(name, thread_id, body.at)
        values = await anyio.to_thread.run_sync(editor.parse, body.edits)
        copy_id = new_thread_id()
        graph, target = self._find(name, copy_id)
        check, origin = partial(editor.check_kept, values), {"forked_from": thread_id}
        try:
            await fork_with_state(graph.app, step, target, values, check, origin)
        except (BadEdit, RunError):
            raise
        except Exception as error:  # The state's own class has refused the values.
            raise BadEdit(problems_in(error)) from None
        return reply({"thread_id": copy_id})

    def _find(self, name: str, thread_id: str) -> tuple[ServedGraph, str]:
        return self._debugger.served(name), self._debugger.stored_id(name, thread_id)

    async def _editor(self, name: str, thread_id: str, at: int) -> tuple[StateEditor, Snapshot]:
        graph, stored_id = self._find(name, thread_id)
        past = await graph.app.threads.history(stored_id)
        if not 0 <= at < len(past):
            raise BadEdit.of([], f"There is no step {at}: the history has {len(past)}, from 0.")
        return await anyio.to_thread.run_sync(StateEditor, graph.app, past[at]), past[at]


def _asks(step: Snapshot) -> bool:
    return any(interrupt.takes_answer for interrupt in step.interrupts)


def _listed(owner: Owner, info: ThreadInfo) -> dict[str, Any]:
    metadata = owner.shown_metadata(info.metadata)
    return {
        "id": owner.shown_id(info.id),
        "status": info.status,
        "metadata": {key: str(part) for key, part in metadata.items()},
        "updated_at": info.updated_at.isoformat(),
    }


def _mentions(thread: dict[str, Any], wanted: str) -> bool:
    return any(wanted in text.casefold() for text in [thread["id"], *thread["metadata"].values()])
