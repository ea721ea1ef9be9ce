"""A stand-in for OpenAI's embeddings, in which texts are near each other if they share words."""

import base64
import math
import re
import struct
import zlib

from .base import Provider
from .responses import need

FIELDS = {"model", "input", "dimensions", "encoding_format", "user"}


class Embeddings(Provider):
    """It needs no script."""

    def __init__(self):
        super().__init__()
        self.respond = lambda body: None

    def check(self, path, headers, body):
        need(path == "/v1/embeddings", f"Invalid URL (POST {path})", status=404)
        need(body.keys() <= FIELDS, f"Unknown parameters: {body.keys() - FIELDS}.")
        need(body.get("model"), "You must provide a model parameter.")
        need(0 < len(_texts(body)) <= 2048 and all(_texts(body)), "'$.input' is invalid.")

    def reply(self, body, answer):
        data = []
        for index, text in enumerate(_texts(body)):
            vector = _vector(text, body.get("dimensions", 1536))
            if body.get("encoding_format") == "base64":
                vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
            data.append({"object": "embedding", "index": index, "embedding": vector})
        tokens = sum(len(text.split()) for text in _texts(body))
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "model": body["model"], "data": data, "usage": usage}


def _texts(body):
    return [body["input"]] if isinstance(body["input"], str) else body["input"]


def _vector(text, size):
    counts = [0] * size
    for word in re.findall(r"\w+", text.lower()) or [text]:
        counts[zlib.crc32(word.encode()) % size] += 1
    length = math.hypot(*counts)
    return [count / length for count in counts]
