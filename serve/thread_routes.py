"""The routes under `/graphs/{name}/threads`, which show a user their own part of `app.threads`.

A snapshot's `error` and a thread's events hold the text of exceptions, so no route reads them.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Union

import anyio
from fastapi import FastAPI, Header, Query, Request, Response
from pydantic import create_model

from ..compose import RunError, Snapshot, ThreadInfo
from .access import user_of
from .errors import Refusal, refusing
from .graphs import ServedGraph, interrupt_json, to_json
from .inputs import bad_input, read_body
from .owners import Owner, new_thread_id
from .runs import Runs
from .thread_models import (
    Fork,
    Forked,
    History,
    ListedThread,
    PastMoment,
    Status,
    Stopping,
    Thread,
    ThreadList,
)

MAX_PAGE = 1000

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]

_FORK_BODY = {"content": {"application/json": {"schema": Fork.model_json_schema()}}}


def add_routes(api: FastAPI, graphs: Mapping[str, ServedGraph], runs: Runs) -> None:
    """Add each graph's thread routes."""
    for graph in graphs.values():
        routes = _ThreadRoutes(graph, runs)
        threads = f"/graphs/{graph.name}/threads"
        thread = threads + "/{thread_id}"
        table: list[tuple[str, str, Any, dict[str, Any]]] = [
            ("GET", threads, routes.list_threads, {}),
            (
                "GET",
                thread,
                routes.get_thread,
                {"responses": {200: {"model": _typed_thread(graph)}}},
            ),
            ("DELETE", thread, routes.delete_thread, {"status_code": 204}),
            ("GET", f"{thread}/history", routes.history, {}),
            ("POST", f"{thread}/fork", routes.fork, {"openapi_extra": {"requestBody": _FORK_BODY}}),
            ("POST", f"{thread}/cancel", routes.cancel, {}),
            ("POST", f"{thread}/pause", routes.pause, {}),
            ("GET", f"{thread}/stream", routes.follow, {}),
        ]
        for method, path, endpoint, settings in table:
            api.add_api_route(
                path,
                endpoint,
                methods=[method],
                operation_id=f"{graph.name}_{endpoint.__name__}",
                tags=[graph.name],
                # A detached run can be followed even if its graph has no store.
                include_in_schema=graph.is_stored or endpoint == routes.follow,
                **settings,
            )


def _typed_thread(graph: ServedGraph) -> type[Thread]:
    """The reply as the document gives it. A state may lack any field, so it has no schema."""
    output: Any = Union[graph.output_type, None]  # noqa: UP007  # The type may itself be None.
    return create_model(f"{graph.name}.Thread", __base__=Thread, output=(output, ...))


class _ThreadRoutes:
    """The endpoints of one graph. Their docstrings are in the OpenAPI document."""

    def __init__(self, graph: ServedGraph, runs: Runs) -> None:
        self._graph = graph
        self._runs = runs

    async def list_threads(
        self,
        request: Request,
        status: Status | None = None,
        limit: Limit = 100,
        after: str | None = None,
    ) -> ThreadList:
        """List the caller's threads, newest created first."""
        owner, found = self._owner(request), list[ThreadInfo]()
        cursor = None if after is None else owner.stored_id(after, "after")
        with refusing(after):
            while len(found) <= limit:
                page = await self._graph.app.threads.search(
                    owner.stored_metadata(), status, limit=limit + 1, after=cursor
                )
                # A copy that the program made with `threads.fork` has the mark, but any id.
                found += [info for info in page if owner.owns(info.id)]
                if len(page) <= limit:
                    break
                cursor = page[-1].id
        listed = [ListedThread(**_listed(owner, info.id, info)) for info in found[:limit]]
        return ThreadList(threads=listed, has_more=len(found) > limit)

    async def get_thread(self, request: Request, thread_id: str) -> Thread:
        """Give a thread's status, state and open questions."""
        owner = self._owner(request)
        with refusing(thread_id):
            now = await self._snapshot(owner.stored_id(thread_id))
            moment = await anyio.to_thread.run_sync(_moment, now)
            return Thread(**_listed(owner, now.thread_id, now) | moment)

    async def delete_thread(self, request: Request, thread_id: str) -> None:
        """Remove a thread with its history. One that is running is refused."""
        stored_id = self._owner(request).stored_id(thread_id)
        with refusing(thread_id):
            try:
                await self._snapshot(stored_id)
            except RunError as error:
                if error.code != "CORRUPT_CHECKPOINT":  # A damaged thread can still be deleted.
                    raise
            await self._graph.app.threads.delete(stored_id)
        self._runs.forget(request, self._graph, thread_id)

    async def history(
        self,
        request: Request,
        thread_id: str,
        limit: Limit = 100,
        after: Annotated[int | None, Query(ge=0)] = None,
    ) -> History:
        """Give the thread before each step and at each stop, oldest first."""
        stored_id = self._owner(request).stored_id(thread_id)
        start = 0 if after is None else after + 1
        with refusing(thread_id):
            past = await self._graph.app.threads.history(stored_id)

            def decode_page() -> list[PastMoment]:
                page = enumerate(past[start : start + limit], start)
                return [PastMoment(index=index, **_moment(snapshot)) for index, snapshot in page]

            moments = await anyio.to_thread.run_sync(decode_page)
        return History(history=moments, has_more=start + limit < len(past))

    async def fork(self, request: Request, thread_id: str) -> Forked:
        """Copy a thread, whole or up to an item of its history."""
        owner = self._owner(request)
        body = await read_body(request, Fork) if await request.body() else Fork()
        copy_id = new_thread_id() if body.to is None else body.to
        source, target = owner.stored_id(thread_id), owner.stored_id(copy_id, "to")
        with refusing(thread_id):
            await self._snapshot(source)
            at = None if body.at is None else await self._past_snapshot(source, body.at)
            try:
                await self._graph.app.threads.fork(source, at=at, to=target)
            except RunError as error:
                if error.code not in ("BAD_OPTION", "THREAD_BUSY"):
                    raise
                if error.code == "THREAD_BUSY" or await self._graph.find_thread(target):
                    problem = f"to: thread {copy_id!r} exists; fork to another id"
                    raise Refusal(409, "THREAD_EXISTS", problem) from None
                problem = f"thread {thread_id!r} waits inside a remote graph, or was just deleted"
                hint = "fork from an earlier item of its history, with at"
                raise Refusal(409, "CANNOT_FORK", f"{problem}; {hint}") from None
        return Forked(thread_id=copy_id)

    async def cancel(self, request: Request, thread_id: str) -> Stopping:
        """Ask the thread's run to stop at once, on any server. This does not wait for it."""
        stored_id = self._owner(request).stored_id(thread_id)
        with refusing(thread_id):
            await self._snapshot(stored_id)
            return Stopping(requested=await self._graph.app.threads.cancel(stored_id))

    async def pause(self, request: Request, thread_id: str) -> Stopping:
        """Ask the thread's run to start no more nodes, on any server. This does not wait for it."""
        stored_id = self._owner(request).stored_id(thread_id)
        with refusing(thread_id):
            await self._snapshot(stored_id)
            return Stopping(requested=await self._graph.app.threads.pause(stored_id))

    async def follow(
        self,
        request: Request,
        thread_id: str,
        last_event_id: Annotated[str | None, Header()] = None,
    ) -> Response:
        """Stream the events of the thread's run that come after `Last-Event-ID`."""
        return await self._runs.follow(request, self._graph, thread_id, last_event_id)

    def _owner(self, request: Request) -> Owner:
        if not self._graph.is_stored:
            problem = f"graph {self._graph.name!r} keeps no threads"
            raise Refusal(404, "NO_THREADS", f"{problem}; compile it with a checkpointer")
        return Owner(self._graph, user_of(request))

    async def _snapshot(self, stored_id: str) -> Snapshot:
        """Return the thread, or raise if it is unknown or another graph began it."""
        now = await self._graph.app.threads.get(stored_id)
        _ = now.metadata  # `get` itself refuses no graph.
        return now

    async def _past_snapshot(self, stored_id: str, index: int) -> Snapshot:
        past = await self._graph.app.threads.history(stored_id)
        if not -len(past) <= index < len(past):
            raise bad_input(f"at: the history has {len(past)} items, and the first has index 0")
        return past[index]


def _listed(owner: Owner, stored_id: str, thread: Snapshot | ThreadInfo) -> dict[str, Any]:
    return {
        "id": owner.shown_id(stored_id),
        "status": thread.status,
        "metadata": to_json(owner.shown_metadata(thread.metadata), lenient=True) or {},
        "created_at": thread.created_at,
        "updated_at": thread.updated_at,
    }


def _moment(snapshot: Snapshot) -> dict[str, Any]:
    """Decode a snapshot, which for a large state takes too long for the event loop."""
    return {
        "status": snapshot.status,
        "state": to_json(snapshot.state, lenient=True),
        "interrupts": [interrupt_json(interrupt) for interrupt in snapshot.interrupts],
        "next": [*snapshot.next],
        "output": to_json(snapshot.output, lenient=True),
        "updated_at": snapshot.updated_at,
    }
