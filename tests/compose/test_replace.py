"""`compile(replace=)` runs other nodes in the place of some, and leaves the original alone."""

from typing import Any, TypedDict
from unittest.mock import Mock

import pytest
from pydantic import BaseModel

from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall, text, tool
from edgewise.compose import (
    END,
    START,
    Cache,
    Chain,
    CompileError,
    Graph,
    Interrupted,
    Retry,
    StateGraph,
    at,
    each,
    runnable,
)
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.spec import load

pytestmark = pytest.mark.anyio


def real(value: str) -> str:
    return value + "r"


def fake(value: str) -> str:
    return value + "f"


def broken(value: str) -> str:
    raise OSError("down")


def faults(builder, replace):
    with pytest.raises(CompileError) as caught:
        builder.compile(replace=replace)
    return caught.value.diagnostics


def calling(name, arguments):
    call = ToolCall(id="1", name=name, arguments=arguments)
    return Message(role="assistant", content="", tool_calls=[call])


def search(query: str, limit: int = 3) -> str:
    """Search the web."""
    raise AssertionError("the real tool ran")


@pytest.mark.parametrize("compiled", [False, True])
async def test_a_shared_subgraph_is_replaced_only_at_the_path_named(compiled):
    inner = Chain[str]().then(real)
    inner = inner.compile() if compiled else inner
    outer = Chain[str]().then(inner, name="a").then(inner, name="b")
    assert await outer.compile(replace={("b", "real"): fake}).invoke("") == "rf"
    assert await outer.compile().invoke("") == "rr"


async def test_a_handle_is_a_path_and_the_builder_stays_open():
    g = Graph[str, str]()
    g.add_edge(START, node := g.add_node(real))
    g.add_edge(node, END)
    app = g.compile(replace={node: fake})
    g.add_node("later", real)
    assert await app.invoke("") == "f"


async def test_an_item_of_each_keeps_its_name():
    app = Chain[list[str]]().then(each(real)).compile(replace={("each_real", "real"): fake})
    assert await app.invoke(["a"], options=[at(("each_real", "real"), 1)]) == ["af"]


async def test_a_compiled_graph_keeps_its_hooks_and_can_be_replaced_in_again():
    events = []
    app = Chain[str]().then(real).then(real).compile(hooks=[events.append], replace={"real": fake})
    assert await runnable(app, replace={"real_2": fake}).invoke("") == "ff"
    assert events
    assert await app.invoke("") == "fr"


async def test_the_options_stay():
    flaky = Mock(side_effect=[OSError(), "ok"])
    chain = Chain[str]().then(real, retry=Retry(2, delay=0))
    assert await chain.compile(replace={"real": flaky}).invoke("") == "ok"


async def test_a_function_stays_as_the_fallback_and_a_model_only_if_named():
    chain = Chain[str]().then(fake, fallback=real)
    assert await chain.compile(replace={"fake": broken}).invoke("") == "r"
    backup = ScriptedChat(["real"])
    chain = Chain[str]().then(ScriptedChat([]), name="model", fallback=backup).then(text)
    with pytest.raises(Exception, match="no reply left"):
        await chain.compile(replace={"model": ScriptedChat([])}).invoke("")
    both = {"model": ScriptedChat([]), ("model", "fallback"): ScriptedChat(["second"])}
    assert await chain.compile(replace=both).invoke("") == "second"
    assert not backup.calls


@pytest.mark.parametrize("path", ["inner", ("inner", "real")])
async def test_a_fake_neither_reads_nor_writes_a_cache(path):
    inner = Chain[str]().then(real, cache=Cache())
    chain = Chain[str]().then(inner, name="inner", cache=Cache())
    faked = chain.compile(replace={path: Mock(side_effect=["1", "2"])})
    assert await faked.invoke("") == "1"
    assert await chain.compile().invoke("") == "r"
    assert await faked.invoke("") == "2"


@pytest.mark.parametrize(
    ("replace", "code", "said"),
    [
        ({"iner": fake}, "UNKNOWN_NODE", "did you mean 'inner'"),
        ({("inner", "rael"): fake}, "UNKNOWN_NODE", "did you mean 'real'"),
        ({("inner", "real", "x"): fake}, "UNKNOWN_NODE", "no node 'x'"),
        ({END: fake}, "UNKNOWN_NODE", "to replace"),
        ({"inner": fake, ("inner", "real"): fake}, "BAD_OPTION", "keep one"),
        ({("inner", "real"): None}, "BAD_NODE", "not a node"),
    ],
)
def test_a_bad_replacement_is_refused(replace, code, said):
    chain = Chain[str]().then(Chain[str]().then(real).compile(), name="inner")
    [fault] = faults(chain, replace)
    assert fault.code == code
    assert said in f"{fault.message} {fault.hint}"


def test_drift_is_found_between_loose_neighbours():
    def wide(value: str | int) -> str: ...
    def counts(value: str | int) -> int: ...

    loose = Chain[Any]().then(wide)
    assert "takes str, but the real one" in faults(loose, {"wide": fake})[0].message
    assert "gives int, but the real one" in faults(loose, {"wide": counts})[0].message
    assert faults(Chain[Any]().then(each(wide)), {("each_wide", "wide"): fake})
    assert faults(Chain[str]().then(loose.compile(), name="in"), {("in", "wide"): fake})
    Chain[str]().then(wide).compile(replace={"wide": fake})  # Only a str can reach it.


class State(TypedDict):
    word: str


async def test_a_function_stands_for_a_nested_state_graph():
    def wrong(word: int) -> State: ...

    inner, outer = StateGraph[State](), StateGraph[State]()
    inner.add_edges(START, inner.add_node("real", lambda word: {"word": "r"}), END)
    outer.add_edges(START, outer.add_node("inner", inner), END)
    for path in "inner", ("inner", "real"):
        app = outer.compile(replace={path: lambda word: {"word": word + "f"}})
        assert await app.invoke({"word": "a"}) == {"word": "af"}
        assert faults(outer, {path: wrong})[0].code == "TYPE_MISMATCH"


class Answer(BaseModel):
    number: int


@pytest.mark.parametrize("nested", [False, True])
async def test_no_call_of_an_agent_reaches_its_real_models(nested):
    model, script = ScriptedChat([]), ScriptedChat(["It is four.", '{"number": 4}'])
    agent = ReActAgent(model, output=Answer, fallback=model, name="agent")
    if nested:
        app = Chain[str]().then(agent).compile(replace={("agent", "model"): script})
    else:
        app = agent.compile(replace={"model": script})
    assert await app.invoke("2 + 2?") == Answer(number=4)
    with pytest.raises(Exception, match="no reply left"):
        await app.invoke("again")
    assert not model.calls


async def test_the_model_and_tools_of_a_sub_agent_are_replaced():
    expert = ReActAgent(ScriptedChat([]), [search], name="expert", description="Knows.")
    lead = ReActAgent(ScriptedChat([]), [tool(expert, return_direct=True)])
    inner = ScriptedChat(lambda m: m[-1].text if m[1:] else calling("search", '{"query": "q"}'))
    asks = ScriptedChat(lambda _: calling("expert", '{"input": "go"}'))
    replace = {
        "model": asks,
        ("tools", "expert", "model"): inner,
        ("tools", "expert", "tools", "search"): lambda query, limit=1: f"found {query}",
    }
    assert "found q" in (await lead.compile(replace=replace).invoke("hi")).final.text
    whole = lead.compile(replace={"model": asks, ("tools", "expert"): fake})
    assert (await whole.invoke("hi")).final.text == "gof"


async def test_a_replaced_tool_still_needs_approval():
    agent = ReActAgent(
        ScriptedChat([calling("search", '{"query": "q"}')]), [tool(search, approve=True)]
    )
    stub = Mock(return_value="")
    app = agent.compile(replace={("tools", "search"): stub}, checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted):
        await app.invoke("hi", thread_id="t")
    stub.assert_not_called()


def test_an_agent_refuses_fakes_that_drift():
    def numeric(query: int, limit: int = 3) -> str: ...
    def talks(messages: list[Message]) -> str: ...

    agent, path = ReActAgent(ScriptedChat([]), [search]), ("tools", "search")
    assert "takes 'query' as" in faults(agent, {path: numeric})[0].message
    assert "no parameter 'limit'" in faults(agent, {path: lambda query: ""})[0].message
    assert "needs 'limit'" in faults(agent, {path: lambda query, limit: ""})[0].message
    assert "'search'" in faults(agent, {("tools", "serch"): search})[0].hint
    assert "with_tools" in faults(agent, {"model": talks})[0].message
    assert "gives str" in faults(ReActAgent(ScriptedChat([])), {"model": talks})[0].message


async def test_the_fallback_of_a_subgraph_does_not_lead_back_to_the_real_node():
    inner = Chain[str]().then(real)
    chain = Chain[str]().then(inner, name="inner", fallback=inner)
    with pytest.raises(OSError, match="down"):
        await chain.compile(replace={("inner", "real"): broken}).invoke("")


async def test_the_fake_model_of_an_agent_is_not_cached():
    agent = ReActAgent(ScriptedChat(["real"]), cache=Cache())
    app = agent.compile(replace={"model": ScriptedChat(["1", "2"])})
    said = [(await each.invoke("hi")).final.text for each in (app, agent, app)]
    assert said == ["1", "real", "2"]


async def test_a_node_of_a_graph_file_is_replaced(tmp_path):
    file = tmp_path / "note.yaml"
    file.write_text(
        "id: note\nnodes: [{id: write, kind: llm}]\nedges: [{from: write, to: finalize}]\n"
    )
    app = load(file).compile(replace={"write": lambda state: {"draft": state["task"] + "!"}})
    assert (await app.invoke({"task": "hi"}))["draft"] == "hi!"
