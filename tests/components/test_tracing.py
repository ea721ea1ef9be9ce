import json
import sys
from typing import TypedDict

import anyio
import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import SpanKind, StatusCode

from edgewise.components import (
    ChatOptions,
    Document,
    ImagePart,
    Message,
    ModelError,
    OpenAIChat,
    OpenAIEmbedder,
    Outcome,
    ReActAgent,
    ScriptedChat,
    SqliteIndex,
    ToolCall,
    ToolError,
    Usage,
    otel_hook,
    text,
    tool,
)
from edgewise.compose import (
    END,
    START,
    Chain,
    Context,
    Emitted,
    Interrupted,
    MissingExtraError,
    Resume,
    Retry,
    StateGraph,
    each,
    runnable,
)
from edgewise.compose.checkpoint import MemoryCheckpointer

KEY = "sk-very-secret"


class Recorder(SpanProcessor):
    """The spans of the real SDK, in the order in which they began."""

    def __init__(self):
        self.spans = []
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.hook = otel_hook(self.provider)

    def on_start(self, span, parent_context=None):
        self.spans.append(span)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent=None):
        return [
            (span.name, *self.tree(span.context)) for span in self.spans if span.parent == parent
        ]


@pytest.fixture
def traced(caplog):
    yield (recorder := Recorder())
    assert [span.name for span in recorder.spans if span.is_recording()] == []
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]


def chain(node, **how):
    return Chain[str](name="app").then(node, name="step", **how)


async def test_concurrent_runs_nest_under_their_own_callers(traced):
    model = ScriptedChat(lambda messages: "fine")

    def in_thread(word: str) -> str:
        return model.sync.invoke(word).text

    def split(words: str) -> list[str]:
        return words.split()

    app = Chain[str](name="app").then(split).then(each(in_thread), name="all")
    app = app.compile(hooks=[traced.hook])

    async def request(count):
        with traced.provider.get_tracer("web").start_as_current_span(f"request {count}"):
            await app.invoke("word " * count, hooks=[traced.hook])  # heard twice, traced once

    async with anyio.create_task_group() as group:
        for count in (1, 2, 3):
            group.start_soon(request, count)
    item = ("in_thread", (f"chat {model.model}",))
    assert sorted(traced.tree()) == [
        (f"request {n}", ("app", ("split",), ("all", *[item] * n))) for n in (1, 2, 3)
    ]


async def test_a_real_model_call_has_the_genai_attributes(traced, llama_url):
    model = OpenAIChat("smollm2", base_url=llama_url, options=ChatOptions(max_tokens=2))
    app = chain(model).then(text).compile(hooks=[traced.hook])
    await app.invoke("Tell a long story.")
    assert [chunk async for chunk in app.stream("Tell a long story.")]
    whole, streamed = traced.named("chat smollm2")
    assert whole.kind == SpanKind.CLIENT
    assert whole.attributes["gen_ai.usage.input_tokens"] > 0
    first, second = dict(whole.attributes), dict(streamed.attributes)
    for attributes in first, second:  # What the server has cached depends on earlier calls.
        attributes.pop("gen_ai.usage.cache_read.input_tokens", None)
    assert first == second
    assert first | {"gen_ai.usage.input_tokens": 0} == {
        "edgewise.path": ("step",),
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "smollm2",
        "gen_ai.response.finish_reasons": ("length",),
        "gen_ai.usage.input_tokens": 0,
        "gen_ai.usage.output_tokens": 2,
    }


def test_prompts_and_answers_are_recorded_on_request(traced):
    reply = Message.assistant(tool_calls=[ToolCall(id="2", name="f", arguments="{}")])
    asked = [Message.user("hi"), Message.tool("7", "1")]
    ScriptedChat([reply]).sync.invoke(asked, hooks=[otel_hook(traced.provider, content=True)])
    [span] = traced.spans
    assert json.loads(span.attributes["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "hi"}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "1", "response": "7"}]},
    ]
    [said] = json.loads(span.attributes["gen_ai.output.messages"])
    assert said["parts"] == [{"type": "tool_call", "id": "2", "name": "f", "arguments": "{}"}]


@pytest.mark.parametrize("content", [False, True])
def test_a_failure_is_marked_and_never_shows_the_key(traced, stand_in, content):
    stand_in.answer({"error": {"message": f"{KEY} may not ask about salaries"}}, 401)
    app = chain(OpenAIChat("m", base_url=stand_in.url, api_key=KEY)).compile()
    with pytest.raises(ModelError):
        app.sync.invoke("salaries", hooks=[otel_hook(traced.provider, content=content)])
    assert [span.attributes["error.type"] for span in traced.spans] == ["ModelError"] * 2
    assert {span.status.status_code for span in traced.spans} == {StatusCode.ERROR}
    exported = "".join(span.to_json() for span in traced.spans)
    assert (KEY in exported, "salaries" in exported) == (False, content)


async def test_retries_share_one_span(traced):
    model = ScriptedChat(["a", "b", "c"])

    async def flaky(word: str, ctx: Context) -> str:
        await model.invoke(word)
        if ctx.attempt < 3:
            raise ConnectionError
        return word

    await chain(flaky, retry=Retry(attempts=3, delay=0)).compile(hooks=[traced.hook]).invoke("x")
    assert traced.tree() == [("app", ("step", *[(f"chat {model.model}",)] * 3))]
    [step] = traced.named("step")
    assert [event.attributes["exception.type"] for event in step.events] == ["ConnectionError"] * 2
    assert step.status.is_ok


async def test_choices_and_steps_neither_start_nor_end_a_span(traced):
    class Count(TypedDict):
        total: int

    graph = StateGraph[Count](name="app")
    graph.add_node("step", lambda state: {"total": state["total"] + 1})
    for source in START, "step":
        graph.add_branch(source, lambda state: state["total"] < 2, {True: "step", False: END})
    await graph.compile(hooks=[traced.hook]).invoke({"total": 0})
    assert traced.tree() == [("app", ("step",), ("step",))]
    assert traced.spans[0].end_time >= traced.spans[-1].end_time


async def test_a_pause_ends_its_spans_and_is_no_error(traced):
    def ask(word: str, ctx: Context) -> str:
        return ctx.interrupt(word)

    app = chain(ask).compile(hooks=[traced.hook], checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted):
        await app.invoke("x", thread_id="t")
    await app.invoke(Resume("y"), thread_id="t")
    assert traced.tree() == [("app", ("step",))] * 2
    assert ["edgewise.stopped" in s.attributes for s in traced.spans] == [True, True, False, False]
    assert all(span.status.is_ok for span in traced.spans)


async def test_cancelling_or_leaving_a_stream_ends_every_span(traced):
    async def endless(word: str):
        scope.cancel()
        yield word
        await anyio.sleep_forever()

    app = chain(endless).compile(hooks=[traced.hook])
    with anyio.CancelScope() as scope:
        await app.invoke("x")
    with traced.provider.get_tracer("web").start_as_current_span("request"):
        async with app.stream("x") as chunks:
            await anext(chunks)
    assert traced.tree() == [("app", ("step",)), ("request", ("app", ("step",)))]
    assert all(span.status.is_ok for span in traced.spans)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(MissingExtraError, match=r'pip install ".\[otel\]"'):
        otel_hook()


def gen_ai(span):
    prefix = "gen_ai."
    return {k.removeprefix(prefix): v for k, v in span.attributes.items() if k.startswith(prefix)}


def outline(traced):
    """Each GenAI span's name, with that of the nearest GenAI span around it."""
    by_id = {span.context.span_id: span for span in traced.spans}

    def around(span):
        parent = span.parent and by_id[span.parent.span_id]
        return parent and (parent.name if gen_ai(parent) else around(parent))

    return {(span.name, around(span)) for span in traced.spans if gen_ai(span)}


def caller(*calls):
    asking = Message.assistant(
        tool_calls=[ToolCall(id=id, name=name, arguments=given) for id, name, given in calls]
    )
    return ScriptedChat(lambda messages: "secret answer" if messages[-1].role == "tool" else asking)


def salary(person: str) -> str:
    if person != "secret Ada":
        raise ToolError(f"Who is {person}?")
    return "secret sum"


ASK_SALARY = ("c1", "salary", '{"person": "secret Ada"}')


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        lambda agent: agent,
        lambda agent: runnable(agent, checkpointer=MemoryCheckpointer()),
        lambda agent: agent.compile(checkpointer=MemoryCheckpointer()),
        lambda agent: chain(agent).compile(),
        lambda agent: chain(agent.compile()).compile(),
    ],
)
async def test_an_agent_shows_as_one_with_its_tools_and_sub_agents(traced, form, stream):
    clerk = ReActAgent(caller(ASK_SALARY), [salary], name="clerk")
    model = caller(("c2", "clerk", '{"input": "secret"}'), ("c3", "salary", '{"person": "secret"}'))
    app = form(ReActAgent(model, [clerk, salary], name="boss"))
    if stream:
        assert [chunk async for chunk in app.stream("secret question", hooks=[traced.hook])]
    else:
        await app.invoke("secret question", hooks=[traced.hook])
    assert outline(traced) == {
        ("invoke_agent boss", None),
        ("chat scripted", "invoke_agent boss"),
        ("execute_tool salary", "invoke_agent boss"),
        ("execute_tool clerk", "invoke_agent boss"),
        ("invoke_agent clerk", "execute_tool clerk"),
        ("chat scripted", "invoke_agent clerk"),
        ("execute_tool salary", "invoke_agent clerk"),
    }
    [boss], [delegated] = traced.named("invoke_agent boss"), traced.named("execute_tool clerk")
    assert gen_ai(boss) == {"operation.name": "invoke_agent", "agent.name": "boss"}
    assert gen_ai(delegated) == {
        "operation.name": "execute_tool",
        "tool.name": "clerk",
        "tool.type": "function",
        "tool.call.id": "c2",
    }
    assert boss.kind == delegated.kind == SpanKind.INTERNAL
    assert {
        span.attributes["gen_ai.tool.call.id"]: span.attributes.get("error.type")
        for span in traced.named("execute_tool salary")
    } == {"c1": None, "c3": "ToolError"}
    assert "secret" not in "".join(span.to_json() for span in traced.spans)


async def test_an_agents_and_a_tools_content_is_recorded_on_request(traced):
    hooks = [otel_hook(traced.provider, content=True)]
    await ReActAgent(caller(ASK_SALARY), [salary]).invoke("How much?", hooks=hooks)
    await ReActAgent(ScriptedChat(["[1]"]), output=list[int]).invoke("Count.", hooks=hooks)
    [used] = map(gen_ai, traced.named("execute_tool salary"))
    assert (used["tool.call.arguments"], used["tool.call.result"]) == (ASK_SALARY[2], "secret sum")
    assert [
        message["parts"][0]["content"]
        for span in traced.named("invoke_agent agent")
        for side in ("input", "output")
        for message in json.loads(gen_ai(span)[f"{side}.messages"])
    ] == ["How much?", "secret answer", "Count.", "[1]"]


async def test_an_outcome_is_recorded_without_the_images_in_its_messages(traced):
    def scan() -> ImagePart:
        return ImagePart(url="data:image/png;base64,PASSPORT")

    model = ScriptedChat([Message.assistant(tool_calls=[ToolCall(id="1", name="scan")]), "[1]"])
    agent = ReActAgent(model, [scan], output=Outcome[list[int]])
    await agent.invoke("Count.", hooks=[otel_hook(traced.provider, content=True)])
    assert "PASSPORT" not in "".join(span.to_json() for span in traced.spans)
    [span] = traced.named("invoke_agent agent")
    assert json.loads(gen_ai(span)["output.messages"])[0]["parts"][0]["content"] == "[1]"


async def test_a_tool_has_a_span_only_once_it_is_approved(traced):
    agent = ReActAgent(caller(ASK_SALARY), [tool(salary, approve=True)])
    app = agent.compile(checkpointer=MemoryCheckpointer(), hooks=[traced.hook])
    with pytest.raises(Interrupted):
        await app.invoke("How much?", thread_id="t")
    assert not traced.named("execute_tool salary")
    await app.invoke(Resume(True), thread_id="t")
    assert [gen_ai(span)["tool.call.id"] for span in traced.named("execute_tool salary")] == ["c1"]


async def test_a_tool_that_another_tool_runs_does_not_take_its_call_id(traced):
    async def outer() -> str:
        return await tool(salary).invoke(ASK_SALARY[2])

    await ReActAgent(caller(("c9", "outer", "{}")), [outer]).invoke("Go.", hooks=[traced.hook])
    [inner] = traced.named("execute_tool salary")
    assert "tool.call.id" not in gen_ai(inner)


async def test_a_chat_span_has_cached_and_reasoning_tokens(traced):
    usage = Usage(input_tokens=9, output_tokens=5, cached_tokens=7, reasoning_tokens=3)
    await ScriptedChat([Message.assistant("a", usage=usage)]).invoke("q", hooks=[traced.hook])
    counts = gen_ai(traced.spans[0])
    assert counts["usage.cache_read.input_tokens"] == 7
    assert counts["usage.reasoning.output_tokens"] == 3


async def test_an_embedders_span_counts_the_tokens_of_all_its_requests(traced, stand_in):
    stand_in.answer({"data": [{"embedding": [1, 0, 0]}], "usage": {"prompt_tokens": 4}})
    embedder, heard = OpenAIEmbedder("small", base_url=stand_in.url, batch_size=1), []
    await embedder.invoke(["secret", "text"], hooks=[traced.hook, heard.append])
    [span] = traced.spans
    assert (span.name, span.kind) == ("embeddings small", SpanKind.CLIENT)
    assert gen_ai(span) == {
        "operation.name": "embeddings",
        "provider.name": "openai",
        "request.model": "small",
        "usage.input_tokens": 8,
        "embeddings.dimension.count": 3,
    }
    assert not any(isinstance(event, Emitted) for event in heard)

    async def look_up(word: str) -> int:
        index = SqliteIndex(embedder=embedder)
        await index.add([Document(id="1", text=word)])
        return 0

    await chain(look_up).compile(hooks=[traced.hook]).invoke("word")
    assert len(traced.named("embeddings small")) == 2


async def test_an_embedder_of_ones_own_is_not_taken_for_a_chat_model(traced):
    class Lengths:
        model, provider = "lengths", "us"

        async def invoke(self, texts: list[str]) -> list[list[float]]:
            return [[float(len(text))] for text in texts]

    await runnable(Lengths()).invoke(["a"], hooks=[traced.hook])
    assert outline(traced) == {("embeddings lengths", None)}
