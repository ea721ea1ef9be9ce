"""`remote`: a `Runnable` that hands its runs to the workers, and waits for them."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from temporalio.client import Client

from ..compose import START, Context, Interrupted, Resume, RunError, Runnable, Snapshot
from ..compose.build.functions import only
from ..compose.durable.journal import Journal
from ..compose.durable.storage import Run, Storage
from ..compose.durable.story import Record, Story
from ..compose.durable.thread import Thread, check_thread_id
from ..compose.errors import note
from ..compose.plan.model import Arguments, Call, declared_types
from ..compose.plan.sources import Adapted, Ref
from ..compose.runtime.context import Turn
from ..compose.runtime.pipe import Pipe
from .queue import Queue
from .tickets import Answers, Tickets, busy, open_ticket
from .workflow import QUEUE, Order

I = TypeVar("I")
O = TypeVar("O")


class RemoteError(RunError):
    """A node raised on a worker. `type_name` and `message` are those of its exception."""

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__("NODE_FAILED", f"{type_name}: {message}")
        self.type_name = type_name
        self.message = message


def remote(
    client: Client, app: Runnable[I, O], *, name: str | None = None, queue: str = QUEUE
) -> Runnable[I, O]:
    """A `Runnable` of `app`'s types, that runs on the workers which serve it as `name`.

    `name` is by default `app.name`. `app` is the same graph as theirs, on the same store; none of
    its nodes runs here. The output comes as one chunk. Cancelling a call cancels its run.
    """
    tickets = Tickets(app)
    caller = _Caller(Queue(client, queue), tickets, name or app.name)
    made = Runnable[I, O](caller.invoke, name=caller.name)
    node, inner = made._node, app._node
    # Fields are stored as a mapping, which the worker then binds to the parameters.
    intake = replace(inner.intake, how="dict") if inner.intake.how == "parameters" else inner.intake
    intake = replace(intake, parameters={}) if intake.how == "whole" else intake
    node.body = only(
        Call(caller.invoke, "coroutine", intake, inner.output, False, False, "value", "ctx")
    )
    node.output, node.types = inner.output, tuple(declared_types(inner))
    assert node.reading and inner.reading
    node.reading.rewrite(Adapted(Ref(START), partial(_checked, inner.reading.get)))
    made._storage = _Passing(tickets.storage.store, inner)
    return made


def _checked(check: Any, value: Any) -> Any:
    if not isinstance(value, Resume):
        check({START: value})
    return value


class _Passing(Storage):
    """Gives `threads`, and lets a `Resume` through to the node. The workers keep the run."""

    async def run(self, turn: Turn, run: Run, given: Any, chunks: bool, out: Pipe | None) -> Any:
        if turn.state:
            raise RunError("BAD_OPTION", "state= does not travel; put it in the input")
        return await run(given, chunks and not isinstance(given, Resume))


class _Caller:
    def __init__(self, queue: Queue, tickets: Tickets, name: str) -> None:
        self.queue, self.tickets, self.name = queue, tickets, name

    async def invoke(self, value: Any, ctx: Context) -> Any:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise RunError("BAD_OPTION", "Temporal's client needs asyncio, not trio") from None
        turn, options = ctx._turn, ctx.options(object)
        value = dict(value) if type(value) is Arguments else value
        named = None if turn.parent else ctx.thread_id
        if turn.run.journal:
            thread_id = ctx.key
            story = await self.inside(turn, turn.run.journal, thread_id, value, options)
        elif named is not None:
            thread_id = check_thread_id(named)
            story = await self.run(thread_id, value, options, await self.tickets.latest(thread_id))
        elif isinstance(value, Resume):
            raise RunError("UNKNOWN_THREAD", "Resume needs the thread_id= of the paused run")
        else:
            thread_id = os.urandom(12).hex()
            story = await self.run(thread_id, value, options, Story())
        storage = self.tickets.storage
        if story.end and "message" in story.end:
            raise _failure(turn, story.end, thread_id)
        if story.status == "paused":
            raise Interrupted(thread_id, storage.interrupts(story, {}))
        output = Snapshot(storage, thread_id, story, "finished").output
        if named is None:
            async with Thread(storage.store, thread_id, load=False) as thread:
                await thread.delete()
        return output

    async def inside(
        self, turn: Turn, journal: Journal, thread_id: str, value: Any, options: Sequence[object]
    ) -> Story:
        """As a node of a stored run: a rerun finds its thread again, and its questions go up."""
        story = await self.tickets.latest(thread_id)
        if story.status in (None, "failed"):
            story = await self.run(thread_id, Resume() if story.run else value, options, story)
        refusal = None
        while story.status == "paused":
            asked = self.tickets.storage.interrupts(story, {})
            answers = journal.relay(turn, story.open, [each.payload for each in asked], refusal)
            story = await self.run(thread_id, Answers(answers), options, story)
            refusal = (story.end or {}).get("message")
        return story

    async def run(self, thread_id: str, given: Any, options: Sequence[object], now: Story) -> Story:
        """Have the run taken to its next pause or its end, and give the thread as it is then."""
        ticket = earlier = open_ticket(now)
        if earlier and await self.queue.is_running(earlier):
            if not (isinstance(given, Resume) and given == Resume()):
                raise busy(thread_id)
        else:
            ticket = await self.tickets.post(thread_id, given, options, earlier)
        assert ticket
        try:
            order = Order(self.name, self.tickets.fingerprint, thread_id, ticket)
            refusal = await self.queue.start(order) if ticket != earlier else []
            refusal = refusal or await self.queue.wait(order)
        except RunError as error:  # the ticket stays open, as the run may well be going on
            raise RunError(error.code, f"{error.args[1]}. {_going_on(thread_id)}") from None
        except asyncio.CancelledError:
            await self.queue.cancel(ticket)
            await self.tickets.close(thread_id, ticket)
            raise
        story = await self.tickets.outcome(thread_id, ticket)
        if story and story.end and _is_a_workers(story.end):
            return story
        await self.tickets.close(thread_id, ticket)
        code, problem = refusal or ("RUN_STOPPED", "the run was stopped from elsewhere")
        raise RunError(code, f"{problem}. {_going_on(thread_id)}")


def _is_a_workers(end: Record) -> bool:
    return "message" in end or (end["status"] != "failed" and not end.get("abandoned"))


def _going_on(thread_id: str) -> str:
    return f"The run is kept: go on with invoke(Resume(), thread_id={thread_id!r:.80})"


def _failure(turn: Turn, end: Record, thread_id: str) -> RunError:
    message = end["message"]
    error = RunError(end["code"], message) if "code" in end else RemoteError(end["error"], message)
    if end["status"] == "failed" and not turn.parent:
        note(error, _going_on(thread_id))
    for name in end["path"]:
        turn = Turn(turn.run, turn, name, 1, None)
    turn.blame(error)
    return error
