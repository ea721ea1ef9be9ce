"""A llama.cpp server on loopback, with SmolLM2-135M: good for the protocol, not for answers."""

import subprocess
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import pytest

from . import INSTALLED, free_port, require, running

HOST = "127.0.0.1"
STARTUP_SECONDS = 120


@contextmanager
def serve(log, *options):
    """Start the server, writing to the file `log`, and give its OpenAI-compatible base URL."""
    model = INSTALLED / "smollm2.gguf"
    require("llama.cpp", (INSTALLED / "llama/installed").exists())
    require("The chat model", model.exists())
    port = free_port()
    command = [INSTALLED / "llama/bin/llama-server", "--model", model, "--ctx-size", "4096"]
    command += ["--temp", "0"]  # a sampled answer now and then ends before a test's token limit
    command += ["--host", HOST, "--port", str(port), "--jinja", "--offline", "--no-webui", *options]
    with log.open("wb") as file, running(command, stdout=file, stderr=subprocess.STDOUT) as server:
        deadline = time.monotonic() + STARTUP_SECONDS
        while not is_ready(port):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"llama.cpp did not start:\n{log.read_text(errors='replace')}")
            time.sleep(0.1)
        yield f"http://{HOST}:{port}/v1"


def is_ready(port):
    """The port opens first, and answers 503 until the model has loaded."""
    with closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
