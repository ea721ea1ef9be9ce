"""Which runs the command keeps, when nobody has told it to."""

import shlex
from pathlib import Path

import pytest

HEAD = """
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypedDict

from edgewise.compose import END, START, Chain, Context, Retry, StateGraph, runnable, task
from edgewise.compose.checkpoint import MemoryCheckpointer
from graphs import approve, prepare
"""


def target(source):
    Path("app.py").write_text(HEAD + source)
    return "app.py:app"


def printed_command(done):
    return shlex.split(done.err.splitlines()[-1])[1:]


def calling(inner, call=""):
    return target(f"""
inner = {inner}
async def outer(text: str) -> str:
    return await inner.invoke(text{call})
app = Chain[str]().then(prepare).then(outer)
""")


@pytest.mark.parametrize("store", ["None", "MemoryCheckpointer()"])
def test_a_pause_in_an_inner_call_is_kept(edgewise, store):
    done = edgewise("run", calling(f"runnable(approve, checkpointer={store})"), "it")
    assert done.status == 3 and "Send IT?" in done.err
    assert edgewise(*printed_command(done)).out == "sent IT\n"
    assert Path("prepared").read_text() == "x"


def test_an_inner_call_may_have_a_checkpointer_of_its_own(edgewise):
    app = calling("runnable(str.lower, checkpointer=MemoryCheckpointer())")
    assert edgewise("run", app, "It").out == "it\n"


def test_a_pause_on_another_thread_is_named(edgewise):
    app = calling("runnable(approve, checkpointer=MemoryCheckpointer())", ", thread_id='mine'")
    done = edgewise("run", app, "it")
    assert done.status == 1 and "a thread of its own, 'mine'" in done.err and "Send IT?" in done.err


UNSTORABLE = {
    "output": """
def make(text, ctx: Context):
    return threading.Event()
app = Chain[str]().then(make).then(lambda event: "done")
""",
    "undeclared class": """
@dataclass
class Secret:
    text: str
def make(text: str, ctx: Context) -> Any:
    return Secret("done")
app = Chain[str]().then(make).then(lambda secret: secret.text)
""",
    "chunks": """
def make(text: str, ctx: Context) -> Iterator[Any]:
    yield [threading.Event()]
    yield [threading.Event()]
app = Chain[str]().then(make).then(lambda events: "done" if len(events) == 2 else "")
""",
    "state": """
class State(TypedDict, total=False):
    event: Any
def make(state: State, ctx: Context) -> State:
    return {"event": threading.Event()}
inner = StateGraph[State]()
inner.add_node("make", make)
inner.add_edges(START, "make", END)
app = Chain[str]().then(lambda _: {}).then(inner).then(lambda state: state["event"] and "done")
""",
    "task under a retry": """
made = []
@task
def connect():
    made.append(threading.Event())
    return made[-1]
def make(text: str, ctx: Context) -> str:
    if [connect()] != made or ctx.attempt == 1:
        raise ConnectionError
    return "done"
app = Chain[str]().then(make, retry=Retry(attempts=2))
""",
}


@pytest.mark.parametrize("where", UNSTORABLE)
def test_a_run_that_never_pauses_may_hold_anything(edgewise, where):
    done = edgewise("run", target(UNSTORABLE[where]), "x")
    assert (done.status, done.out) == (0, "done\n"), done.err
    assert not Path(".edgewise").exists()


@pytest.mark.parametrize("annotation", ["", "-> threading.Event"])
def test_a_pause_that_cannot_be_stored_names_the_value(edgewise, annotation):
    app = target(f"""
def make(text: str) {annotation}:
    return threading.Event()
app = Chain[str]().then(make).then(lambda event: "it").then(approve)
""")
    done = edgewise("run", app, "x")
    assert done.status == 1 and "'make'" in done.err and "an Event" in done.err
    assert "edgewise resume" not in done.err and not Path(".edgewise").exists()


def test_a_failed_run_is_kept(edgewise):
    done = edgewise("run", "graphs.py:jammed", "x")
    Path("mended").touch()
    assert done.status == 1 and edgewise(*printed_command(done)).out == "X\n"
    assert Path("prepared").read_text() == "x"


def test_a_folder_that_takes_no_store_matters_only_to_a_pause(edgewise):
    Path(".edgewise").touch()
    assert edgewise("run", "graphs.py:untyped", "x").out == "false\n"
    assert "the printer is jammed" in edgewise("run", "graphs.py:jammed", "x").err
    done = edgewise("run", "graphs.py:gate", "x")
    assert done.status == 1 and "cannot be stored" in done.err and ".edgewise" in done.err


def test_no_store_leaves_nothing(edgewise):
    done = edgewise("run", "graphs.py:gate", "x", "--no-store")
    assert done.status == 1 and "--no-store" in done.err and not Path(".edgewise").exists()


def test_finding_one_thread_does_not_list_the_store(edgewise):
    app = target("""
from edgewise.compose.checkpoint import SqliteCheckpointer
class Huge(SqliteCheckpointer):
    def threads(self):
        raise AssertionError("every thread was listed")
app = runnable(approve, checkpointer=Huge("runs.db"))
""")
    assert edgewise("run", app, "it", "--thread-id", "order-17").status == 3
    assert edgewise("draw", app, "--thread-id", "order-17", "--out", "run.mmd").status == 0
    hints = {"order17": "did you mean 'order-17'?", "": "edgewise threads app.py:app lists"}
    for unknown, hint in hints.items():
        done = edgewise("resume", app, "--thread-id", unknown)
        assert done.status == 2 and hint in done.err
    assert edgewise("resume", app, "--thread-id", "order-17", "--answer", "true").out == "sent it\n"


def test_a_finished_run_whose_answer_was_cut_off_leaves_no_thread(edgewise):
    app = target("""
from edgewise.components import Message
def answer(text: str) -> Message:
    return Message.assistant("half", finish_reason="length")
app = runnable(answer)
""")
    assert edgewise("run", app, "x", "--store").status == 1
    assert edgewise("threads", app).out == ""
