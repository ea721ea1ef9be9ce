"""Answering from a web page: `Interrupt.schema` and `Resume.from_json`."""

from dataclasses import dataclass
from datetime import date
from typing import Literal, TypedDict

import pytest

from edgewise.compose import Chain, Context, Interrupted, Resume, RunError, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer


@dataclass
class Booking:
    day: date
    seats: int = 1


class Note(TypedDict):
    text: str


class Opaque:
    pass


def asking(expect):
    def ask(text: str, ctx: Context) -> str:
        return repr(ctx.interrupt(text, expect=expect))

    return ask


async def pause(graph, store, **call):
    app = graph.compile(checkpointer=store)
    with pytest.raises(Interrupted) as caught:
        await app.invoke("?", thread_id="t", **call)
    return app, caught.value.interrupts


async def test_the_schema_is_stored_and_json_becomes_the_expected_type(store):
    graph = Chain[str]().then(asking(Booking))
    _, [asked] = await pause(graph, store)
    assert asked.schema["properties"]["day"]["format"] == "date"
    assert asked.schema["required"] == ["day"]
    app = graph.compile(checkpointer=store)
    assert (await app.threads.get("t")).interrupts[0].schema == asked.schema
    with pytest.raises(RunError, match=r"BAD_ANSWER.*day: .*still open"):
        await app.invoke(Resume.from_json('{"day": "soon"}'), thread_id="t")
    output = await app.invoke(Resume.from_json(b'{"day": "2030-01-02"}'), thread_id="t")
    assert output == repr(Booking(date(2030, 1, 2)))


async def test_several_answers(store):
    graph = Chain[str]().parallel({"a": asking(set[int]), "b": asking(float)})
    app, (a, b) = await pause(graph, store)
    resume = Resume.from_json(answers={a.id: "[1]", b.id: "2"})
    assert await app.invoke(resume, thread_id="t") == {"a": "{1}", "b": "2.0"}


@pytest.mark.parametrize(
    ("expect", "schema"),
    [
        (None, {}),
        (bool, {"type": "boolean"}),
        (Literal["yes", "no"], {"enum": ["yes", "no"], "type": "string"}),
        (int | None, {"anyOf": [{"type": "integer"}, {"type": "null"}]}),
        (list[int], {"items": {"type": "integer"}, "type": "array"}),
        (Opaque, None),
    ],
)
async def test_schemas(expect, schema):
    _, [asked] = await pause(Chain[str]().then(asking(expect)), MemoryCheckpointer())
    assert asked.schema == schema


async def test_a_pause_that_takes_no_answer_has_no_schema():
    _, [stop] = await pause(Chain[str]().then(str.upper), MemoryCheckpointer(), pause_before=True)
    assert stop.schema is None


@pytest.mark.parametrize(
    ("expect", "text", "error"),
    [
        (int, '"3"', "takes int"),
        (bool, "1", "takes bool"),
        (Note, '{"text": "a", "txet": "b"}', "txet"),
        (Booking, '{"day": "2030-01-02", "seats": "2"}', "seats"),
        (Opaque, "{}", "JSON cannot give"),
    ],
)
async def test_json_of_another_type_leaves_the_question_open(expect, text, error):
    app, interrupts = await pause(Chain[str]().then(asking(expect)), MemoryCheckpointer())
    with pytest.raises(RunError, match=f"BAD_ANSWER.*{error}"):
        await app.invoke(Resume.from_json(text), thread_id="t")
    assert (await app.threads.get("t")).interrupts == interrupts


@pytest.mark.parametrize(
    ("text", "error"),
    [("yes", "is no JSON"), ("[" * 100_000, "is no JSON"), ({"a": 1}, "json.dumps")],
    ids=["bare", "deep", "parsed"],
)
def test_what_is_no_json_text_is_refused_at_once(text, error):
    with pytest.raises(RunError, match=f"BAD_ANSWER: the answer .*{error}"):
        Resume.from_json(text)
    with pytest.raises(RunError, match=f"BAD_ANSWER: the answer to 'q1' .*{error}"):
        Resume.from_json(answers={"q1": text})


async def test_messages_name_a_function_that_is_the_whole_graph():
    def ask(text: str, ctx: Context) -> bool:
        return ctx.interrupt("Go on?", expect=bool)

    app = runnable(ask, checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted, match="its root"):
        await app.invoke("hi", thread_id="t")
    with pytest.raises(RunError, match="but the graph takes bool"):
        await app.invoke(Resume("yes"), thread_id="t")
