"""Listing, invoking and streaming graphs, and the errors that a client gets."""

import operator
import subprocess
import sys
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import httpx
import numpy as np
import pytest
from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall
from edgewise.compose import END, START, Chain, Context, RunError, StateGraph, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.serve import create_app, shut_down
from serve.harness import events_in, serving

JSON = {"content-type": "application/json"}


class Trip(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date


@dataclass
class Box:
    size: tuple[int, int]
    weight: float = 0


class Diary(TypedDict):
    days: Annotated[list[date], operator.add]
    note: str


class Turn(BaseModel):
    said: Message


class Opaque:
    def __repr__(self):
        return "SECRET"


def weekday(trip: Trip) -> str:
    """Names the day."""
    return f"{trip.day:%A}"


def turned(box: Box) -> Box:
    assert isinstance(box.size, tuple)
    return Box(box.size[::-1], box.weight)


def echo(value: Any) -> Any:
    return value


async def words(text: str) -> AsyncIterator[str]:
    for word in text.split():
        yield word


def ask(text: str, ctx: Context) -> str:
    return repr(ctx.interrupt(text, expect=date | Message | None))


def confirm(state: Diary, ctx: Context) -> dict[str, Any]:
    ctx.interrupt("Sure?", expect=bool)
    return {"note": " ".join(f"{day:%a}" for day in state["days"])}


def odd(kind: str) -> Any:
    return {"object": [Opaque()], "nan": float("nan"), "half": "\ud800", "array": np.eye(1)}[kind]


def fail(text: str) -> str:
    raise ValueError("SECRET")


def turns(text: str) -> list[Turn]:
    call = ToolCall(id="1", provider_data={"key": "SECRET"})
    asker = Message.assistant(text, tool_calls=[call], provider_data={"key": "SECRET"})
    return [Turn(said=asker), Turn(said=Message.tool("SECRET", "1", is_error=True))]


def roles(said: str | Message | list[Message]) -> str:
    return said.role


def total(numbers: Iterable[int]) -> int:
    return sum(numbers)


def graphs():
    diary = StateGraph[Diary](into="days")
    diary.add_edges(START, diary.add_node("confirm", confirm), END)
    plain = weekday, turned, echo, words, odd, fail, turns, roles, total
    return {function.__name__: runnable(function) for function in plain} | {
        "ask": runnable(ask, checkpointer=MemoryCheckpointer()),
        "diary": diary.compile(checkpointer=MemoryCheckpointer()),
        "agent": ReActAgent(ScriptedChat(["Hoot."] * 9)),
    }


@pytest.fixture(scope="module")
def client():
    with serving(create_app(graphs())) as url, httpx.Client(base_url=url) as made:
        yield made


def invoke(client, name, **body):
    return client.post(f"/graphs/{name}/invoke", json=body)


def error_of(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.json().keys() == {"error"}
    assert reply.json()["error"].keys() == {"code", "message"}
    assert "SECRET" not in reply.text
    return reply.json()["error"]["message"]


def test_graphs_are_listed_and_described(client):
    assert client.get("/health").json() == {"status": "ok"}
    listed = client.get("/graphs").json()
    assert [graph["name"] for graph in listed] == [*graphs()]
    schemas = {"input_schema": Trip.model_json_schema(), "output_schema": {"type": "string"}}
    assert listed[0] == {"name": "weekday", **schemas}
    one = client.get("/graphs/weekday").json()
    assert "flowchart" in one.pop("mermaid")
    assert one == listed[0] | {"description": "Names the day."}


@pytest.mark.parametrize(
    ("name", "given", "output"),
    [
        ("weekday", {"day": "2030-01-02"}, "Wednesday"),
        ("turned", {"size": [1, 2]}, {"size": [2, 1], "weight": 0}),
        ("echo", None, None),
        ("roles", {"role": "user"}, "user"),
        ("total", [1, 2], 3),
        ("odd", "array", [[1.0]]),
    ],
)
def test_an_input_becomes_the_graphs_own_type(client, name, given, output):
    reply = invoke(client, name, input=given).json()
    assert reply == {"status": "finished", "output": output, "thread_id": None}


HELLO = {"role": "user", "content": "Hi"}
PICTURE = {"role": "user", "content": [{"url": "data:image/png;base64,AA=="}]}


@pytest.mark.parametrize("given", ["Hi", [HELLO, PICTURE]])
def test_an_agent_takes_text_or_messages(client, given):
    assert (
        invoke(client, "agent", input=given).json()["output"]["messages"][0]["content"] == "Hoot."
    )


def test_a_stream_ends_with_what_invoke_gives(client):
    reply = client.post("/graphs/words/stream", json={"input": "a b"})
    whole = invoke(client, "words", input="a b").json()
    assert events_in(reply.text) == [("chunk", "a"), ("chunk", "b"), ("finished", whole)]


@pytest.mark.parametrize(
    ("answer", "output"), [(None, "None"), ("2030-01-02", "datetime.date(2030, 1, 2)")]
)
@pytest.mark.parametrize("by_id", [False, True])
def test_a_pause_is_answered(client, answer, output, by_id):
    paused = invoke(client, "ask", input="When?").json()
    [question] = paused["interrupts"]
    assert question.keys() == {"id", "path", "payload", "schema"}
    thread_id = paused["thread_id"]
    for wrong in {}, {"value": 3}:
        error_of(invoke(client, "ask", thread_id=thread_id, resume=wrong), 422)
    resume = {"answers": {question["id"]: answer}} if by_id else {"value": answer}
    assert invoke(client, "ask", thread_id=thread_id, resume=resume).json()["output"] == output


def test_an_update_is_validated_into_the_states_types():
    api = create_app(graphs(), allow_update=True)
    with serving(api) as url, httpx.Client(base_url=url) as client:

        def resume(**update):
            return invoke(client, "diary", thread_id="t", resume={"value": True, "update": update})

        invoke(client, "diary", input=["2030-01-02"], thread_id="t")
        assert "resume.update.days.0" in error_of(resume(days=["soon"]), 422)
        assert "resume.update.dais" in error_of(resume(dais=[]), 422)
        assert resume(days=["2030-01-03"]).json()["output"]["note"] == "Wed Thu"


LINKED = {"role": "user", "content": [{"url": "picture.png"}]}


@pytest.mark.parametrize("verb", ["invoke", "stream"])
@pytest.mark.parametrize(
    ("name", "body", "field"),
    [
        ("weekday", {"input": {"day": "soon"}}, "input.day"),
        ("weekday", {"input": {"day": "2030-01-02", "dya": 1}}, "input.dya"),
        ("turned", {"input": {"size": [1, 2], "weight": "NaN"}}, "input.weight"),
        ("diary", {"input": ["soon"]}, "input.0"),
        ("agent", {"input": [LINKED]}, "input.0.content.0.url"),
        ("agent", {"input": [HELLO | {"provider_data": {"a": 1}}]}, "input.0.provider_data"),
        ("agent", {"input": [{"role": "owl"}]}, "input.0.role"),
        ("roles", {"input": LINKED}, "input.content.0.url"),
        ("total", {"input": [1, "two"]}, "input.1"),
        ("echo", {}, "input"),
        ("echo", {"input": 1, "options": []}, "options"),
        ("echo", {"input": 1, "thread_id": "t"}, "thread_id"),
        ("echo", {"resume": {}, "thread_id": "t"}, "resume"),
        ("ask", {"input": "", "detach": "no"}, "detach"),
        ("ask", {"input": "", "resume": {}}, "resume"),
        ("ask", {"resume": {}}, "thread_id"),
        ("ask", {"thread_id": "t", "resume": {"value": 1, "answers": {}}}, "resume"),
        ("ask", {"thread_id": "t", "resume": {"drop_options": []}}, "resume.drop_options"),
        ("diary", {"thread_id": "t", "resume": {"update": {"note": ""}}}, "resume.update"),
    ],
)
def test_a_bad_body_names_its_field(client, verb, name, body, field):
    assert field in error_of(client.post(f"/graphs/{name}/{verb}", json=body), 422)


@pytest.mark.parametrize(
    "value",
    [b"", b"{", b'"\xff"', b"NaN", b"1e999", rb'"\ud800"', b"[" * 9999 + b"]" * 9999, b"9" * 9999],
    ids=lambda value: repr(value[:9]),
)
def test_what_is_not_json_is_refused(client, value):
    error_of(client.post("/graphs/echo/invoke", content=b'{"input":%s}' % value, headers=JSON), 422)


@pytest.mark.parametrize("depth", [100, 198, 199, 200, 201])
def test_deep_nesting_is_served_or_refused(client, depth):
    body = '{"input":%s}' % ("[" * depth + "]" * depth)
    assert client.post("/graphs/echo/invoke", content=body, headers=JSON).status_code in (200, 422)


def test_other_failures_have_the_same_shape(client):
    assert "Content-Type" in error_of(client.post("/graphs/echo/invoke", content="{}"), 422)
    assert "object" in error_of(client.post("/graphs/echo/invoke", json=[]), 422)
    for path in "/docs", "/redoc", "/graphs/", "/graphs/none", "/%ff":
        error_of(client.get(path), 404)
    error_of(reply := client.get("/graphs/echo/invoke"), 405)
    assert reply.headers["allow"] == "POST"


@pytest.mark.parametrize(
    ("name", "given"), [("fail", ""), ("odd", "object"), ("odd", "nan"), ("odd", "half")]
)
def test_a_failure_or_an_output_that_is_not_json_is_logged(client, caplog, name, given):
    error_of(invoke(client, name, input=given), 500)
    assert ("SECRET" if name == "fail" else "not JSON") in caplog.text
    streamed = client.post(f"/graphs/{name}/stream", json={"input": given})
    assert [kind for kind, _ in events_in(streamed.text)] == ["error"]
    assert "SECRET" not in streamed.text


def test_provider_data_and_a_tools_failure_are_not_shown(client):
    for verb in "invoke", "stream":
        text = client.post(f"/graphs/turns/{verb}", json={"input": "Hoot"}).text
        assert "Hoot" in text
        assert "SECRET" not in text


def test_a_mounted_application_has_its_types_in_its_document():
    host = FastAPI()
    host.mount("/ai", create_app(graphs()))
    with serving(host) as url, httpx.Client(base_url=f"{url}/ai") as client:
        assert invoke(client, "echo", input=1).json()["output"] == 1
        error_of(client.get("/none"), 404)
        document = client.get("/openapi.json").json()
    assert document["servers"] == [{"url": "/ai"}]
    schemas = document["components"]["schemas"]
    assert schemas["WeekdayStart"]["properties"]["input"] == {"$ref": "#/components/schemas/Trip"}
    assert "Box" in schemas["TurnedFinished"]["properties"]["output"]["$ref"]
    assert "update" not in schemas["DiaryAnswer"]["properties"]


@pytest.mark.parametrize("name", ["", "a/b", "{a}", "a b", "..", "é", "a\n", "a" * 129, 3])
def test_a_name_that_no_protocol_could_carry_is_refused(name):
    with pytest.raises(ValueError, match="ASCII letters"):
        create_app({name: runnable(echo)})


def test_names_that_look_alike_stay_apart():
    apps = {"a-b": weekday, "a_b": turned, "a.b": words, "health": echo, "1": echo, "_": echo}
    with serving(create_app({name: runnable(app) for name, app in apps.items()})) as url:
        paths = httpx.get(f"{url}/openapi.json").json()["paths"]
    bodies = {str(paths[f"/graphs/{name}/invoke"]["post"]["requestBody"]) for name in apps}
    assert len(bodies) == len(apps)


def test_what_cannot_be_served_is_refused_at_once():
    def read(files: list[Path]) -> str: ...

    def use(thing: Opaque) -> str: ...

    for given, hint in [
        ([runnable(echo)], "not a mapping"),
        ({}, "no graphs"),
        ({"a": Chain[str]().then(echo)}, "compile"),
        ({"a": runnable(read)}, "holds a path"),
        ({"a": runnable(use)}, "JSON cannot give"),
    ]:
        with pytest.raises((TypeError, ValueError), match=hint):
            create_app(given)


@pytest.mark.parametrize(
    "setting",
    [{"auth": "x"}, {"options": []}, {"allow_update": "no"}, {"max_body_size": 0}, {"max_runs": 0}],
)
def test_a_bad_setting_is_refused_at_once(setting):
    with pytest.raises(RunError, match=min(setting)):
        create_app({"echo": runnable(echo)}, **setting)


@pytest.mark.anyio
async def test_shut_down_refuses_the_host_application():
    with pytest.raises(TypeError, match="create_app"):
        await shut_down(FastAPI())


def test_a_missing_extra_names_its_install_command():
    code = "import sys; sys.modules['fastapi'] = None; import edgewise.serve"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert 'pip install ".[serve]"' in ran.stderr
