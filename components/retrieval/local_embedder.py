"""An embedding model that runs in this process."""

import hashlib
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import anyio.to_thread

from ...compose import Context, Runnable
from ...compose.internal import MAX_NATIVE, check_count
from ..rate_limit import turn
from .embedders import check_prefix, listed
from .local_model import LocalModel
from .model_settings import (
    FILES,
    Pooling,
    Prompts,
    Reading,
    declared_pooling,
    declared_prompts,
    declared_reading,
)

_DEFAULT_TOKENS = 256
_POOL: dict[str, Callable[[Any], Any]] = {
    "mean": lambda vectors: vectors.mean(axis=0),
    "cls": lambda vectors: vectors[0],
    "max": lambda vectors: vectors.max(axis=0),
    "last": lambda vectors: vectors[-1],
}


class LocalEmbedder(Runnable[Sequence[str], list[list[float]]]):
    """An ONNX model from a folder or the Hugging Face hub, run on the CPU (extra `local`).

    It loads `tokenizer.json` and `file` on first use. A text of more than `max_tokens` is embedded
    in windows, whose vectors are averaged by their numbers of tokens. Vectors have length 1.

    A setting that is left out is the one that the model's files declare, or else 256 tokens,
    "mean" and no prefix. An index puts the prefixes before its texts; `invoke` adds none.
    """

    # Left out of a cache's key, as they are read from the model's files.
    _unkeyed: ClassVar[tuple[str, ...]] = ("pooling", "_reading", "_prompts")

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        file: str = "onnx/model.onnx",
        max_tokens: int | None = None,
        pooling: Pooling | None = None,
        query_prefix: str | None = None,
        passage_prefix: str | None = None,
    ) -> None:
        if max_tokens is not None:
            max_tokens = check_count("max_tokens", max_tokens, 3, MAX_NATIVE)
        if pooling not in (None, *_POOL):
            raise ValueError(f'pooling must be "mean", "cls", "max" or "last", not {pooling!r}')
        if query_prefix is not None:
            check_prefix("query_prefix", query_prefix)
        if passage_prefix is not None:
            check_prefix("passage_prefix", passage_prefix)

        async def embed(texts: Sequence[str], ctx: Context) -> list[list[float]]:
            async with turn(ctx, "embeddings"):
                return [await self._embed(text) for text in listed(texts)]

        super().__init__(embed)
        self._model = LocalModel("LocalEmbedder", model, file, FILES)
        self._file, self._max_tokens, self._pooling = file, max_tokens, pooling
        self._query_prefix, self._passage_prefix = query_prefix, passage_prefix
        name = self._model.name
        self.model = name if pooling in (None, "mean") else f"{name} ({pooling})"

    def __repr__(self) -> str:
        return f"LocalEmbedder({self.model!r})"

    @cached_property
    def pooling(self) -> Pooling:
        """The pooling in force. Reading it may download the model."""
        return self._pooling or declared_pooling(self._model)

    @property
    def max_tokens(self) -> int:
        """The size of a window. Reading it may download the model."""
        return self._max_tokens or self._reading.max_seq_length or _DEFAULT_TOKENS

    @property
    def query_prefix(self) -> str:
        """What an index puts before a query. Reading it may download the model."""
        if self._query_prefix is not None:
            return self._query_prefix
        return self._prompts.first("query")

    @property
    def passage_prefix(self) -> str:
        """What an index puts before a passage. Reading it may download the model."""
        if self._passage_prefix is not None:
            return self._passage_prefix
        return self._prompts.first("document", "passage", "corpus")

    @property
    def fingerprint(self) -> str | None:
        """A digest of a folder's weights, tokenizer and pooling, or None for a hub name."""
        if isinstance(self._model.source, str):
            return None
        return hashlib.sha256(f"{self._model.digest()} {self.pooling}".encode()).hexdigest()

    def with_pooling(self, pooling: Pooling) -> "LocalEmbedder":
        """An embedder like this one but for its pooling. The two share the loaded model."""
        twin = LocalEmbedder(
            self._model.source,
            file=self._file,
            max_tokens=self._max_tokens,
            pooling=pooling,
            query_prefix=self._query_prefix,
            passage_prefix=self._passage_prefix,
        )
        twin._model = self._model
        return twin

    @cached_property
    def _prompts(self) -> Prompts:
        return declared_prompts(self._model)

    @cached_property
    def _reading(self) -> Reading:
        return declared_reading(self._model)

    async def _embed(self, text: str) -> list[float]:
        prefix, windows = await anyio.to_thread.run_sync(self._split, text)
        total: Any = 0
        # One at a time: nothing is spent on padding, and a cancelled call ends soon.
        for window in windows:
            vector = await anyio.to_thread.run_sync(self._embed_window, prefix + window)
            total += vector * (len(window) or 1)
        mean: list[float] = _unit(total).tolist()
        return mean

    def _split(self, text: str) -> tuple[list[int], list[list[int]]]:
        """The tokens of the text's prefix, and the windows of the rest."""
        room = self._model.room(self.max_tokens, texts=1)
        tokens = self._tokens(text)
        # The model was trained with the prefix before every input, so each window repeats it.
        prefix = tokens[: min(self._prefix_length(text), room // 2)]
        rest, size = tokens[len(prefix) :], room - len(prefix)
        return prefix, [rest[start : start + size] for start in range(0, len(rest) or 1, size)]

    def _embed_window(self, tokens: list[int]) -> Any:
        output = self._model.run(tokens)
        if output.ndim == 2:  # a vector for each token; some models pool them themselves
            output = _POOL[self.pooling](output)
        return _unit(output)

    def _tokens(self, text: str) -> list[int]:
        return self._model.tokens(text.lower() if self._reading.do_lower_case else text)

    def _prefix_length(self, text: str) -> int:
        found = filter(text.startswith, (self.query_prefix, self.passage_prefix))
        # Some tokenizers count a prefix's final space to the word after it.
        return len(self._tokens(max(found, key=len, default="").rstrip()))


def _unit(vector: Any) -> Any:
    return vector / (vector @ vector) ** 0.5
