"""`edgewise serve` and a host application, as real processes."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import pytest

from polling import wait_until
from servers import free_port, running

GRAPHS = Path(__file__).with_name("command_graphs.py")
EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = [sys.executable, "-m", "edgewise.cli"]


@dataclass
class Started:
    process: subprocess.Popen
    client: httpx.Client
    log: Path

    def invoke(self, graph, **body):
        return self.client.post(f"/graphs/{graph}/invoke", json=body).json()

    def thread(self, graph):
        return self.client.get(f"/graphs/{graph}/threads/t").json()

    def stream(self, graph):
        body = {"input": 1, "thread_id": "t"}
        return self.client.stream("POST", f"/graphs/{graph}/stream", json=body)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.client.base_url.port)) == 0


until = partial(wait_until, seconds=90, interval=0.02)


def trace():
    lines = Path("trace").read_text().splitlines() if Path("trace").exists() else []
    return [(node, int(pid)) for node, pid in map(str.split, lines)]


def until_held():
    until(lambda: "held" in dict(trace()))


def last_event(response):
    text = response.read().decode()
    name, data = (re.findall(f"^{field}: (.*)", text, re.M)[-1] for field in ("event", "data"))
    return name, json.loads(data)


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("EDGEWISE_TOKEN", raising=False)
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def start(stack, tmp_path):
    def started(*arguments):
        log = tmp_path / f"{os.urandom(4).hex()}.log"
        file = stack.enter_context(log.open("w"))
        command = [*COMMAND, "serve", *arguments, "--port", "0"]
        process = stack.enter_context(running(command, stdout=file, stderr=file))

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"serving .* at (http://127\.0\.0\.1:\d+)\n", log.read_text())

        client = httpx.Client(base_url=until(address)[1], timeout=90, trust_env=False)
        return Started(process, stack.enter_context(client), log)

    return started


def test_two_servers_on_one_database_take_over_a_pause_and_a_crash(dsn, start, monkeypatch):
    monkeypatch.setenv("SHARED_DATABASE", dsn)
    one, other = (start(f"{GRAPHS}:line", f"{GRAPHS}:review") for _ in range(2))
    assert one.invoke("review", input=1, thread_id="r")["status"] == "paused"
    assert other.invoke("review", thread_id="r", resume={"value": 21})["output"] == 42
    assert trace() == [("first", one.process.pid)]

    Path("trace").unlink()
    with one.stream("line"):
        until_held()
        assert other.invoke("line", thread_id="t", resume={})["error"]["code"] == "THREAD_BUSY"
        one.process.kill()
    until(lambda: other.thread("line")["status"] == "failed")
    Path("go").touch()
    assert other.invoke("line", thread_id="t", resume={})["output"] == 104
    dead, alive = one.process.pid, other.process.pid
    assert trace() == [("first", dead), ("held", dead), ("held", alive), ("last", alive)]


def check_that_a_signal_pauses(server, number):
    with server.stream("line") as response:
        until_held()
        server.process.send_signal(number)
        until(lambda: not server.is_listening())
        time.sleep(3)  # A run notices a request to pause within two seconds, and shows no sign.
        Path("go").touch()
        assert last_event(response)[0] == "paused"
    server.process.wait(60)
    assert [node for node, _ in trace()] == ["first", "held"]


def test_sigterm_pauses_a_stored_run_which_the_next_server_finishes(start):
    check_that_a_signal_pauses(server := start(f"{GRAPHS}:line"), signal.SIGTERM)
    assert (server.process.returncode, server.log.read_text().splitlines()[1:]) == (0, [])
    assert start(f"{GRAPHS}:line").invoke("line", thread_id="t", resume={})["output"] == 104
    assert [node for node, _ in trace()] == ["first", "held", "last"]


def test_a_host_application_pauses_its_runs_too(stack):
    port = free_port()
    process = stack.enter_context(
        running([sys.executable, GRAPHS.with_name("host_application.py"), port])
    )
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}/ai", timeout=90, trust_env=False)
    server = Started(process, stack.enter_context(client), Path(os.devnull))
    until(server.is_listening)
    check_that_a_signal_pauses(server, signal.SIGTERM)


@pytest.mark.parametrize(
    ("graph", "grace", "signals"),
    [("line", "0.1", 1), ("blocking", "0.1", 1), ("line", "1000", 2)],
    ids=["grace ends", "a node blocks its thread", "second Ctrl-C"],
)
def test_ctrl_c_cancels_what_still_runs(start, graph, grace, signals):
    server = start(f"{GRAPHS}:{graph}", "--grace", grace)
    with server.stream(graph) as response:
        until_held()
        for _ in range(signals):
            server.process.send_signal(signal.SIGINT)
            until(lambda: not server.is_listening())
        assert server.process.wait(30) == 0
        assert last_event(response)[0] == "error"
    assert "Traceback" not in server.log.read_text()


def test_a_token_guards_the_graphs_and_is_never_shown(start, monkeypatch):
    monkeypatch.setenv("EDGEWISE_TOKEN", "s3cret")
    server = start(f"{GRAPHS}:plain", "--token", "")

    def status(authorization):
        return server.client.get("/graphs", headers={"Authorization": authorization}).status_code

    for wrong in b"", b"Bearer", b"Bearer s3cre", b"Basic s3cret", b"s3cret", b"Bearer \xff":
        assert status(wrong) == 401
    assert status("Bearer s3cret") == status("bearer s3cret") == 200
    assert server.client.get("/health").status_code == 200
    server.process.terminate()
    assert server.process.wait(60) == 0
    assert "s3cre" not in server.log.read_text()


def test_files_and_python_graphs_are_served_together_and_stored_as_run_stores_them(start):
    file = [EXAMPLES / "approval.yaml", "--with", EXAMPLES / "parts.py"]
    server = start(f"{GRAPHS}:plain", *file, "--no-auth", "--allowed-host", "graphs.example")
    for host, is_allowed in ("graphs.example", True), ("other.example", False):
        assert server.client.get("/graphs", headers={"Host": host}).is_success is is_allowed
    assert server.invoke("plain", input=1, thread_id="t")["status"] == "paused"
    paused = server.invoke("graph.approval", input={"task": "Why owls?"}, thread_id="t")
    assert paused["status"] == "paused"
    done = server.invoke("graph.approval", thread_id="t", resume={"value": True})
    assert "mice and voles" in json.dumps(done["output"])
    listed = subprocess.check_output([*COMMAND, "threads", f"{GRAPHS}:plain"], text=True)
    assert "paused" in listed
