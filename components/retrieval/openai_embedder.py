"""Embedding models behind OpenAI's protocol."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...compose import Context, Runnable
from ...compose.internal import check_count
from ..models.openai_chat import OpenAIServer
from ..models.wire import present
from ..rate_limit import turn
from ..tracing import trace_embedded_tokens
from .embedders import check_prefix, listed

# The service takes this many tokens in a request, and no token is shorter than a byte.
_REQUEST_BYTES = 300_000
_OPENAI_BATCH = 2048
_OTHER_BATCH = 100  # Gemini takes no more.


class OpenAIEmbedder(Runnable[Sequence[str], list[list[float]]]):
    """An embedding model at OpenAI, or at a compatible server (extra `openai`).

    Texts go in requests within OpenAI's limit of tokens, and of at most `batch_size`: by default
    2048 at OpenAI and 100 elsewhere. Some models can shorten their vectors to `dimensions`. An
    index puts `query_prefix` and `passage_prefix` before its texts; `invoke` adds neither. The
    other settings are those of `OpenAIChat`.
    """

    provider = "openai"

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        client: object = None,
        dimensions: int | None = None,
        batch_size: int | None = None,
        query_prefix: str = "",
        passage_prefix: str = "",
        timeout: float | None = 600,
        max_retries: int = 2,
    ) -> None:
        if batch_size is not None:
            batch_size = check_count("batch_size", batch_size, 1)
        if dimensions is not None:
            dimensions = check_count("dimensions", dimensions, 1)
        server = _Embeddings(
            "OpenAIEmbedder", base_url, api_key, timeout, max_retries, headers, client
        )
        # Not every compatible server knows base64, for which the SDK would ask.
        settings = present(model=model, dimensions=dimensions, encoding_format="float")

        async def embed(texts: Sequence[str], ctx: Context) -> list[list[float]]:
            vectors: list[list[float]] = []
            tokens = 0
            if texts := list(listed(texts)):
                for batch in _batches(texts, batch_size or await server.batch_size()):
                    async with turn(ctx, "embeddings"):
                        more, used = await server.embed(batch, settings)
                    vectors += more
                    if tokens := tokens + used:
                        trace_embedded_tokens(ctx, tokens)
            return vectors

        super().__init__(embed)
        self.model, self._server, self._shown = model, server, server.shown
        self.query_prefix = check_prefix("query_prefix", query_prefix)
        self.passage_prefix = check_prefix("passage_prefix", passage_prefix)

    def __repr__(self) -> str:
        return f"OpenAIEmbedder({self.model!r}, {self._shown})"

    async def aclose(self) -> None:
        """Close the connections made on this event loop. A later call opens new ones."""
        await self._server.aclose()


class _Embeddings(OpenAIServer):
    async def batch_size(self) -> int:
        await self.client()  # A user's function decides the address.
        return _OPENAI_BATCH if self.is_provider() else _OTHER_BATCH

    async def embed(
        self, texts: list[str], settings: dict[str, Any]
    ) -> tuple[list[list[float]], int]:
        """The vectors, and the tokens that they took, or 0 if the server does not say."""
        client = await self.client()
        with self.explained("a vector for each text"):
            response = self.checked(await client.embeddings.create(input=texts, **settings))
            # Some servers leave out an index of 0, or all of them.
            found = sorted(response.data, key=lambda item: item.index or 0)
            pairs = zip(found, texts, strict=True)
            tokens = getattr(response.usage, "prompt_tokens", None)
            vectors = [list(map(float, item.embedding)) for item, _ in pairs]
            return vectors, tokens if isinstance(tokens, int) else 0


def _batches(texts: Sequence[str], most: int) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        data = text.encode(errors="replace") or b" "  # an empty text is refused
        if batch and (len(batch) == most or size + len(data) > _REQUEST_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(data.decode())
        size += len(data)
    if batch:
        yield batch
