"""LangGraph. Its nodes hand each other state and not chunks, so it has no stages of a stream.

Its agent is a graph built by hand, with a plain reducer and tool node. It sends each token
through a `StreamWriter`, which is quicker than `stream_mode="messages"`.
"""

import json
import operator
from contextlib import asynccontextmanager, closing
from functools import partial
from itertools import pairwise
from typing import Annotated, TypedDict

import aiosqlite
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, StreamWriter

import script
from entrants.with_lcel import Listener
from openai_server import MODEL
from parts import (
    SYNCED,
    Count,
    Notes,
    Tally,
    add_part,
    add_up,
    connect,
    count_on,
    count_on_blocking,
    fresh_count_on,
    names,
    tokens,
)

IMPORT = "from langgraph.graph import StateGraph"
CONFIG = {"recursion_limit": 1_000_000}


def line(nodes):
    graph = StateGraph(Count)
    for name, node in zip(names(len(nodes)), nodes, strict=True):
        graph.add_node(name, node)
    for source, target in pairwise([START, *names(len(nodes)), END]):
        graph.add_edge(source, target)
    return graph.compile()


async def final_count(app, **config):
    return (await app.ainvoke({"n": 0}, CONFIG | config))["n"]


def chain(size):
    return partial(final_count, line([count_on] * size))


def blocking_chain(size):
    app = line([count_on_blocking] * size)
    return lambda: app.invoke({"n": 0}, CONFIG)["n"]


def heard_chain(size, hear):
    return partial(final_count, line([count_on] * size), callbacks=[Listener(hear)])


def loop(size):
    async def lap(state):  # faster than a conditional edge
        n = state["n"] + 1
        return Command(update={"n": n}, goto="lap" if n < size else END)

    return partial(final_count, StateGraph(Count).add_node(lap).add_edge(START, "lap").compile())


def fan_out(size):
    graph = StateGraph(Tally).add_node("total", add_up)
    for name in names(size):
        graph.add_node(name, add_part).add_edge(START, name)
    return partial(final_count, graph.add_edge(names(size), "total").compile())


def nested(depth):
    async def app(state: Count, writer: StreamWriter):
        async for token in tokens(state["n"]):
            writer(token)

    for _ in range(depth):
        app = line([count_on, app])

    async def stream():
        async for _, token in app.astream({"n": 0}, stream_mode="custom", subgraphs=True):
            yield token

    return stream


def served(model):
    return partial(final_count, line([count_on, model.on_state, count_on]))


def extend(notes, writes):
    return [*notes, *(note for write in writes for note in write)]


class DeltaNotes(TypedDict):
    # With no snapshot within the run, this is the least that LangGraph can store.
    notes: Annotated[list[str], DeltaChannel(extend, snapshot_frequency=100_000)]


def durable(texts):
    def step(state):
        count = len(state["notes"])
        goto = "step" if count + 1 < len(texts) else END
        return Command(update={"notes": [texts[count]]}, goto=goto)

    def run(schema, path):
        graph = StateGraph(schema).add_node(step).add_edge(START, "step")
        config = CONFIG | {"configurable": {"thread_id": "t"}}
        with closing(connect(path)) as db:
            app = graph.compile(checkpointer=SqliteSaver(db))
            # By default it starts the next step before the last is written.
            return app.invoke({"notes": []}, config, durability="sync")["notes"]

    return {"reducer": partial(run, Notes), "DeltaChannel": partial(run, DeltaNotes)}


def build(size):
    return lambda: partial(final_count, line([fresh_count_on() for _ in range(size)]))


class Model(BaseChatModel):
    tokens: int

    @property
    def _llm_type(self):
        return MODEL

    def _generate(self, messages, stop=None, run_manager=None):
        raise NotImplementedError("every workload streams")

    def _stream(self, messages, stop=None, run_manager=None):
        last = messages[-1]
        if last.type == "tool":
            for word in script.words(last.content, self.tokens):
                yield ChatGenerationChunk(message=AIMessageChunk(word))
        else:
            arguments = json.dumps({"topic": script.topic(last.content, len(messages))})
            call = {"name": script.TOOL, "id": script.call_id(last.content), "args": arguments}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))

    async def _astream(self, messages, stop=None, run_manager=None):
        """Without this, each chunk would be fetched in a worker thread."""
        for chunk in self._stream(messages):
            yield chunk


class Chat(TypedDict):
    messages: Annotated[list, operator.add]


class DeltaChat(TypedDict):
    messages: Annotated[list, DeltaChannel(extend, snapshot_frequency=100_000)]


def messages(pairs):
    return [(HumanMessage if role == "user" else AIMessage)(text) for role, text in pairs]


def answered(chunks):
    answer = message_chunk_to_message(chunks[0] + chunks[1:])  # far quicker than one by one
    return Command(update={"messages": [answer]}, goto="tools" if answer.tool_calls else END)


def agent_graph(schema, ask, act):
    graph = StateGraph(schema).add_node("model", ask).add_node("tools", act)
    return graph.add_edge(START, "model").add_edge("tools", "model")


def stream_options(thread):
    stored = {"config": {"configurable": {"thread_id": thread}}, "durability": "sync"}
    return {"stream_mode": "custom", **(stored if thread else {})}


def async_agent(model, schema=Chat, saver=None):
    async def ask(state, writer: StreamWriter):
        chunks = []
        async for chunk in model.astream(state["messages"]):
            chunks.append(chunk)
            if chunk.content:
                writer(chunk.content)
        return answered(chunks)

    async def act(state):
        [call] = state["messages"][-1].tool_calls
        result = await script.look_up(**call["args"])
        return {"messages": [ToolMessage(result, tool_call_id=call["id"])]}

    def turn(messages, thread=None):
        return app.astream({"messages": messages}, **stream_options(thread))

    app = agent_graph(schema, ask, act).compile(checkpointer=saver)
    return turn


def blocking_agent(model, schema=Chat, saver=None):
    def ask(state, writer: StreamWriter):
        chunks = []
        for chunk in model.stream(state["messages"]):
            chunks.append(chunk)
            if chunk.content:
                writer(chunk.content)
        return answered(chunks)

    def act(state):
        [call] = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(script.notes(**call["args"]), tool_call_id=call["id"])]}

    async def turn(messages, thread=None):
        for token in app.stream({"messages": messages}, **stream_options(thread)):
            yield token

    app = agent_graph(schema, ask, act).compile(checkpointer=saver)
    return turn


AGENTS = {"async": async_agent, "blocking": blocking_agent}


def agent(tokens):
    return {name: make(Model(tokens=tokens)) for name, make in AGENTS.items()}


def chats(tokens):
    @asynccontextmanager
    async def open_store(schema, path):
        async with aiosqlite.connect(path) as db:
            await db.executescript(SYNCED)
            yield async_agent(Model(tokens=tokens), schema, AsyncSqliteSaver(db))

    return {"reducer": partial(open_store, Chat), "DeltaChannel": partial(open_store, DeltaChat)}


def stored_agent(tokens):
    @asynccontextmanager
    async def open_store(path):
        with closing(connect(path)) as db:
            yield blocking_agent(Model(tokens=tokens), DeltaChat, SqliteSaver(db))

    return chats(tokens) | {"DeltaChannel, blocking": open_store}


def openai_agent():
    @asynccontextmanager
    async def connect_to(make, url):
        # By default, a timer is set for each chunk.
        model = ChatOpenAI(model=MODEL, base_url=url, api_key="none", stream_chunk_timeout=None)
        yield make(model.bind_tools([script.look_up]))

    return {name: partial(connect_to, make) for name, make in AGENTS.items()}
