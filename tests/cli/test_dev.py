"""`edgewise dev` as a real process: what it loads, when it reloads, and what it leaves behind."""

import os
import py_compile
import re
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Event

import httpx
import pytest

from polling import wait_until

ROOT = Path(__file__).parents[2]
GRAPH = """\
from edgewise.compose import Chain
from edgewise.compose.checkpoint import MemoryCheckpointer
from words import WORD

def greet(name: str) -> str:
    return f"{WORD} {name}"

builder = Chain[str](name="plain").then(greet)
app = Chain[str](name="desk").then(greet).compile(checkpointer=MemoryCheckpointer())
"""
OTHER = "from edgewise.compose import Chain\napp = Chain[str](name='other').then(str.upper)\n"
# It starts a process of its own, and then spins in C, where no other thread gets the GIL.
HANG = """\
import pathlib, re, subprocess, sys
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"])
pathlib.Path("hanging").touch()
re.match("(a+)+$", "a" * 34 + "b")
"""


until = partial(wait_until, seconds=120, interval=0.02)


def write(file, text):
    Path(file).write_text(text)


class Dev:
    def __init__(self, process, client):
        self.process, self.client = process, client

    def get(self, path):
        return self.client.get(f"/dev/{path}").raise_for_status().json()

    def graphs(self):
        return {each["name"]: each["ok"] for each in self.get("status")["graphs"]}

    def traceback(self, name):
        return self.get(f"graphs/{name}")["traceback"] or ""

    def faults(self, name):
        return {each["code"] for each in self.get(f"graphs/{name}")["diagnostics"]}

    def start(self, name, **body):
        reply = self.client.post(f"/dev/graphs/{name}/runs", json=body).raise_for_status().json()
        return reply["thread_id"]

    def settled(self, name, thread_id):
        path = f"graphs/{name}/threads/{thread_id}"
        return until(lambda: (now := self.get(path))["status"] != "running" and now)

    def output(self, name, value):
        return str(self.settled(name, self.start(name, input=value))["output"])

    @contextmanager
    def reloading(self):
        before = self.get("status")["version"]
        yield
        until(lambda: self.get("status")["version"] != before)


@pytest.fixture
def dev():
    write("desk.py", GRAPH)
    write("words.py", "WORD = 'one'")
    write("other.py", OTHER)

    def start(*arguments, program=(sys.executable, "-m", "edgewise.cli"), **options):
        command = [*program, "dev", *arguments, "--no-open", "--port", "0"]
        process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, start_new_session=True, **options
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        url, token = re.search(r"(http://\S+)/\?token=(\S+)", process.stderr.readline()).groups()
        headers = {"authorization": f"Bearer {token}", "connection": "close"}
        client = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)
        return Dev(process, stack.enter_context(client))

    with ExitStack() as stack:
        yield start


def test_each_save_is_loaded_and_threads_and_requests_outlast_it(dev):
    stamp = os.stat("words.py")
    py_compile.compile("words.py")
    server, done = dev("desk.py:app", "desk.py:builder"), Event()
    threads = {name: server.start(name, input="Ada") for name in ("desk", "plain")}
    for name, thread_id in threads.items():
        server.settled(name, thread_id)

    def keep_asking():
        while not done.wait(0.01):
            assert server.graphs() == {"desk": True, "plain": True}

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(keep_asking)
        try:
            with server.reloading():  # in the same second, and of the same length, as the bytecode
                write("words.new", "WORD = 'two'")
                os.utime("words.new", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
                os.replace("words.new", "words.py")
            assert "two Ada" in server.output("desk", "Ada")
            with server.reloading():
                write("words.py", "WORD = 'six'")
            assert "six Ada" in server.output("plain", "Ada")
        finally:
            done.set()
        asking.result()
    for name, thread_id in threads.items():
        assert "one Ada" in str(server.settled(name, thread_id)["output"])


def test_a_broken_file_keeps_its_name_spares_the_others_and_recovers(dev):
    server = dev("desk.py:app", "other.py:app")
    for file, text, told in [
        ("desk.py", "def broken(:", "SyntaxError"),
        ("words.py", "def broken(:", 'words.py", line 1'),
        ("desk.py", "import sys\nsys.exit(3)", "SystemExit: 3"),
        ("desk.py", "raise KeyboardInterrupt", 'desk.py", line 1'),
        ("desk.py", "import os\nos._exit(7)", "exit status 7 while it loaded desk.py:app"),
        ("words.py", "import os\nos.kill(os.getpid(), 9)", "signal 9"),
        ("desk.py", "", "no builder or Runnable named 'app'"),
        ("desk.py", OTHER, "both named 'other'"),
    ]:
        before = Path(file).read_text()
        with server.reloading():
            write(file, text)
        assert server.graphs() == {"desk": False, "other": True}
        assert told in server.traceback("desk")
        assert "importlib" not in server.traceback("desk")
        with server.reloading():
            write(file, before)
        assert server.graphs() == {"desk": True, "other": True}


def test_a_module_that_is_missing_at_first_may_be_written_later(dev):
    os.remove("words.py")
    server = dev("desk:app")
    assert "No module named 'words'" in server.traceback("desk.app")
    with server.reloading():
        write("words.py", "WORD = 'new'")
    assert "new Ada" in server.output("desk", "Ada")


def test_a_graph_that_fails_to_compile_on_import_is_drawn_with_its_faults(dev):
    write("desk.py", Path("examples/miswired.py").read_text() + "\napp = graph.compile()\n")
    server = dev("desk.py:app", "examples/miswired.py:graph")
    assert server.graphs() == {"helpdesk": False, "helpdesk-2": False}
    for name in server.graphs():
        graph = server.get(f"graphs/{name}")
        assert "lookup" in [node["name"] for node in graph["description"]["nodes"]]
        assert [each["severity"] for each in graph["diagnostics"]].count("error") == 4


def test_graph_files_their_subgraphs_and_their_parts_are_watched(dev):
    outer = "id: outer\nnodes: [{id: a, kind: graph, file: inner.yaml}]\n"
    write("outer.yaml", outer + "edges: [{from: a, to: finalize}]")
    inner = "id: inner\nnodes: [{id: draft, kind: llm}]\nedges: [{from: draft, to: finalize}]"
    server = dev("outer.yaml", "--with", "examples/parts.py")
    assert server.faults("outer") == {"INVALID_FIELD"}
    with server.reloading():
        write("inner.yaml", inner)
    assert "Owls see well" in server.output("outer", {"task": "Why?"})
    with server.reloading():
        write("examples/parts.py", Path("examples/parts.py").read_text().replace("Owls", "Cats"))
    assert "Cats see well" in server.output("outer", {"task": "Why?"})
    with server.reloading():
        write("outer.yaml", outer + "edges: [{from: a, to: nowhere}]")
    assert "UNKNOWN_NODE" in server.faults("outer")
    assert server.get("graphs/outer")["description"]
    with server.reloading():
        write("outer.yaml", "nodes: [")
    assert server.faults("outer") == {"YAML_SYNTAX"}


def test_a_slow_import_is_shown_and_may_finish_and_a_save_ends_a_hang(dev):
    write("words.py", "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\nWORD = 1")
    server = dev("desk.py:app")
    assert "still loading" in server.traceback("desk.app")
    assert "while not os.path.exists" in server.traceback("desk.app")
    with server.reloading():
        write("go", "")
    assert server.graphs() == {"desk": True}
    write("words.py", HANG)
    until(Path("hanging").exists)
    write("words.py", "WORD = 'free'")
    until(lambda: server.graphs() == {"desk": True})
    assert "free Ada" in server.output("desk", "Ada")


def test_a_save_does_not_wait_for_a_node_that_blocks_and_its_run_can_go_on(dev):
    block = "import time; open('blocked', 'w').close(); time.sleep(200)"
    write("desk.py", GRAPH.replace('return f"{WORD} {name}"', block))
    server = dev("desk.py:app")
    thread_id = server.start("desk", input="Ada")
    until(Path("blocked").exists)
    with server.reloading():
        write("desk.py", GRAPH)
    assert server.start("desk", thread_id=thread_id, resume={}) == thread_id
    assert "one Ada" in str(server.settled("desk", thread_id)["output"])


def test_a_node_that_kills_its_process_does_not_end_the_command(dev):
    crash = "import os, time; time.sleep(0.2); os._exit(9)"
    write("desk.py", GRAPH.replace('return f"{WORD} {name}"', crash))
    server = dev("desk.py:app", "other.py:app")
    before = server.get("status")["version"]

    def has_restarted():
        with suppress(httpx.TransportError):
            return server.get("status")["version"] != before

    with suppress(httpx.TransportError):
        server.start("desk", input="Ada")
    until(has_restarted)
    assert "ADA" in server.output("other", "Ada")


@pytest.mark.parametrize(
    ("number", "hangs"), [(signal.SIGINT, False), (signal.SIGINT, True), (signal.SIGKILL, True)]
)
def test_no_process_outlives_the_command(dev, number, hangs):
    if hangs:
        write("words.py", HANG)
    server = dev("desk.py:app")
    until(Path("hanging").exists if hangs else server.graphs)
    # A terminal sends Ctrl-C to the whole group.
    (os.killpg if number == signal.SIGINT else os.kill)(server.process.pid, number)
    # Each descendant holds the pipe, so it ends only when they all have.
    _, said = server.process.communicate(timeout=60)
    assert "Traceback" not in said
    assert server.process.returncode == (0 if number == signal.SIGINT else -number)


def test_a_missing_file_and_a_taken_port_are_refused_at_once(dev, edgewise):
    done = edgewise("dev", "nowhere.py:app", "--no-open")
    assert (done.status, done.err) == (2, "error: there is no file nowhere.py\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = edgewise("dev", "desk.py:app", "--no-open", "--port", taken.getsockname()[1])
    assert done.status == 2
    assert done.err.endswith("choose another --port\n")


def test_the_targets_of_make_dev_run_without_a_key(dev):
    recipe = (ROOT / "Makefile").read_text().partition("\ndev:")[2].partition("\n\n")[0]
    server = dev(*re.findall(r"examples/\S+", recipe))
    assert [name for name, ok in server.graphs().items() if not ok] == ["helpdesk"]
    thread_id = server.start("assistant", chat="Please refund 25 euros of order A17.")
    (question,) = server.settled("assistant", thread_id)["interrupts"]
    with server.reloading():
        Path("examples/corrective_rag.py").touch()
    server.start("assistant", thread_id=thread_id, resume={"answers": {question["id"]: True}})
    assert "Refunded 25 euros" in str(server.settled("assistant", thread_id)["messages"])
    assert "shipping.md" in server.output("rag", "How long does shipping take?")
    assert "five days" in server.output("corrective_rag", {"question": "Where is my money?"})
    assert "about owls" in server.output("digest", "Night\nOwls see owls")
    assert server.settled("review", server.start("review", input={"source": "good"}))["interrupts"]


def test_an_installed_wheel_serves_the_whole_page(dev, folder):
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    for package in settings["package-dir"].values():
        shutil.copytree(ROOT / package, folder / "source" / package)
    for file in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / file, folder / "source")
    uv, site = ROOT / ".tools/bin/uv", folder / "site-packages"
    if not uv.exists():
        pytest.skip("run `make test`, which installs uv")
    # uv builds a wheel and installs that. The build's needs are in its cache since `make test`.
    install = [uv, "pip", "install", "--offline", "--no-deps", "--python", sys.executable]
    subprocess.run([*install, "--target", site, folder / "source"], check=True)
    page = {file.name: file.read_bytes() for file in Path("source/debugger/page").iterdir()}
    shutil.rmtree("source")
    write("words.py", "from edgewise.debugger import __file__ as WORD")
    program = [sys.executable, site / "bin/edgewise"]
    server = dev("desk.py:app", program=program, env=os.environ | {"PYTHONPATH": str(site)})
    assert str(site) in server.output("desk", "Ada")
    for name, content in page.items():
        assert server.client.get(f"/page/{name}").content == content
