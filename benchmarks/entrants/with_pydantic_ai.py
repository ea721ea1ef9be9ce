"""Pydantic AI, which enters the agents' rows. It comes with no store for SQLite.

The model is a class of our own, as `FunctionModel` spends time on guessing the number of tokens.
"""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from openai import AsyncOpenAI
from pydantic_ai import Agent, models
from pydantic_ai.messages import (
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import script
from openai_server import MODEL


@dataclass
class Response(models.StreamedResponse):
    messages: list
    tokens: int

    model_name = MODEL
    provider_name = provider_url = None
    timestamp = datetime.now(UTC)

    async def _get_event_iterator(self):
        last, parts = self.messages[-1].parts[-1], self._parts_manager
        if isinstance(last, ToolReturnPart):
            for word in script.words(last.content, self.tokens):
                for event in parts.handle_text_delta(vendor_part_id=0, content=word):
                    yield event
        else:
            yield parts.handle_tool_call_part(
                vendor_part_id=0,
                tool_name=script.TOOL,
                args=json.dumps({"topic": script.topic(last.content, len(self.messages))}),
                tool_call_id=script.call_id(last.content),
            )


class Model(models.Model):
    model_name = system = MODEL

    def __init__(self, tokens):
        super().__init__()
        self.tokens = tokens

    async def request(self, messages, model_settings, model_request_parameters):
        raise NotImplementedError("every workload streams")

    @asynccontextmanager
    async def request_stream(
        self, messages, model_settings, model_request_parameters, run_context=None
    ):
        yield Response(model_request_parameters, messages, self.tokens)


def messages(pairs):
    return [
        ModelRequest([UserPromptPart(text)]) if role == "user" else ModelResponse([TextPart(text)])
        for role, text in pairs
    ]


def start(method, messages):
    return method(messages[-1].parts[0].content, message_history=messages[:-1], infer_name=False)


async def stream_text(app, messages):
    async with start(app.run_stream, messages) as run:
        async for text in run.stream_text(delta=True, debounce_by=None):
            yield text


async def iterate(app, messages):
    async with start(app.iter, messages) as run:
        async for node in run:
            if not Agent.is_model_request_node(node):
                continue
            async with node.stream(run.ctx) as events:
                async for event in events:
                    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                        yield event.delta.content_delta
                    elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                        yield event.part.content


WAYS = {"run_stream": stream_text, "iter": iterate}


def agent(tokens):
    app = Agent(Model(tokens), tools=[script.look_up])
    return {name: partial(way, app) for name, way in WAYS.items()}


def openai_agent():
    @asynccontextmanager
    async def connect(way, url):
        async with AsyncOpenAI(base_url=url, api_key="none") as client:
            model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
            yield partial(way, Agent(model, tools=[script.look_up]))

    return {name: partial(connect, way) for name, way in WAYS.items()}
