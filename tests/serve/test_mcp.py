"""Graphs as MCP tools, through the real SDK's client in both revisions of the protocol."""

import asyncio
import json
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import date
from typing import Literal

import httpx
import httpx2
import pytest
from fastapi import FastAPI
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall, mcp_tools, tool
from edgewise.compose import END, START, Chain, Context, Graph, each, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer, SqliteCheckpointer
from edgewise.serve import create_app, shut_down
from polling import wait_until
from serve.harness import serving


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    return request.param


class Tree(BaseModel):
    size: int
    children: list["Tree"] = []


class Seat(BaseModel):
    day: date
    side: Literal["aisle", "window"]
    note: str | None
    bags: int = 1


def same(tree: Tree) -> Tree:
    """Give the tree back."""
    return tree


def twice(trees: list[Tree]) -> list[Tree]:
    return trees * 2


def shout(text: str) -> str:
    return text.upper()


def stored(node):
    return runnable(node, checkpointer=MemoryCheckpointer())


def asking(expect):
    def ask(text: str, ctx: Context) -> str:
        return repr(ctx.interrupt(f"{text}?", expect=expect))

    return stored(ask)


class Person:
    """Gives each reply in turn: the content of a form, or another action."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.asked = []

    async def __call__(self, context, params):
        self.asked.append(params)
        reply = self.replies.pop(0)
        if isinstance(reply, str):
            return types.ElicitResult(action=reply)
        return types.ElicitResult(action="accept", content=reply)


@asynccontextmanager
async def connected(url, mode="auto", person=None, **headers):
    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        transport = streamable_http_client(f"{url}/mcp", http_client=http)
        async with Client(transport, mode=mode, elicitation_callback=person) as client:
            yield client


async def called(app, mode, person=None, given="Go"):
    with serving(create_app({"g": app})) as url:
        async with connected(url, mode, person) as client:
            return await client.call_tool("g", {"input": given})


def text_of(result):
    return result.content[0].text


def thread_in(result):
    assert result.is_error
    return re.search(r"thread_id '(.+)'", text_of(result))[1]


def by_header(request):
    return request.headers.get("user")


async def test_recursive_schemas_survive_as_records_and_wrapped(mode):
    tree = {"size": 1, "children": [{"size": 2, "children": []}]}
    with serving(create_app({"same": runnable(same), "twice": runnable(twice)})) as url:
        async with connected(url, mode) as client:
            record, wrapped = (await client.list_tools()).tools
            # The client checks each result against the output schema.
            assert (await client.call_tool("same", tree)).structured_content == tree
            doubled = await client.call_tool("twice", {"input": [tree]})
    assert doubled.structured_content == {"result": [tree, tree]}
    assert record.description == "Give the tree back."
    assert list(record.input_schema["properties"]) == ["size", "children"]
    assert wrapped.input_schema["properties"]["input"]["items"] == {"$ref": "#/$defs/Tree"}
    for schema in record.input_schema, wrapped.input_schema, wrapped.output_schema:
        assert schema["$defs"] == Tree.model_json_schema()["$defs"]


async def test_bad_arguments_name_the_field(mode):
    with serving(create_app({"same": runnable(same), "shout": runnable(shout)})) as url:
        async with connected(url, mode) as client:
            for name, arguments, field in [
                ("same", {"size": 1, "children": [{"size": "big"}]}, "size"),
                ("shout", {"input": 3}, "input"),
                ("shout", None, "input"),
                ("shout", {"input": "a", "loud": True}, "loud"),
            ]:
                result = await client.call_tool(name, arguments)
                assert result.is_error and field in text_of(result)
            with pytest.raises(MCPError, match="no tool 'other'"):
                await client.call_tool("other", {})


async def test_an_exception_goes_only_to_the_log(mode, caplog):
    def fail(text: str) -> str:
        raise MCPError(types.INVALID_PARAMS, "hunter2")

    result = await called(stored(fail), mode)
    assert result.is_error and "hunter2" not in result.model_dump_json()
    assert "hunter2" in caplog.text


async def test_mounted_behind_a_proxy_with_a_large_input(mode):
    host = FastAPI()
    host.mount("/ai", create_app({"shout": runnable(shout)}, allowed_hosts=["ai.example"]))
    with serving(host) as url:
        async with connected(f"{url}/ai", mode, host="ai.example") as client:
            assert text_of(await client.call_tool("shout", {"input": "hi"})) == "HI"
            large = await client.call_tool("shout", {"input": "hi", "x": "x" * 5_000_000})
            assert "exactly one field" in text_of(large)
        foreign = httpx.post(f"{url}/ai/mcp", json={}, headers={"host": "other.example"})
    assert foreign.is_client_error and "other.example" in foreign.text


async def test_our_own_client_calls_a_graph():
    call = ToolCall(id="1", name="shout", arguments='{"input": "hi"}')
    with serving(create_app({"shout": runnable(shout)})) as url:
        async with mcp_tools(f"{url}/mcp") as tools:
            tools[0].return_direct = True
            agent = ReActAgent(ScriptedChat([Message.assistant(tool_calls=[call])]), tools)
            assert (await agent.compile().invoke("Shout.")).text == "HI"


SEAT = {"day": "2030-01-02", "side": "aisle"}
TREE = {"size": 1, "children": '[{"size": 2}]'}


@pytest.mark.parametrize(
    ("expect", "content", "kinds", "answer"),
    [
        (bool, {"value": False}, ["boolean"], False),
        (str, {"value": "3"}, ["string"], "3"),
        (None, {"value": "any"}, ["string"], "any"),
        (int | None, {}, ["integer"], None),
        (list[int], {"value": "[1]"}, ["string"], [1]),
        (Seat, SEAT, ["string", "string", "string", "integer"], Seat(**SEAT, note=None)),
        (Tree, TREE, ["integer", "string"], Tree(size=1, children=[Tree(size=2)])),
    ],
)
async def test_a_pause_is_a_flat_form(mode, expect, content, kinds, answer):
    person = Person(content)
    assert text_of(await called(asking(expect), mode, person)) == repr(answer)
    [form] = person.asked
    assert form.message == "Go?"
    assert [field["type"] for field in form.requested_schema["properties"].values()] == kinds


@pytest.mark.parametrize("approved", [True, False])
async def test_tool_approval_is_yes_or_no(mode, approved):
    paid = []

    @tool(approve=True)
    def refund(euros: int) -> str:
        """Pay money back."""
        paid.append(euros)
        return "Paid."

    call = ToolCall(id="1", name="refund", arguments='{"euros": 30}', provider_data={"k": "hush"})
    agent = ReActAgent(ScriptedChat([Message.assistant(tool_calls=[call]), "Done."]), [refund])
    person = Person({"value": approved})
    result = await called(agent.compile(checkpointer=MemoryCheckpointer()), mode, person)
    assert "Done." in text_of(result) and "hush" not in result.model_dump_json()
    assert paid == ([30] if approved else [])
    assert person.asked[0].message == 'Run the tool refund with {"euros": 30}?'


async def test_questions_at_once_and_in_turn(mode):
    def ask(word: str, ctx: Context) -> str:
        return ctx.interrupt(ctx.interrupt(word, expect=str), expect=str)

    async def person(context, params):
        return types.ElicitResult(action="accept", content={"value": f"{params.message}!"})

    app = Chain[list[str]]().then(each(ask)).compile(checkpointer=MemoryCheckpointer())
    result = await called(app, mode, person, ["a", "b"])
    assert result.structured_content == {"result": ["a!!", "b!!"]}


async def test_a_bad_answer_is_asked_for_again(mode):
    person = Person(TREE | {"children": "["}, TREE | {"size": "big"}, {"size": 3})
    assert text_of(await called(asking(Tree), mode, person)) == repr(Tree(size=3))
    assert "children" in person.asked[1].message and "size" in person.asked[2].message


async def test_an_answer_cannot_set_provider_data():
    hello = {"role": "user", "content": "Hello"}
    answers = [hello | {"provider_data": {"k": 1}}], [hello]
    person = Person(*({"value": json.dumps(answer)} for answer in answers))
    assert not (await called(asking(list[Message]), "auto", person)).is_error
    assert "provider_data" in person.asked[1].message


@pytest.mark.parametrize("replies", [["decline"], ["cancel"], [{"value": "yes"}] * 3, None])
async def test_an_unanswered_run_can_be_resumed_on_the_native_route(mode, replies):
    with serving(create_app({"g": asking(bool)})) as url:
        async with connected(url, mode, replies and Person(*replies)) as client:
            result = await client.call_tool("g", {"input": "Go"})
        body = {"thread_id": thread_in(result), "resume": {"value": True}}
        assert httpx.post(f"{url}/graphs/g/invoke", json=body).json()["output"] == "True"


async def test_a_breakpoint_asks_whether_to_go_on(mode):
    graph = Graph[str, str]()
    graph.add_node("shout", shout, interrupt_before=True)
    graph.add_edge(START, "shout")
    graph.add_edge("shout", END)
    app = graph.compile(checkpointer=MemoryCheckpointer())
    person = Person(None, "decline")
    assert text_of(await called(app, mode, person)) == "GO"
    assert person.asked[0].message == "The run is paused at shout. Go on?"
    assert thread_in(await called(app, mode, person))


async def round_of(url, user, name, earlier=None):
    """One round of the new revision, which says yes to the questions of an earlier one."""
    yes = types.ElicitResult(action="accept", content={"value": True})
    async with connected(url, person=Person(), user=user) as client:
        return await client.session.call_tool(
            name,
            {"input": "Go"},
            request_state=earlier and earlier.request_state,
            input_responses=earlier and dict.fromkeys(earlier.input_requests, yes),
            allow_input_required=True,
        )


async def test_request_state_is_of_one_user_and_one_graph():
    app = asking(bool)
    with serving(create_app({"g": app, "twin": app}, auth=by_header)) as url:
        first = await round_of(url, "u1", "g")
        for user, name in ("u2", "g"), ("u1", "twin"):
            assert "UNKNOWN_THREAD" in text_of(await round_of(url, user, name, first))
        broken = first.model_copy(update={"request_state": "?"})
        assert "requestState" in text_of(await round_of(url, "u1", "g", broken))
        assert text_of(await round_of(url, "u1", "g", first)) == "True"
        assert (await round_of(url, "u1", "g", first)).is_error
        assert httpx.get(f"{url}/graphs/g/threads", headers={"user": "u1"}).json()["threads"] == []


async def test_replies_sent_again_do_not_answer_the_next_question():
    def ask(text: str, ctx: Context) -> bool:
        return ctx.interrupt("One?", expect=bool) and ctx.interrupt("Two?", expect=bool)

    with serving(create_app({"g": stored(ask)})) as url:
        first = await round_of(url, "u1", "g")
        second = await round_of(url, "u1", "g", first)
        assert (await round_of(url, "u1", "g", first)).input_requests == second.input_requests


SERVER = """
import socket, sys, uvicorn
from edgewise.compose import Context, runnable
from edgewise.compose.checkpoint import SqliteCheckpointer
from edgewise.serve import create_app

def ask(text: str, ctx: Context) -> str:
    return repr(ctx.interrupt(text, expect=bool))

api = create_app({"g": runnable(ask, checkpointer=SqliteCheckpointer(sys.argv[1]))})
assert "mcp" not in sys.modules
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(api, log_level="warning")).run([listener])
"""


@contextmanager
def process(path):
    command = [sys.executable, "-c", SERVER, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


async def test_another_process_takes_the_answer(tmp_path):
    with process(tmp_path / "runs.db") as one, process(tmp_path / "runs.db") as other:
        first = await round_of(one, "u1", "g")
        assert text_of(await round_of(other, "u1", "g", first)) == "True"


class Session:
    """A session of the old revision over plain HTTP, where the SDK would tidy up after itself."""

    def __init__(self, http):
        self.http = http
        http.headers["accept"] = "application/json, text/event-stream"
        params = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"elicitation": {}},
            "clientInfo": {"name": "test", "version": "1"},
        }
        self.opened = http.post("/mcp", json=self.message("initialize", params))
        http.headers["mcp-session-id"] = self.opened.headers.get("mcp-session-id", "")
        http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"})

    def message(self, method, params):
        return {"jsonrpc": "2.0", "id": method, "method": method, "params": params}

    def ping(self, **headers):
        return self.http.post("/mcp", json=self.message("ping", {}), headers=headers).status_code

    def call(self):
        body = self.message("tools/call", {"name": "g", "arguments": {"input": "Go"}})
        return self.http.stream("POST", "/mcp", json=body)


@contextmanager
def session_at(url, **headers):
    with httpx.Client(base_url=url, headers=headers, timeout=30) as http:
        yield Session(http)


def test_a_session_is_of_one_user():
    api = create_app({"g": runnable(shout)}, auth=by_header)
    with serving(api) as url, session_at(url, user="u1") as session:
        assert session.http.delete("/mcp", headers={"user": "u2"}).status_code == 404
        assert (session.ping(user="u2"), session.ping()) == (404, 200)
        assert session.http.get("/mcp").status_code == 405


def test_sessions_are_bounded(monkeypatch):
    monkeypatch.setattr("edgewise.serve.mcp_sessions.MAX_SESSIONS", 2)
    with serving(create_app({"g": runnable(shout)})) as url, ExitStack() as stack:
        sessions = [stack.enter_context(session_at(url)) for _ in range(3)]
        assert [one.opened.status_code for one in sessions] == [200, 200, 503]


def test_shutting_down_ends_a_session_that_waits_for_an_answer():
    api, host = create_app({"g": asking(bool)}), FastAPI()

    @host.post("/stop")
    async def stop() -> None:
        await shut_down(api, grace=600)

    host.mount("/", api)
    with serving(host) as url, session_at(url) as session, session.call() as reply:
        lines = reply.iter_lines()
        question = next(line for line in lines if line.startswith("data:"))
        assert json.loads(question[5:])["method"] == "elicitation/create"
        httpx.post(f"{url}/stop", timeout=30).raise_for_status()
        list(lines)
        assert session.ping() == 404
        [thread] = httpx.get(f"{url}/graphs/g/threads").json()["threads"]
    assert thread["status"] == "paused"


@pytest.mark.parametrize("asks", [False, True])
async def test_a_cancelled_call_leaves_no_thread(mode, asks, tmp_path):
    has_begun = threading.Event()

    async def hang(text: str, ctx: Context) -> str:
        if asks:
            ctx.interrupt("Go?", expect=bool)
        has_begun.set()
        await asyncio.Future()

    with SqliteCheckpointer(tmp_path / "runs.db") as store:
        api = create_app({"g": runnable(hang, checkpointer=store)})
        with serving(api) as url:
            async with connected(url, mode, Person({"value": True})) as client:
                call = asyncio.create_task(client.call_tool("g", {"input": "Go"}))
                assert await asyncio.to_thread(has_begun.wait, 30)
                assert store.threads()
                call.cancel()
                await asyncio.to_thread(wait_until, lambda: not store.threads())


async def test_a_failed_call_names_a_thread_that_the_native_route_resumes(mode):
    failures = [ConnectionError()]

    def flaky(text: str) -> str:
        if failures:
            raise failures.pop()
        return text

    with serving(create_app({"g": stored(flaky)})) as url:
        async with connected(url, mode) as client:
            result = await client.call_tool("g", {"input": "Go"})
        body = {"thread_id": thread_in(result), "resume": {}}
        assert httpx.post(f"{url}/graphs/g/invoke", json=body).json()["output"] == "Go"


def test_a_call_that_is_cut_off_by_a_shutdown_keeps_its_thread():
    has_begun = threading.Event()

    async def hang(text: str) -> str:
        has_begun.set()
        await asyncio.Future()

    api, host = create_app({"g": stored(hang)}), FastAPI()

    @host.post("/stop")
    async def stop() -> None:
        await shut_down(api, grace=0)

    host.mount("/", api)
    with serving(host) as url, session_at(url) as session, session.call():
        assert has_begun.wait(30)
        httpx.post(f"{url}/stop", timeout=30).raise_for_status()
        [thread] = httpx.get(f"{url}/graphs/g/threads").json()["threads"]
    assert thread["status"] == "cancelled"


@dataclass
class Tenant:
    name: str


async def test_options_apply_to_the_call_and_its_resume(mode):
    def ask(text: str, ctx: Context) -> str:
        ctx.interrupt("Sure?", expect=bool)
        return ctx.option(Tenant).name

    def options(request, user):
        return [Tenant(f"{user} in {request.headers['region']}")]

    with serving(create_app({"g": stored(ask)}, auth=by_header, options=options)) as url:
        async with connected(url, mode, Person({"value": True}), user="u1", region="eu") as client:
            assert text_of(await client.call_tool("g", {"input": "Go"})) == "u1 in eu"


class Endless:
    def __init__(self):
        self.started, self.cleaned_up = threading.Event(), threading.Event()

        async def wait(text: str) -> str:
            self.started.set()
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.01)
                self.cleaned_up.set()

        self.api = create_app({"g": stored(wait)}, max_runs=1)


async def test_a_call_counts_as_a_run_until_it_is_cancelled(mode):
    endless = Endless()
    with serving(endless.api) as url:
        async with connected(url, mode) as client:
            call = asyncio.create_task(client.call_tool("g", {"input": "Go"}))
            assert await asyncio.to_thread(endless.started.wait, 30)
            assert "TOO_MANY_RUNS" in text_of(await client.call_tool("g", {"input": "Go"}))
            call.cancel()
            assert await asyncio.to_thread(endless.cleaned_up.wait, 30)


def test_a_client_that_leaves_its_session_open_cancels_the_run():
    endless = Endless()
    with serving(endless.api) as url, session_at(url) as session:
        with session.call():
            assert endless.started.wait(30)
        assert endless.cleaned_up.wait(30)
        assert session.ping() == 200
