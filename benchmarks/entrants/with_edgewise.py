"""Each of our builders and modes, with default settings. The slowest counts."""

import json
from contextlib import aclosing, asynccontextmanager, nullcontext
from functools import partial
from typing import Literal

import script
from edgewise.components import Message, OpenAIChat, ReActAgent, ToolCall
from edgewise.compose import (
    END,
    START,
    Chain,
    Command,
    Graph,
    NodeFinished,
    Send,
    StateGraph,
    Workflow,
    concat,
    each,
)
from edgewise.compose.checkpoint import SqliteCheckpointer
from openai_server import MODEL
from parts import (
    STAGES,
    Count,
    Notes,
    Parts,
    Tally,
    add_one,
    add_one_blocking,
    add_part,
    add_up,
    count_on,
    count_on_blocking,
    fresh_add_one,
    fresh_count_on,
    names,
    stage,
    tokens,
    total,
)

IMPORT = "from edgewise.compose import Graph"
MODES = {"Graph, Pregel": "any_predecessor", "Graph, DAG": "all_predecessor"}


def as_chain(nodes, output=int):
    chain = Chain[int]()
    for node in nodes:
        chain = chain.then(node)
    return chain


def in_line(graph, nodes):
    handles = [graph.add_node(f"n{i}", node) for i, node in enumerate(nodes)]
    graph.add_edges(START, *handles, END)
    return graph


def as_graph(trigger, nodes, output=int):
    return in_line(Graph[int, output](trigger=trigger), nodes)


def as_workflow(nodes, output=int):
    workflow = Workflow[int, output]()
    last = workflow.start
    for i, node in enumerate(nodes):
        last = workflow.add_node(f"n{i}", node, input=last)
    workflow.set_output(last)
    return workflow


LINES = {
    "Chain": as_chain,
    **{name: partial(as_graph, trigger) for name, trigger in MODES.items()},
    "Workflow": as_workflow,
}


async def final_count(app):
    return (await app.invoke({"n": 0}))["n"]


def lines(nodes, state_nodes, **options):
    apps = {name: line(nodes).compile(**options) for name, line in LINES.items()}
    stateful = in_line(StateGraph[Count](), state_nodes).compile(**options)
    ways = {name: partial(app.invoke, 0) for name, app in apps.items()}
    return ways | {"StateGraph": partial(final_count, stateful)}


def chain(size):
    return lines([add_one] * size, [count_on] * size)


def blocking_chain(size):
    apps = {name: line([add_one_blocking] * size).compile() for name, line in LINES.items()}
    stateful = in_line(StateGraph[Count](), [count_on_blocking] * size).compile()
    ways = {name: partial(app.sync.invoke, 0) for name, app in apps.items()}
    return ways | {"StateGraph": lambda: stateful.sync.invoke({"n": 0})["n"]}


def heard_chain(size, hear):
    def hook(event):
        if isinstance(event, NodeFinished) and event.path:
            hear()

    return lines([add_one] * size, [count_on] * size, hooks=[hook])


def loop(size):
    def again(state: Count) -> Literal["lap", "__end__"]:
        return "lap" if state["n"] < size else END

    async def count_and_go(state: Count) -> Command[Literal["lap", "__end__"], Count]:
        n = state["n"] + 1
        return Command(update={"n": n}, goto="lap" if n < size else END)

    routed, steered = StateGraph[Count](max_steps=size), StateGraph[Count](max_steps=size)
    routed.add_edge(START, routed.add_node("lap", count_on))
    routed.add_branch("lap", again)
    steered.add_edge(START, steered.add_node("lap", count_and_go))
    return {
        "StateGraph, branch": partial(final_count, routed.compile()),
        "StateGraph, Command": partial(final_count, steered.compile()),
    }


def fan_out(size):
    async def total_of(parts: dict[str, int]) -> int:
        return sum(parts.values())

    def spread(state: Tally) -> list[Send[int]]:
        return [Send("add", state["n"])] * size

    async def add_sent(n: int) -> Parts:
        return {"parts": [n + 1]}

    builders = {name: Graph[int, int](trigger=trigger) for name, trigger in MODES.items()}
    for graph in builders.values():
        branches = [graph.add_node(name, add_one, input=START) for name in names(size)]
        graph.add_edge(graph.add_node("total", total, input=branches), END)
    workflow = builders["Workflow"] = Workflow[int, int]()
    branches = [workflow.add_node(name, add_one, input=START) for name in names(size)]
    workflow.set_output(workflow.add_node("total", total, input=branches))
    builders["Chain"] = Chain[int]().parallel(dict.fromkeys(names(size), add_one)).then(total_of)

    stateful, sending = StateGraph[Tally](), StateGraph[Tally]()
    for name in names(size):
        stateful.add_edge(START, stateful.add_node(name, add_part))
    stateful.add_edges(names(size), stateful.add_node("total", add_up), END)
    sending.add_branch(START, spread, ["add"])
    sending.add_edges(sending.add_node("add", add_sent), sending.add_node("total", add_up), END)
    mapping = Chain[list[int]]().then(each(add_one, limit=size)).then(total)
    return {
        **{name: partial(builder.compile().invoke, 0) for name, builder in builders.items()},
        "each": partial(mapping.compile().invoke, [0] * size),
        "StateGraph": partial(final_count, stateful.compile()),
        "StateGraph, Send": partial(final_count, sending.compile()),
    }


def stages(size, source):
    """Not with a `StateGraph`, whose nodes hand each other whole values."""
    nodes = [source] + [stage] * STAGES
    return {name: partial(line(nodes).compile().stream, size) for name, line in LINES.items()}


class Chat(Count):
    answer: str


def nested(depth):
    def as_state_graph(nodes, output):
        graph = StateGraph[Chat, output](into="n")
        graph.add_node("prepare", count_on)
        graph.add_node("answer", nodes[1], input=graph.state["n"], into="answer")
        graph.add_edges(START, "prepare", "answer", END)
        return graph

    ways = {}
    for name, line in (LINES | {"StateGraph": as_state_graph}).items():
        inner = tokens
        for _ in range(depth):
            inner = line([add_one, inner], str)
        ways[name] = partial(inner.compile().stream, 0)
    return ways


def served(model):
    return lines([add_one, model.answer, add_one], [count_on, model.on_state, count_on])


def durable(texts):
    async def add_note(state: Notes) -> Notes:
        return {"notes": [texts[len(state["notes"])]]}

    def again(state: Notes) -> Literal["step", "__end__"]:
        return "step" if len(state["notes"]) < len(texts) else END

    async def run(path):
        graph = StateGraph[Notes](max_steps=len(texts))
        graph.add_edge(START, graph.add_node("step", add_note))
        graph.add_branch("step", again)
        with SqliteCheckpointer(path) as store:
            state = await graph.compile(checkpointer=store).invoke({"notes": []}, thread_id="t")
        return state["notes"]

    return {"StateGraph": run}


def build(size):
    def of_line(line):
        return partial(line([fresh_add_one() for _ in range(size)]).compile().invoke, 0)

    def of_state_graph():
        graph = in_line(StateGraph[Count](), [fresh_count_on() for _ in range(size)])
        return partial(final_count, graph.compile())

    ways = {name: partial(of_line, line) for name, line in LINES.items()}
    return ways | {"StateGraph": of_state_graph}


class Model:
    """A `ChatModel` that makes a chunk for each token, as the peers' models do."""

    def __init__(self, tokens):
        self.tokens = tokens

    def with_tools(self, tools):
        return self

    async def invoke(self, messages) -> Message:
        return concat([chunk async for chunk in self.stream(messages)])

    async def stream(self, messages):
        last = messages[-1]
        if last.role == "tool":
            for word in script.words(last.text, self.tokens):
                yield Message(role="assistant", content=word)
        else:
            arguments = json.dumps({"topic": script.topic(last.text, len(messages))})
            call = ToolCall(id=script.call_id(last.text), name=script.TOOL, arguments=arguments)
            yield Message.assistant(tool_calls=[call])


def messages(pairs):
    return [Message(role=role, content=text) for role, text in pairs]


async def spoken(app, messages, thread=None):
    async for chunk in app.stream(messages, thread_id=thread):
        for message in chunk.messages:
            if message.role == "assistant" and (text := message.text):
                yield text


def agent(tokens):
    return partial(spoken, ReActAgent(Model(tokens), [script.look_up]))


def stored_agent(tokens):
    @asynccontextmanager
    async def open_store(path):
        with SqliteCheckpointer(path) as store:
            app = ReActAgent(Model(tokens), [script.look_up]).compile(checkpointer=store)
            yield partial(spoken, app)

    return open_store


chats = stored_agent


@asynccontextmanager
async def nested_agent(tokens, depth, path):
    app = ReActAgent(Model(tokens), [script.look_up])
    for _ in range(depth):
        app = Chain[list[Message]]().then(app)
    with SqliteCheckpointer(path) if path else nullcontext() as store:
        yield partial(spoken, app.compile(checkpointer=store))


def openai_agent():
    @asynccontextmanager
    async def connect(url):
        async with aclosing(OpenAIChat(MODEL, base_url=url, api_key="none")) as model:
            yield partial(spoken, ReActAgent(model, [script.look_up]))

    return connect
