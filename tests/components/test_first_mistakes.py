"""The mistakes of a first program are answered with their fix."""

from dataclasses import dataclass

import pytest

from edgewise.components import (
    AnthropicChat,
    ChatOptions,
    ChatTemplate,
    Document,
    OpenAIChat,
    ReActAgent,
    ScriptedChat,
    text,
)
from edgewise.compose import Chain, CompileError


def shout(said: str) -> str:
    return said.upper()


@pytest.mark.parametrize("wrap", [lambda model: model, ReActAgent], ids=["model", "agent"])
def test_an_answer_given_for_a_str_names_the_text_node(wrap):
    answers = Chain[str]().then(wrap(ScriptedChat(["Hoot."])))
    with pytest.raises(CompileError, match="put the node `text`"):
        answers.then(shout).compile()
    assert answers.then(text).then(shout).compile().sync.invoke("Owls?") == "HOOT."


def test_a_node_that_was_called_is_told_so():
    with pytest.raises(CompileError, match="the result of calling it"):
        Chain[str]().then(shout("owls")).compile()


@pytest.mark.parametrize("model", [OpenAIChat, AnthropicChat])
def test_an_option_given_as_a_setting_names_chat_options(model):
    with pytest.raises(TypeError, match=r"options=ChatOptions\(temperature=\.\.\.\)"):
        model("small", temperature=0)
    with pytest.raises(TypeError, match=r"has no setting 'colour'$"):
        model("small", colour="red")
    model("small", options=ChatOptions(temperature=0))


def test_an_option_given_to_a_call_names_chat_options():
    with pytest.raises(TypeError, match=r"options=\[ChatOptions\(max_tokens=\.\.\.\)\]"):
        ScriptedChat(["Hoot."]).sync.invoke("Owls?", max_tokens=5)


def test_parts_in_a_list_are_told_to_be_unpacked():
    parts = [("system", "Be brief."), ("user", "{question}")]
    with pytest.raises(ValueError, match=r"ChatTemplate\(\*parts\)"):
        ChatTemplate(parts)
    assert len(ChatTemplate(*parts).sync.invoke("Owls?")) == 2


@dataclass
class Refund:
    order: int


@pytest.mark.parametrize(
    ("value", "fix"),
    [
        (Refund(17), "its class, Refund"),
        (Document(text="Owls"), "its class, Document"),
        ("Refund", "a class"),
        ([Refund], r"list\[A\]"),
        ((Refund, Document), r"A \| B"),
        ({"type": "object"}, "a pydantic model"),
    ],
)
def test_a_value_given_for_a_type_names_the_type(value, fix):
    with pytest.raises(TypeError, match=f"structured takes a type, not the value.*{fix}"):
        ScriptedChat([]).structured(value)
    with pytest.raises(TypeError, match=f"output= takes a type, not the value.*{fix}"):
        ReActAgent(ScriptedChat([]), output=value)
