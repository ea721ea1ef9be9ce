"""One server that stands in for every model of a page, and says what the page's script lists.

A reply is a text, or a mapping with any of these keys:

- `text`, or `json` for a value that is sent as JSON text
- `calls`: a list of `{tool name: arguments}`
- `when`: words that the request must hold, for requests that come in no fixed order
- `times`: how often it is given
- any other field of `Answer`, such as `input_tokens`

Each request gets the first reply that is left and fits it.
"""

import json
import threading
from contextlib import ExitStack

from servers.providers.anthropic import Anthropic
from servers.providers.base import Answer, Provider, Refused
from servers.providers.completions import Completions
from servers.providers.embeddings import Embeddings
from servers.providers.responses import Responses


class Models(Provider):
    """Hands each request to the stand-in for its protocol. `/local` is a llama.cpp server."""

    prefix = ""

    def __init__(self, replies):
        super().__init__()
        replies = [each if isinstance(each, dict) else {"text": each} for each in replies]
        self.left = [each for each in replies for _ in range(each.get("times", 1))]
        self.respond = lambda body: None
        self._request, self._lock = threading.local(), threading.Lock()
        self._protocols = {
            "/v1/chat/completions": Completions(),
            "/v1/responses": Responses(),
            "/v1/embeddings": Embeddings(),
            "/v1/messages": Anthropic(),
            "/local/v1/chat/completions": Completions(flavour="llama.cpp"),
            "/local/v1/embeddings": Embeddings(),
        }
        with ExitStack() as unused_sockets:
            for protocol in self._protocols.values():
                unused_sockets.callback(protocol.server_close)
                protocol.call_id = self.call_id

    def check(self, path, headers, body):
        if not (protocol := self._protocols.get(path.partition("?")[0])):
            raise Refused({"error": {"message": f"nothing is served at {path}"}}, 404)
        self._request.protocol = protocol
        protocol.check(path.removeprefix("/local"), headers, body)

    def reply(self, body, answer):
        protocol = self._request.protocol
        with self._lock:
            answer = None if isinstance(protocol, Embeddings) else self._take(body)
            return protocol.reply(body, answer)

    def _take(self, body):
        request = json.dumps(body, ensure_ascii=False)
        for reply in self.left:
            if json.dumps(str(reply.get("when", "")), ensure_ascii=False)[1:-1] in request:
                self.left.remove(reply)
                return _answer(**reply)
        raise Refused({"error": {"message": f"no reply is scripted for {request[:1500]}"}})


def _answer(when=None, times=None, calls=(), **fields):
    if "json" in fields:
        fields["text"] = json.dumps(fields.pop("json"))
    calls = [(name, json.dumps(arguments)) for call in calls for name, arguments in call.items()]
    return Answer(calls=calls, **fields)
