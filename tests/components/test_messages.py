import random

import pytest
from pydantic import ValidationError

from edgewise.components import ImagePart, Message, TextPart, ToolCall, Usage, text
from edgewise.compose import concat

say = Message.assistant


def assembled(*fragments):
    message = concat([say(tool_calls=[ToolCall(**fragment)]) for fragment in fragments])
    return [(call.id, call.name, call.arguments) for call in message.tool_calls]


def test_empty_and_usage_only_chunks_keep_text_and_usage():
    usage = Usage(input_tokens=3, output_tokens=2)
    chunks = [say(), say("a", id="m", reasoning="x"), say("b", reasoning="y", finish_reason="stop")]
    whole = say("ab", id="m", reasoning="xy", finish_reason="stop", usage=usage)
    assert concat([*chunks, say(usage=usage)]) == whole


def test_repeated_usage_is_not_added_up():
    chunks = [say("x", usage=Usage(input_tokens=12, output_tokens=n + 1)) for n in range(10)]
    usage = concat(chunks).usage
    assert (usage.input_tokens, usage.output_tokens, usage.total_tokens) == (12, 10, 22)


def test_fragments_without_index_or_id_make_one_call():
    calls = assembled({"name": "f"}, {"arguments": '{"a":'}, {"arguments": "1}"})
    assert calls == [(None, "f", '{"a":1}')]


def test_two_ids_under_one_index_make_two_calls():
    calls = assembled(
        {"index": 0, "id": "a", "name": "f", "arguments": "{"},
        {"index": 0, "arguments": "}"},
        {"index": 0, "id": "b", "name": "f", "arguments": '{"x"'},
        {"index": 0, "arguments": ":1}"},
    )
    assert calls == [("a", "f", "{}"), ("b", "f", '{"x":1}')]


def test_a_repeated_name_starts_a_call_only_after_whole_arguments():
    pieces = ['{"a":', '{"b":1}', "}", "{}"]
    calls = assembled(*({"name": "f", "arguments": piece} for piece in pieces))
    assert calls == [(None, "f", '{"a":{"b":1}}'), (None, "f", "{}")]


@pytest.mark.parametrize("seed", range(20))
def test_interleaved_fragments_assemble_however_the_chunks_are_grouped(seed):
    rng = random.Random(seed)
    calls = [ToolCall(index=n, id=f"c{n}", name="f", arguments=f'{{"n": {n}}}') for n in range(3)]
    left = {call.index: list(call.arguments) for call in calls}
    fragments = [call.model_copy(update={"arguments": ""}) for call in calls]
    while waiting := [index for index in left if left[index]]:
        index = rng.choice(waiting)
        fragments.append(ToolCall(index=index, arguments=left[index].pop(0)))
    chunks = [say(tool_calls=[fragment]) for fragment in fragments]
    cut = rng.randrange(1, len(chunks))
    assert concat(chunks).tool_calls == calls
    assert concat([concat(chunks[:cut]), *chunks[cut:]]).tool_calls == calls


def test_provider_data_survives_and_the_chunks_are_unchanged():
    call = ToolCall(name="f", provider_data={"signature": "s"})
    first = say(provider_data={"blocks": [1]}, tool_calls=[call])
    second = say(provider_data={"blocks": [2], "k": "v"}, tool_calls=[ToolCall(arguments="{}")])
    whole = concat([first, second])
    assert whole.provider_data == {"blocks": [1, 2], "k": "v"}
    assert whole.tool_calls[0].provider_data == {"signature": "s"}
    assert first.provider_data == {"blocks": [1]}


def test_parts_join_and_come_back_from_json():
    image = ImagePart(url="data:image/png;base64,AA==")
    whole = concat([Message.user("a"), Message.user([TextPart(text="b"), image])])
    assert (whole.content, whole.text) == ([TextPart(text="ab"), image], "ab")
    assert Message.model_validate_json(whole.model_dump_json()) == whole


@pytest.mark.parametrize("other", [say("b", id="2"), Message.user("b")])
def test_different_messages_do_not_join(other):
    with pytest.raises(ValueError, match="different messages"):
        concat([say("a", id="1"), other])


def test_a_message_is_frozen_and_refuses_unknown_fields():
    with pytest.raises(ValidationError, match="frozen"):
        say("a").content = "b"
    with pytest.raises(ValidationError, match="text"):
        Message(role="user", text="a")


@pytest.mark.parametrize(
    "chunks",
    [
        [say("a", id="1"), say("b"), say(id="2"), say("c", id="2")],
        [say("a"), say("b", finish_reason="stop"), say(), say("c")],
        [Message.user("q"), say("ab"), Message.tool("result", "t"), say("c")],
    ],
)
async def test_text_puts_a_blank_line_between_turns(chunks):
    assert await text.collect(chunks) == "ab\n\nc"


async def test_text_of_a_silent_message_is_empty():
    assert await text.invoke(say(tool_calls=[ToolCall(name="f")])) == ""
