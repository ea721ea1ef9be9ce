"""Vectors as an index stores them, little-endian float32 of length 1, and the search of them."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ...compose.internal import current_context
from ..errors import SearchError
from ..rate_limit import turn
from .embedders import Embedder
from .local_embedder import LocalEmbedder
from .openai_embedder import OpenAIEmbedder

_FLOAT = np.dtype("<f4")
# Python's floats take eight times the room, so only this many vectors are held as lists.
_BATCH = 512


async def embed(embedder: Embedder, texts: Sequence[str], prefix: str) -> list[bytes]:
    """The stored form of the vector of each text, with `prefix` before it."""
    packed: list[bytes] = []
    for start in range(0, len(texts), _BATCH):
        batch = [prefix + text for text in texts[start : start + _BATCH]]
        # The built-in embedders wait for their own turns.
        ctx = None if isinstance(embedder, LocalEmbedder | OpenAIEmbedder) else current_context()
        async with turn(ctx, "embeddings"):
            given = await embedder.invoke(batch)
        try:
            rows = np.array(given, np.float64)
        except (TypeError, ValueError):
            rows = np.empty(0)
        if rows.ndim != 2 or len(rows) != len(batch) or not (rows.size and np.isfinite(rows).all()):
            raise SearchError(
                f"the embedder {embedder.model!r} did not give {len(batch)} usable vectors: "
                "it must give one list of finite numbers for each text, all of one width"
            )
        packed += _pack(rows)
    return packed


def _pack(rows: NDArray[np.float64]) -> list[bytes]:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return [row.tobytes() for row in (rows / np.where(lengths, lengths, 1)).astype(_FLOAT)]


def blend(vectors: Sequence[bytes], weights: Sequence[float]) -> bytes:
    """The direction of the weighted sum of vectors of one width."""
    rows = np.frombuffer(b"".join(vectors), _FLOAT).reshape(len(vectors), -1)
    return _pack(np.array([weights], np.float64) @ rows)[0]


def cosine(one: bytes, other: bytes) -> float:
    return float(np.frombuffer(one, _FLOAT) @ np.frombuffer(other, _FLOAT))


class Matrix:
    """All vectors of an index, in memory. A search compares with each, so it misses none."""

    def __init__(self, rows: Iterable[tuple[int, bytes]]) -> None:
        numbers: list[int] = []
        self._data = bytearray()
        for number, vector in rows:
            numbers.append(number)
            self._data += vector
        self._numbers = np.array(numbers, np.int64)

    def nearest(self, query: bytes, count: int, among: list[int] | None) -> list[tuple[int, float]]:
        """The numbers and cosines of the `count` closest vectors, closest first.

        Of equally close vectors, the one that was stored first comes first.
        """
        vector = np.frombuffer(query, _FLOAT)
        cosines = np.frombuffer(self._data, _FLOAT).reshape(-1, len(vector)) @ vector
        numbers = self._numbers
        if among is not None:
            allowed = np.isin(numbers, among)
            numbers, cosines = numbers[allowed], cosines[allowed]
        if count < len(cosines):
            # A partition picks among ties at will, so all that tie for the last place are sorted.
            close = cosines >= cosines[np.argpartition(cosines, -count)[-count]]
            numbers, cosines = numbers[close], cosines[close]
        best = np.argsort(-cosines, kind="stable")[:count]
        return list(zip(numbers[best].tolist(), cosines[best].tolist(), strict=True))
