"""A `Runnable` reads only what is new in a thread, and never takes another thread for it."""

import json
import operator
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest

from edgewise.compose import END, START, Context, Interrupted, Resume, RunError, StateGraph
from edgewise.compose.checkpoint import MemoryCheckpointer


class Form(TypedDict):
    answers: Annotated[list[str], operator.add]
    note: str


def interview(store, questions):
    """Each call stands for another process, which has its own memory of the threads."""

    async def ask(state: Form, ctx: Context) -> dict:
        answer = ctx.interrupt({"number": [len(state["answers"])]})
        return {"answers": [answer]}

    builder = StateGraph[Form](max_steps=1000)
    builder.add_node("ask", ask)
    builder.add_edge(START, "ask")
    builder.add_branch("ask", lambda s: len(s["answers"]) < questions, {True: "ask", False: END})
    return builder.compile(checkpointer=store)


async def say(app, *answers, thread_id="t"):
    for answer in answers:
        with suppress(Interrupted):
            given = Resume(answer) if answer else {"answers": [], "note": ""}
            await app.invoke(given, thread_id=thread_id)


async def answers_in(app):
    return (await app.threads.get("t")).state["answers"]


class Counting(MemoryCheckpointer):
    entries = size = 0

    def read(self, thread_id, start=0):
        found = super().read(thread_id, start)
        self.entries += len(found)
        self.size += sum(map(len, found))
        return found


@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("between", ["nothing", "get", "update", "a refused answer"])
async def test_four_times_the_answers_read_four_times_as_much(processes, between):
    async def cost(questions):
        store = Counting()
        apps = [interview(store, questions) for _ in range(processes)]
        await say(apps[0], None)
        for number in range(questions):
            app = apps[number % processes]
            if between == "get":
                assert len(await answers_in(app)) == number
            elif between == "update":
                await app.threads.update("t", {"note": str(number)})
            elif between == "a refused answer":
                with pytest.raises(RunError, match="BAD_ANSWER"):
                    await app.invoke(Resume(), thread_id="t")
            await say(app, f"a{number}")
        counted = store.entries, store.size
        assert await answers_in(apps[0]) == [f"a{number}" for number in range(questions)]
        return counted

    for few, many in zip(await cost(15), await cost(60), strict=True):
        assert many < 5 * few


async def test_what_another_process_wrote_is_seen(store):
    here, there = interview(store, 4), interview(store, 4)
    await say(here, None, "a")
    await say(there, "b")
    assert await answers_in(here) == ["a", "b"]
    await say(there, "c")
    await say(here, "d")
    assert (await there.threads.get("t")).output["answers"] == ["a", "b", "c", "d"]
    await there.threads.delete("t")
    with pytest.raises(RunError, match="UNKNOWN_THREAD"):
        await here.threads.get("t")


@pytest.mark.parametrize("replacement", [["b"], ["b", "x"], ["b", "x", "y"]])
@pytest.mark.parametrize("look_first", [False, True])
async def test_a_thread_that_was_replaced_by_a_lookalike(store, replacement, look_first):
    """Both are forks of one run, so their seeds, their ids and their last records are equal."""
    here, there = interview(store, 9), interview(store, 9)
    await say(there, None, thread_id="template")
    await there.threads.fork("template", to="t")
    await say(here, "a", "x")
    await there.threads.delete("t")
    await there.threads.fork("template", to="t")
    await say(there, *replacement)
    if look_first:
        assert await answers_in(here) == replacement
    await say(here, "z")
    assert await answers_in(interview(store, 9)) == [*replacement, "z"]


async def test_entries_without_an_id_are_never_taken_for_known():
    class Released(MemoryCheckpointer):
        def append(self, thread_id, owner, entry, row):
            fields = {key: value for key, value in json.loads(entry).items() if key != "id"}
            super().append(thread_id, owner, json.dumps(fields), row)

    store = Released()
    here, there = interview(store, 9), interview(store, 9)
    await say(there, None, thread_id="template")
    for first in "ab":
        await there.threads.delete("t")
        await there.threads.fork("template", to="t")
        await say(there, first, "x")
        assert await answers_in(here) == [first, "x"]


async def test_what_could_not_be_written_is_forgotten():
    class Full(MemoryCheckpointer):
        is_full = False

        def append(self, thread_id, owner, entry, row):
            if self.is_full:
                raise RunError("CHECKPOINT_FAILED", "the disk is full")
            super().append(thread_id, owner, entry, row)

    app = interview(store := Full(), 9)
    await say(app, None, "a")
    store.is_full = True
    with pytest.raises(RunError, match="CHECKPOINT_FAILED"):
        await say(app, "lost")
    store.is_full = False
    await say(app, "b")
    assert await answers_in(app) == await answers_in(interview(store, 9)) == ["a", "b"]


async def test_a_snapshot_shares_nothing_with_the_thread():
    app = interview(MemoryCheckpointer(), 9)
    await say(app, None, "a")
    changed, kept = await app.threads.get("t"), await app.threads.get("t")
    changed.state["answers"].clear()
    changed.interrupts[0].payload["number"].clear()
    assert (await app.threads.get("t")).interrupts[0].payload == {"number": [1]}
    await say(app, "b")
    assert (kept.state["answers"], await answers_in(app)) == (["a"], ["a", "b"])


async def entries_read_again(threads, answer):
    """How many entries are read to look at the first of so many threads, after all the others."""
    app = interview(store := Counting(), 9)
    for number in range(threads):
        await say(app, None, answer, thread_id=str(number))
    store.entries = 0
    assert (await app.threads.get("0")).state["answers"] == [answer]
    return store.entries


async def test_many_short_threads_taken_in_turn_are_not_read_again():
    assert await entries_read_again(60, "short") == 1


async def test_only_few_long_threads_are_kept():
    assert await entries_read_again(16, "x" * 2**20) == 1
    assert await entries_read_again(17, "x" * 2**20) > 1


async def test_a_turn_shares_nothing_with_the_output_of_the_one_before():
    class Notes(TypedDict):
        notes: Annotated[list[list[int]], operator.add]

    async def note(state: Notes) -> dict:
        for earlier in state["notes"]:
            earlier.append(1)
        return {"notes": [[]]}

    builder = StateGraph[Notes]()
    builder.add_node("note", note)
    builder.add_edge(START, "note")
    builder.add_edge("note", END)
    app = builder.compile(checkpointer=MemoryCheckpointer())
    outputs = [(await app.invoke({"notes": []}, thread_id="t"))["notes"] for _ in range(3)]
    assert outputs == [[[]], [[1], []], [[1, 1], [1], []]]
