"""Graphs as chat models, in OpenAI's Chat Completions protocol."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any
from uuid import uuid4

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

from ..components import Message
from . import sse
from .conversation import Answer, as_input, gives_text, takes
from .errors import Refusal, refusal_for, thread_header
from .events import Paused
from .execution import Call
from .graphs import ServedGraph
from .inputs import bad_input, read_body
from .openai_models import (
    ChatAnswer,
    ChatChoice,
    ChatCompletion,
    ChatModelCard,
    ChatModelList,
    ChatRequest,
    ChatUsage,
)
from .openapi import DATA_EVENTS
from .runs import Run, Runs, event_stream
from .usage import UsageHook

_REQUEST_BODY = {
    "required": True,
    "content": {"application/json": {"schema": ChatRequest.model_json_schema()}},
}
_REPLY = {
    "model": ChatCompletion,
    "description": "The answer. With `stream`, its chunks, and then [DONE] or an error.",
    "content": DATA_EVENTS,
}


def add_routes(api: FastAPI, graphs: Mapping[str, ServedGraph], runs: Runs) -> None:
    """Add `/v1/models` and `/v1/chat/completions`, for the graphs that can hold a conversation."""
    started = int(time.time())
    cards = {
        name: ChatModelCard(id=name, object="model", created=started, owned_by="edgewise")
        for name, graph in graphs.items()
        if takes(graph) and gives_text(graph)
    }

    @api.get("/v1/models", operation_id="openai_models", tags=["OpenAI"])
    async def list_models() -> ChatModelList:
        return ChatModelList(object="list", data=list(cards.values()))

    @api.get("/v1/models/{model}", operation_id="openai_model", tags=["OpenAI"])
    async def get_model(model: str) -> ChatModelCard:
        if model not in cards:
            problem = f"no graph named {model!a:.140} takes messages or text and gives text"
            raise Refusal(404, "NOT_FOUND", f"model: {problem}; GET /v1/models lists those that do")
        return cards[model]

    @api.post(
        "/v1/chat/completions",
        operation_id="openai_chat",
        tags=["OpenAI"],
        responses={200: _REPLY},
        openapi_extra={"requestBody": _REQUEST_BODY},
    )
    async def complete_chat(request: Request) -> Response:
        try:
            body = await read_body(request, ChatRequest)
            card = await get_model(body.model)
            completion = _Completion(graphs[card.id], body)
            reply = completion.streamed if body.stream else completion.whole
            return await reply(request, runs)
        except Exception as error:
            return _error_reply(refusal_for(error))


class _Completion:
    """One request, and the run that answers it."""

    def __init__(self, graph: ServedGraph, body: ChatRequest) -> None:
        try:
            messages = Message.from_openai(body.messages)
        except ValueError as error:
            raise bad_input(f"messages: {error!s:.500}") from None
        self._graph = graph
        self._call = Call(as_input(graph, messages), discard=True)
        self._answer = Answer(graph, messages)
        self._tokens = UsageHook()
        self._streams_usage = bool((body.stream_options or {}).get("include_usage"))
        self._head: dict[str, Any] = {
            "id": f"chatcmpl-{uuid4().hex}",
            "created": int(time.time()),
            "model": graph.name,
        }

    async def whole(self, request: Request, runs: Runs) -> Response:
        outcome = await runs.invoke(request, self._graph, self._call, hooks=[self._tokens])
        if isinstance(outcome, Paused):
            raise self._paused(outcome)
        text = "".join([*self._answer.text_of(outcome.output), *self._answer.end()])
        message = ChatAnswer(role="assistant", content=text)
        choice = ChatChoice(index=0, message=message, finish_reason=self._answer.finish_reason)
        reply = ChatCompletion(
            **self._head, object="chat.completion", choices=[choice], usage=self._usage()
        )
        return JSONResponse(reply.model_dump())

    async def streamed(self, request: Request, runs: Runs) -> Response:
        """Hold the reply back until the first text, so that an error before it has its status.

        Only so long, because a proxy drops a request that gets no pings.
        """
        run = await runs.start(request, self._graph, self._call, hooks=[self._tokens])
        pieces = self._pieces(run)
        first = asyncio.ensure_future(anext(pieces, ""))
        left = asyncio.ensure_future(sse.disconnection(request.receive))
        try:
            await asyncio.wait(
                [first, left], timeout=sse.PING_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        except asyncio.CancelledError:
            first.cancel()
            run.leave()
            raise
        finally:
            left.cancel()
        if first.done() and isinstance(refusal := first.result(), Refusal):
            run.leave()
            raise refusal
        return event_stream(run, self._lines(first, pieces))

    async def _pieces(self, run: Run) -> AsyncIterator[str | Refusal]:
        """The text of the answer, and then the error that ended it, if any."""
        try:
            async for event in run.events():
                if event.kind == "chunk":
                    for piece in self._answer.text_of(event.value):
                        yield piece
                elif event.kind == "finished":
                    for piece in self._answer.end():
                        yield piece
                elif event.kind == "paused":
                    yield self._paused(event.value)
                elif event.kind == "error":
                    yield event.value
        except Exception as error:
            yield refusal_for(error)

    async def _lines(
        self, first: asyncio.Future[str | Refusal], rest: AsyncIterator[str | Refusal]
    ) -> AsyncIterator[bytes]:
        # The SDK joins the roles of all deltas, so only the first has one.
        yield self._delta({"role": "assistant", "content": ""})
        piece: str | Refusal | None = await first
        while isinstance(piece, str):
            yield self._delta({"content": piece})
            piece = await anext(rest, None)
        if piece is not None:
            yield _line(_error_body(piece))
            return
        yield self._delta({}, self._answer.finish_reason)
        if self._streams_usage and (usage := self._usage()):
            yield self._chunk(choices=[], usage=usage.model_dump())
        yield b"data: [DONE]\n\n"

    def _delta(self, delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: object) -> bytes:
        return _line({**self._head, "object": "chat.completion.chunk", **fields})

    def _usage(self) -> ChatUsage | None:
        return ChatUsage.of(self._tokens.total) if self._tokens.total else None

    def _paused(self, outcome: Paused) -> Refusal:
        problem = f"the run has paused on thread {outcome.thread_id!r}"
        hint = f"resume it with POST /graphs/{self._graph.name}/invoke"
        return Refusal(409, "THREAD_PAUSED", f"{problem}; {hint}", outcome.thread_id)


def _line(data: object) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


def _error_body(refusal: Refusal) -> dict[str, dict[str, str]]:
    body = refusal.body()
    if refusal.thread_id is not None:
        body["error"]["thread_id"] = refusal.thread_id
    return body


def _error_reply(refusal: Refusal) -> Response:
    headers = thread_header(refusal.thread_id)
    # The SDK repeats a 409 or a 5xx, which would run the tools again. After a 429 nothing has run.
    if refusal.status != 429:
        headers["x-should-retry"] = "false"
    return JSONResponse(_error_body(refusal), refusal.status, headers)
