"""What stands between a model's call and its tool, and between the result and the model."""

import json
from dataclasses import dataclass
from datetime import date
from itertools import count
from typing import Annotated, TypedDict

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from edgewise.components import (
    ImagePart,
    Message,
    ReActAgent,
    ScriptedChat,
    ToolError,
    ToolResult,
    Tools,
    tool,
)
from edgewise.compose import Command, Context, EdgewiseError, Interrupted, Resume, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer
from stateful_desk import around, asks, results, scripted, start


async def paused_at(made, arguments, **settings):
    """The call that the approver is shown, and a function that answers and gives the result."""
    app = runnable(Tools([made], **settings), checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted) as paused:
        await app.invoke(asks((made.name, arguments)), thread_id="t")

    async def answer(given):
        [result] = await app.invoke(Resume(given), thread_id="t")
        return result

    return paused.value.interrupts[0].payload, answer


def edited(call, **changes):
    return call.model_copy(update={"arguments": json.dumps(json.loads(call.arguments) | changes)})


def pay(euros: int) -> str:
    return f"paid {euros}"


async def test_the_approver_sees_validated_arguments_and_their_defaults_stay():
    numbers = count(1)

    class Order(BaseModel):
        day: date
        line: int = Field(default_factory=numbers.__next__)

    def refund(euros: int, order: Order, ref: int = Field(default_factory=numbers.__next__)):
        return {"euros": euros, "order": order, "ref": ref}

    written = {"euros": "9", "order": {"day": "2020-01-02", "ignored": 1}}
    shown, answer = await paused_at(tool(refund, approve=True), written)
    seen = json.loads(shown.arguments)
    assert (seen["euros"], list(seen["order"]), type(seen["ref"])) == (9, ["day", "line"], int)
    assert json.loads((await answer(True)).text) == seen


@pytest.mark.parametrize("edits", [False, True])
async def test_a_validator_acts_once_and_a_hidden_value_arrives_whole(edits):
    def send(cents: Annotated[int, AfterValidator(lambda n: n * 100)], pin: SecretStr, to: str):
        return f"{cents} {pin.get_secret_value()} {to}"

    written = {"cents": 2, "pin": "1234", "to": "ada"}
    shown, answer = await paused_at(tool(send, approve=True), written)
    assert json.loads(shown.arguments)["cents"] == 200 and "1234" not in shown.arguments
    result = await answer(edited(shown, to="bo") if edits else True)
    assert result.text.splitlines()[-1] == f"200 1234 {'bo' if edits else 'ada'}"


async def test_an_edit_of_one_field_leaves_the_others_of_its_record_as_shown():
    numbers = count(1)

    class Transfer(BaseModel):
        cents: Annotated[int, AfterValidator(lambda n: n * 100)]
        pin: SecretStr
        to: str
        ref: int = Field(default_factory=numbers.__next__)

    def send(transfer: Transfer) -> str:
        return f"{transfer.cents} {transfer.pin.get_secret_value()} {transfer.to} {transfer.ref}"

    written = {"transfer": {"cents": 2, "pin": "1234", "to": "ada"}}
    shown, answer = await paused_at(tool(send, approve=True), written)
    seen = json.loads(shown.arguments)["transfer"]
    result = await answer(edited(shown, transfer=seen | {"to": "bo"}))
    assert result.text.splitlines()[-1] == f"200 1234 bo {seen['ref']}"


async def test_an_edit_that_would_pass_the_mask_of_a_secret_is_refused():
    class Account(BaseModel):
        user: str
        pin: SecretStr

    def unlock(accounts: list[Account]) -> str:
        return " ".join(account.pin.get_secret_value() for account in accounts)

    written = [{"user": "ada", "pin": "1234"}, {"user": "bo", "pin": "5678"}]
    shown, answer = await paused_at(tool(unlock, approve=True), {"accounts": written})
    with pytest.raises(EdgewiseError, match="in place of a secret") as refused:
        await answer(edited(shown, accounts=json.loads(shown.arguments)["accounts"][1:]))
    assert refused.value.code == "BAD_ANSWER"
    result = await answer(edited(shown, accounts=written[1:]))
    assert result.text.splitlines()[-1] == "5678"


async def test_an_edit_that_is_invalid_does_not_run():
    shown, answer = await paused_at(tool(pay, approve=True), {"euros": 9})
    result = await answer(edited(shown, euros="many"))
    assert result.is_error and "many" in result.text and "Bad arguments" in result.text


@pytest.mark.parametrize("direct", [False, True])
async def test_the_model_is_told_of_an_edit_and_the_user_is_not(direct):
    seen = []

    def model(messages):
        seen.append(messages)
        return asks(("pay", {"euros": 9})) if len(messages) == 1 else "Done."

    agent = ReActAgent(ScriptedChat(model), [tool(pay, approve=True, return_direct=direct)])
    app = agent.compile(checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted) as paused:
        await app.invoke("Go.", thread_id="t")
    reply = await app.invoke(
        Resume(edited(paused.value.interrupts[0].payload, euros=5)), thread_id="t"
    )
    assert reply.text == ("paid 5" if direct else "Done.")
    await app.invoke("And?", thread_id="t")
    assert seen[-1][2].text.count('replaced this call with pay({"euros": 5})') == 1


async def over_ten(euros: int, context: Context) -> bool:
    return euros > context.option(int)


@pytest.mark.parametrize(
    "approve", [lambda euros: euros > 10, lambda ctx, euros: euros > ctx.option(int), over_ten]
)
async def test_a_function_decides_whether_to_ask(approve):
    tools = Tools([tool(pay, approve=approve)])
    [result] = await tools.invoke(asks(("pay", {"euros": "10"})), options=[10])
    assert result.text == "paid 10"
    app = runnable(tools, checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted):
        await app.invoke(asks(("pay", {"euros": 11})), options=[10], thread_id="t")


@pytest.mark.parametrize("arguments", [{"euros": 9}, {"euros": "9"}])
async def test_a_refusal_holds_although_the_function_would_no_longer_ask(arguments):
    verdicts = iter([True, False, False])
    _, answer = await paused_at(tool(pay, approve=lambda: next(verdicts)), arguments)
    assert (await answer(False)).text == "This call was declined."


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"approve": lambda euro: True}, "'euro', which is no argument.*euros, ctx"),
        ({"approve": "yes"}, "takes True, False or a function"),
        ({"when": True}, "takes a function of a Context"),
        ({"when": lambda: True}, "takes a function of a Context"),
    ],
)
def test_a_bad_condition_is_refused(settings, error):
    with pytest.raises(TypeError, match=error):
        tool(pay, **settings)


@pytest.mark.parametrize("owner", ["ada", "bo"])
async def test_when_offers_and_allows_a_tool(owner):
    offered = []

    class Model:
        def __init__(self, names=()):
            self.names = names

        def with_tools(self, tools):
            return Model([each.name for each in tools])

        async def invoke(self, messages: list[Message]) -> Message:
            offered.append(list(self.names))
            return asks(("pay", {"euros": 1})) if len(messages) == 1 else Message.assistant("Ok.")

    async def is_ada(ctx):
        return ctx.state["owner"] == "ada"

    agent = ReActAgent(Model(), [tool(pay, when=is_ada), tool(pay, name="tip")])
    state = await around(agent).compile().invoke(start() | {"owner": owner})
    if owner == "ada":
        assert (offered[0], results(state)) == (["pay", "tip"], ["paid 1"])
    else:
        assert offered[0] == ["tip"]
        assert results(state) == ["There is no tool named 'pay'. The tools are: tip."]


async def test_an_approval_does_not_run_a_tool_that_is_no_longer_allowed():
    guarded = tool(pay, approve=True, when=lambda ctx: ctx.state["owner"] == "ada")
    agent = ReActAgent(scripted(asks(("pay", {"euros": 1}))), [guarded])
    app = around(agent).compile(checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted):
        await app.invoke(start(), thread_id="t")
    await app.threads.update("t", {"owner": "bo"})
    assert "no tool named 'pay'" in results(await app.invoke(Resume(True), thread_id="t"))[0]


async def test_around_tool_rewrites_and_refuses():
    async def guard(call, run):
        euros = json.loads(call.arguments)["euros"]
        if euros < 0:
            raise ToolError("No debts.")
        return await run(edited(call, euros=min(euros, 10)))

    asked = asks(("pay", {"euros": 99}), ("pay", {"euros": -1}))
    capped, refused = await Tools([pay], around_tool=guard).invoke(asked)
    assert capped == Message.tool("paid 10", asked.tool_calls[0].id)
    assert refused == Message.tool("No debts.", asked.tool_calls[1].id, is_error=True)
    shown, answer = await paused_at(tool(pay, approve=True), {"euros": 99}, around_tool=guard)
    assert (shown.arguments, (await answer(True)).text) == ('{"euros": 10}', "paid 10")


async def test_around_tool_retries_an_approved_call_without_asking_again():
    tries = []

    def flaky() -> int:
        tries.append(1)
        if len(tries) < 2:
            raise ConnectionError
        return len(tries)

    async def twice(call, run):
        try:
            return await run(call)
        except ConnectionError:
            return await run(call)

    _, answer = await paused_at(tool(flaky, approve=True), {}, around_tool=twice)
    assert (await answer(True)).text == "2"


async def test_a_bad_around_tool_is_refused():
    async def forgetful(call, run):
        await run(call)

    with pytest.raises(TypeError, match="around_tool takes a function like"):
        Tools([pay], around_tool=lambda call: call)
    with pytest.raises(EdgewiseError, match="around_tool gave None for a call of 'pay'"):
        await Tools([pay], around_tool=forgetful).invoke(asks(("pay", {"euros": 1})))


async def result_of(value):
    [result] = await Tools([tool(lambda: value, name="odd")]).invoke(asks(("odd", {})))
    return result


@pytest.mark.parametrize(
    "value", [Command(update={"a": 1}), [Command(goto="a")], [ToolResult("a")]]
)
async def test_a_result_that_would_have_no_effect_is_refused(value):
    with pytest.raises(EdgewiseError, match=r"the tool 'odd' returned a .*ToolResult"):
        await result_of(value)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (b"\xff\x00", "[2 bytes that are not text]"),
        ({"data": [b"\xff", b"a"]}, '{"data":["[1 bytes that are not text]","a"]}'),
    ],
)
async def test_bytes_that_are_not_text_are_described(value, text):
    assert (await result_of(value)).text == text


async def test_the_bytes_of_an_image_are_shown_as_one():
    [part] = (await result_of(b"\x89PNG\r\n\x1a\n" + bytes(16))).content
    assert isinstance(part, ImagePart) and part.url.startswith("data:image/png")


async def test_a_message_inside_a_result_does_not_bring_its_metadata():
    said = Message(role="assistant", content="Hi.", metadata={"source": "private.md"})
    for value in said, [said], {"found": [said]}:
        text = (await result_of(value)).text
        assert "Hi." in text and "private.md" not in text


class Wipe(BaseModel):
    is_forced: bool = Field(False, validation_alias="force")
    depth: int = 1


@dataclass
class WipeRecord:
    is_forced: Annotated[bool, Field(alias="force")]


class WipeDict(TypedDict):
    is_forced: Annotated[bool, Field(alias="force")]


def wiping(kind):
    def wipe(order: kind) -> str:
        return repr(order)

    return runnable(wipe)


@pytest.mark.parametrize("kind", [Wipe, WipeRecord, WipeDict])
async def test_a_condition_for_approval_gets_an_argument_that_has_an_alias(kind):
    shown, _ = await paused_at(tool(wiping(kind), approve=lambda force: force), {"force": True})
    assert json.loads(shown.arguments)["force"] is True


@pytest.mark.parametrize(
    ("change", "ran"),
    [({"force": False}, "is_forced=False, depth=1"), ({"depth": 2}, "is_forced=True, depth=2")],
)
async def test_an_edit_holds_where_an_argument_has_an_alias(change, ran):
    shown, answer = await paused_at(tool(wiping(Wipe), approve=True), {"force": True})
    assert (await answer(edited(shown, **change))).text.endswith(f"Wipe({ran})")


@pytest.mark.parametrize(
    "aliases",
    [
        {"alias": "force"},
        {"validation_alias": "force"},
        {"validation_alias": "force", "serialization_alias": "isForced"},
        {"validation_alias": "force", "serialization_alias": "label"},
    ],
)
@pytest.mark.parametrize(
    ("change", "ran"),
    [((False, 1), "is_forced=False, depth=1"), ((True, 2), "is_forced=True, depth=2")],
)
async def test_an_edit_holds_where_a_nested_field_has_an_alias(aliases, change, ran):
    class Step(BaseModel):
        is_forced: bool | None = Field(None, **aliases)
        depth: int = 1

    class Disk(BaseModel):
        label: str

    def wipe(disk: Disk, steps: list[Step]) -> str:
        return repr(steps)

    arguments = {"disk": {"label": "a"}, "steps": [{"force": True}]}
    shown, answer = await paused_at(tool(wipe, approve=True), arguments)
    [step] = json.loads(shown.arguments)["steps"]
    result = await answer(edited(shown, steps=[dict(zip(step, change, strict=True))]))
    assert result.text.endswith(f"[Step({ran})]")
