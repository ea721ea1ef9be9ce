"""The routes that give a thread's timeline, and the values of one turn."""

import anyio
from fastapi import FastAPI, Response

from .graphs import Debugger
from .problems import reply
from .trace_details import details
from .trace_timeline import Trace


def add_routes(api: FastAPI, debugger: Debugger) -> None:
    """Add the routes `events` and `turns` of a thread."""
    thread = "/dev/graphs/{name}/threads/{thread_id}"

    async def trace_of(name: str, thread_id: str) -> Trace:
        if debugger.loaded(name).app is None:  # A save broke it while the page was polling.
            return Trace()
        return await debugger.traces.of(debugger.served(name), debugger.stored_id(name, thread_id))

    @api.get(thread + "/events")
    async def events(name: str, thread_id: str, after: int = 0, epoch: str = "") -> Response:
        trace = await trace_of(name, thread_id)
        return reply(trace.page(after if epoch == trace.epoch else 0))

    @api.get(thread + "/turns/{turn}")
    async def turn(name: str, thread_id: str, turn: int, epoch: str) -> Response:
        trace = await trace_of(name, thread_id)
        if epoch != trace.epoch or not 0 <= turn < len(trace.turns):
            return reply(None)
        return await anyio.to_thread.run_sync(lambda: reply(details(trace.turns[turn])))
