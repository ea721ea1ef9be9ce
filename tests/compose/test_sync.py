"""`app.sync`: the same calls for blocking code."""

import asyncio
import signal
import subprocess
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import anyio
import pytest

from edgewise.compose import Chain, Chunk, Context, NodeFinished, RunError, runnable

pytestmark = pytest.mark.timeout(60)

REQUEST = ContextVar("request", default=None)


async def letters(text: str) -> AsyncIterator[str]:
    for letter in text:
        yield letter


async def shout(chunks: AsyncIterator[str]) -> AsyncIterator[str]:
    async for chunk in chunks:
        yield chunk.upper()


APP = Chain[str]().then(letters).then(shout).compile()


class Endless:
    def __init__(self):
        self.made = 0
        self.closed = threading.Event()

    async def stream(self, text: str) -> AsyncIterator[str]:
        try:
            while True:
                self.made += 1
                yield text
        finally:
            self.closed.set()


def assert_every_call_works():
    assert APP.sync.invoke("ab") == APP.sync.collect(iter("ab")) == "AB"
    assert list(APP.sync.stream("ab")) == list(APP.sync.transform(letters("ab"))) == ["A", "B"]
    assert APP.sync.batch(text for text in ["a", "b"]) == ["A", "B"]
    events = list(APP.sync.events("ab", only=["shout"]))
    assert [event.value for event in events if type(event) is Chunk] == ["A", "B"]
    assert (type(events[-1]), events[-1].output) == (NodeFinished, "AB")


def test_every_call_has_a_blocking_twin():
    assert_every_call_works()


async def test_the_blocking_calls_work_inside_a_running_loop():
    assert_every_call_works()


@pytest.mark.parametrize("style", ["thread", "inline", "async"])
async def test_the_blocking_calls_work_inside_a_node(style):
    def plain(text: str) -> str:
        assert_every_call_works()
        return text

    async def awaited(text: str) -> str:
        return plain(text)

    node = awaited if style == "async" else plain
    app = Chain[str]().then(node, inline=style == "inline").compile()
    assert await app.invoke("async outside") == "async outside"
    assert app.sync.invoke("blocking outside") == "blocking outside"


@pytest.mark.parametrize("styles", ["tttt", "aaaa", "tata", "atat", "ttaa"])
def test_blocking_calls_nest_through_plain_and_async_nodes(styles):
    def around(inner, style):
        def plain(text: str) -> str:
            return inner.sync.invoke(text) + style

        async def awaited(text: str) -> str:
            return plain(text)

        return Chain[str]().then(plain if style == "t" else awaited).compile()

    app = APP
    for style in styles:
        app = around(app, style)
    assert app.sync.invoke("x") == "X" + styles


async def test_more_nodes_than_there_are_threads_may_each_call_a_plain_child():
    child = runnable(lambda number: number + 1)
    parent = runnable(lambda number: child.sync.invoke(number))
    assert await parent.batch(range(100), limit=100) == list(range(1, 101))


def test_an_async_client_survives_from_call_to_call():
    class Client:
        """Like a connection pool, it has a task on the loop where it was first used."""

        task = None

        async def serve(self):
            while request := await self.requests.get():
                request.set_result("pong")

        async def invoke(self, text: str) -> str:
            if not self.task:
                self.requests = asyncio.Queue()
                self.task = asyncio.create_task(self.serve())
            reply = asyncio.get_running_loop().create_future()
            self.requests.put_nowait(reply if text else None)
            return await (reply if text else self.task) or "closed"

    app = Chain[str]().then(Client()).compile()
    assert app.sync.invoke("ping") == app.sync.invoke("ping") == "pong"
    assert list(app.sync.stream("ping")) == app.sync.batch(["ping"]) == ["pong"]

    async def in_a_notebook():
        return app.sync.invoke("ping")

    assert asyncio.run(in_a_notebook()) == "pong"
    assert app.sync.invoke("") == "closed"


def test_many_threads_call_at_once_and_each_is_seen_with_its_context_variables():
    barrier = threading.Barrier(6)

    def plain(text: str) -> str:
        barrier.wait(30)
        return f"{text} {REQUEST.get()}"

    app = Chain[str]().then(plain).compile()

    def request(number):
        REQUEST.set(number)
        return app.sync.invoke("a"), *app.sync.stream("b")

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(request, range(6))) == [(f"a {n}", f"b {n}") for n in range(6)]


def test_call_options_reach_the_run():
    def scale(number: int, ctx: Context) -> float:
        return number * ctx.option(float)

    events = []
    assert runnable(scale).sync.invoke(2, options=[1.5], hooks=[events.append]) == 3.0
    assert events[-1].output == 3.0


def test_an_error_comes_as_itself_after_the_chunks_before_it():
    error = KeyError("lost")

    async def broken(text: str) -> AsyncIterator[str]:
        for letter in text:
            yield letter
        raise error

    app, chunks = Chain[str]().then(broken).compile(), []
    with pytest.raises(KeyError) as caught:
        for chunk in app.sync.stream("abc" * 30):
            chunks.append(chunk)
    assert caught.value is error
    assert chunks == list("abc" * 30)
    with pytest.raises(KeyError):
        app.sync.invoke("abc")
    with pytest.raises(RunError, match="TYPE_MISMATCH"):
        app.sync.invoke(3)


def test_a_node_that_exits_ends_its_caller_and_not_the_shared_loop():
    script = """
import sys
from edgewise.compose import Chain

async def leave(code: int) -> int:
    return code and sys.exit(code)

app = Chain[int]().then(leave).compile()
try:
    app.sync.invoke(3)
except SystemExit as exit:
    print(exit.code, app.sync.invoke(0))
"""
    assert run_script(script).stdout == "3 0\n"


def test_a_chunk_arrives_before_the_next_exists():
    gate = threading.Event()

    async def gated(text: str) -> AsyncIterator[str]:
        yield "early"
        await anyio.to_thread.run_sync(gate.wait, 30)
        yield "late" if gate.is_set() else "timed out"

    chunks = Chain[str]().then(gated).compile().sync.stream("")
    assert next(chunks) == "early"
    gate.set()
    assert list(chunks) == ["late"]


def test_one_blocking_stream_can_feed_another():
    assert list(APP.sync.transform(APP.sync.stream("ab"))) == ["A", "B"]


def test_leaving_with_closes_a_producer_that_stayed_near():
    producer = Endless()
    with Chain[str]().then(producer).compile().sync.stream("x") as chunks:
        for taken in range(1, 100):
            assert next(chunks) == "x"
            APP.sync.invoke("gives the producer time")
            assert producer.made - taken <= 64
    assert producer.closed.is_set()
    assert list(chunks) == []


def test_breaking_out_of_a_bare_loop_closes_the_producer():
    producer = Endless()
    for _ in Chain[str]().then(producer).compile().sync.stream("x"):
        break
    assert producer.closed.wait(30)


def run_script(script):
    command = [sys.executable, "-W", "error", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=30)


def test_a_script_ends_quietly_with_a_stream_half_read():
    script = """
from collections.abc import Iterator
from edgewise.compose import Chain

def endless(text: str) -> Iterator[str]:
    while True:
        yield text

chunks = Chain[str]().then(endless).compile().sync.stream("x")
print(next(chunks))
"""
    result = run_script(script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "x\n", "")


INTERRUPTED = """
import signal, sys
import anyio
from edgewise.compose import Chain

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none

async def wait(text: str) -> str:
    if text == "again":
        return text
    try:
        print("waiting", flush=True)
        await anyio.sleep_forever()
    finally:
        print("cleaned up")

app = Chain[str]().then(wait).compile()
try:
    {call}
except KeyboardInterrupt:
    print("interrupted")
print(app.sync.invoke("again"))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize(
    "call", ["app.sync.invoke('')", "list(app.sync.stream(''))", "app.sync.batch([''])"]
)
def test_ctrl_c_cancels_the_run_waits_for_its_clean_up_and_leaves_sync_usable(call):
    command = [sys.executable, "-c", INTERRUPTED.format(call=call)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as script:
        try:
            assert script.stdout.readline() == b"waiting\n"
            script.send_signal(signal.SIGINT)
            output = script.communicate(timeout=30)[0]
        finally:
            script.kill()
    assert output.decode().splitlines() == ["cleaned up", "interrupted", "again"]


@pytest.mark.parametrize("error", ["SystemExit", "KeyboardInterrupt"])
@pytest.mark.parametrize(
    ("action", "outcome"),
    [
        ("await asyncio.create_task(leave())", "raised"),
        ("await asyncio.gather(leave())", "raised"),
        ("await anyio.to_thread.run_sync(fail)", "raised"),
        ("fail()", "raised"),
        ("await asyncio.wait([task := asyncio.create_task(leave())]); task.exception()", "done"),
        ("asyncio.get_running_loop().call_soon(fail)", "done"),
    ],
)
def test_an_exit_on_the_shared_loop_reaches_only_the_call_that_awaits_it(error, action, outcome):
    script = f"""
import asyncio, anyio
from edgewise.compose import runnable

def fail():
    raise {error}

async def leave():
    fail()

async def act(text):
    {action}
    await asyncio.sleep(0)
    return text

async def loops(text):
    for _ in range(200):
        yield asyncio.get_running_loop()

bystander = runnable(loops).sync.stream("")
first = next(bystander)
for call in runnable(act).sync.invoke, lambda text: "".join(runnable(act).sync.stream(text)):
    try:
        print(call("done"))
    except {error}:
        print("raised")
print(list(bystander) == [first] * 199)
"""
    result = run_script(script)
    assert (result.stdout.split(), result.stderr) == ([outcome, outcome, "True"], "")


@pytest.mark.parametrize(
    "action",
    [
        "asyncio.get_running_loop().stop()",
        "[task.cancel() for task in asyncio.all_tasks() - {asyncio.current_task()}]",
    ],
)
def test_a_node_that_shuts_down_its_loop_does_not_end_later_calls(action):
    script = f"""
import asyncio
from edgewise.compose import runnable

async def shut_down(text):
    {action}
    await asyncio.sleep(0.01)
    return text

app = runnable(shut_down)
print(app.sync.invoke("one"), app.sync.invoke("two"))
"""
    result = run_script(script)
    assert (result.stdout, result.stderr) == ("one two\n", "")


@pytest.mark.parametrize("call", ["app.sync.invoke(run)", "list(app.sync.stream(run))"])
def test_ctrl_c_at_any_point_of_a_call_leaves_no_run_going(call):
    script = f"""
import sys, time, anyio
from itertools import count
from edgewise.compose import runnable

async def work(run):
    run.append("started")
    try:
        await anyio.sleep(0.02)
    finally:
        run.append("ended")

def interrupt_at(place):
    places = count()
    def profile(frame, event, argument):
        if event == "c_return" and argument.__name__ == "__enter__":
            return  # `with` lets no signal in between taking a lock and guarding it
        if event in ("call", "c_return") and next(places) == place:  # where Python checks signals
            time.sleep(0.002)  # lets the loop start whatever it was already given
            raise KeyboardInterrupt
    sys.setprofile(profile)

app, seen, runs = runnable(work), [], []
app.sync.invoke([])
for place in count():
    run = []
    try:
        interrupt_at(place)
        {call}
        break
    except KeyboardInterrupt:
        seen.append(run.copy())
        runs.append(run)
    finally:
        sys.setprofile(None)
app.sync.invoke([])
assert seen == runs, "a run went on after its call had raised"
print(sorted(set(map(tuple, runs))))
"""
    result = run_script(script)
    assert result.stdout == "[(), ('started', 'ended')]\n", result.stderr


ENDLESS = """
import os
from edgewise.compose import EdgewiseError, runnable

async def endless(text):
    while True:
        yield text

app = runnable(endless)
"""


def test_a_script_ends_while_a_generator_holds_a_stream_open():
    script = """
def read():
    with app.sync.stream("x") as chunks:
        yield from chunks

held = read()
print(next(held))
"""
    result = run_script(ENDLESS + script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "x\n", "")


FORKING = """
import signal, warnings
warnings.simplefilter("ignore", DeprecationWarning)  # of a fork in a process that has threads

def in_child(fn):
    if not (child := os.fork()):
        signal.alarm(10)
        try:
            print(fn(), flush=True)
        except EdgewiseError as error:
            print(error, flush=True)
        os._exit(0)
    os.waitpid(child, 0)
"""
forks = pytest.mark.skipif(sys.platform == "win32", reason="calls os.fork")


@forks
def test_a_stream_stays_with_the_parent_of_a_fork():
    script = """
chunks = app.sync.stream("x")
next(chunks)
in_child(lambda: list(chunks))
in_child(lambda: next(app.sync.stream("child")))
print(len([next(chunks) for _ in range(100)]))
"""
    refusal, *rest = run_script(ENDLESS + FORKING + script).stdout.splitlines()
    assert "cannot go on after os.fork()" in refusal
    assert rest == ["child", "100"]


@forks
@pytest.mark.parametrize("define", ["def", "async def"])
def test_a_process_that_a_node_forks_makes_calls_of_its_own(define):
    script = f"""
from edgewise.compose import Context

def where(text: str, ctx: Context) -> tuple:
    return ctx.path

{define} fork(text: str) -> None:
    in_child(lambda: runnable(where).sync.invoke(text))

runnable(fork).sync.invoke("")
"""
    assert run_script(ENDLESS + FORKING + script).stdout == "()\n"


def test_a_blocking_stream_that_is_read_on_its_own_loop_is_refused():
    script = """
async def read(chunks):
    return next(chunks)

try:
    runnable(read).sync.invoke(app.sync.stream("x"))
except EdgewiseError as error:
    print(error)
"""
    assert "would wait for the event loop that it blocks" in run_script(ENDLESS + script).stdout
