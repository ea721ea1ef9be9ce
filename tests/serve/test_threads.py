"""The thread routes, and that each thread is one user's and one graph's."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event
from typing import TypedDict
from urllib.parse import quote, unquote

import anyio
import httpx
import pytest

from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall
from edgewise.compose import END, START, Chain, Context, Resume, StateGraph, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer, SqliteCheckpointer
from edgewise.serve import create_app
from serve.harness import events_in, serving

ROUTES = [("GET", ""), ("GET", "/history"), ("GET", "/stream"), ("DELETE", "")]
ROUTES += [("POST", "/fork"), ("POST", "/cancel"), ("POST", "/pause")]


class Order(TypedDict):
    item: str
    verdict: str


def approve(state: Order, ctx: Context):
    if state["item"] == "broken":
        raise ValueError("the password is owl")
    agreed = ctx.interrupt(f"Ship {state['item']}?", expect=bool)
    return {"verdict": "shipped" if agreed else "held"}


def orders(store=None):
    g = StateGraph[Order](name="orders", into="item")
    g.add_edges(START, g.add_node("approve", approve), END)
    return g.compile(checkpointer=store or MemoryCheckpointer())


class User:
    """One user's client of one graph."""

    def __init__(self, web, name, graph):
        self.web, self.name, self.graph = web, name, graph

    def send(self, method, path, **settings):
        headers = {"x-user": quote(self.name)}
        return self.web.request(method, f"/graphs/{self.graph}{path}", headers=headers, **settings)

    def invoke(self, thread_id, value="tea", **body):
        return self.send("POST", "/invoke", json={"input": value, "thread_id": thread_id, **body})

    def resume(self, thread_id, **resume):
        return self.send("POST", "/invoke", json={"thread_id": thread_id, "resume": resume})

    def thread(self, thread_id, method="GET", route="", **body):
        path = f"/threads/{quote(thread_id, safe='')}{route}"
        return self.send(method, path, json=body if method == "POST" else None)

    def ids(self, **query):
        return [each["id"] for each in self.send("GET", "/threads", params=query).json()["threads"]]


async def auth(request):
    return unquote(request.headers["x-user"])


@contextmanager
def users_of(graphs, auth=auth, **settings):
    api = create_app(graphs, auth=auth, **settings)
    with serving(api) as url, httpx.Client(base_url=url) as web:
        yield lambda name="a", graph="orders": User(web, name, graph)


@pytest.fixture
def user():
    with users_of({"orders": orders()}) as made:
        yield made


def code_of(reply):
    return reply.status_code, reply.json()["error"]["code"]


def test_a_thread_is_read_forked_and_deleted(user):
    a = user()
    asked = a.invoke("t", metadata={"topic": "drinks"}).json()["interrupts"]
    now = a.thread("t").json()
    assert (now["id"], now["status"], now["interrupts"]) == ("t", "paused", asked)
    assert (now["state"]["item"], now["metadata"]) == ("tea", {"topic": "drinks"})
    a.resume("t", value=True)
    assert a.thread("t").json()["output"] == {"item": "tea", "verdict": "shipped"}
    past = a.thread("t", route="/history").json()["history"]
    assert [each["status"] for each in past] == ["running", "paused", "finished"]
    page = a.send("GET", "/threads/t/history", params={"after": 0, "limit": 1}).json()
    assert page == {"history": past[1:2], "has_more": True}

    assert a.thread("t", "POST", "/fork", at=1, to="copy").json() == {"thread_id": "copy"}
    assert a.resume("copy", value=False).json()["output"]["verdict"] == "held"
    made = a.thread("t", "POST", "/fork").json()["thread_id"]
    assert a.ids() == [made, "copy", "t"]
    assert a.thread("t", "DELETE").status_code == 204
    for method, route in ROUTES:
        assert code_of(a.thread("t", method, route)) == (404, "UNKNOWN_THREAD")


def test_a_deleted_threads_events_are_gone(user):
    a = user()
    a.send("POST", "/stream", json={"input": "tea", "thread_id": "t", "detach": True})
    assert events_in(a.thread("t", route="/stream").text)[-1][0] == "paused"
    a.thread("t", "DELETE")
    assert a.thread("t", route="/stream").status_code == 404


def test_bad_forks_and_queries_are_refused(user):
    a = user()
    a.invoke("t")
    for body in {"at": 2}, {"at": -3}, {"at": True}, {"to": ""}, {"to": "a/b"}, {"other": 1}:
        reply = a.thread("t", "POST", "/fork", **body)
        assert reply.status_code == 422
        assert reply.json()["error"]["message"].startswith(next(iter(body)))
    assert code_of(a.thread("t", "POST", "/fork", to="t")) == (409, "THREAD_EXISTS")
    for query in {"limit": 0}, {"limit": 1001}, {"status": "odd"}, {"after": ""}:
        assert code_of(a.send("GET", "/threads", params=query)) == (422, "BAD_INPUT")
    assert a.ids() == ["t"]


def test_metadata_past_its_limits_is_a_422(user):
    a = user()
    for metadata in {"edgewise.owner": "v1:orders:b:"}, {"a": "x" * 70_000}:
        assert a.invoke("t", metadata=metadata).status_code == 422
    assert a.ids() == user("b").ids() == []


def test_a_list_is_paged_and_filtered():
    app = orders()
    with users_of({"orders": app}) as user:
        a, b = user(), user("b")
        for thread_id in "123":
            a.invoke(thread_id)
            b.invoke(f"b{thread_id}")
            for copy in "xyz":
                app.sync.threads.fork(f"v1:orders:a:{thread_id}", to=copy + thread_id)
        a.resume("2", value=True)
        assert a.ids(limit=2) == ["3", "2"]
        assert a.send("GET", "/threads?limit=2").json()["has_more"]
        assert not a.send("GET", "/threads?limit=3").json()["has_more"]
        assert a.ids(after="2") == ["1"]
        assert a.ids(status="paused") == ["3", "1"]


def test_a_list_reads_no_log_and_no_row_of_another_user(tmp_path):
    seen = []

    class Watched(SqliteCheckpointer):
        def search(self, query):
            rows = super().search(query)
            seen.extend(row.id for row in rows)
            return rows

        def read(self, thread_id, start=0):
            seen.append("a log")
            return super().read(thread_id, start)

    with Watched(tmp_path / "runs.db") as store, users_of({"orders": orders(store)}) as user:
        for name in "abc":
            user(name).invoke("t")
        seen.clear()
        assert user().ids() == ["t"]
        assert seen == ["v1:orders:a:t"]


def test_anothers_thread_answers_as_one_that_does_not_exist():
    store = MemoryCheckpointer()
    app = orders(store)

    def answers(client):
        replies = []
        for thread_id in "t", "v1:orders:a:t":
            replies += [client.thread(thread_id, method, route) for method, route in ROUTES]
            replies += [client.send("GET", "/threads", params={"after": thread_id})]
            replies += [client.resume(thread_id, value=True)]
        assert {reply.status_code for reply in replies} == {404}
        return [reply.text for reply in replies], client.ids()

    with users_of({"orders": app, "again": app, "twin": orders(store)}) as user:
        others = [user("b"), user("a", "again"), user("a", "twin")]
        before = [answers(other) for other in others]
        user().send("POST", "/stream", json={"input": "tea", "thread_id": "t", "detach": True})
        mine = user().thread("t").json()
        assert [answers(other) for other in others] == before
        for other in others:
            other.invoke("own", "milk")
            assert other.thread("own", "POST", "/fork", to="t").status_code == 200
        assert user().thread("t").json() == mine


def test_no_two_users_and_ids_meet(user):
    rng, expected = random.Random(5), dict[str, dict[str, str]]()
    pieces = ["a", ":", "%3A", "%", "%2F", "é", "🦉", " ", "?", "#", "\\", "+"]
    pairs = {("a", ":a"), ("a:", "a"), ("a%3A", "a"), ("a/b", "..."), ("a", "x" * 200)}
    while len(pairs) < 40:
        pairs.add(tuple("".join(rng.choices(pieces, k=rng.randint(1, 3))) for _ in range(2)))
    for number, (name, thread_id) in enumerate(sorted(pairs)):
        assert user(name).invoke(thread_id, str(number)).json()["thread_id"] == thread_id
        expected.setdefault(name, {})[thread_id] = str(number)
    for name, items in expected.items():
        client = user(name)
        assert {each: client.thread(each).json()["state"]["item"] for each in client.ids()} == items


def test_an_id_that_no_url_can_name_is_refused(user):
    for thread_id in "", "a/b", ".", "..", "a\n", "\0", "x" * 201:
        reply = user().invoke(thread_id)
        assert reply.status_code == 422
        assert "thread_id" in reply.json()["error"]["message"]
    assert user().ids() == []


def test_the_first_stored_form_keeps_opening():
    app = runnable(lambda text: text, checkpointer=MemoryCheckpointer())
    for prefix in "v1:orders::", "v1:orders:a@b.test%3A%C3%A9:":
        app.sync.invoke(prefix, thread_id=f"{prefix}t:é", metadata={"edgewise.owner": prefix})
    with users_of({"orders": app}) as user:
        assert user("a@b.test:é").ids() == ["t:é"]
        assert user("a@b.test:é").thread("t:é").json()["output"] == "v1:orders:a@b.test%3A%C3%A9:"
    with users_of({"orders": app}, auth=None) as user:
        assert user().ids() == ["t:é"]
        assert user().thread("t:é").json()["output"] == "v1:orders::"


def test_a_served_thread_is_resumed_outside_the_server():
    app = orders()
    with users_of({"orders": app}, auth=None) as user:
        user().invoke("t")
        assert app.sync.threads.list() == ["v1:orders::t"]
        app.sync.invoke(Resume(True), thread_id="v1:orders::t")
        assert user().ids(status="finished") == ["t"]


@pytest.mark.parametrize(("route", "status"), [("/cancel", "cancelled"), ("/pause", "paused")])
def test_a_run_is_stopped_from_outside(route, status):
    started, store = Event(), MemoryCheckpointer()

    async def step(count: int) -> int:
        started.set()
        await anyio.sleep(0.05)
        return count + 1

    chain = Chain[int]()
    for _ in range(200):
        chain = chain.then(step)
    with users_of({"orders": chain.compile(checkpointer=store)}) as user:
        with ThreadPoolExecutor() as pool:
            a = user()
            running = pool.submit(a.invoke, "t", 0)
            assert started.wait(10)
            assert code_of(a.thread("t", "DELETE")) == (409, "THREAD_BUSY")
            assert user("b").thread("t", "POST", route).status_code == 404
            assert a.thread("t", "POST", route).json() == {"requested": True}
            running.result()
        assert a.thread("t").json()["status"] == status
        assert a.send("POST", f"/threads/t{route}").json() == {"requested": False}


def test_no_route_shows_an_exception_or_an_option():
    class Secret:
        owl = "owl"

    def look_up() -> str:
        """Look something up."""
        raise ValueError("the password is owl")

    call = Message.assistant(tool_calls=[ToolCall(id="1", name="look_up", arguments="{}")])
    model = ScriptedChat(lambda seen: "Sorry." if seen[-1].role == "tool" else call)
    agent = ReActAgent(model, [look_up]).compile(checkpointer=MemoryCheckpointer())
    graphs = {"orders": orders(), "agent": agent}
    with users_of(graphs, options=lambda request, user: [Secret()]) as user:
        for client in user(), user(graph="agent"):
            client.invoke("t", "broken")
            replies = [client.thread("t", route=route) for route in ("", "/history", "/stream")]
            for reply in [*replies, client.send("GET", "/threads")]:
                assert reply.status_code == 200
                assert not re.search("owl|Secret|ValueError|v1:", reply.text)
        assert user().ids(status="failed") == ["t"]


def test_a_failing_store_is_hidden(tmp_path):
    store = SqliteCheckpointer(tmp_path / "owl.db")
    with users_of({"orders": orders(store)}) as user:
        user().invoke("t")
        store.close()
        replies = [user().thread("t", *each) for each in ROUTES if each[1] != "/stream"]
        for reply in [*replies, user().send("GET", "/threads")]:
            assert reply.status_code >= 500
            assert not re.search("owl|Sqlite|v1:", reply.json()["error"]["message"])


def test_a_graph_without_a_checkpointer_says_so():
    with users_of({"orders": Chain[str]().then(str.upper).compile()}) as user:
        replies = [user().thread("t", *each) for each in ROUTES if each[1] != "/stream"]
        for reply in [*replies, user().send("GET", "/threads")]:
            assert reply.status_code == 404
            assert "checkpointer" in reply.json()["error"]["message"]


def test_the_document_types_a_thread():
    with users_of({"orders": orders()}) as user:
        document = user().web.get("/openapi.json", headers={"x-user": "a"}).json()
    route = document["paths"]["/graphs/orders/threads/{thread_id}"]
    reply = route["get"]["responses"]["200"]["content"]["application/json"]["schema"]
    fields = document["components"]["schemas"][reply["$ref"].rpartition("/")[2]]["properties"]
    assert "Order" in fields["output"]["anyOf"][0]["$ref"]
    assert {"204", "401", "404", "409", "422", "500"} <= route["delete"]["responses"].keys()
