from dataclasses import dataclass

import pytest

from edgewise.components import (
    ChatTemplate,
    Document,
    History,
    Message,
    ModelError,
    Reply,
    ScriptedChat,
    ToolCall,
    text,
)
from edgewise.compose import Chain, CompileError, RunError, Workflow, concat, const

PROMPT = ChatTemplate(("system", "From:\n{docs}"), History("history"), ("user", "{question}"))


def fed_with(**fields):
    flow = Workflow[str, list[Message]]()
    flow.set_output(flow.add_node("prompt", PROMPT, input={"question": flow.start, **fields}))
    return flow


def test_a_prompt_variable_nobody_supplies_does_not_compile():
    with pytest.raises(CompileError, match="docs") as caught:
        fed_with().compile()
    assert caught.value.codes == {"MISSING_INPUT"}


async def test_the_same_prompt_compiles_once_it_is_supplied():
    app = fed_with(docs=const("facts")).compile()
    assert await app.invoke("why?") == [Message.system("From:\nfacts"), Message.user("why?")]


def test_history_must_be_messages():
    with pytest.raises(CompileError) as caught:
        fed_with(docs=const(""), history=const(3)).compile()
    assert caught.value.codes == {"TYPE_MISMATCH"}


async def test_a_call_without_a_variable_names_it():
    with pytest.raises(RunError, match="docs"):
        await PROMPT.invoke({"question": "q"})


async def test_a_record_feeds_a_prompt():
    @dataclass
    class Ask:
        question: str
        user: int

    app = Chain[Ask]().then(ChatTemplate("Q: {question}")).compile()
    assert await app.invoke(Ask("why?", 1)) == [Message.user("Q: why?")]


async def test_documents_are_numbered_and_history_keeps_its_place():
    docs = [Document(text="one", metadata={"source": "a.md"}), Document(id="b", text="two")]
    history = [Message.user("hi"), Message.assistant("hello")]
    assert await PROMPT.invoke({"docs": docs, "question": "q", "history": history}) == [
        Message.system("From:\n[1] a.md\none\n\n[2] b\ntwo"),
        *history,
        Message.user("q"),
    ]


async def test_braces_in_values_and_messages_stay_text():
    prompt = ChatTemplate(Message.system("{fixed}"), ("user", "{{x}} {a} {b}"))
    messages = await prompt.invoke({"a": "{b} {", "b": 2})
    assert [message.text for message in messages] == ["{fixed}", "{x} {b} { 2"]


@pytest.mark.parametrize(
    "template", ["{a.b}", "{a[0]}", "{}", "{0}", "{a!r}", '{"k": 1}', "{", "}"]
)
def test_a_variable_is_a_plain_name(template):
    with pytest.raises(ValueError, match="literal braces"):
        ChatTemplate(("user", template))


@pytest.mark.parametrize("parts", [[], [("human", "hi")], ["system", "hi"], [3]])
def test_a_wrong_part_shows_a_right_one(parts):
    with pytest.raises(ValueError, match=r'such as ."user", '):
        ChatTemplate(*parts)


async def test_a_script_answers_in_order_records_calls_and_runs_out():
    model = ScriptedChat(["one", Message.assistant("two")])
    assert (await model.invoke("a")).text == "one"
    assert await model.invoke([Message.system("b")]) == Message.assistant("two")
    assert model.calls == [[Message.user("a")], [Message.system("b")]]
    with pytest.raises(ModelError, match="no reply left for call 3"):
        await model.invoke("c")


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "  two\n words ",
        Message.assistant("let me see", id="m", tool_calls=[ToolCall(name="f")]),
    ],
)
async def test_a_scripted_stream_concatenates_to_the_reply(reply):
    model = ScriptedChat(lambda messages: reply)
    assert concat([chunk async for chunk in model.stream("q")]) == await model.invoke("q")


async def test_prompt_model_and_text_stream_as_a_chain():
    model = ScriptedChat(lambda messages: messages[-1].text.upper())
    app = Chain[dict[str, str]]().then(ChatTemplate("say {it}")).then(model).then(text).compile()
    assert [chunk async for chunk in app.stream({"it": "hi"})] == ["SAY ", "HI"]


async def test_an_agents_reply_is_written_as_its_text():
    reply = Reply(messages=[Message.assistant("Let me see."), Message.assistant("Mice.")])
    assert await ChatTemplate("Check: {it}").invoke({"it": reply}) == [Message.user("Check: Mice.")]


async def test_a_variable_with_a_default_is_optional():
    prompt = ChatTemplate("{question}{hint}", defaults={"hint": "?"})
    app = Chain[str]().parallel({"question": str.upper}).then(prompt).compile()
    assert await app.invoke("why") == [Message.user("WHY?")]
    assert await prompt.invoke({"question": "so", "hint": "!"}) == [Message.user("so!")]
    with pytest.raises(ValueError, match="did you mean 'hint'"):
        ChatTemplate("{hint}", defaults={"hnit": ""})
