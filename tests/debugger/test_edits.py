"""Forks with an edited state, the list of threads, and what a poll of a thread costs."""

import json
import operator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import BaseModel, field_validator, model_validator

from debugger import test_routes
from debugger.test_routes import GRAPH, run, shout
from edgewise.components import Message, ScriptedChat, add_messages
from edgewise.compose import END, START, Context, Graph, StateGraph
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.debugger.values import shown

connect = test_routes.connect
ODD = {"pair": (1, 2), 3: b"\xff", "exact": Decimal("1.10")}


class Notes(TypedDict, total=False):
    log: Annotated[list[str], operator.add]
    count: Annotated[int, operator.add]
    messages: Annotated[list[Message], add_messages]
    odd: Any
    unset: str


@dataclass
class NotesClass:
    log: Annotated[list[str], operator.add] = field(default_factory=list)
    count: Annotated[int, operator.add] = 0
    messages: Annotated[list[Message], add_messages] = field(default_factory=list)
    odd: Any = None


class NotesModel(BaseModel):
    log: Annotated[list[str], operator.add] = []
    count: Annotated[int, operator.add] = 0
    messages: Annotated[list[Message], add_messages] = []
    odd: Any = None


class Order(BaseModel):
    code: str = "a"
    low: int = 0
    high: int = 9

    @field_validator("code")
    @classmethod
    def lower(cls, code):
        return {"boom": None}[code] if code == "crash" else code.lower()

    @model_validator(mode="after")
    def in_order(self):
        assert self.low <= self.high, "low is above high"
        return self


def two_steps(state, first, second):
    graph = StateGraph[state](name="steps")
    graph.add_node("first", first)
    graph.add_node("second", second)
    for source, target in (START, "first"), ("first", "second"), ("second", END):
        graph.add_edge(source, target)
    return graph


def notes(state, seen):
    def first(state):
        said = [Message.user("hi"), Message.assistant("ho", provider_data={"signature": "s"})]
        return {"log": ["a", "b"], "count": 2, "messages": said, "odd": ODD}

    def second(state):
        seen.append(dict(state if isinstance(state, dict) else vars(state)))
        return {"log": ["second"]}

    return two_steps(state, first, second)


class Step:
    """The last step of a thread that comes before a node."""

    def __init__(self, client, thread, node="second"):
        self.client, self.path = client, f"{GRAPH}/threads/{thread['id']}"
        steps = client.get(f"{self.path}/history").json()["steps"]
        self.at = [step["at"] for step in steps if node in step["next"]][-1]

    def field(self, name):
        return self.client.get(f"{self.path}/history/{self.at}/field?field={name}").json()

    def fork(self, **edits):
        return self.client.post(f"{self.path}/fork", json={"at": self.at, "edits": edits}).json()


@pytest.mark.parametrize("pause_before", [None, [["second"]]])
@pytest.mark.parametrize("state", [Notes, NotesClass, NotesModel])
def test_a_fork_gets_what_was_typed_and_keeps_the_rest(connect, state, pause_before):
    seen = []
    client = connect(notes(state, seen))
    step = Step(client, run(client, input={}, pause_before=pause_before))
    thread = client.get(step.path).json()  # The poll that saw it stop may have an older revision.
    history = client.get(f"{step.path}/history").json()
    log = step.field("log")["text"].replace('"b"', '"B"')
    messages = json.loads(step.field("messages")["text"])[1:]
    made = step.fork(log=log, count=str(2**70 + 1), messages=json.dumps(messages))
    assert run(client, thread_id=made["thread_id"], resume={})["status"] == "finished"
    assert seen[-1]["log"] == ["a", "B"]
    assert seen[-1]["count"] == 2**70 + 1
    assert [(m.text, m.provider_data) for m in seen[-1]["messages"]] == [("ho", {"signature": "s"})]
    assert repr(seen[-1]["odd"]) == repr(ODD)
    assert client.get(step.path).json() == thread
    assert client.get(f"{step.path}/history").json() == history


def test_a_fork_from_the_first_step_does_not_take_the_input_again(connect):
    seen = []
    client = connect(notes(Notes, seen))
    step = Step(client, run(client, input={"log": ["given"]}), "first")
    assert json.loads(step.field("log")["text"]) == ["given"]
    made = step.fork(log='["typed"]', unset='"now set"')
    run(client, thread_id=made["thread_id"], resume={})
    assert (seen[-1]["log"], seen[-1]["unset"]) == (["typed", "a", "b"], "now set")


def test_a_mutable_state_is_edited_too(connect):
    def first(text: str, ctx: Context[NotesClass]) -> str:
        ctx.state.log.append(text)
        return text

    def second(text: str, ctx: Context[NotesClass]) -> str:
        return " ".join(ctx.state.log)

    graph = Graph[str, str, NotesClass](name="plain")
    graph.add_node("first", first)
    graph.add_node("second", second)
    for source, target in (START, "first"), ("first", "second"), ("second", END):
        graph.add_edge(source, target)
    client = connect(graph)
    made = Step(client, run(client, input="hi")).fork(log='["x", "y"]')
    assert run(client, thread_id=made["thread_id"], resume={})["output"] == "x y"


def test_a_field_that_json_would_alter_cannot_be_edited(connect):
    store = MemoryCheckpointer()
    client = connect(notes(Notes, []), store=store)
    step = Step(client, run(client, input={}))
    for reply in step.field("odd"), step.fork(odd="1"):
        assert "cannot hold its value exactly" in reply["problems"][0]["message"]
    assert len(store.threads()) == 1


def test_a_refused_edit_names_its_place_and_leaves_no_fork(connect):
    store = MemoryCheckpointer()
    client = connect(two_steps(Order, lambda state: {}, lambda state: {}), store=store)
    step = Step(client, run(client, input={}))
    for edits, at, words in [
        ({"low": '"3"'}, ["low"], "valid integer"),
        ({"low": "[1"}, ["low"], "Invalid JSON"),
        ({"low": "10"}, [], "low is above high"),
        ({"code": '"ABC"'}, ["code"], "turns this into 'abc'"),
        ({"code": '"crash"'}, [], "KeyError"),
        ({"lo": "1"}, [], "no field 'lo'"),
    ]:
        [problem] = step.fork(**edits)["problems"]
        assert problem["at"] == at
        assert words in problem["message"]
    step.at = 99
    assert "no step 99" in step.fork()["problems"][0]["message"]
    assert len(store.threads()) == 1


def test_threads_are_listed_in_pages_and_filtered(connect):
    client = connect(shout())
    ids = [run(client, input=f"Word {number}")["id"] for number in range(52)][::-1]
    paused = run(client, input="other", pause_before=True)["id"]

    def listed(**query):
        page = client.get(f"{GRAPH}/threads", params=query).json()
        return [thread["id"] for thread in page["threads"]], page["next"]

    assert listed(text="wORD") == (ids[:50], ids[49])
    assert listed(text="wORD", after=ids[49]) == (ids[50:], None)
    assert listed(status="paused") == listed(text=paused) == ([paused], None)
    assert client.get(f"{GRAPH}/threads/gone").json()["problems"]


def test_a_poll_of_a_large_thread_is_small_and_its_values_can_be_fetched(connect):
    said = [Message.user(f"{number} " + "x" * 1000) for number in range(5000)]
    client = connect(two_steps(Notes, lambda state: {"messages": said}, lambda state: {}))
    thread = run(client, input={})
    assert len(json.dumps(thread)) < 100_000
    earlier, *latest = thread["messages"]
    fetched = client.get(earlier["address"]).json()["value"]["items"]
    assert fetched + latest == shown(said)["items"]
    state = client.get(thread["state"]["address"]).json()["value"]
    assert dict(state["fields"])["messages"] == shown(said)


def test_a_poll_follows_each_run_of_a_chat(connect):
    client = connect(ScriptedChat(["one", "two"]))
    thread = run(client, chat="a")
    assert len(thread["messages"]) == 2
    assert len(run(client, thread_id=thread["id"], chat="b")["messages"]) == 4


def test_any_value_can_be_shown():
    class Broken:
        def __repr__(self):
            raise ValueError

    loop, deep, unread = [], [], iter([1])
    loop.append(loop)
    for _ in range(5000):
        deep = [deep]
    for value in loop, deep, unread, Broken(), {Broken(): 1}, "\ud800", float("nan"), 10**5000, ODD:
        json.dumps(shown(value), allow_nan=False, ensure_ascii=False).encode()
    assert next(unread) == 1
    assert shown(2**70)["text"] == str(2**70)
    assert shown(Message.user("hi").model_dump())["kind"] == "record"
