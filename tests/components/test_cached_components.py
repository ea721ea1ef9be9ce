"""Built-in components get hits from a cache, and miss when one of their settings differs."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from edgewise.components import (
    AnthropicChat,
    ChatOptions,
    ChatTemplate,
    Document,
    History,
    Message,
    Meter,
    OpenAIChat,
    OpenAIEmbedder,
    ReActAgent,
    RetrieverOptions,
    ScriptedChat,
    Splitter,
    SqliteIndex,
    add_messages,
)
from edgewise.compose import END, START, Cache, Chain, NodeFinished, StateGraph, each

pytestmark = pytest.mark.anyio


class Verdict(BaseModel):
    ok: bool = Field(description="Whether it holds.")


def lookup(word: str) -> str:
    """Look a word up."""
    return word


async def hits(cache, node, value="q", options=()):
    events = []
    app = Chain[Any](name="g").then(node, name="n", cache=cache).compile()
    await app.invoke(value, hooks=[events.append], options=options)
    return any(e.cached for e in events if isinstance(e, NodeFinished) and e.path == ("n",))


async def check_apart(cache, makers, value="q"):
    """Each maker's component misses once. Then it hits, and so does a new one like it."""
    made = [make() for make in makers]
    assert [await hits(cache, node, value) for node in made] == [False] * len(made)
    for nodes in made, [make() for make in makers]:
        assert [await hits(cache, node, value) for node in nodes] == [True] * len(made)


def variants(cls, url):
    make = partial(cls, base_url=url, api_key="sk-first")
    return [
        partial(make, "a"),
        partial(make, "b"),
        partial(make, "a", api_key="sk-second"),
        partial(make, "a", base_url=f"{url}/other"),
        partial(make, "a", headers={"X-Tenant": "acme"}),
    ]


def chat_variants(cls, url):
    first, *others = variants(cls, url)
    with_options = partial(first, options=ChatOptions(max_tokens=9))
    return [first, *others, with_options, lambda: first().with_tools([lookup])]


async def test_openai_chat(stand_in, tmp_path):
    stand_in.answer(
        {"choices": [{"message": {"content": '{"ok": true}'}, "finish_reason": "stop"}]}
    )
    makers = chat_variants(OpenAIChat, stand_in.url)
    makers.append(lambda: makers[0]().structured(Verdict))
    await check_apart(Cache(path=tmp_path / "cache.db"), makers)
    assert len(stand_in.requests) == len(makers)
    assert b"sk-" not in (tmp_path / "cache.db").read_bytes()


async def test_anthropic_chat(stand_in):
    usage = {"input_tokens": 1, "output_tokens": 1}
    stand_in.stream(
        [
            {"type": "message_start", "message": {"id": "m", "content": [], "usage": usage}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]
    )
    status, kind, events = stand_in.reply
    stand_in.reply = status, kind, list(events)
    await check_apart(Cache(), chat_variants(AnthropicChat, stand_in.url))


async def test_a_model_with_its_own_client_shares_with_no_other(stand_in):
    from openai import AsyncOpenAI

    stand_in.answer({"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]})
    cache, connect = Cache(), partial(AsyncOpenAI, base_url=stand_in.url, api_key="k")
    async with connect() as one, connect() as other:
        a, b = OpenAIChat("m", client=one), OpenAIChat("m", client=other)
        assert [await hits(cache, model) for model in (a, b, a, b)] == [False, False, True, True]


async def test_openai_embedder(stand_in):
    stand_in.answer({"data": [{"index": 0, "embedding": [1.0, 0.0]}]})
    makers = variants(OpenAIEmbedder, stand_in.url)
    await check_apart(Cache(), [*makers, partial(makers[0], dimensions=2)], ["text"])


async def test_scripted_models_and_agents():
    def agent(reply="a", **settings):
        return ReActAgent(ScriptedChat([reply]), **settings)

    makers = [
        lambda: ScriptedChat(["a"]),
        lambda: ScriptedChat(["b"]),
        lambda: ScriptedChat(lambda messages: "a"),
        lambda: ScriptedChat(['"a"']).structured(Literal["a", "b"]),
        lambda: ScriptedChat(['"a"']).structured(Literal["a", "c"]),
        agent,
        partial(agent, "b"),
        partial(agent, system="Be brief."),
        partial(agent, tools=[lookup]),
        partial(agent, '{"ok": true}', output=Verdict),
    ]
    await check_apart(Cache(), makers)


async def test_prompts_and_splitters():
    makers = [
        partial(ChatTemplate, "{q}"),
        partial(ChatTemplate, "{q}?"),
        partial(ChatTemplate, History("past"), "{q}"),
        partial(ChatTemplate, "{q} {tone}", defaults={"tone": "dry"}),
        partial(ChatTemplate, "{q} {tone}", defaults={"tone": "warm"}),
    ]
    await check_apart(Cache(), makers, {"q": "why"})
    await check_apart(Cache(), [Splitter, partial(Splitter, 900)], [Document(text="Some text.")])


async def test_a_subclass_of_a_model_counts_by_its_own_attributes():
    class Tenants(ScriptedChat):
        def __init__(self, tenant):
            super().__init__(["a"])
            self.tenant = tenant

    await check_apart(Cache(), [partial(Tenants, "a"), partial(Tenants, "b")])


async def test_a_meter_that_a_function_holds_is_left_out():
    model, meter, cache = ScriptedChat(["a"]), Meter(), Cache()

    async def ask(question: str) -> str:
        return (await model.invoke(question, options=[meter])).text

    assert [await hits(cache, ask), await hits(cache, ask)] == [False, True]


async def test_retrievers_count_by_scope_filter_and_documents(open_index):
    cache, only_x = Cache(), [RetrieverOptions(filter={"kind": "x"})]
    with open_index() as index, open_index() as twin:
        for tenant in "ab":
            await index.scope(tenant=tenant).add(
                [Document(text="q", id="d", metadata={"kind": "x"})]
            )
        a, b = index.scope(tenant="a"), index.scope(tenant="b")
        await check_apart(
            cache, [index.retriever, a.retriever, b.retriever, partial(a.retriever, 1)]
        )
        assert await hits(cache, twin.scope(tenant="a").retriever())
        assert [await hits(cache, a.retriever(), options=only_x) for _ in "12"] == [False, True]
        await twin.scope(tenant="a").add([Document(text="q", id="d", metadata={"kind": "y"})])
        assert not await hits(cache, a.retriever())
        await twin.scope(tenant="a").delete(["d"])
        assert not await hits(cache, a.retriever())


async def test_indexes_in_memory_count_by_their_documents_and_embedder(stand_in):
    stand_in.answer({"data": [{"index": 0, "embedding": [1.0, 0.0]}]})
    embedder = OpenAIEmbedder("e", base_url=stand_in.url)
    with SqliteIndex() as a, SqliteIndex() as b, SqliteIndex(embedder=embedder) as c:
        for index, text in (a, "q one"), (b, "q two"), (c, "q one"):
            await index.add([Document(text=text)])
        await check_apart(Cache(), [a.retriever, b.retriever, c.retriever])


@dataclass
class Talk:
    messages: Annotated[list[Message], add_messages]


def talk_with(node):
    graph = StateGraph[Talk]()
    graph.add_edge(START, graph.add_node("answer", node, into="messages"))
    graph.add_edge("answer", END)
    return graph.compile()


async def test_a_hit_does_not_replace_the_same_answer_from_earlier_in_the_conversation():
    model = ScriptedChat([Message.assistant("Hello there", id="m")])
    last = Chain[Talk]().then(lambda talk: talk.messages[-1].text)
    app, messages = talk_with(last.then(model, cache=Cache())), []
    for _ in range(3):
        messages = (await app.invoke(Talk([*messages, Message.user("Hi")]))).messages
    assert [message.text for message in messages] == ["Hi", "Hello there"] * 3
    assert (await app.invoke(Talk(messages[:1]))).messages == messages[:2]


async def test_equal_calls_at_once_give_messages_with_their_own_ids():
    ask = Chain[str]().then(ScriptedChat([Message.assistant("Hello", id="m")]), cache=Cache())
    answers = await Chain[list[str]]().then(each(ask)).compile().invoke(["Hi"] * 3)
    assert len(add_messages([], answers)) == 3


async def test_a_hit_that_edits_a_message_keeps_its_id():
    def shout(talk: Talk) -> Message:
        return talk.messages[-1].model_copy(update={"content": "HI"})

    app = talk_with(Chain[Talk]().then(shout, cache=Cache()))
    for _ in range(2):
        talk = await app.invoke(Talk([Message.assistant("hi", id="m")]))
        assert talk.messages == [Message.assistant("HI", id="m")]
