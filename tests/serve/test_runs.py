"""The run code under all routes: slots, cancels, kept events, slow readers and shutting down."""

import json
import operator
import random
import socket
import threading
import time
from collections.abc import AsyncIterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Annotated, TypedDict

import anyio
import httpx
import pytest
from fastapi import FastAPI, HTTPException

from edgewise.compose import END, START, Chain, Context, RunError, StateGraph, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.serve import create_app, feed, kept, shut_down
from polling import wait_until
from serve.harness import events_in, serving


def stored(*nodes, store=None):
    chain = Chain[str](name="g")
    for node in nodes:
        chain = chain.then(node)
    return chain.compile(checkpointer=store or MemoryCheckpointer())


@contextmanager
def client_of(app, **settings):
    """A client of a mounted application, which gets no lifespan events."""
    host, api = FastAPI(), create_app({"g": app}, **settings)
    host.mount("/api", api)

    @host.post("/stop")
    async def stop(grace: float) -> None:
        await shut_down(api, grace)

    with serving(host) as url, httpx.Client(base_url=f"{url}/api/graphs/g", timeout=20) as http:
        yield http


def events(reply):
    """Yield the id, the kind and the data of each event as it comes."""
    fields = {}
    for line in reply.iter_lines():
        if line:
            fields.update([line.split(": ", 1)])
        elif "data" in fields:
            yield int(fields["id"]), fields["event"], json.loads(fields.pop("data"))


def follow(http, after=None, **headers):
    headers |= {"Last-Event-ID": str(after)} if after else {}
    return list(events(http.get("/threads/t/stream", headers=headers).raise_for_status()))


until = partial(wait_until, seconds=20)


def status(http):
    return http.get("/threads/t").json().get("status")


def refusal(reply):
    return reply.status_code, reply.json()["error"]["code"]


class Gate:
    """A node that gives a chunk, and then waits until the test opens it."""

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

    async def wait(self, text: str) -> AsyncIterator[str]:
        self.entered.set()
        yield "a"
        while not self.opened.is_set():
            await anyio.sleep(0.005)
        yield "b"


async def letters(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter


ON_T = {"input": "xyz", "thread_id": "t"}


@dataclass
class Tenant:
    name: str


@pytest.mark.parametrize("is_async", [False, True])
def test_options_reach_the_run_and_a_failure_of_theirs_frees_the_slot(is_async):
    def whose(text: str, ctx: Context) -> str:
        return ctx.option(Tenant).name

    def options(request, user):
        match request.headers.get("x-do"):
            case "raise":
                raise RunError("THREAD_BUSY", "secret")
            case "refuse":
                raise HTTPException(402, "no credit")
            case None:
                return [Tenant(user)]

    async def awaited(request, user):
        return options(request, user)

    settings = {"options": awaited if is_async else options, "auth": lambda request: "u1"}
    with client_of(runnable(whose), max_runs=1, **settings) as http:
        for route in "/invoke", "/stream":
            for do, code in ("raise", 500), ("refuse", 402), ("forget", 500):
                reply = http.post(route, json={"input": ""}, headers={"x-do": do})
                assert reply.status_code == code and "secret" not in reply.text
        assert http.post("/invoke", json={"input": ""}).json()["output"] == "u1"


@pytest.mark.parametrize("route", ["/invoke", "/stream"])
def test_a_client_that_leaves_cancels_its_run_and_frees_its_slot(route):
    gate, body = Gate(), json.dumps(ON_T)
    with client_of(stored(gate.wait), max_runs=1) as http:
        with socket.create_connection(("127.0.0.1", http.base_url.port)) as raw:
            head = f"POST /api/graphs/g{route} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            kind = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            raw.sendall((head + kind + body).encode())
            assert gate.entered.wait(20)
            assert refusal(http.post(route, json={"input": ""})) == (429, "TOO_MANY_RUNS")
        until(lambda: status(http) == "cancelled")
        gate.opened.set()
        until(lambda: http.post("/invoke", json={"input": ""}).status_code == 200)


def ask(text: str, ctx: Context) -> str:
    return text * ctx.interrupt("How often?", expect=int)


@pytest.mark.parametrize("route", ["/invoke", "/stream"])
def test_a_thread_in_the_wrong_state_is_refused_before_a_stream_starts(route):
    gate, resume = Gate(), {"thread_id": "t", "resume": {"value": 2}}
    app = stored(gate.wait, ask)
    with client_of(app) as http, client_of(app, max_runs=1) as other:
        assert refusal(other.post(route, json=resume)) == (404, "UNKNOWN_THREAD")
        with http.stream("POST", "/stream", json=ON_T) as first:
            for server in http, other:
                assert refusal(server.post(route, json=ON_T)) == (409, "THREAD_BUSY")
            gate.opened.set()
            assert [kind for _, kind, _ in events(first)] == ["paused"]
        assert refusal(other.post(route, json=ON_T)) == (409, "THREAD_PAUSED")
        assert other.post("/invoke", json=resume).json()["output"] == "abab"
        finished = other.post(route, json=resume)
        assert refusal(finished) == (409, "ALREADY_FINISHED") and "v1:" not in finished.text


@dataclass
class Trip:
    day: date
    seats: int


@pytest.mark.parametrize("route", ["/invoke", "/stream"])
def test_a_bad_answer_is_a_422_that_names_the_field(route):
    visits = []

    def few(trip):
        if trip.seats > 4:
            raise ValueError("at most 4 seats")

    def book(text: str, ctx: Context) -> int:
        visits.append(text)
        return ctx.interrupt("Which trip?", expect=Trip, check=few).seats

    def answer(**fields):
        value = {"day": "2030-01-02", "seats": 2} | fields
        return http.post(route, json={"thread_id": "t", "resume": {"value": value}})

    with client_of(stored(book)) as http:
        http.post("/invoke", json=ON_T)
        for field, value in ("seats", "3"), ("day", "soon"), ("seets", 1):
            reply = answer(**{field: value})
            assert refusal(reply) == (422, "BAD_ANSWER") and field in reply.text
        assert len(visits) == 1
        assert "at most 4 seats" in answer(seats=5).text
        assert follow(http)[-1][1] == "paused"
        assert answer().status_code == 200 and status(http) == "finished"


@pytest.mark.parametrize("code", ["BAD_ANSWER", "THREAD_BUSY", "UNKNOWN_THREAD", "pause", "exit"])
def test_whatever_a_node_raises_is_a_500_without_its_text(code, caplog):
    inner = stored(ask)

    async def fail(text: str) -> str:
        if code == "pause":
            await inner.invoke("a", thread_id="secret")
        raise SystemExit("secret") if code == "exit" else RunError(code, "secret")

    with client_of(runnable(fail, checkpointer=MemoryCheckpointer())) as http:
        reply = http.post("/invoke", json={"input": ""})
        assert refusal(reply) == (500, "NODE_FAILED") and "secret" not in reply.text
        if code != "pause":
            [(kind, data)] = events_in(http.post("/stream", json={"input": ""}).text)
            assert (kind, data["error"]["code"]) == ("error", "NODE_FAILED")
    assert "secret" in caplog.text


class Notes(TypedDict):
    notes: Annotated[list[str], operator.add]


def test_finished_has_the_output_of_invoke():
    def note(state: Notes) -> Notes:
        return {"notes": ["b"]}

    async def around(text: str, ctx: Context) -> AsyncIterator[str]:
        yield "before "
        yield ctx.interrupt("What?", expect=str)

    graph = StateGraph[Notes]()
    graph.add_edge(START, graph.add_node("note", note))
    graph.add_edge("note", END)
    with client_of(graph.compile()) as http:
        body = {"input": {"notes": ["a"]}}
        whole = http.post("/invoke", json=body).json()
        assert events_in(http.post("/stream", json=body).text)[-1] == ("finished", whole)
    with client_of(stored(around)) as http:
        http.post("/stream", json=ON_T)
        resumed = http.post("/stream", json={"thread_id": "t", "resume": {"value": "after"}})
        chunk, finished = events_in(resumed.text)
        assert chunk == ("chunk", "after") and finished[1]["output"] == "before after"


@pytest.mark.parametrize("seed", range(3))
def test_each_missed_event_comes_once_and_in_order(seed):
    rng = random.Random(seed)
    made = [(rng.choice(["chunk", "emitted"]), f"{number} ") for number in range(300)]

    async def mixed(text: str, ctx: Context) -> AsyncIterator[str]:
        for kind, value in made:
            if kind == "chunk":
                yield value
            else:
                ctx.emit(value)
            if rng.random() < 0.1:
                await anyio.sleep(0.005)

    with client_of(stored(mixed) if seed else runnable(mixed)) as http:
        seen, request = [], {"method": "POST", "url": "/stream", "json": ON_T | {"detach": True}}
        while not seen or seen[-1][1] != "finished":
            with http.stream(**request) as reply:
                for event in events(reply.raise_for_status()):
                    seen.append(event)
                    if rng.random() < 0.03:
                        break
            headers = {"Last-Event-ID": str(seen[-1][0])}
            request = {"method": "GET", "url": "/threads/t/stream", "headers": headers}
        assert [event[1:] for event in seen[:-1]] == made
        assert follow(http, seen[-1][0]) == []


def test_an_id_of_another_run_hides_nothing_and_events_are_their_owners():
    with client_of(stored(letters), auth=lambda r: r.headers.get("user", "u1")) as http:
        first, second = (list(events(http.post("/stream", json=ON_T))) for _ in range(2))
        ids = [event[0] for event in first + second]
        assert ids == sorted(set(ids))
        assert follow(http, ids[1]) == follow(http, ids[-1] + 10**9) == second
        assert http.get("/threads/t/stream", headers={"user": "u2"}).status_code == 404


def test_another_server_gives_the_stored_outcome_and_outdates_kept_events():
    gate = Gate()
    app = stored(gate.wait)
    with client_of(app) as http, client_of(app) as other:
        with http.stream("POST", "/stream", json=ON_T | {"detach": True}) as reply:
            last_id, *_ = next(events(reply))
        with other.stream("GET", "/threads/t/stream") as reply:
            gate.opened.set()
            [(event_id, kind, data)] = events(reply)
        assert event_id > last_id and (kind, data["output"]) == ("finished", "ab")
        assert len(follow(http)) == 3
        other.post("/invoke", json=ON_T)
        assert [kind for _, kind, _ in follow(http)] == ["finished"]


@pytest.mark.parametrize(
    ("limit", "value"), [("KEPT_FOR_A_RUN", 1_000), ("KEPT_IN_ALL", 1_000), ("KEPT_SECONDS", 0)]
)
def test_past_a_limit_only_the_outcome_is_left(limit, value, monkeypatch):
    monkeypatch.setattr(kept, limit, value)
    with client_of(stored(letters)) as http:
        live = list(events(http.post("/stream", json=ON_T | {"input": "x" * 20})))
        assert len(live) == 21
        assert [event[1:] for event in follow(http, live[0][0])] == [live[-1][1:]]


@pytest.mark.parametrize("source", ["chunks", "thread", "loop"])
def test_a_slow_reader_costs_bounded_memory(source, monkeypatch):
    monkeypatch.setattr(feed, "PATIENCE_SECONDS", 30)
    made, piece, count = [], "x" * 50_000, 800

    async def chunks(text: str) -> AsyncIterator[list[str]]:
        for number in range(count):
            made.append(number)
            yield [piece]

    def thread(text: str, ctx: Context) -> None:
        for number in range(count):
            made.append(number)
            ctx.emit(piece)

    async def loop(text: str, ctx: Context) -> None:
        thread(text, ctx)

    with (
        client_of(runnable(locals()[source])) as http,
        http.stream("POST", "/stream", json={"input": ""}) as reply,
    ):
        before = 0
        while not made or before != len(made):
            before = len(made)
            time.sleep(0.2)
        kinds = [kind for kind, _ in events_in(reply.read().decode())]
    assert kinds[-1] == "finished"
    sent = kinds.count("chunk" if source == "chunks" else "emitted")
    if source == "loop":  # It cannot be made to wait, so what does not fit is dropped.
        assert 0 < sent < count and "dropped" in kinds
    else:
        assert before < count / 2 and sent == count


def test_a_detached_run_does_not_wait_for_a_client_that_has_stalled(monkeypatch):
    monkeypatch.setattr(feed, "PATIENCE_SECONDS", 0.05)

    async def flood(text: str, ctx: Context) -> AsyncIterator[str]:
        for _ in range(300):
            yield "x" * 50_000

    with (
        client_of(stored(flood)) as http,
        http.stream("POST", "/stream", json=ON_T | {"detach": True}) as reply,
    ):
        until(lambda: status(http) == "finished")
        *_, (kind, data) = events_in(reply.read().decode())
        assert kind == "finished" and len(data["output"]) == 15_000_000


def test_a_detached_invoke_outlives_its_client():
    gate = Gate()
    with client_of(stored(gate.wait)) as http:
        with pytest.raises(httpx.ReadTimeout):
            http.post("/invoke", json=ON_T | {"detach": True}, timeout=0.2)
        assert gate.entered.wait(20)
        with http.stream("GET", "/threads/t/stream") as reply:
            gate.opened.set()
            assert [data["output"] for *_, data in events(reply)] == ["ab"]


def test_a_run_that_is_cancelled_from_outside_ends_with_an_error():
    with client_of(stored(Gate().wait)) as http, http.stream("POST", "/stream", json=ON_T) as reply:
        http.post("/threads/t/cancel", json={})
        *_, (_, kind, data) = events(reply)
        assert (kind, data["error"]["code"]) == ("error", "RUN_STOPPED")


@pytest.mark.parametrize("field", [{"thread_id": "t"}, {"metadata": {"a": 1}}])
def test_a_graph_without_a_store_refuses_what_it_could_not_keep(field):
    with client_of(runnable(letters)) as http:
        reply = http.post("/stream", json={"input": "", **field})
        assert reply.status_code == 422 and min(field) in reply.text


def test_too_much_metadata_is_a_422():
    with client_of(stored(letters)) as http:
        reply = http.post("/stream", json=ON_T | {"metadata": {"a": "x" * 70_000}})
        assert reply.status_code == 422 and "metadata" in reply.text


@pytest.mark.parametrize("is_in_time", [True, False])
def test_shutting_down_pauses_a_run_or_else_cancels_it(is_in_time):
    gate, store = Gate(), MemoryCheckpointer()

    def shout(text: str) -> str:
        return text.upper()

    with (
        client_of(stored(gate.wait, str.strip, shout, store=store)) as http,
        http.stream("POST", "/stream", json=ON_T) as reply,
    ):
        assert gate.entered.wait(20)
        url = http.base_url.copy_with(path="/stop", params={"grace": 20 if is_in_time else 0.05})
        stop = threading.Thread(target=http.post, args=[url])
        stop.start()
        until(lambda: http.post("/invoke", json=ON_T).status_code == 503)
        if is_in_time:
            until(store.stop_requests)
            gate.opened.set()
        [(_, kind, data)] = events(reply)
        stop.join()
        if is_in_time:
            assert kind == status(http) == "paused"
        else:
            assert data["error"]["code"] == "SHUTTING_DOWN" and status(http) == "cancelled"
