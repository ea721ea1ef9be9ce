import socket
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from edgewise.components import ChatOptions, Message, ModelError, OpenAIChat, ScriptedChat
from edgewise.compose import Chain, CompileError, NodeStarted
from edgewise.compose.checkpoint import MemoryCheckpointer


class Refund(BaseModel):
    order: int


class Track(BaseModel):
    order: int


@dataclass
class Reading:
    value: date


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"]
    last: Refund = Field(description="Its last refund")


class Tree(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    below: list["Tree"] = []


def completion(text):
    return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}


@pytest.mark.parametrize(
    "output, said, value",
    [
        (Refund, '{"order": 1}', Refund(order=1)),
        (Refund | Reading, '{"value": "2020-01-02"}', Reading(date(2020, 1, 2))),
        (Refund | Track, '{"Track": {"order": 1}}', Track(order=1)),
        (Refund | None, "null", None),
        (Literal["yes", "no"], '"no"', "no"),
        (list[int], "```json\n[1, 2]\n```\n", [1, 2]),
        (dict[str, int], '{"value": 1}', {"value": 1}),
    ],
)
async def test_a_script_answers_with_plain_json(output, said, value):
    assert await ScriptedChat([said]).structured(output).invoke("hi") == value


async def test_the_model_is_told_its_fault_and_derived_models_share_the_script():
    model = ScriptedChat(["Sure!", '{"order": "x"}', '{"order": 7}', "bye"])
    assert await model.with_tools([]).structured(Refund).invoke("hi") == Refund(order=7)
    assert (await model.invoke("thanks")).text == "bye"
    assert [len(call) for call in model.calls] == [1, 3, 5, 1]
    assert "not JSON" in model.calls[1][-1].text
    assert "order: Input should be a valid integer" in model.calls[2][-1].text


@pytest.mark.parametrize("reason, fix", [("stop", "raise attempts="), ("length", "max_tokens")])
async def test_output_that_never_validates_names_the_cause_and_fix(reason, fix):
    model = ScriptedChat(lambda _: Message.assistant("{}", finish_reason=reason))
    with pytest.raises(ModelError, match=f"no valid Refund.*order: Field required.*{fix}"):
        await model.structured(Refund, attempts=2).invoke("hi")
    assert len(model.calls) == 2


def test_what_cannot_work_is_refused_at_once():
    with pytest.raises(TypeError, match="cannot write socket as JSON"):
        ScriptedChat([]).structured(socket.socket)
    with pytest.raises(ValueError, match="attempts must be"):
        ScriptedChat([]).structured(Refund, attempts=0)


def test_a_switch_must_cover_the_union():
    def pay(refund: Refund) -> str: ...

    chain = Chain[str]().then(ScriptedChat([]).structured(Refund | Track)).switch({Refund: pay})
    with pytest.raises(CompileError, match=r"BRANCH_NOT_COVERED.*Track"):
        chain.compile()


async def test_each_attempt_is_a_model_call_under_a_checkpointer():
    model, events = ScriptedChat(["?", '{"order": 1}']), []
    app = Chain[str]().then(model.structured(Refund)).compile(checkpointer=MemoryCheckpointer())
    assert await app.invoke("hi", thread_id="t", hooks=[events.append]) == Refund(order=1)
    started = [event.node for event in events if isinstance(event, NodeStarted)]
    assert [node.provider for node in started if hasattr(node, "provider")] == ["scripted"] * 2


async def test_a_provider_tells_classes_of_one_shape_apart_by_name(stand_in):
    stand_in.answer(completion('{"value": {"Track": {"order": 1}}}'))
    node = OpenAIChat("m", base_url=stand_in.url).structured(Refund | Track)
    assert await node.invoke("hi", options=[ChatOptions(seed=3)]) == Track(order=1)
    [request] = stand_in.requests
    schema = request["response_format"]["json_schema"]["schema"]
    choices = [choice["$ref"].split("/")[-1] for choice in schema["properties"]["value"]["anyOf"]]
    assert [schema["$defs"][name]["required"] for name in choices] == [["Refund"], ["Track"]]
    assert request["seed"] == 3


def objects_in(data):
    if isinstance(data, dict):
        yield data
    if isinstance(data, dict | list):
        for inner in data.values() if isinstance(data, dict) else data:
            yield from objects_in(inner)


@pytest.mark.parametrize(
    "output, strict",
    [
        (Cat, True),
        (Tree, True),
        (Cat | int | None, True),
        (dict[str, int], False),
        (list[Any], False),
    ],
)
def test_a_schema_is_strict_where_it_can_be(output, strict, stand_in):
    stand_in.answer(completion("?"))
    with pytest.raises(ModelError, match="not JSON"):
        OpenAIChat("m", base_url=stand_in.url).structured(output, attempts=1).sync.invoke("hi")
    format = stand_in.requests[0]["response_format"]["json_schema"]
    assert (format["strict"], format["schema"]["type"]) == (strict, "object")
    for part in objects_in(format["schema"]) if strict else ():
        assert not {"default", "oneOf", "discriminator"} & set(part)
        assert "$ref" not in part or len(part) == 1
        if part.get("type") == "object":
            assert part["required"] == list(part["properties"])
            assert part["additionalProperties"] is False


async def test_a_real_server_keeps_to_the_schema(llama_url):
    options = ChatOptions(temperature=0, max_tokens=30)
    model = OpenAIChat("smollm2", base_url=llama_url, options=options)
    node = model.structured(Literal["yes", "no"], attempts=1)
    assert await node.invoke("Is water wet?") in ("yes", "no")
