"""AG-UI, the protocol of agent front ends, at `POST /graphs/{name}/ag-ui`."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from fastapi import FastAPI, Request, Response

from ..components import Message, Reply
from ..compose import Interrupt, Snapshot
from .access import user_of
from .ag_ui_events import Transcript
from .ag_ui_turns import Turn, turn_for, up_to_question
from .conversation import Answer, gives_text, takes
from .errors import refusal_for, refusing
from .events import Paused
from .graphs import ServedGraph, to_json
from .inputs import bad_input, read_body
from .openapi import DATA_EVENTS
from .owners import Owner
from .runs import Run, Runs, event_stream

_ENCODER = EventEncoder()
_EVENTS = {
    "description": "AG-UI events, from RUN_STARTED to RUN_FINISHED or RUN_ERROR.",
    "content": DATA_EVENTS,
}
_BODY = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {
                "title": "RunAgentInput",
                "description": "As AG-UI defines it. Its state, tools and context are ignored.",
                "type": "object",
                "required": ["threadId", "runId", "messages"],
                "properties": {
                    "threadId": {"type": "string"},
                    "runId": {"type": "string"},
                    "messages": {"type": "array", "items": {"type": "object"}},
                    "resume": {"type": "array", "items": {"type": "object"}},
                },
            }
        }
    },
}


def add_routes(api: FastAPI, graphs: Mapping[str, ServedGraph], runs: Runs) -> None:
    """Add each graph's AG-UI route. The OpenAPI document has those that can be used."""
    for graph in graphs.values():
        _add_route(api, graph, runs)


def _add_route(api: FastAPI, graph: ServedGraph, runs: Runs) -> None:
    is_usable = takes(graph) is not None

    @api.post(
        f"/graphs/{graph.name}/ag-ui",
        operation_id=f"{graph.name}_ag_ui",
        tags=[graph.name],
        include_in_schema=is_usable,
        response_class=Response,
        responses={200: _EVENTS},
        openapi_extra={"requestBody": _BODY},
    )
    async def ag_ui(request: Request) -> Response:
        """Take one turn of a conversation with an AG-UI front end."""
        if not is_usable:
            problem = f"graph {graph.name!r} takes neither messages nor text, as AG-UI needs"
            raise bad_input(f"{problem}; use /graphs/{graph.name}/stream")
        body = await read_body(request, ui.RunAgentInput)
        with refusing(body.thread_id):
            return await _Exchange(graph, request, body).respond(runs)


class _Exchange:
    """One request, and the events that answer it."""

    def __init__(self, graph: ServedGraph, request: Request, body: ui.RunAgentInput) -> None:
        self._graph, self._request, self._body = graph, request, body
        self._ids: dict[str, Any] = {"thread_id": body.thread_id, "run_id": body.run_id}
        self._stored_id = None
        if graph.is_stored:
            self._stored_id = Owner(graph, user_of(request)).stored_id(body.thread_id, "threadId")

    async def respond(self, runs: Runs) -> Response:
        thread = await self._thread()
        turn = turn_for(self._graph, self._body, thread)
        if thread and turn.abandons:
            await self._graph.app.threads.abandon(thread.thread_id)
            thread = await self._thread()
        if turn.call:
            run = await runs.start(self._request, self._graph, turn.call)
            return event_stream(run, self._lines(run, turn))
        outcome = ui.RunFinishedCancelledOutcome() if turn.abandons else None
        ending = ui.RunFinishedEvent(**self._ids, outcome=outcome)
        if thread and thread.status == "paused":
            ending = self._paused(thread.interrupts, Transcript(self._body.messages))
        events = [ui.RunStartedEvent(**self._ids), *_state(thread), ending]
        return Response(b"".join(map(_encoded, events)), media_type=_ENCODER.get_content_type())

    async def _thread(self) -> Snapshot | None:
        return await self._graph.find_thread(self._stored_id) if self._stored_id else None

    async def _lines(self, run: Run, turn: Turn) -> AsyncIterator[bytes]:
        yield _encoded(ui.RunStartedEvent(**self._ids))
        history = self._body.messages
        if turn.starts_over and 0 < len(kept := up_to_question(history)) < len(history):
            history = kept
            yield _encoded(ui.MessagesSnapshotEvent(messages=history))
        transcript = Transcript(history)
        try:
            async for event in self._events(run, transcript):
                yield _encoded(event)
        except Exception as error:  # A run's own error comes here too.
            refusal = refusal_for(error, run.thread_id)
            failure = ui.RunErrorEvent(code=refusal.code, message=refusal.message)
            yield b"".join(map(_encoded, [*transcript.end_text(), failure]))

    async def _events(self, run: Run, transcript: Transcript) -> AsyncIterator[ui.BaseEvent]:
        answer, is_all_text = Answer(self._graph), gives_text(self._graph)
        async for happened in run.events():
            value, events = happened.value, list[ui.BaseEvent]()
            if happened.kind == "error":
                raise value
            if happened.kind in ("emitted", "dropped"):
                yield ui.CustomEvent(name=happened.kind, value=json.loads(happened.data))
            elif happened.kind != "chunk":
                thread = await self._thread()
                if isinstance(value, Paused):
                    events += [*transcript.end_message(), *_state(thread)]
                    events.append(self._paused(value.interrupts, transcript))
                else:
                    list(answer.end())  # It raises if the answer was broken off.
                    ending = ui.RunFinishedEvent(**self._ids, result=to_json(value.output))
                    events += [*transcript.end_message(), *_state(thread, value.output), ending]
            elif is_all_text or isinstance(value, str | Message | Reply):
                list(answer.text_of(value))
                for message in answer.messages_of(value):
                    events += transcript.add(message)
            for event in events:
                yield event

    def _paused(
        self, interrupts: Sequence[Interrupt], transcript: Transcript
    ) -> ui.RunFinishedEvent:
        # The protocol allows no pause without an interrupt.
        questions = [*map(transcript.question, interrupts)]
        questions = questions or [ui.Interrupt(id="paused", reason="paused")]
        outcome = ui.RunFinishedInterruptOutcome(interrupts=questions)
        return ui.RunFinishedEvent(**self._ids, outcome=outcome)


def _state(thread: Snapshot | None, output: object = None) -> Iterator[ui.BaseEvent]:
    """The thread's state, or else an output that is a record, without the conversation."""
    state = thread.state if thread else None
    if state is None and not isinstance(output, Message | Reply):
        state = output
    if isinstance(shown := to_json(state, lenient=True), dict):
        shown.pop("messages", None)
        yield ui.StateSnapshotEvent(snapshot=shown)


def _encoded(event: ui.BaseEvent) -> bytes:
    return _ENCODER.encode(event).encode()
