"""What crosses between a client and a graph: answers, bytes, emitted values and hidden text."""

import asyncio
import json
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, TypedDict

import httpx
import pytest
from mcp import Client, types
from pydantic import Base64Bytes, BaseModel, StringConstraints

from edgewise.components import (
    FilePart,
    ImagePart,
    Message,
    ReActAgent,
    ScriptedChat,
    ToolCall,
    ToolError,
    tool,
)
from edgewise.compose import END, START, Chain, Context, StateGraph, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.serve import create_app, feed
from serve.harness import events_in, serving

ADDRESS, DATA = {"url": "https://example.invalid/a"}, {"url": "data:image/png;base64,AA=="}
SAID = [{"id": "m", "role": "user", "content": "hi"}]
TURN = {"threadId": "u", "runId": "r", "messages": SAID}


@contextmanager
def client_of(app):
    with (
        serving(create_app({"g": app})) as url,
        httpx.Client(base_url=f"{url}/graphs/g", timeout=30) as http,
    ):
        yield http


def stored(node):
    return runnable(node, checkpointer=MemoryCheckpointer())


def chat(http, **more):
    url = http.base_url.join("/v1/chat/completions")
    return http.post(
        url, json={"model": "g", "messages": [{"role": "user", "content": "hi"}]} | more
    )


class Link(BaseModel):
    url: str


class Photo(ImagePart):
    pass


class Post(BaseModel):
    link: Link
    photo: Photo | None


class Upload(BaseModel):
    to: Path


@pytest.mark.parametrize(
    ("expect", "bad", "field", "good"),
    [
        (Path, "notes.txt", "", None),
        (list[Upload], [{"to": "notes.txt"}], "", None),
        (ImagePart, ADDRESS, ".url", DATA),
        (list[FilePart], [ADDRESS], ".0.url", [DATA]),
        (dict[str, str] | ImagePart, ADDRESS, ".url", {"a": "b"}),
        (
            dict[Annotated[str, StringConstraints(pattern="a")], ImagePart],
            {"a": ADDRESS},
            ".a.url",
            {"a": DATA},
        ),
        (Post, {"link": ADDRESS, "photo": ADDRESS}, ".photo.url", {"link": ADDRESS, "photo": DATA}),
        (Message, {"role": "user", "content": [ADDRESS]}, ".content.0.url", {"role": "user"}),
        (bool | ToolCall, {"provider_data": {"a": 1}}, ".provider_data", {"name": "a"}),
    ],
)
def test_an_answer_gets_the_checks_of_an_input(expect, bad, field, good):
    def ask(text: str, ctx: Context) -> str:
        ctx.interrupt("Which?", expect=expect)
        return "taken"

    def resume(**given):
        return http.post("/invoke", json={"thread_id": "u", "resume": given})

    with client_of(stored(ask)) as http:
        key = events_in(http.post("/ag-ui", json=TURN).text)[-1][1]["outcome"]["interrupts"][0][
            "id"
        ]
        entry = {"interruptId": key, "status": "resolved", "payload": bad}
        replies = [
            resume(value=bad),
            resume(answers={key: bad}),
            http.post("/ag-ui", json=TURN | {"resume": [entry]}),
        ]
        assert [reply.status_code for reply in replies] == [422] * 3
        assert replies[0].json()["error"]["message"].startswith(f"resume.value{field}: ")
        if good:
            assert resume(value=good).json()["output"] == "taken"


class Blob(BaseModel):
    data: Base64Bytes


@pytest.mark.parametrize(
    ("kind", "value"), [(bytes, "héllo"), (list[bytes], ["a"]), (Blob, {"data": "/w=="})]
)
def test_bytes_come_out_as_they_went_in(kind, value):
    def echo(given):
        return given

    echo.__annotations__ = {"given": kind, "return": kind}
    with client_of(runnable(echo)) as http:
        assert http.post("/invoke", json={"input": value}).json()["output"] == value


def test_bytes_that_are_no_text_hide_only_their_field_of_a_state():
    class State(TypedDict):
        text: str
        image: bytes

    def draw(state: State):
        return {"image": b"\xff"}

    graph = StateGraph[State](into="text")
    graph.add_node("draw", draw)
    graph.add_edge(START, "draw")
    graph.add_edge("draw", END)
    with client_of(graph.compile(checkpointer=MemoryCheckpointer())) as http:
        assert http.post("/invoke", json={"input": "a", "thread_id": "t"}).status_code == 500
        assert http.get("/threads/t").json()["state"] == {"text": "a", "image": None}


async def burst(text: str, ctx: Context) -> str:
    for _ in range(60):
        ctx.emit("x" * 100_000)
    return text


@pytest.mark.parametrize("detach", [False, True])
@pytest.mark.parametrize("is_too_much", [False, True])
def test_emitted_values_arrive_or_are_counted(monkeypatch, detach, is_too_much):
    if is_too_much:
        monkeypatch.setattr(feed, "MOST_UNREAD", 1_000_000)
    with client_of(runnable(burst)) as http:
        events = events_in(http.post("/stream", json={"input": "a", "detach": detach}).text)
    kinds = [kind for kind, _ in events]
    lost = sum(data["count"] for kind, data in events if kind == "dropped")
    assert kinds[-1] == "finished" and bool(lost) == is_too_much
    assert kinds.count("emitted") + kinds.count("chunk") + lost == 61


def test_a_front_end_is_told_of_dropped_values(monkeypatch):
    monkeypatch.setattr(feed, "MOST_UNREAD", 1_000_000)
    with client_of(runnable(burst)) as http:
        events = [data for _, data in events_in(http.post("/ag-ui", json=TURN).text)]
    assert [each["value"] for each in events if each.get("name") == "dropped"] == [{"count": 50}]
    assert events[-1]["type"] == "RUN_FINISHED"


def failed_result(text: str) -> Message:
    return Message(role="tool", content="SECRET", tool_call_id="1", is_error=True)


def emits_an_error(text: str, ctx: Context) -> str:
    ctx.emit({"error": ValueError("SECRET")})
    return text


def fails(text: str) -> str:
    raise ValueError("SECRET")


def agent_with(error, *, is_inner=False):
    @tool
    def look() -> str:
        """Look it up."""
        raise error("SECRET")

    def agent(only, name, arguments):
        call = Message.assistant(tool_calls=[ToolCall(id="1", name=name, arguments=arguments)])
        return ReActAgent(
            ScriptedChat(lambda seen: "ok" if seen[-1].role == "tool" else call), [only]
        )

    inner = agent(look, "look", "{}").compile()

    @tool
    async def ask() -> str:
        """Ask another agent."""
        return (await inner.invoke([Message.user("go")])).text

    outer = agent(ask, "ask", "{}") if is_inner else agent(look, "look", "{}")
    return outer.compile(checkpointer=MemoryCheckpointer())


GRAPHS = {
    "result": lambda: stored(failed_result),
    "emit": lambda: stored(emits_an_error),
    "fallback": lambda: (
        Chain[str]()
        .then(fails, fallback=lambda text: text)
        .then(str.upper)
        .compile(checkpointer=MemoryCheckpointer())
    ),
    "tool": lambda: agent_with(ToolError),
    "broken tool": lambda: agent_with(ValueError),
    "broken inner tool": lambda: agent_with(ValueError, is_inner=True),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_no_reply_shows_an_exception_a_stored_id_or_a_path(name):
    given = [{"role": "user", "content": "hi"}] if "tool" in name else "hi"
    start = {"input": given, "thread_id": "t"}
    with client_of(GRAPHS[name]()) as http:
        replies = [
            http.post("/invoke", json=start),
            http.post("/invoke", json={"thread_id": "t", "resume": {"value": 1}}),
            http.post("/invoke", json={"thread_id": "t", "resume": {"answers": {"a": 1}}}),
            http.post("/invoke", json=start | {"metadata": {"a": "x" * 100_000}}),
            http.post("/stream", json=start),
            http.post("/threads/t/fork", json={}),
            *(http.get(f"/threads{end}") for end in ("", "/t", "/t/history", "/t/stream")),
            http.get(str(http.base_url).rstrip("/")),
            chat(http),
            chat(http, stream=True),
            front_end := http.post("/ag-ui", json=TURN),
        ]
    assert ("RUN_FINISHED" in front_end.text) == ("broken" not in name)
    for reply in replies:
        shown = reply.text + json.dumps(dict(reply.headers))
        for hidden in "SECRET", "v1:g", "v1%3Ag", str(Path(__file__).parent):
            assert hidden not in shown, reply.url


@pytest.mark.parametrize(("expect", "form"), [(Path, {"value": "notes.txt"}), (ImagePart, ADDRESS)])
def test_an_mcp_answer_gets_the_checks_of_an_input(expect, form):
    def ask(text: str, ctx: Context) -> str:
        ctx.interrupt("Which?", expect=expect)
        return "taken"

    async def fill(context, question):
        return types.ElicitResult(action="accept", content=form)

    async def call(url):
        async with Client(f"{url}/mcp", elicitation_callback=fill) as client:
            return await client.call_tool("g", {"input": "hi"})

    with serving(create_app({"g": stored(ask)})) as url:
        result = asyncio.run(call(url))
    assert result.is_error and "3 bad answers" in result.content[0].text
