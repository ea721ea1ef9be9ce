"""The timeline is the same whether it was watched or is read from the store."""

import operator
import random
import shutil
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Annotated, TypedDict

import anyio
import httpx
import pytest

from checkpoint.samples import graphs as samples
from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall, Usage, text
from edgewise.compose import END, START, Chain, Context, Graph, Retry, Send, StateGraph, each
from edgewise.compose.checkpoint import MemoryCheckpointer, SqliteCheckpointer
from edgewise.debugger.app import create_debugger
from edgewise.debugger.graphs import Debugger, Loaded
from edgewise.debugger.values import shown

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Server:
    """One load of the debugger. Another on the same graph stands for a reload."""

    def __init__(self, app, thread="t"):
        self.app, self.thread, self.epoch, self.after, self.known = app, thread, "", 0, {}
        self.client = httpx.AsyncClient(
            transport=httpx.ASGITransport(create_debugger([Loaded("g", app)], token="k", port=81)),
            base_url="http://127.0.0.1:81/dev/graphs/g",
            headers={"Authorization": "Bearer k"},
        )

    async def get(self, route, **query):
        reply = await self.client.get(f"/threads/{self.thread}{route}", params=query)
        return reply.raise_for_status().json()

    async def run(self, **body):
        reply = await self.client.post("/runs", json={"thread_id": self.thread, **body})
        assert reply.json() == {"thread_id": self.thread}
        return await self.settled()

    async def settled(self):
        while (thread := await self.get(""))["status"] == "running":
            await self.turns()
            await anyio.sleep(0.005)
        return thread

    async def turns(self):
        """Read only what has changed, as the page does."""
        while True:
            page = await self.get("/events", epoch=self.epoch, after=self.after)
            self.known = self.known if page["epoch"] == self.epoch else {}
            self.epoch, self.after = page["epoch"], page["after"]
            self.known |= {turn["id"]: turn for turn in page["turns"]}
            if not page["more"]:
                return [turn for _, turn in sorted(self.known.items())]

    async def outline(self):
        turns = await self.turns()

        def name(turn):
            own = f"{turn['path'][-1:]}{turn['item']}" + (f"@{turn['lap']}" * (turn["lap"] > 1))
            return own if turn["parent"] is None else f"{name(turns[turn['parent']])}/{own}"

        return sorted((name(t), t["status"], t["attempts"], t["tokens"] or 0) for t in turns)

    async def details(self, *path):
        found = [turn for turn in await self.turns() if turn["path"] == [*path]]
        return [await self.get(f"/turns/{turn['id']}", epoch=self.epoch) for turn in found]


def stored(graph):
    return graph.compile(checkpointer=MemoryCheckpointer())


def model(spent, tokens):
    def answer(messages):
        spent.append(tokens)
        return Message.assistant("a few words", usage=Usage(output_tokens=tokens))

    return ScriptedChat(answer)


class Notes(TypedDict):
    notes: Annotated[list[str], operator.add]


def busy_graph(spent):
    """Laps, items, a retry, a question, and answers that other nodes pass on."""
    inner_model = model(spent, 100)

    def same(answer: Message) -> Message:
        return answer

    passing_on = Chain[Message]().then(same).compile()

    async def ask(state: Notes, ctx: Context) -> Notes:
        await passing_on.invoke(await inner_model.invoke("hello"))
        return {"notes": [ctx.interrupt("Go on?", expect=str)]}

    def words(state: Notes) -> list[str]:
        return ["a", "b"]

    def noted(answers: list[Message]) -> Notes:
        return {"notes": ["noted"]}

    def flaky(state: Notes, ctx: Context) -> Notes:
        if ctx.attempt == 1:
            raise ValueError("not yet")
        return {"notes": ["flaky"]}

    def is_done(state: Notes) -> bool:
        return state["notes"].count("flaky") == 2

    item = Chain[str]().then(model(spent, 1), name="model").then(same)
    graph = StateGraph[Notes](name="busy")
    graph.add_node("ask", ask)
    graph.add_node("items", Chain[Notes]().then(words).then(each(item), name="all").then(noted))
    graph.add_node("flaky", flaky, retry=Retry(attempts=2, delay=0))
    for name in "ask", "items":
        graph.add_edge(START, name)
        graph.add_edge(name, "flaky")
    graph.add_branch("flaky", is_done, {True: END, False: "items"})
    return stored(graph)


async def finish(server, thread, rng=None, answer="yes"):
    """Go on to the end, with steps and reloads at random."""
    while thread["status"] == "paused":
        if rng and rng.random() < 0.3:
            watched, server = await server.outline(), Server(server.app, server.thread)
            assert await server.outline() == watched
        if rng and rng.random() < 0.2:
            server = Server(server.app, server.thread)  # It resumes before anyone has looked.
        answers = {each["id"]: answer for each in thread["interrupts"] if each["takes_answer"]}
        is_step = bool(rng) and rng.random() < 0.8
        thread = await server.run(resume={"answers": answers}, pause_before=is_step)
    assert thread["status"] == "finished"
    return server


@pytest.mark.parametrize("seed", range(4))
async def test_steps_and_reloads_leave_the_timeline_of_a_plain_run(seed):
    plain = Server(busy_graph([]))
    await finish(plain, await plain.run(input={"notes": []}))
    spent = []
    server = Server(busy_graph(spent))
    thread = await server.run(input={"notes": []}, pause_before=True)
    server = await finish(server, thread, random.Random(seed))
    assert await server.outline() == await plain.outline() == await Server(server.app).outline()
    turns = await server.turns()
    assert turns[0]["tokens"] == sum(spent) == 104
    assert [(t["lap"], t["attempts"]) for t in turns if t["path"] == ["flaky"]] == [(1, 2), (2, 2)]
    assert sorted(t["item"] for t in turns if t["item"] is not None) == [0, 0, 1, 1]
    assert turns[0]["routed"] == [[["flaky"], [END, "items"]]]


async def test_a_fork_has_the_turns_up_to_its_step_and_then_its_own():
    server = Server(busy_graph([]))
    await finish(server, await server.run(input={"notes": []}))
    whole = await server.outline()
    steps = (await server.get("/history"))["steps"]
    at = next(step["at"] for step in steps if step["next"] == ["flaky"])
    server.thread = (await server.client.post("/threads/t/fork", json={"at": at})).json()[
        "thread_id"
    ]
    turns = await server.turns()
    assert (turns[0]["status"], turns[0]["tokens"]) == ("paused", 102)
    assert ["flaky"] not in [turn["path"] for turn in turns]
    await server.run(resume={})
    assert await server.outline() == whole


async def test_a_resume_after_a_failure_is_the_same_run_and_new_input_is_another():
    failures = [ValueError("first"), ValueError("second")]

    def shaky(word: str) -> str:
        if failures:
            raise failures.pop(0)
        return word

    server = Server(stored(Chain[str]().then(shaky)))
    for body in {"input": "a"}, {"input": "a"}, {"resume": {}}:
        await server.run(**body)
    for each_server in server, Server(server.app):
        turns = [(t["parent"], t["status"], t["attempts"]) for t in await each_server.turns()]
        assert turns[:2] == [(None, "failed", 1), (0, "failed", 1)]
        assert turns[2:] == [(None, "finished", 2), (2, "finished", 2)]
        [error] = (await each_server.details("shaky"))[1]["errors"]
        assert error["message"] == "ValueError: second"
        assert "in shaky" in error["traceback"]


@pytest.mark.parametrize("has_review", [False, True])
async def test_an_agent_counts_each_call_once_in_each_run_of_a_conversation(has_review):
    helper = model([], 100)

    async def prepare(messages: list[Message]) -> list[Message]:
        await helper.invoke(messages)
        return messages

    def review(draft: Message) -> Message:
        return draft

    def look(word: str) -> str:
        """Look a word up."""
        return word

    def answer(messages):
        calls = [] if messages[-1].role == "tool" else [call]
        return Message.assistant("I see", tool_calls=calls, usage=Usage(input_tokens=7))

    call = ToolCall(id="c", name="look", arguments='{"word": "a"}')
    options = {"prepare": prepare, "review": review if has_review else None}
    server = Server(stored(ReActAgent(ScriptedChat(answer), tools=[look], **options)))
    for _ in range(2):
        await server.run(chat="hello")
    for each_server in server, Server(server.app):
        assert [t["tokens"] for t in await each_server.turns() if not t["path"]] == [214, 214]
    assert (await server.turns())[0]["text"] == "I see\n\nI see"


async def test_parallel_nodes_each_show_their_own_changes():
    def spread(state: Notes) -> list[Send]:
        return [Send("note", word) for word in "ab"]

    def note(word: str, ctx: Context) -> Notes:
        return {"notes": [ctx.interrupt(word, expect=str) if word == "a" else word]}

    graph = StateGraph[Notes]()
    graph.add_edge(graph.add_node("note", note), END)
    graph.add_branch(START, spread, ["note"])
    server = Server(stored(graph))
    await finish(server, await server.run(input={"notes": []}))
    for each_server in server, Server(server.app):
        first, second = await each_server.details("note")
        assert first["changes"] == shown({"notes": ["yes"]})
        assert second["changes"] == shown({"notes": ["b"]})
        assert second["state_after"] == shown({"notes": ["yes", "b"]})


@dataclass
class Tally:
    seen: list[str] = field(default_factory=list)
    other: int = 0


async def test_a_change_in_place_belongs_to_the_node_that_made_it():
    def see(word: str, ctx: Context[Tally]) -> str:
        ctx.state.seen.append(word)
        return word

    graph = Graph[str, str, Tally]()
    graph.add_edge(START, graph.add_node("see", see))
    graph.add_edge("see", graph.add_node("upper", str.upper))
    graph.add_edge("upper", END)
    server = Server(stored(graph))
    await server.run(input="a")
    for each_server in server, Server(server.app):
        [seeing], [shouting] = await each_server.details("see"), await each_server.details("upper")
        assert (seeing["changes"], seeing["changes_shared"]) == (shown({"seen": ["a"]}), False)
        assert shouting["changes"] is None


async def test_a_refused_answer_is_no_failure():
    def plan(trip: str, ctx: Context) -> str:
        return str(ctx.interrupt("When?", expect=date))

    server = Server(stored(Chain[str]().then(plan)))
    [question] = (await server.run(input="Oslo"))["interrupts"]
    paused = await server.outline()
    body = {"thread_id": "t", "resume": {"answers": {question["id"]: "soon"}}}
    assert "problems" in (await server.client.post("/runs", json=body)).json()
    await server.settled()
    assert await server.outline() == paused
    await server.run(resume={"answers": {question["id"]: "2030-01-02"}})
    for each_server in server, Server(server.app):
        assert [(t["status"], t["attempts"]) for t in await each_server.turns()] == [
            ("finished", 1)
        ] * 2


async def test_streamed_text_is_whole_and_single_after_a_step():
    server = Server(stored(Chain[str]().then(model([], 1)).then(text)))
    thread = await server.run(input="hello", pause_before=True)
    while thread["status"] == "paused":
        thread = await server.run(resume={}, pause_before=True)
    root = (await server.turns())[0]
    assert (root["text"], root["tokens"]) == ("a few words", 1)


async def test_a_run_by_another_process_is_noticed():
    server = Server(stored(Chain[str]().then(str.upper)))
    await server.run(input="a")
    assert len(await server.turns()) == 2
    await Server(server.app).run(input="b")
    assert len(await server.turns()) == 4


async def test_a_run_of_the_first_release_is_listed_and_goes_on_in_its_timeline(tmp_path):
    copy = shutil.copy(Path(samples.__file__).with_name("sqlite-v1.db"), tmp_path)
    with SqliteCheckpointer(copy) as store:
        app = samples.shipping().compile(checkpointer=store)
        server = Server(app)
        await app.threads.fork("paused", to=Debugger([Loaded("g", app)]).stored_id("g", "t"))
        old = await server.turns()
        assert (old[0]["status"], old[1]["seconds"]) == ("paused", None)
        assert (await server.details("split"))[0]["output"] == shown(["book", "vase"])
        await finish(server, await server.get(""), answer=3)
        turns = await server.turns()
        assert [turn["status"] for turn in turns if not turn["path"]] == ["finished"]
        assert [turn["path"] for turn in turns].count(["split"]) == 1
