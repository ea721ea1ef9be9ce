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
from pkgutil import resolve_name

from servers.providers.base import Answer, Provider, Refused

# They are imported on first use, as the providers' SDKs take seconds to load.
STAND_INS = {
    "/v1/chat/completions": ("completions:Completions", {}),
    "/v1/responses": ("responses:Responses", {}),
    "/v1/embeddings": ("embeddings:Embeddings", {}),
    "/v1/messages": ("anthropic:Anthropic", {}),
    "/local/v1/chat/completions": ("completions:Completions", {"flavour": "llama.cpp"}),
    "/local/v1/embeddings": ("embeddings:Embeddings", {}),
}


class Models(Provider):
    """Hands each request to the stand-in for its protocol. `/local` is a llama.cpp server."""

    prefix = ""

    def __init__(self, replies):
        super().__init__()
        replies = [each if isinstance(each, dict) else {"text": each} for each in replies]
        self.left = [each for each in replies for _ in range(each.get("times", 1))]
        self.respond = lambda body: None
        self._request, self._lock = threading.local(), threading.Lock()
        self._protocols = {}

    def check(self, path, headers, body):
        address = path.partition("?")[0]
        with self._lock:
            if address not in self._protocols:
                self._protocols[address] = made = _stand_in(address)
                made.server_close()  # Its requests come through this server's socket.
                made.call_id = self.call_id
        self._request.embeds = address.endswith("/embeddings")
        self._request.protocol = self._protocols[address]
        self._request.protocol.check(path.removeprefix("/local"), headers, body)

    def reply(self, body, answer):
        protocol = self._request.protocol
        with self._lock:
            answer = None if self._request.embeds else self._take(body)
            return protocol.reply(body, answer)

    def _take(self, body):
        request = json.dumps(body, ensure_ascii=False)
        for reply in self.left:
            if json.dumps(str(reply.get("when", "")), ensure_ascii=False)[1:-1] in request:
                self.left.remove(reply)
                return _answer(**reply)
        raise Refused({"error": {"message": f"no reply is scripted for {request[:1500]}"}})


def _stand_in(address):
    if address not in STAND_INS:
        raise Refused({"error": {"message": f"nothing is served at {address}"}}, 404)
    name, settings = STAND_INS[address]
    return resolve_name(f"servers.providers.{name}")(**settings)


def _answer(when=None, times=None, calls=(), **fields):
    if "json" in fields:
        fields["text"] = json.dumps(fields.pop("json"))
    calls = [(name, json.dumps(arguments)) for call in calls for name, arguments in call.items()]
    return Answer(calls=calls, **fields)
