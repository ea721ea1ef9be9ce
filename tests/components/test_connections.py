"""Reaching a model server: its errors, the time to connect, and the user's own client."""

import json
import socket
import traceback
from contextlib import ExitStack
from functools import partial

import anthropic
import anyio
import httpx2
import openai
import pytest

from edgewise.components import AnthropicChat, ModelError, OpenAIChat, OpenAIEmbedder
from edgewise.compose import concat

KEY = "sk-not-a-real-key"
COMPLETION = {"choices": [{"message": {"content": "hello"}, "finish_reason": "stop"}]}
VECTORS = {"data": [{"index": 0, "embedding": [1, 2]}]}
EVENTS = [
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "hello"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
]


@pytest.fixture(params=[OpenAIChat, OpenAIEmbedder, AnthropicChat])
def cls(request):
    return request.param


@pytest.fixture
def new_client(cls, stand_in):
    sdk_class = anthropic.AsyncAnthropic if cls is AnthropicChat else openai.AsyncOpenAI
    return partial(sdk_class, base_url=stand_in.url, api_key=KEY)


@pytest.fixture
def succeeds(stand_in):
    """Has the stand-in answer a model, and checks what the model makes of that."""

    async def call(model):
        if isinstance(model, OpenAIEmbedder):
            stand_in.answer(VECTORS)
            assert await model.invoke(["hi"]) == [[1, 2]]
        elif isinstance(model, OpenAIChat):
            stand_in.answer(COMPLETION)
            assert (await model.invoke("hi")).text == "hello"
        else:
            stand_in.answer("".join(map(as_event, EVENTS)), kind="text/event-stream")
            assert (await model.invoke("hi")).text == "hello"

    return call


def as_event(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


async def failure(call):
    with pytest.raises(ModelError) as caught:
        await call
    assert KEY not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


async def streamed(model):
    return concat([chunk async for chunk in model.stream("hi")])


SAID = f"No credit for {KEY}"
RAW = json.dumps({"error": {"message": SAID}})
ERRORS = {
    "list": [{"error": {"code": 400, "message": SAID}}],
    "string": {"error": SAID},
    "detail": {"detail": SAID},
    "details": {"detail": [{"loc": ["body"], "msg": SAID}]},
    "beside": {"error": "Bad Request", "message": SAID},
    "raw": {"error": {"message": "Provider returned error", "metadata": {"raw": RAW}}},
    "unknown": {"error": {"reason": SAID}},
}


@pytest.mark.parametrize("status", [400, 200])
async def test_an_error_keeps_the_providers_words(status, cls, stand_in):
    model = cls("m", base_url=stand_in.url, api_key=KEY)
    for form, body in ERRORS.items():
        stand_in.answer(body, status)
        assert "No credit for ***" in await failure(model.invoke("hi")), form
        if cls is OpenAIChat:
            assert "No credit for ***" in await failure(streamed(model)), form


async def test_an_error_may_be_plain_text(cls, stand_in):
    stand_in.answer(SAID, 402, "text/plain")
    said = await failure(cls("m", base_url=stand_in.url, api_key=KEY).invoke("hi"))
    assert "HTTP 402: No credit for ***;" in said


@pytest.mark.parametrize("cls", [OpenAIChat, AnthropicChat])
@pytest.mark.parametrize("form", ["string", "raw", "unknown"])
async def test_an_error_in_mid_stream_keeps_the_providers_words(form, cls, stand_in):
    if cls is OpenAIChat:
        stand_in.stream([{"choices": [{"delta": {"content": "half"}}]}, ERRORS[form]])
    else:
        stand_in.stream([EVENTS[0], {"type": "error", **ERRORS[form]}])
    said = await failure(streamed(cls("m", base_url=stand_in.url, api_key=KEY)))
    assert "failed while answering" in said and "No credit for ***" in said


async def test_the_dummy_key_is_not_hidden(cls, stand_in):
    stand_in.answer({"error": "none is no effort"}, 400)
    assert "none is no effort" in await failure(cls("m", base_url=stand_in.url).invoke("hi"))


@pytest.mark.parametrize(
    "settings, connect, read",
    [({}, 3, 600), ({"timeout": None, "max_retries": 0}, 9, None), ({"timeout": 1}, 1, 1)],
)
@pytest.mark.parametrize("cls", [OpenAIChat, AnthropicChat])
async def test_connecting_has_a_limit_of_its_own(settings, connect, read, cls, dead_url):
    client = await cls("m", base_url=dead_url, **settings)._backend.client()
    assert (client.timeout.connect, client.timeout.read) == (connect, read)


@pytest.fixture
def full_url():
    """A loopback port that is ours, and whose backlog is so full that no connection opens."""
    with ExitStack() as stack:
        address = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        for _ in range(4):
            waiting = stack.enter_context(socket.socket())
            waiting.setblocking(False)
            waiting.connect_ex(address.getsockname())
        yield f"http://127.0.0.1:{address.getsockname()[1]}/v1"


async def test_a_connection_that_never_opens_is_not_called_a_slow_answer(cls, full_url):
    said = await failure(cls("m", base_url=full_url, timeout=0.1, max_retries=0).invoke("hi"))
    assert f"{full_url} cannot be reached" in said and "no connection opened" in said


async def test_aclose_closes_the_client_and_a_later_call_makes_another(
    cls, new_client, stand_in, succeeds, monkeypatch
):
    closed, close = [], new_client.func.close
    monkeypatch.setattr(new_client.func, "close", lambda self: closed.append(self) or close(self))
    model = cls("m", base_url=stand_in.url)
    for _ in range(2):
        await succeeds(model)
        await model.aclose()
    first, second = closed
    assert first is not second and first.is_closed() and second.is_closed()


async def test_a_client_is_used_named_and_left_open(cls, new_client, stand_in, succeeds):
    async with new_client(default_headers={"X-Team": "search"}) as client:
        model = cls("m", client=client)
        await succeeds(model)
        await model.aclose()
        await succeeds(model)
        assert not client.is_closed() and stand_in.request_headers[0]["X-Team"] == "search"
    assert repr(model) == f"{cls.__name__}('m', base_url={stand_in.url!r})"
    assert "is a closed client" in await failure(model.invoke("hi"))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_function_makes_one_client_for_each_loop(is_async, cls, new_client, succeeds):
    made = []

    def make():
        made.append(new_client())
        return made[-1]

    async def make_later():
        return make()

    async def main():
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(succeeds, model)
        assert not made[-1].is_closed()

    model = cls("m", client=make_later if is_async else make)
    assert not made
    for backend in "asyncio", "trio":
        anyio.run(main, backend=backend)
    assert len(made) == 2


def test_a_client_refuses_a_second_loop_also_through_another_model(cls, new_client, succeeds):
    client = new_client()
    model = cls("m", client=client)
    anyio.run(succeeds, model)
    for again in model, cls("m", client=lambda: client.with_options(max_retries=0)):
        with pytest.raises(ModelError, match=r"another event loop.*client=lambda: Async"):
            anyio.run(succeeds, again)


def test_a_client_serves_many_blocking_calls(stand_in):
    stand_in.answer(COMPLETION)
    model = OpenAIChat("m", client=openai.AsyncOpenAI(base_url=stand_in.url, api_key=KEY))
    assert [model.sync.invoke("hi").text for _ in range(2)] == ["hello", "hello"]


@pytest.mark.parametrize(
    "cls, sdk_class, said",
    [
        (OpenAIChat, openai.OpenAI, "blocking OpenAI: use openai.AsyncOpenAI"),
        (AnthropicChat, anthropic.Anthropic, "use anthropic.AsyncAnthropic"),
        (OpenAIEmbedder, anthropic.AsyncAnthropic, "Pass this one to AnthropicChat"),
        (AnthropicChat, openai.AsyncOpenAI, "Pass this one to OpenAIChat"),
        (OpenAIChat, dict, "dict, which is no SDK client"),
    ],
)
async def test_a_client_of_the_wrong_kind_is_refused(cls, sdk_class, said, dead_url):
    client = sdk_class(base_url=dead_url, api_key=KEY)
    with pytest.raises(ModelError, match=said):
        cls("m", client=client)
    assert said in await failure(cls("m", client=lambda: client).invoke("hi"))


@pytest.mark.parametrize(
    "name, value",
    {"base_url": "", "api_key": "", "headers": {"a": "b"}, "timeout": 5, "max_retries": 0}.items(),
)
def test_a_setting_that_the_client_has_is_refused(name, value, cls, new_client):
    with pytest.raises(ModelError, match=f"cannot take {name}= beside client="):
        cls("m", client=new_client, **{name: value})


@pytest.mark.parametrize("status", [401, 200])
async def test_the_secrets_of_a_client_stay_hidden(status, cls, new_client, stand_in):
    make = partial(
        new_client,
        base_url=stand_in.url.replace("//", "//me:hunter2@"),
        default_headers={"X-Gateway": "hunter2-header"},
        default_query={"sig": "hunter2-query"},
    )
    stand_in.answer({"error": f"No {KEY} hunter2 hunter2-header hunter2-query"}, status)
    said = await failure(cls("m", client=make).invoke("hi"))
    assert f"at {stand_in.url} " in said and "No *** *** *** ***;" in said


@pytest.mark.parametrize(
    "cls, path", [(OpenAIChat, "chat/completions"), (OpenAIEmbedder, "embeddings")]
)
async def test_azure(cls, path, stand_in, succeeds):
    token = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJtZSJ9.c2lnbmVk"  # in the form of Entra's tokens
    client = openai.AsyncAzureOpenAI(
        azure_endpoint=stand_in.url.removesuffix("/v1"),
        api_version="2024-10-21",
        azure_ad_token_provider=lambda: token,
    )
    model = cls("m", client=client)
    await succeeds(model)
    assert stand_in.paths == [f"/openai/deployments/m/{path}?api-version=2024-10-21"]
    assert stand_in.keys == [f"Bearer {token}"]
    stand_in.answer({"error": {"message": f"No credit for {token}"}}, 401)
    assert "for ***; check the credentials of client=" in await failure(model.invoke("hi"))


async def test_credentials_that_a_client_adds_as_it_sends_stay_hidden(cls, new_client, stand_in):
    def sign(request):
        request.headers.update({"X-Signed": "hunter2-signed", "Authorization": token})
        return request

    token = "Bearer hunter2-opaque-token"
    stand_in.answer({"error": f"No hunter2-signed or {token}"}, 400)
    model = cls("m", client=new_client(http_client=httpx2.AsyncClient(auth=sign)))
    assert "hunter2" not in await failure(model.invoke("hi"))


async def test_a_client_that_finds_no_credentials_is_named(stand_in):
    client = openai.AsyncAzureOpenAI(
        azure_endpoint=stand_in.url, api_version="1", azure_ad_token_provider=lambda: ""
    )
    assert "azure_ad_token_provider" in await failure(OpenAIChat("m", client=client).invoke("hi"))


async def test_vertex(stand_in, succeeds):
    client = anthropic.AsyncAnthropicVertex(
        base_url=stand_in.url, region="eu", project_id="p", access_token=KEY
    )
    await succeeds(AnthropicChat("m", client=client))
    path = "/v1/projects/p/locations/eu/publishers/anthropic/models/m:streamRawPredict"
    assert (stand_in.paths, stand_in.keys) == ([path], [f"Bearer {KEY}"])


async def test_bedrock_is_asked_and_quoted(stand_in):
    client = anthropic.AsyncAnthropicBedrock(base_url=stand_in.url, aws_region="r", api_key=KEY)
    stand_in.answer({"message": SAID}, 403)
    assert "403: No credit for ***;" in await failure(
        AnthropicChat("m", client=client).invoke("hi")
    )
    assert stand_in.paths == ["/v1/model/m/invoke-with-response-stream"]
