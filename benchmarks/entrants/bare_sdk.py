"""The `openai` SDK in a loop written by hand. It is a yardstick, and not a peer."""

import json
from contextlib import asynccontextmanager
from functools import partial

from openai import AsyncOpenAI

import script
from openai_server import MODEL

PARAMETERS = {"type": "object", "properties": {"topic": {"type": "string"}}, "required": ["topic"]}
FUNCTION = {"name": script.TOOL, "description": script.look_up.__doc__, "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": FUNCTION}]


def messages(pairs):
    return [{"role": role, "content": text} for role, text in pairs]


async def spoken(client, messages):
    """The server sends each call in one piece, so this need not join them."""
    while True:
        calls = []
        async for chunk in await client.chat.completions.create(
            model=MODEL, messages=messages, tools=TOOLS, stream=True
        ):
            for choice in chunk.choices:
                calls += choice.delta.tool_calls or ()
                if choice.delta.content:
                    yield choice.delta.content
        if not calls:
            return
        made = [call.model_dump(exclude={"index"}) for call in calls]
        messages = [*messages, {"role": "assistant", "tool_calls": made}]
        for call in calls:
            result = await script.look_up(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def openai_agent():
    @asynccontextmanager
    async def connect(url):
        async with AsyncOpenAI(base_url=url, api_key="none") as client:
            yield partial(spoken, client)

    return connect
