"""A server of Chat Completions that follows script.py and answers at once.

It runs in a process of its own, so that its CPU time counts for no entrant.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import script

MODEL = "scripted"
HEAD = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}


@contextmanager
def serving(tokens: int) -> Iterator[str]:
    """Give the base URL of a server whose answers have this many tokens."""
    command = [sys.executable, __file__, str(tokens)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"


@cache
def events(role: str, text: str, messages: int, tokens: int) -> bytes:
    """The answer to a last message. Each event is one chunk of the body, as it is at OpenAI."""
    if role == "tool":
        deltas, reason = [{"content": word} for word in script.words(text, tokens)], "stop"
    else:
        arguments = json.dumps({"topic": script.topic(text, messages)})
        function = {"name": script.TOOL, "arguments": arguments}
        call = {"index": 0, "id": script.call_id(text), "type": "function", "function": function}
        deltas, reason = [{"tool_calls": [call]}], "tool_calls"
    deltas[0]["role"] = "assistant"
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": reason})
    chunks = [HEAD | {"choices": [choice]} for choice in choices]
    chunks.append(HEAD | {"choices": [], "usage": USAGE})
    lines = [f"data: {data}\n\n".encode() for data in [*map(json.dumps, chunks), "[DONE]"]]
    return b"".join(b"%x\r\n%s\r\n" % (len(line), line) for line in [*lines, b""])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        last = messages[-1]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(events(last["role"], last["content"], len(messages), int(sys.argv[1])))

    def log_request(self, *details):
        """Keep the console for the figures."""


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()  # This ends when the benchmark closes the pipe, or dies.
