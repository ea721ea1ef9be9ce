"""A cross-encoder that runs in this process."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import inf, isfinite
from typing import Any

import anyio.to_thread

from ...compose import Runnable
from ...compose.internal import MAX_NATIVE, check_count, check_number, copy_data
from ..documents import Document
from ..errors import ModelError
from .local_model import LocalModel
from .stores import check_query, searched_text


class LocalReranker(Runnable[Mapping[str, Any], list[Document]]):
    """A node from `query` and `documents` to the best `top_k` of them, by a cross-encoder.

    The model is in ONNX, from a folder or the Hugging Face hub, and runs on the CPU (extra
    `local`). The results are copies whose `score` is the model's, and none is under `min_score`.
    A query and a document that exceed `max_tokens` together are read in windows, and the best
    score counts.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        top_k: int = 5,
        min_score: float | None = None,
        *,
        file: str = "onnx/model.onnx",
        max_tokens: int = 512,
    ) -> None:
        top_k = check_count("top_k", top_k, 1, MAX_NATIVE)
        least = -inf if min_score is None else check_number("min_score", min_score, -inf)
        self._max_tokens = check_count("max_tokens", max_tokens, 5, MAX_NATIVE)
        self._model = LocalModel("LocalReranker", model, file)

        async def rerank(query: str, documents: Sequence[Document]) -> list[Document]:
            check_query(query)
            scored = [(await self._score(query, document), document) for document in documents]
            scored.sort(key=lambda pair: -pair[0])
            return [
                found.model_copy(update={"score": score, "metadata": copy_data(found.metadata)})
                for score, found in scored[:top_k]
                if score >= least
            ]

        super().__init__(rerank)
        self.model = self._model.name

    def __repr__(self) -> str:
        return f"LocalReranker({self.model!r})"

    async def _score(self, query: str, document: Document) -> float:
        pairs = await anyio.to_thread.run_sync(self._pairs, query, document)
        # One at a time: nothing is spent on padding, and a cancelled call ends soon.
        return max([await anyio.to_thread.run_sync(self._score_pair, *pair) for pair in pairs])

    def _pairs(self, query: str, document: Document) -> Iterator[tuple[list[int], list[int]]]:
        room = self._model.room(self._max_tokens, texts=2)
        asked, passage = self._model.tokens(query), self._model.tokens(searched_text(document))
        # Each side has half of the room, and whatever the other does not need.
        share = min(len(asked), max(room // 2, room - len(passage)))
        return product(_windows(asked, share), _windows(passage, room - share))

    def _score_pair(self, query: list[int], passage: list[int]) -> float:
        output = self._model.run(query, passage)
        if output.size != 1 or not isfinite(output.item()):
            raise ModelError(
                f"the model {self._model.source} did not give one finite score for a query and a "
                "document: use a cross-encoder with one label"
            )
        return float(output.item())


def _windows(tokens: list[int], size: int) -> list[list[int]]:
    """Full windows that overlap, so that a sentence which one cuts is whole in the next."""
    if len(tokens) <= size:
        return [tokens]
    last = len(tokens) - size
    return [tokens[start : start + size] for start in (*range(0, last, size - size // 8), last)]
