"""examples/router.py and examples/service.py."""

import itertools
import json
import re
import runpy
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import uvicorn

from edgewise.components import ChatOptions, OpenAIChat, ScriptedChat
from scripts import run_script

EXAMPLES = Path(__file__).parents[2] / "examples"
MORE = {"choices": [{"delta": {"content": "more\n\n"}}]}


def route(*arguments):
    return run_script(EXAMPLES / "router.py", *arguments)


def test_the_scripted_router_takes_the_refund_route():
    assert route("Refund order A17, please").stdout == "Billing will look at order A17.\n"


def test_the_router_takes_a_route_with_a_real_model(llama_url):
    done = route("How is the weather in Oslo?", "--model", "smollm2", "--base-url", llama_url)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.match("Take an umbrella to|Billing will look at|You said:", done.stdout)


@contextmanager
def serving(model):
    """The example on a real server, as a function that posts a question."""
    example = runpy.run_path(str(EXAMPLES / "service.py"))
    api = example["service"](model)
    server = uvicorn.Server(uvicorn.Config(api, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/graphs/chat/stream"
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield lambda question: httpx.stream(
                "POST", url, json={"input": {"question": question}}, timeout=60, trust_env=False
            )
        finally:
            server.should_exit = True
            thread.join(20)


def events_of(response):
    for line in response.iter_lines():
        field, _, value = line.partition(": ")
        if field == "event":
            name = value
        elif field == "data":
            yield name, json.loads(value)


def test_the_service_streams_a_real_models_tokens(llama_url):
    options = ChatOptions(temperature=0, max_tokens=5)
    model = OpenAIChat("smollm2", base_url=llama_url, options=options)
    with serving(model) as ask, ask("Tell me a story.") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        assert [name for name, _ in events_of(response)] == ["chunk"] * 5 + ["finished"]


@pytest.mark.parametrize("silent", [False, True], ids=["model talks on", "model falls silent"])
def test_a_client_that_leaves_cancels_the_run_and_closes_the_models_stream(silent, stand_in):
    stand_in.stream([MORE] if silent else itertools.repeat(MORE))
    stand_in.stalls = silent
    with serving(OpenAIChat("m", base_url=stand_in.url)) as ask:
        with ask("hi") as response:
            events = events_of(response)
            assert next(events) == ("chunk", "more\n\n")
            assert not stand_in.hung_up.is_set()
        assert stand_in.hung_up.wait(60)


def test_a_cut_answer_ends_in_an_error_event(stand_in, caplog):
    stand_in.stream([MORE])
    with serving(OpenAIChat("m", base_url=stand_in.url)) as ask, ask("hi") as response:
        assert [name for name, _ in events_of(response)] == ["chunk", "error"]
    assert "before the answer was complete" in caplog.text


def test_a_bad_question_starts_no_run():
    model = ScriptedChat([])
    with serving(model) as ask, ask("") as response:
        assert (response.status_code, model.calls) == (422, [])
