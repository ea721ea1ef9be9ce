"""Serve a graph over HTTP, token by token, as server-sent events (needs fastapi and uvicorn).

    python examples/service.py
    python examples/service.py --model NAME --base-url http://localhost:8080/v1
    curl -N localhost:8000/chat -H 'Content-Type: application/json' -d '{"question": "Hello"}'

Each `token` event holds a JSON string, and the last event is `done` or `error`. A client that
leaves cancels its run, which closes the model's stream. Without a model, a script echoes.
"""

import argparse
import json
import logging
import sys
from collections.abc import AsyncIterator
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from edgewise.components import ChatModel, ChatTemplate, OpenAIChat, ScriptedChat, text
from edgewise.compose import Chain, EdgewiseError, Runnable

PROMPT = ChatTemplate(("system", "Be brief."), ("user", "{question}"))


class Ask(BaseModel):
    question: str = Field(min_length=1, max_length=10_000)


def build(model: ChatModel) -> Chain[Ask, str]:
    return Chain[Ask](name="chat").then(PROMPT).then(model, name="model").then(text)


async def as_events(tokens: AsyncIterator[str]) -> AsyncIterator[str]:
    def event(name: str, data: object) -> str:
        return f"event: {name}\ndata: {json.dumps(data)}\n\n"  # JSON keeps a line break in place

    try:
        async for token in tokens:
            yield event("token", token)
    except EdgewiseError:
        # The status went out long ago, and the cause names a server that is not public.
        logging.exception("a run failed")
        yield event("error", "The answer broke off. Please try again.")
    else:
        yield event("done", True)


def service(app: Runnable[Ask, str]) -> FastAPI:
    async def run(ask: Ask) -> AsyncIterator[AsyncIterator[str]]:
        # FastAPI may drop a response's generator unclosed, but it always ends a dependency.
        async with app.stream(ask) as tokens:
            yield tokens

    async def chat(tokens: Annotated[AsyncIterator[str], Depends(run)]) -> StreamingResponse:
        headers = {"Cache-Control": "no-cache"}
        return StreamingResponse(as_events(tokens), media_type="text/event-stream", headers=headers)

    api = FastAPI(title="edgewise chat")
    api.add_api_route("/chat", chat, methods=["POST"])
    return api


def main() -> None:
    parser = argparse.ArgumentParser(description="Stream a model's answers as server-sent events.")
    parser.add_argument("--model", help="the chat model that answers")
    parser.add_argument("--base-url", help="its OpenAI-compatible server, if not OpenAI's own")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    if args.base_url and not args.model:
        parser.error("--base-url needs --model")
    model: ChatModel = ScriptedChat(lambda messages: f"You said: {messages[-1].text}")
    if args.model:
        model = OpenAIChat(args.model, base_url=args.base_url)
    uvicorn.run(service(build(model).compile()), host="127.0.0.1", port=args.port)


if __name__ == "__main__":
    try:
        main()
    except EdgewiseError as error:
        sys.exit(f"error: {error}")
