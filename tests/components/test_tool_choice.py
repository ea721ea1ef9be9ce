"""`tool_choice`, `parallel_tool_calls` and `extra_body`, and how far a forced choice reaches."""

import pytest

from edgewise.components import (
    AnthropicChat,
    ChatOptions,
    OpenAIChat,
    ReActAgent,
    ScriptedChat,
    text,
    tool,
)
from edgewise.compose import Chain, Interrupted, Resume, at, concat
from edgewise.compose.checkpoint import MemoryCheckpointer
from servers.providers.base import Answer
from servers.providers.responses import Responses

LOOK = ChatOptions(tool_choice="look")


def look() -> str:
    return "Rain."


def obey(body):
    """Call a tool exactly when the request forces one."""
    choice = body.get("tool_choice")
    if isinstance(choice, dict) or choice == "required":
        called = body["tools"][0] if choice == "required" else choice
        return Answer(calls=[(called["name"], '{"input": "?"}' * (called["name"] == "helper"))])
    return Answer('{"value": 1}' if "text" in body else "Done.")


@pytest.fixture
def server():
    with Responses() as server:
        server.respond = obey
        yield server


def choices(server):
    sent = [body.get("tool_choice") for body in server.requests]
    return [choice["name"] if isinstance(choice, dict) else choice for choice in sent]


@pytest.mark.parametrize(
    "field, value",
    [
        ("tool_choice", {"type": "function"}),
        ("tool_choice", look),
        ("tool_choice", ""),
        ("parallel_tool_calls", "no"),
        ("extra_body", '{"top_k": 1}'),
        ("extra_body", {1: 2}),
        ("extra_body", {"when": {1, 2}}),
    ],
)
def test_a_bad_option_is_refused_at_once(field, value):
    with pytest.raises(ValueError, match=f"{field} must"):
        ChatOptions(**{field: value})


async def test_an_unknown_name_is_refused_before_the_call():
    model = ScriptedChat([]).with_tools([look])
    with pytest.raises(ValueError, match=r"tool_choice is 'lok'.*did you mean 'look'"):
        await model.invoke("hi", options=[ChatOptions(tool_choice="lok")])
    assert model.calls == []


async def test_extra_body_is_overlaid_key_by_key(stand_in):
    stand_in.answer({"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]})
    own = {"top_k": 1, "route": {"a": 1}, "min_p": 1}
    model = OpenAIChat("m", base_url=stand_in.url, options=ChatOptions(extra_body=own))
    own["top_k"] = "changed later"
    app = Chain[str]().then(model, name="model").compile()
    aimed = at("model", ChatOptions(extra_body={"min_p": 3}))
    await app.invoke("hi", options=[aimed, ChatOptions(extra_body={"route": {"b": 2}, "min_p": 2})])
    await app.invoke("hi")
    sent = [[body[key] for key in own] for body in stand_in.requests]
    assert sent == [[1, {"b": 2}, 3], [1, {"a": 1}, 1]]


@pytest.mark.parametrize("choice", ["look", "required"])
@pytest.mark.parametrize("source", ["model", "run", "aimed"])
@pytest.mark.parametrize("streamed", [False, True])
async def test_an_agent_is_forced_once_in_each_run(server, choice, source, streamed):
    forced = ChatOptions(tool_choice=choice, parallel_tool_calls=False)
    model = server.chat(options=forced if source == "model" else None)
    options = {"model": [], "run": [forced], "aimed": [at("model", forced)]}[source]
    app = ReActAgent(model, [look]).compile(checkpointer=MemoryCheckpointer())
    for _ in range(2):
        if streamed:
            reply = concat([c async for c in app.stream("hi", thread_id="t", options=options)])
        else:
            reply = await app.invoke("hi", thread_id="t", options=options)
        assert [message.text for message in reply.messages] == ["", "Rain.", "Done."]
    assert choices(server) == [choice, "auto"] * 2
    assert [body["parallel_tool_calls"] for body in server.requests] == [False] * 4


async def test_a_resume_does_not_force_again(server):
    agent, store = ReActAgent(server.chat(), [tool(look, approve=True)]), MemoryCheckpointer()
    with pytest.raises(Interrupted):
        await agent.compile(checkpointer=store).invoke("hi", thread_id="t", options=[LOOK])
    await agent.compile(checkpointer=store).invoke(Resume(True), thread_id="t", options=[LOOK])
    assert choices(server) == ["look", "auto"]


async def test_none_holds_for_every_call(server):
    server.respond = lambda _: (
        Answer("Done.") if server.requests[1:] else Answer("", [("look", "")])
    )
    await ReActAgent(server.chat(options=ChatOptions(tool_choice="none")), [look]).invoke("hi")
    assert choices(server) == ["none", "none"]


async def test_models_without_tools_are_sent_no_choice(server):
    model = server.chat()

    async def summarize(messages: list) -> list:
        return [*messages] if await model.invoke("Sum it up.") else []

    agent = ReActAgent(model, [look], prepare=summarize, output=int)
    options = [ChatOptions(tool_choice="look", parallel_tool_calls=True)]
    assert await agent.invoke("hi", options=options) == 1
    assert choices(server) == [None, "look", None, "auto", None, None]


@pytest.mark.parametrize("own, inner", [(None, [None]), (LOOK, ["look", "auto"])])
async def test_an_agent_that_is_a_tool_keeps_its_own_choice(server, own, inner):
    helper = ReActAgent(server.chat(options=own), [look], name="helper")
    app = Chain[str]().then(ReActAgent(server.chat(), [helper])).then(text).compile()
    options = [ChatOptions(tool_choice="helper", temperature=0.5)]
    assert await app.invoke("hi", options=options) == "Done."
    assert choices(server) == ["helper", *inner, "auto"]
    assert {body["temperature"] for body in server.requests} == {0.5}


@pytest.mark.parametrize("make", [OpenAIChat, AnthropicChat])
def test_options_of_the_wrong_kind_are_refused_at_once(make):
    with pytest.raises(TypeError, match=r"ChatOptions\(temperature=0\), not a dict"):
        make("model", options={"temperature": 0})
    with pytest.raises(ValueError, match="stop must be a list of texts"):
        ChatOptions(stop=[13])
