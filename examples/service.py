"""Serve a graph over HTTP, token by token (needs the extra `serve`).

    python examples/service.py
    curl -N localhost:8000/graphs/chat/stream --json '{"input": {"question": "Hello"}}'

A script echoes the question. For real answers, give `service` a model such as `OpenAIChat(name)`.
"""

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel, Field

from edgewise.components import ChatModel, ChatTemplate, ScriptedChat, text
from edgewise.compose import Chain
from edgewise.serve import create_app


class Ask(BaseModel):
    question: str = Field(min_length=1, max_length=10_000)


def service(model: ChatModel) -> FastAPI:
    prompt = ChatTemplate(("system", "Be brief."), ("user", "{question}"))
    return create_app({"chat": Chain[Ask]().then(prompt).then(model).then(text).compile()})


if __name__ == "__main__":
    uvicorn.run(service(ScriptedChat(lambda messages: f"You said: {messages[-1].text}")))
