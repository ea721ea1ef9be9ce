"""The debugger's guard and its routes for graphs and runs, over a real server."""

import re
import threading
import time
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import anyio
import httpx
import pytest
from pydantic import BaseModel

from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall, tool
from edgewise.compose import Chain, Context, Diagnostic, each, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.debugger.app import create_debugger
from edgewise.debugger.graphs import Loaded
from edgewise.serve import create_app
from serve.harness import serving

TOKEN = "the-token"
GRAPH = "/dev/graphs/g"


@pytest.fixture
def connect():
    """A function that serves targets, or one graph as `g`, and gives a client with the token."""

    def client_for(*targets, store=None):
        if not isinstance(targets[0], Loaded):
            app = runnable(targets[0], checkpointer=store or MemoryCheckpointer())
            targets = [Loaded("g", app)]

        async def on_its_port(scope, receive, send):
            await api(scope, receive, send)

        url = stack.enter_context(serving(on_its_port, lifespan="off"))
        api = create_debugger([*targets], token=TOKEN, port=httpx.URL(url).port)
        headers = {"authorization": f"Bearer {TOKEN}"}
        client = stack.enter_context(httpx.Client(base_url=url, headers=headers, timeout=60))
        client.api = api
        return client

    with ExitStack() as stack:
        yield client_for


def shout():
    return Chain[str](name="shout").then(str.strip).then(str.upper)


def post(client, **body):
    reply = client.post(f"{GRAPH}/runs", json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def stopped(client, thread_id):
    while (thread := client.get(f"{GRAPH}/threads/{thread_id}").json())["status"] == "running":
        time.sleep(0.01)
    return thread


def run(client, **body):
    started = post(client, **body)
    assert "problems" not in started, started
    return stopped(client, started["thread_id"])


def answer(thread, value, **body):
    answers = {thread["interrupts"][0]["id"]: value}
    return dict(thread_id=thread["id"], resume={"answers": answers}, **body)


def stops(client, value, pause_before):
    """The places of each pause on the way to the run's end."""
    thread, found = run(client, input=value, pause_before=pause_before), []
    while thread["status"] == "paused":
        found.append(sorted("/".join(pause["path"]) for pause in thread["interrupts"]))
        assert len(found) < 30
        thread = run(client, thread_id=thread["id"], resume={}, pause_before=pause_before)
    assert thread["status"] == "finished", thread
    return found


def private_routes(api):
    for route in api.routes:
        if route.path != "/" and not route.path.startswith("/page/"):
            path = re.sub(r"\{.*?\}", "g", route.path)
            yield from ((method, path) for method in route.methods)


def test_every_route_but_the_page_needs_the_token(connect):
    client = connect(shout())
    routes = [*private_routes(client.api)]
    assert len(routes) > 10
    del client.headers["authorization"]
    wrong = "Bearer ", "Bearer the-toke", f"Bearer {TOKEN}n", TOKEN, "Bearer é".encode("latin-1")
    for method, path in routes:
        assert client.request(method, path, params={"token": TOKEN}).status_code == 401, path
        for given in wrong:
            headers = {"authorization": given.strip()}
            assert client.request(method, path, headers=headers).status_code == 401, path
    for path in "/", "/page/main.js", "/page/base.css":
        reply = client.get(path)
        assert reply.status_code == 200
        assert TOKEN not in reply.text
    assert client.get("/page/main.js").headers["content-type"].startswith("text/javascript")
    for path in "/page/", "/page/%2e%2e/app.py", "/page/..%2fapp.py", "/openapi.json", "/graphs":
        assert client.get(path).status_code == 401
        assert client.get(path, headers={"authorization": f"Bearer {TOKEN}"}).status_code == 404


def test_an_empty_token_is_refused():
    with pytest.raises(ValueError, match="token is empty"):
        create_debugger([], token="", port=1)


def test_host_and_origin_must_be_its_own_with_the_port(connect):
    client = connect(shout())
    port = client.base_url.port
    hosts = f"example.test:{port}", f"127.0.0.1:{port - 1}", "localhost", f"localhost.test:{port}"
    origins = (
        "null",
        f"http://example.test:{port}",
        f"http://127.0.0.1:{port - 1}",
        "http://127.0.0.1",
    )
    for method, path in [("GET", "/"), ("GET", "/health"), *private_routes(client.api)]:
        for name, values in ("host", hosts), ("origin", origins):
            for value in values:
                reply = client.request(method, path, headers={name: value})
                assert reply.json()["error"]["code"] == f"FOREIGN_{name.upper()}", (path, value)
                assert "allowed_hosts" not in reply.text
    for host in f"localhost:{port}", f"127.0.0.1:{port}":
        assert client.get(GRAPH, headers={"host": host, "origin": f"http://{host}"}).is_success


def test_every_reply_has_the_policy_and_cannot_be_framed(connect, monkeypatch):
    client = connect(shout())
    replies = [
        client.get("/"),
        client.get(GRAPH),
        client.get(GRAPH, headers={"authorization": "no"}),
        client.get("/", headers={"origin": "null"}),
        client.get("/missing"),
        client.post(f"{GRAPH}/runs", json={}),
    ]
    monkeypatch.setattr("edgewise.compose.GraphDescription.to_dict", None)
    replies.append(client.get(GRAPH))
    assert [reply.status_code for reply in replies] == [200, 200, 401, 403, 404, 422, 500]
    for reply in replies:
        policy = reply.headers["content-security-policy"]
        assert {"default-src 'self'", "frame-ancestors 'none'"} <= {*policy.split("; ")}
        assert "require-trusted-types-for 'script'" in policy
        assert "unsafe" not in policy
        assert reply.headers["x-frame-options"] == "DENY"
        assert reply.headers["referrer-policy"] == "no-referrer"
        assert "access-control-allow-origin" not in reply.headers


def test_an_unknown_path_recommends_no_route_of_a_server(connect):
    reply = connect(shout()).get("/graphs")
    assert reply.status_code == 404
    assert reply.json()["error"]["message"].endswith("the address that edgewise dev printed")


def test_a_server_has_none_of_the_routes_and_none_of_the_threads(connect):
    store = MemoryCheckpointer()
    debugger = connect(shout(), store=store)
    thread = run(debugger, input="a")
    api = create_app({"g": shout().compile(checkpointer=store)})
    with serving(api) as url, httpx.Client(base_url=url) as client:
        for method, path in [("GET", "/"), ("GET", "/page/main.js"), *private_routes(debugger.api)]:
            assert client.request(method, path).status_code == 404, path
        for field in "pause_before", "unread":
            assert client.post("/graphs/g/invoke", json={"input": "a", field: True}).is_client_error
        assert client.get("/graphs/g/threads").json()["threads"] == []
        assert client.get(f"/graphs/g/threads/{thread['id']}").status_code == 404


def test_source_is_given_only_of_files_that_a_node_or_fault_names(connect, tmp_path):
    faulty, other = tmp_path / "faulty.yaml", tmp_path / "other.txt"
    faulty.write_text("one\n\ftwo\nthree\n")
    other.write_text("private")
    places = f"{faulty}:3:5", f"{tmp_path}/gone.py:1"
    faults = [Diagnostic("BAD_NODE", "error", "bad", location=place) for place in places]
    client = connect(Loaded("g", None, shout().describe()), Loaded("f", diagnostics=faults))

    def source(name, location):
        return client.get(f"/dev/graphs/{name}/source", params={"location": location})

    shown = source("g", client.get(GRAPH).json()["description"]["nodes"][1]["location"]).json()
    assert ".then(str.strip)" in shown["lines"][shown["line"] - shown["first_line"]]
    assert source("f", places[0]).json()["lines"] == ["one", "\ftwo", "three"]
    assert "cannot read" in source("f", places[1]).json()["problems"][0]["message"]
    for file in other, __file__, f"{faulty}/../other.txt", tmp_path, "", "\0":
        assert source("f", f"{file}:1").status_code == 404
    assert source("g", places[0]).status_code == 404


def test_targets_that_cannot_run_say_why(connect):
    def read(file: Path) -> str:
        return file.name

    def use(lock: threading.Event) -> str:
        return ""

    apps = {"read": runnable(read), "use": runnable(use)}
    client = connect(Loaded("g", traceback="Error: \ud800"), *map(Loaded, apps, apps.values()))
    assert [graph["ok"] for graph in client.get("/dev/status").json()["graphs"]] == [False] * 3
    assert client.get(GRAPH).json()["traceback"] == "Error: \ud800"
    assert "cannot run" in post(client, input=1)["problems"][0]["message"]
    assert "problems" in client.post(f"{GRAPH}/threads/t/cancel").json()
    for name, why in ("read", "holds a path"), ("use", "JSON cannot give"):
        graph = client.get(f"/dev/graphs/{name}").json()
        assert graph["description"]
        assert not graph["runnable"]
        assert why in graph["diagnostics"][0]["message"]


class Stay(BaseModel):
    day: date
    nights: int | list[int] = 1


class Trip(BaseModel):
    stays: list[Stay]
    notes: dict[str, int] = {}


def test_bad_input_is_named_at_its_field(connect):
    def count(trip: Trip) -> int:
        return len(trip.stays)

    client = connect(count)
    given = {"stays": [{"day": "2030-01-02", "nights": "x"}, {}], "notes": {"a.b": "x"}}
    places = {tuple(problem["at"]) for problem in post(client, input=given)["problems"]}
    assert places == {("stays", 0, "nights"), ("stays", 1, "day"), ("notes", "a.b")}
    assert client.get(f"{GRAPH}/threads").json()["threads"] == []


def test_an_output_needs_no_json_form(connect, caplog):
    def raw(text: str) -> bytes:
        return b"\xff"

    assert run(connect(raw), input="")["status"] == "finished"
    assert not caplog.records


def nested():
    inner = Chain[str]().then(str.strip).then(str.split)
    word = Chain[str]().then(str.upper).then(len)
    return Chain[str](name="nested").then(inner, name="inner").then(each(word), name="words")


def test_steps_and_breakpoints_reach_into_subgraphs_and_items(connect):
    client = connect(nested())
    item = client.get(GRAPH).json()["description"]["nodes"][2]["inner"]["name"]
    word = f"words/{item}"
    assert stops(client, "a b", True) == [
        ["inner"],
        ["inner/strip"],
        ["inner/split"],
        ["words"],
        [word] * 2,
        [f"{word}/upper"] * 2,
        [f"{word}/len"] * 2,
    ]
    paths = [["inner", "split"], ["words", item, "len"]]
    assert stops(client, "a b", paths) == [["inner/split"], [f"{word}/len"] * 2]


def test_breakpoints_on_nodes_that_are_gone_are_passed_over(connect):
    client = connect(nested())
    gone = [["old"], ["inner", "old"], ["inner", "strip", "old"], ["words", "old"], [], ["__end__"]]
    assert stops(client, "a", gone) == []
    assert stops(client, "a", [*gone, ["inner", "strip"]]) == [["inner/strip"]]


def test_a_lone_node_takes_breakpoints_only_inside_it(connect):
    client = connect(each(shout()))
    lone = client.get(GRAPH).json()["description"]["nodes"][1]
    item = lone["inner"]["name"]
    assert stops(client, ["a"], [[item, "upper"]]) == [[f"{item}/upper"]]
    assert stops(client, ["a"], [[], [lone["name"]]]) == []


def test_a_thread_goes_on_after_a_reload_or_names_the_node_that_it_lacks(connect):
    store = MemoryCheckpointer()
    before = connect(shout().then(str.title), store=store)
    early, late = (run(before, input="a", pause_before=[[name]]) for name in ("strip", "title"))
    after = connect(Chain[str](name="shout").then(str.strip), store=store)
    resumed = run(after, thread_id=early["id"], resume={}, pause_before=[["title"]])
    assert resumed["status"] == "finished"
    [problem] = post(after, thread_id=late["id"], resume={})["problems"]
    assert re.search("'upper'|'title'", problem["message"])


def calling(*names):
    """A model that calls these tools at once, and then answers."""
    calls = [ToolCall(id=name, name=name, arguments='{"input": "a"}') for name in names]
    return ScriptedChat([Message.assistant(tool_calls=calls), "Done."])


def test_a_tool_call_is_approved_edited_or_declined(connect):
    paid = []

    def pay(input: str) -> str:
        paid.append(input)
        return "paid"

    edited = {"id": "pay", "name": "pay", "arguments": '{"input": "b"}'}
    for given in True, "Not today.", edited:
        client = connect(ReActAgent(calling("pay"), [tool(pay, approve=True)]))
        thread = run(client, chat="Pay.")
        assert "problems" in post(client, **answer(thread, 3))
        assert run(client, **answer(thread, given))["status"] == "finished"
    assert paid == ["a", "b"]


def test_questions_in_items_are_answered_one_by_one(connect):
    def is_later(stay):
        if stay.day.year < 2030:
            raise ValueError("too early")

    def ask(city: str, ctx: Context) -> str:
        return str(ctx.interrupt(city, expect=Stay, check=is_later).day)

    client = connect(Chain[list[str]]().then(each(Chain[str]().then(ask))))
    thread = run(client, input=["Oslo", "Rome"])
    [problem] = post(client, **answer(thread, {"day": "soon"}))["problems"]
    assert problem["at"] == ["day"]
    [problem] = post(client, **answer(thread, {"day": "2020-01-01"}))["problems"]
    assert "too early" in problem["message"]
    assert "paused" in post(client, input=[], thread_id=thread["id"])["problems"][0]["message"]
    thread = run(client, **answer(thread, {"day": "2030-01-01"}, pause_before=True))
    assert len(thread["interrupts"]) == 1
    thread = run(client, **answer(thread, {"day": "2030-01-02"}))
    assert thread["status"] == "finished"
    for thread_id, why in (thread["id"], "finished"), ("other", "there is no"):
        assert why in post(client, resume={}, thread_id=thread_id)["problems"][0]["message"]


@pytest.mark.parametrize(("how", "status"), [("cancel", "cancelled"), ("pause", "paused")])
def test_a_run_is_stopped_and_goes_on(connect, how, status):
    is_free = threading.Event()

    async def wait(text: str) -> str:
        while not is_free.is_set():
            await anyio.sleep(0.01)
        return text

    client = connect(Chain[str]().then(wait).then(str.upper))
    thread_id = post(client, input="a")["thread_id"]
    assert "busy" in post(client, input="b", thread_id=thread_id)["problems"][0]["message"]
    assert client.post(f"{GRAPH}/threads/{thread_id}/{how}").json() == {"requested": True}
    if how == "pause":
        is_free.set()
    assert stopped(client, thread_id)["status"] == status
    is_free.set()
    assert run(client, thread_id=thread_id, resume={})["status"] == "finished"


@pytest.mark.parametrize("keeps_state", [True, False])
def test_a_chat_goes_on_from_its_thread(connect, keeps_state):
    seen = []

    def respond(messages: list[Message]) -> Message:
        seen.append([message.text for message in messages])
        return Message.assistant(f"re {messages[-1].text}", provider_data={"x": {"y": 1}})

    client = connect(
        ReActAgent(ScriptedChat(respond)) if keeps_state else Chain[list[Message]]().then(respond)
    )
    assert client.get(GRAPH).json()["chat"]
    thread = run(client, chat="a", pause_before=True)
    run(client, thread_id=thread["id"], resume={})
    for text in "b", "c":
        run(client, thread_id=thread["id"], chat=text)
    assert seen[-1] == ["a", "re a", "b", "re b", "c"]


def agent_with_tools(ran):
    def look(input: str) -> str:
        ran.append("look")
        return input

    def note(input: str) -> str:
        ran.append("note")
        return input

    helper = ReActAgent(calling("look"), [look], name="helper")
    research = Chain[str](name="research").then(str.strip).then(note, name="look").compile()
    agent = ReActAgent(
        calling("look", "note", "helper", "research"), [look, note, helper, research]
    )
    return Chain[str](name="desk").then(agent, name="agent")


@pytest.mark.parametrize(
    ("place", "ran_before"),
    [
        (["look"], ["look", "note", "note"]),
        (["helper"], ["look", "note", "note"]),
        (["helper", "model"], ["look", "note", "note"]),
        (["helper", "tools", "look"], ["look", "note", "note"]),
        (["research", "look"], ["look", "look", "note"]),
    ],
)
def test_a_breakpoint_in_an_agents_tools_stops_that_call_alone(connect, place, ran_before):
    ran = []
    client = connect(agent_with_tools(ran))
    thread = run(client, input="a", pause_before=[["agent", "tools", *place]])
    assert [pause["path"][-1] for pause in thread["interrupts"]] == place[-1:]
    assert sorted(ran) == ran_before
    assert run(client, thread_id=thread["id"], resume={})["status"] == "finished"
    assert sorted(ran) == ["look", "look", "note", "note"]


def test_a_step_goes_over_an_agents_tools(connect):
    found = stops(connect(agent_with_tools([])), "a", True)
    assert found == [["agent"], ["agent/model"], ["agent/tools"], ["agent/model"]]


def test_a_breakpoint_on_a_tool_comes_after_its_approval_and_on_each_call(connect):
    def pay(input: str) -> str:
        return "paid"

    calls = [
        Message.assistant(tool_calls=[ToolCall(id=n, name="pay", arguments='{"input": "a"}')])
        for n in "12"
    ]
    client = connect(ReActAgent(ScriptedChat([*calls, "Done."]), [tool(pay, approve=True)]))
    breakpoints = {"pause_before": [["tools", "pay"], ["tools", "removed"]]}
    thread = run(client, chat="Pay.", **breakpoints)
    for _ in calls:
        thread = run(client, **answer(thread, True), **breakpoints)
        assert [pause["takes_answer"] for pause in thread["interrupts"]] == [False]
        thread = run(client, thread_id=thread["id"], resume={}, **breakpoints)
    assert thread["status"] == "finished"
