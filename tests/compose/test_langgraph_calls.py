"""LangGraph's calls are no aliases: each fails with the line to write, and that line works."""

import copy
import pickle
from dataclasses import replace
from typing import TypedDict

import pytest

from edgewise.components import AnthropicChat, OpenAIChat, ScriptedChat
from edgewise.compose import (
    END,
    START,
    Chain,
    Command,
    Context,
    Graph,
    Interrupted,
    Resume,
    RunError,
    StateGraph,
    runnable,
)
from edgewise.compose.checkpoint import MemoryCheckpointer

CONFIG = {"configurable": {"thread_id": "t"}, "recursion_limit": 5}


class Count(TypedDict):
    n: int


def bump(n: int) -> dict:
    return {"n": n + 1}


def ask(ctx: Context) -> dict:
    return {"n": ctx.interrupt("How many?", expect=int)}


def around(node):
    g = StateGraph[Count]()
    g.add_edges(START, g.add_node("a", node), END)
    return g


def stored(node):
    return around(node).compile(checkpointer=MemoryCheckpointer())


@pytest.mark.parametrize(
    "make",
    [
        lambda: ScriptedChat("hi"),
        lambda: OpenAIChat("name", api_key="unused"),
        lambda: AnthropicChat("name", api_key="unused"),
    ],
    ids=["scripted", "openai", "anthropic"],
)
@pytest.mark.parametrize(
    ("theirs", "ours"), [("bind_tools", "with_tools"), ("with_structured_output", "structured")]
)
def test_the_methods_of_a_model(make, theirs, ours):
    model = make()
    for owner in model, model.sync, model.with_tools([]):
        with pytest.raises(AttributeError, match=rf"write model\.{ours}\("):
            getattr(owner, theirs)
    assert callable(getattr(model, ours))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("get_state", "get"),
        ("aget_state", "get"),
        ("get_state_history", "history"),
        ("update_state", "update"),
    ],
)
def test_the_state_of_a_thread(theirs, ours):
    app = stored(bump)
    for owner in app, app.sync:
        with pytest.raises(AttributeError, match=rf"app\.sync\.threads\.{ours}\(thread_id"):
            getattr(owner, theirs)
        assert callable(getattr(owner.threads, ours))


@pytest.mark.parametrize("builder", [StateGraph[Count], Graph, Chain])
def test_add_sequence(builder):
    with pytest.raises(AttributeError, match=r"write add_edges\(START, .*\.then\(a\)"):
        builder().add_sequence([bump, bump])


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("interrupt_before", r"add_node\(\.\.\., interrupt_before=True\).*pause_before="),
        ("interrupt_after", r"add_node\(\.\.\., interrupt_after=True\)"),
        ("name", r"StateGraph\[S\]\(name="),
        ("checkpoint", "did you mean 'checkpointer'"),
    ],
)
def test_the_options_of_compile(option, said):
    with pytest.raises(TypeError, match=said):
        around(bump).compile(**{option: ["a"]})
    if option != "name":
        with pytest.raises(TypeError, match=said):
            runnable(bump, **{option: ["a"]})


@pytest.mark.parametrize(
    ("option", "said"),
    [("resume", r"invoke\(Resume\(answer\)"), ("graph", "cannot steer"), ("go", "'goto'")],
)
def test_the_options_of_a_command(option, said):
    with pytest.raises(TypeError, match=said):
        Command(**{option: "yes"})


def test_a_command_is_plain_data():
    command = Command({"n": 1}, ("a", "b"))
    assert command == copy.deepcopy(command) == pickle.loads(pickle.dumps(command))
    assert replace(command, update=None) == Command(goto=["a", "b"])


@pytest.mark.parametrize("call", ["invoke", "stream", "collect", "transform", "events"])
async def test_a_config_after_the_input(call):
    app, said = stored(bump), "write thread_id='t', max_steps=5 in its place"
    with pytest.raises(TypeError, match=said):
        await getattr(app, call)({"n": 1}, CONFIG)
    with pytest.raises(TypeError, match=said):
        list(getattr(app.sync, call)({"n": 1}, CONFIG))
    assert await app.threads.list() == []
    assert await app.invoke({"n": 1}, thread_id="t", max_steps=5) == {"n": 2}


@pytest.mark.parametrize("config", [CONFIG, [CONFIG], {"max_concurrency": 2}], ids=str)
async def test_a_config_after_a_batch(config):
    with pytest.raises(TypeError, match="no config after it; write limit=, max_steps=") as caught:
        await stored(bump).batch([{"n": 1}], config)
    assert "thread_id=" not in str(caught.value)


def test_an_unknown_option_of_a_node_lists_those_of_a_state_graph_too():
    with pytest.raises(TypeError, match=r"no option 'defer'.* into, limit, .* writes"):
        StateGraph[dict]().add_node(bump, defer=True)


async def test_none_does_not_resume_a_pause():
    app = stored(ask)
    with pytest.raises(Interrupted):
        await app.invoke({"n": 0}, thread_id="t")
    with pytest.raises(RunError, match=r"THREAD_PAUSED.*None is an input.*invoke\(Resume\(\)"):
        app.sync.invoke(None, thread_id="t")
    assert await app.invoke(Resume(3), thread_id="t") == {"n": 3}


@pytest.mark.parametrize("build", [around, lambda node: node], ids=["graph", "function"])
async def test_none_does_not_resume_a_failure(build):
    divisors = [1, 0]

    def divide(state: Count) -> dict:
        return {"n": state["n"] // divisors.pop()}

    app = runnable(build(divide), checkpointer=MemoryCheckpointer())
    with pytest.raises(ZeroDivisionError):
        await app.invoke({"n": 4}, thread_id="t")
    with pytest.raises(RunError, match=r"TYPE_MISMATCH.*invoke\(Resume\(\)"):
        await app.invoke(None, thread_id="t")
    assert await app.invoke(Resume(), thread_id="t") == {"n": 4}


@pytest.mark.parametrize("call", ["invoke", "stream", "collect", "transform", "events"])
@pytest.mark.parametrize("thread_id", ["paused", "new"])
async def test_the_class_resume_is_told_apart_from_an_instance(call, thread_id):
    app = stored(ask)
    with pytest.raises(Interrupted):
        await app.invoke({"n": 0}, thread_id="paused")
    with pytest.raises(RunError, match=r"TYPE_MISMATCH.*the class Resume.*write Resume\(\)"):
        list(getattr(app.sync, call)(Resume, thread_id=thread_id))
    assert await app.threads.list() == ["paused"]
    assert await app.invoke(Resume(3), thread_id="paused") == {"n": 3}


async def test_none_is_the_input_of_a_graph_that_takes_it():
    def greet(name: str | None) -> str:
        return f"Hi, {name or 'you'}"

    app = runnable(greet, checkpointer=MemoryCheckpointer())
    assert await app.invoke("Ada", thread_id="t") == "Hi, Ada"
    assert await app.invoke(None, thread_id="t") == "Hi, you"


async def test_a_graph_that_stores_nothing_is_not_told_to_resume():
    with pytest.raises(RunError, match=r"a mapping of its fields$"):
        await around(bump).compile().invoke(None)
