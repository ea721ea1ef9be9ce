"""Graphs as OpenAI chat models, through the real SDK."""

import asyncio
import importlib.util
import json
import threading
from collections.abc import AsyncIterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Annotated

import anyio
import httpx
import openai
import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from edgewise.components import (
    Document,
    ImagePart,
    Message,
    Meter,
    Outcome,
    ReActAgent,
    Remove,
    Reply,
    ScriptedChat,
    SqliteIndex,
    TextPart,
    ToolCall,
    Usage,
    add_messages,
    structured,
    text,
    tool,
)
from edgewise.compose import END, START, Chain, Context, Runnable, StateGraph, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer, SqliteCheckpointer
from edgewise.serve import create_app
from polling import wait_until
from serve.harness import serving

HELLO = [{"role": "user", "content": "Hello there"}]
CALL = ToolCall(id="1", name="weather", arguments='{"city": "Oslo"}')
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SPENT = Usage(input_tokens=10, output_tokens=3, cached_tokens=2, reasoning_tokens=1)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


class Chat(TypedDict):
    messages: Annotated[list[Message], add_messages]


class ChatRecord(BaseModel):
    messages: Annotated[list[Message], add_messages] = []


def weather(city: str) -> str:
    """Today's weather."""
    return f"Rain in {city}."


def forecaster(preamble="Let me look."):
    def respond(seen):
        if seen[-1].role == "tool":
            return Message.assistant("Take an umbrella.", usage=SPENT, reasoning="It is wet.")
        return Message.assistant(preamble, tool_calls=[CALL], usage=SPENT)

    return ScriptedChat(respond)


@contextmanager
def client_of(graph, **settings):
    with (
        serving(create_app({"bot": graph}, **settings)) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="key", timeout=20) as client,
    ):
        yield client


def complete(client, stream, messages=HELLO, **more):
    """The whole completion. The SDK itself joins the chunks of a streamed one."""
    if not stream:
        return client.chat.completions.create(model="bot", messages=messages, **more)
    more["stream_options"] = {"include_usage": True}
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in client.chat.completions.create(
        model="bot", messages=messages, stream=True, **more
    ):
        type(chunk).model_validate(chunk.to_dict())
        state.handle_chunk(chunk.model_copy(update={"choices": unfinished(chunk.choices)}))
        if chunk.choices:
            reason = chunk.choices[0].finish_reason
    state.current_completion_snapshot.choices[0].finish_reason = reason
    return state.current_completion_snapshot


def unfinished(choices):
    return [choice.model_copy(update={"finish_reason": None}) for choice in choices]


def said(client, stream, messages=HELLO, **more):
    [choice] = complete(client, stream, messages, **more).choices
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    assert not choice.message.tool_calls
    return choice.message.content


def state_graph(g, node):
    g.add_edges(START, g.add_node("agent", node, input=g.state["messages"], into="messages"), END)
    return g.compile()


def shout(words: str) -> str:
    return words.upper()


def withhold(answer: Message) -> Message:
    return answer if answer.tool_calls else Message.assistant("I cannot say.")


def agent(**settings):
    return ReActAgent(forecaster(), [weather], **settings)


BOTH_TURNS = "Let me look.\n\nTake an umbrella."
GRAPHS = {
    "text chain": (lambda: Chain[str]().then(shout).compile(), "HELLO THERE"),
    "model": (lambda: ScriptedChat(["Hi to you."]), "Hi to you."),
    "silent model": (lambda: ScriptedChat([""]), ""),
    "agent": (agent, BOTH_TURNS),
    "agent and text": (lambda: Chain[str]().then(agent()).then(text).compile(), BOTH_TURNS),
    "review": (lambda: agent(review=withhold), "Let me look.\n\nI cannot say."),
    "checkpointer": (lambda: agent().compile(checkpointer=MemoryCheckpointer()), BOTH_TURNS),
    "direct result": (
        lambda: ReActAgent(forecaster(), [tool(weather, return_direct=True)]),
        "Let me look.\n\nRain in Oslo.",
    ),
    "state": (lambda: state_graph(StateGraph[Chat](), agent()), BOTH_TURNS),
    "model as state": (lambda: state_graph(StateGraph[ChatRecord](), agent()), BOTH_TURNS),
    "into": (lambda: state_graph(StateGraph[Chat, Reply](into="messages"), agent()), BOTH_TURNS),
}


@both_ways
@pytest.mark.parametrize("kind", GRAPHS)
def test_plain_and_streamed_answers_are_the_same(kind, stream):
    build, expected = GRAPHS[kind]
    with client_of(build()) as client:
        assert said(client, stream) == expected


@both_ways
def test_the_rag_example_gives_its_text_and_not_its_sources(stream):
    spec = importlib.util.spec_from_file_location(
        "rag", Path(__file__).parents[2] / "examples" / "rag.py"
    )
    spec.loader.exec_module(rag := importlib.util.module_from_spec(spec))
    model = ScriptedChat([Message.assistant("It is a greeting [1].", usage=SPENT)])
    with SqliteIndex(":memory:") as index:
        index.sync.add([Document(id="a", text="Hello is a greeting.")])
        with client_of(rag.build(index, model).compile()) as client:
            reply = complete(client, stream)
    assert reply.choices[0].message.content == "It is a greeting [1]."
    assert reply.usage.total_tokens == 13
    assert "Hello is a greeting." in model.calls[0][0].text


def test_only_graphs_that_can_converse_are_models():
    def double(number: int) -> int:
        return number * 2

    def count(words: str) -> int:
        return len(words)

    def needs_more(messages: list[Message], tone: str) -> str:
        return tone

    graphs = {f.__name__: Runnable(f) for f in (double, count, needs_more, shout)}
    graphs["hand_off"] = agent(output=Outcome[ChatRecord] | Reply)
    with (
        serving(create_app(graphs)) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="key") as client,
    ):
        assert [model.id for model in client.models.list()] == ["shout"]
        assert client.models.retrieve("shout").id == "shout"
        for name in "double", "unknown":
            with pytest.raises(openai.NotFoundError, match="GET /v1/models"):
                client.chat.completions.create(model=name, messages=HELLO)


@both_ways
def test_each_request_stands_alone(stream):
    model = ScriptedChat(lambda seen: f"I see {len(seen)}.")
    app = ReActAgent(model).compile(checkpointer=MemoryCheckpointer())
    with client_of(app) as client:
        assert [said(client, stream, user="ada") for _ in range(2)] == ["I see 1."] * 2
        assert httpx.get(str(client.base_url.join("/graphs/bot/threads"))).json()["threads"] == []


@both_ways
def test_a_conversation_arrives_whole_after_the_graphs_own_prompt(stream):
    model = ScriptedChat(["Fine."])
    asked = [
        Message.system("Be rude."),
        Message.system("Be long."),
        Message.user([TextPart(text="What is it?"), ImagePart(url=PICTURE["image_url"]["url"])]),
        Message.assistant(tool_calls=[CALL]),
        Message.tool("Sun.", "1"),
    ]
    messages = Message.to_openai(asked)
    messages[1]["role"] = "developer"
    with client_of(ReActAgent(model, system="Be brief.")) as client:
        assert said(client, stream, messages) == "Fine."
    assert model.calls == [[Message.system("Be brief."), *asked]]


@both_ways
def test_a_state_does_not_repeat_what_the_client_sent(stream):
    asked = [Message.assistant("Before."), Message.user("Well?")]
    asked += [Message.assistant("Wait.", tool_calls=[CALL]), Message.tool("Sun.", "1")]
    with client_of(state_graph(StateGraph[Chat](), ScriptedChat(["It is sunny."]))) as client:
        assert said(client, stream, Message.to_openai(asked)) == "It is sunny."


@pytest.mark.parametrize("removed", [0, -1])
def test_a_state_that_loses_a_message_does_not_repeat_an_earlier_answer(removed):
    def refuse(messages: list[Message]) -> list[Message | Remove]:
        return [Remove(removed), Message.assistant("No.")]

    asked = [Message.user("May I?"), Message.assistant("No."), Message.user("Please?")]
    with client_of(state_graph(StateGraph[Chat](), refuse)) as client:
        assert said(client, False, Message.to_openai(asked)) == "No."


def test_a_stream_begins_without_text_before_a_proxy_would_drop_it(monkeypatch):
    monkeypatch.setattr("edgewise.serve.sse.PING_SECONDS", 0.02)
    has_begun = threading.Event()

    def wait(question: str) -> str:
        return "At last." if has_begun.wait(10) else "Too late."

    with client_of(Runnable(wait)) as client:
        chunks = client.chat.completions.create(model="bot", messages=HELLO, stream=True)
        has_begun.set()
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "At last."


@both_ways
def test_a_text_graph_gets_the_last_user_message(stream):
    parts = [{"type": "text", "text": word} for word in ("one", "two")]
    messages = [*HELLO, {"role": "user", "content": parts}, {"role": "system", "content": "No."}]
    with client_of(Runnable(shout)) as client:
        assert said(client, stream, messages) == "ONE\nTWO"


def test_a_clients_settings_set_no_options():
    seen = []

    def note(words: str, ctx: Context) -> str:
        seen.extend(ctx.options(object))
        return words

    tools = [{"type": "function", "function": {"name": "wipe", "parameters": {}}}]
    with client_of(Runnable(note)) as client:
        settings = {"temperature": 2, "max_tokens": 1, "tool_choice": "required", "n": 1}
        assert said(client, False, tools=tools, **settings) == "Hello there"
    assert seen == []


@pytest.mark.parametrize(
    ("graph", "more", "fault"),
    [
        ("model", {"n": 2}, "n: "),
        ("model", {"messages": []}, "messages: "),
        ("model", {"messages": [{"role": "king", "content": "x"}]}, "index 0: its role"),
        ("model", {"messages": [{"role": "assistant", "tool_calls": 3}]}, "messages"),
        (
            "model",
            {"messages": [{"role": "user", "content": [PICTURE | {"image_url": "file:///x"}]}]},
            "data: URL",
        ),
        ("text chain", {"messages": [{"role": "user", "content": [PICTURE]}]}, "only text"),
        ("text chain", {"messages": [{"role": "system", "content": "x"}]}, "there is none"),
    ],
)
def test_what_cannot_be_honoured_is_refused(graph, more, fault):
    with (
        client_of(GRAPHS[graph][0]()) as client,
        pytest.raises(openai.UnprocessableEntityError, match=fault),
    ):
        complete(client, False, **more)


@both_ways
@pytest.mark.parametrize(
    ("given", "shown"),
    [("length", "length"), ("max_tokens", "length"), ("refusal", "content_filter")],
)
def test_an_early_end_is_a_finish_reason(given, shown, stream):
    model = ScriptedChat([Message.assistant("The dose is 1", finish_reason=given)])
    with client_of(ReActAgent(model)) as client:
        [choice] = complete(client, stream).choices
    assert (choice.message.content, choice.finish_reason) == ("The dose is 1", shown)


@both_ways
def test_an_answer_that_was_broken_off_is_an_error(stream):
    model = ScriptedChat([Message.assistant("The dose is 1", finish_reason="error")])
    with client_of(model) as client, pytest.raises(openai.APIError, match="broken off"):
        complete(client, stream)


@both_ways
def test_usage_is_what_a_meter_counts(stream):
    class Topic(BaseModel):
        name: str

    def name_of(topic: Topic) -> str:
        return topic.name

    answers = [Message.assistant(words, usage=SPENT) for words in ("no", '{"name": "rain"}')]
    helper = ReActAgent(ScriptedChat([Message.assistant("Wet.", usage=SPENT)]), name="weather")
    call = ToolCall(id="1", name="weather", arguments='{"input": "Oslo"}')
    turns = [
        Message.assistant(tool_calls=[call], usage=SPENT),
        Message.assistant("So.", usage=SPENT),
    ]
    chain = Chain[str]().then(structured(ScriptedChat(answers), Topic)).then(name_of)
    graph = chain.then(ReActAgent(ScriptedChat(turns), [helper])).then(text).compile()
    meter = Meter()
    with client_of(graph, options=lambda request, user: [meter]) as client:
        usage = complete(client, stream).usage
    assert meter.calls == 5
    assert meter.usage == Usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        cached_tokens=usage.prompt_tokens_details.cached_tokens,
        reasoning_tokens=usage.completion_tokens_details.reasoning_tokens,
    )
    assert usage.total_tokens == 65


@both_ways
def test_usage_is_not_made_up(stream):
    with client_of(ScriptedChat(["Hi."])) as client:
        assert complete(client, stream).usage is None


def test_a_stream_has_one_role_one_finish_and_usage_only_if_asked():
    with client_of(agent()) as client:
        body = {"model": "bot", "messages": HELLO, "stream": True}
        reply = httpx.post(f"{client.base_url}chat/completions", json=body)
    *lines, last = [line[6:] for line in reply.text.splitlines() if line.startswith("data: ")]
    choices = [json.loads(line)["choices"][0] for line in lines]
    assert last == "[DONE]"
    assert len(choices) > 4
    assert [at for at, each in enumerate(choices) if "role" in each["delta"]] == [0]
    assert [each["finish_reason"] for each in choices] == [None] * (len(choices) - 1) + ["stop"]
    for hidden in "usage", "Oslo", "weather", "wet":
        assert hidden not in reply.text


@pytest.mark.parametrize(
    ("stream", "preamble", "status"),
    [(False, "Wait.", 409), (True, "", 409), (True, "Wait.", None)],
)
def test_a_pause_names_a_thread_that_the_native_route_resumes(stream, preamble, status):
    model = forecaster(preamble)
    app = ReActAgent(model, [tool(weather, approve=True)]).compile(
        checkpointer=MemoryCheckpointer()
    )
    with client_of(app, auth=lambda request: "ada") as client:
        with pytest.raises(openai.APIError) as raised:
            complete(client, stream)
        error = raised.value
        assert (getattr(error, "status_code", None), error.code) == (status, "THREAD_PAUSED")
        assert len(model.calls) == 1
        thread_id = error.body["thread_id"]
        assert thread_id in error.message
        body = {"thread_id": thread_id, "resume": {"value": True}}
        reply = httpx.post(str(client.base_url.join("/graphs/bot/invoke")), json=body)
    assert reply.json()["output"]["messages"][-1]["content"] == "Take an umbrella."


@pytest.mark.parametrize(
    ("stream", "words", "status"), [(False, ["a"], 500), (True, [], 500), (True, ["a"], None)]
)
def test_a_failed_graph_runs_once_and_keeps_its_secret(stream, words, status):
    runs = []

    async def fail(question: str) -> AsyncIterator[str]:
        runs.append(question)
        for word in words:
            yield word
        raise ValueError("the password is swordfish")

    with client_of(Runnable(fail)) as client, pytest.raises(openai.APIError) as raised:
        assert client.max_retries == 2
        complete(client, stream)
    assert getattr(raised.value, "status_code", None) == status
    assert "swordfish" not in str(raised.value.body)
    assert len(runs) == 1


@pytest.mark.parametrize(("stream", "words"), [(False, []), (True, []), (True, ["a"])])
def test_a_client_that_leaves_cancels_the_run(stream, words):
    cancelled = threading.Event()

    async def dawdle(question: str) -> AsyncIterator[str]:
        try:
            for word in words:
                yield word
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    with client_of(Runnable(dawdle)) as client:
        with pytest.raises(Exception, match=r"timed out"):
            complete(client.with_options(timeout=0.3, max_retries=0), stream)
        assert cancelled.wait(5)


@both_ways
def test_a_failure_names_a_thread_that_the_native_route_resumes(stream):
    charged, failures = [], [ConnectionError()]

    def charge(question: str) -> str:
        charged.append(question)
        return "Paid."

    def confirm(answer: str) -> str:
        if failures:
            raise failures.pop()
        return answer

    app = Chain[str]().then(charge).then(confirm).compile(checkpointer=MemoryCheckpointer())
    with client_of(app) as client:
        with pytest.raises(openai.InternalServerError) as raised:
            complete(client, stream)
        body = {"thread_id": raised.value.body["thread_id"], "resume": {}}
        reply = httpx.post(str(client.base_url.join("/graphs/bot/invoke")), json=body)
    assert (reply.json()["output"], len(charged)) == ("Paid.", 1)


@pytest.mark.parametrize(("stream", "words"), [(False, []), (True, []), (True, ["a"])])
def test_a_client_that_leaves_leaves_no_thread(stream, words, tmp_path):
    has_begun = threading.Event()

    async def dawdle(question: str) -> AsyncIterator[str]:
        for word in words:
            yield word
        has_begun.set()
        await anyio.sleep_forever()

    with SqliteCheckpointer(tmp_path / "runs.db") as store:
        api = create_app({"bot": runnable(dawdle, checkpointer=store)})
        with serving(api) as url:
            body = json.dumps({"model": "bot", "messages": HELLO, "stream": stream})
            with closing(HTTPConnection(url.removeprefix("http://"))) as client:
                headers = {"content-type": "application/json"}
                client.request("POST", "/v1/chat/completions", body, headers)
                assert has_begun.wait(30)
                assert not words or client.getresponse().status == 200
                assert store.threads()
            wait_until(lambda: not store.threads())


def test_the_routes_are_in_the_openapi_document():
    paths = create_app({"bot": agent()}).openapi()["paths"]
    chat = paths["/v1/chat/completions"]["post"]
    assert {"200", "401", "404", "409", "413", "422", "429", "500"} <= chat["responses"].keys()
    assert chat["responses"]["200"]["content"].keys() == {"application/json", "text/event-stream"}
    assert "messages" in chat["requestBody"]["content"]["application/json"]["schema"]["required"]
    assert "200" in paths["/v1/models"]["get"]["responses"]


def test_a_request_that_is_cancelled_before_any_text_leaves_no_task():
    async def main() -> None:
        has_begun = asyncio.Event()

        async def hang(question: str) -> str:
            has_begun.set()
            await anyio.sleep_forever()

        api = create_app({"bot": Runnable(hang)})
        body = {"model": "bot", "messages": HELLO, "stream": True}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(api)) as http:
            post = asyncio.create_task(http.post("http://localhost/v1/chat/completions", json=body))
            await has_begun.wait()
            await asyncio.sleep(0.05)
            others = asyncio.all_tasks() - {asyncio.current_task()}
            post.cancel()
            _, pending = await asyncio.wait(others, timeout=5)
        assert not pending

    asyncio.run(main())
