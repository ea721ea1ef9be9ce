"""How an index makes terms and vectors. Its first passage binds it to one way of doing so."""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import anyio.to_thread

from ...compose.errors import needs_extra
from ...compose.internal import retry
from ..errors import SearchError
from .embedders import Embedder
from .local_embedder import LocalEmbedder
from .model_settings import Pooling
from .stores import Store, check_model, searched_text
from .terms import Language

# A longer query is embedded in pieces, each well within OpenAI's limit for one input.
_PIECE_CHARACTERS = 1000
_EDGE_CHARACTERS = 300
_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])(?=.)|\n")
# A short one among so many passages tells whether an index without a fingerprint has this model.
_SAMPLED_PASSAGES = 1000
_OLD_MAX_TOKENS = 256  # The older format's vectors are of texts cut here, by default.
_SAME_MODEL_COSINE = 0.9  # Quantised weights stay above it.


class _Method(NamedTuple):
    """What decides a text's vector, besides the model's name. `None` stands for unknown."""

    query_prefix: str = ""
    passage_prefix: str = ""
    pooling: Pooling | None = None
    fingerprint: str | None = None


class _Record(NamedTuple):
    """What an index keeps of its setup. `migrated` marks vectors of the older format."""

    language: str
    model: str | None
    method: _Method
    migrated: bool

    def dump(self) -> str:
        return json.dumps(self._asdict() | {"method": self.method._asdict()})


class Setup:
    """An embedder and a language, checked against those that an index was made with.

    A `language` of `None` is the stored one, or English. The method of embedding is settled by
    the first text that is embedded and never changes. So if another process binds the index
    between an embedding and its use, `adopt` notices whether the two still match.
    """

    def __init__(self, embedder: Embedder | None, language: str | None) -> None:
        self.model = None if embedder is None else embedder.model
        self.language = Language("english" if language is None else language)
        self._embedder = embedder
        self._language_is_settled = language is not None
        self._settled: tuple[Embedder, _Method] | None = None
        self._title = ""
        self._adopted: tuple[str, _Record] | None = None
        self._model_is_checked = False

    def _keyed_as(self) -> object:
        return self._embedder, self.language.name

    def stored(self) -> str:
        """The JSON to keep with an index's first passage. Call it after that is embedded."""
        bound = self._adopted[1] if self._adopted else None
        method = self._settled[1] if self._settled else bound.method if bound else _Method()
        migrated = bound is not None and bound.migrated and bound.method == method
        return _Record(self.language.name, self.model, method, migrated).dump()

    def migrated(self, model: str | None) -> str:
        """The JSON for an index of the older format, which knew no prefixes."""
        method = _Method(pooling="cls" if (model or "").endswith(" (cls)") else "mean")
        return _Record(self.language.name, model, method, migrated=True).dump()

    def adopt(self, title: str, stored: str) -> None:
        """Follow what the index `title` has `stored`, or raise `SearchError` if that cannot be."""
        adopted = self._adopted
        if adopted is None or adopted[0] != stored:
            adopted = stored, self._accept(title, stored)
        if self._settled:
            _check_method(title, adopted[1].method, self._settled[1])
        self._title, self._adopted = title, adopted

    def _accept(self, title: str, stored: str) -> _Record:
        try:
            fields = json.loads(stored)
            record = _Record(**fields | {"method": _Method(**fields["method"])})
        except (ValueError, TypeError, KeyError) as error:
            raise SearchError(
                f"the index {title} is damaged (its settings cannot be read), and was left as it "
                "is: restore a copy, or index again"
            ) from error
        check_model(title, record.model, self.model)
        if self._language_is_settled and record.language != self.language.name:
            raise SearchError(
                f"the index {title} was made with language={record.language!r}, and opened with "
                f"{self.language.name!r}: open it without language=, or make another index"
            )
        if self._embedder is not None and not record.migrated:
            if isinstance(self._embedder, LocalEmbedder):
                # Its prefixes may need a download, so they are checked when it first embeds.
                given = record.method._replace(fingerprint=self._embedder.fingerprint)
            else:
                given = _declared(self._embedder)
            _check_method(title, record.method, given)
        if self._adopted:  # The index was made anew, and a caller may hold its earlier vectors.
            _check_method(title, record.method, self._adopted[1].method)
        self.language, self._language_is_settled = Language(record.language), True
        return record

    async def check_vectors(self, store: Store) -> None:
        """Raise `SearchError` if a migrated index has the vectors of another local model.

        Such an index has no fingerprint, so one of its passages is embedded again, once.
        """
        migrated = self._adopted and self._adopted[1].migrated
        if self._model_is_checked or not migrated or not isinstance(self._embedder, LocalEmbedder):
            return
        find = partial(_short_passage, store, self._embedder)
        for text, stored in (await retry(store, find, anyio.to_thread.run_sync)).items():
            [vector] = await self.embed_passages([text])
            from .vectors import cosine

            if len(vector) != len(stored) or cosine(vector, stored) < _SAME_MODEL_COSINE:
                raise _another_model(self._title)
        self._model_is_checked = True

    async def embed_passages(self, texts: Sequence[str]) -> list[bytes]:
        """The stored form of each text's vector."""
        if not texts:
            return []
        embedder, method = await self._settle()
        with needs_extra("local", "an index with an embedder"):
            from .vectors import embed
        return await embed(embedder, texts, method.passage_prefix)

    async def embed_query(self, text: str) -> bytes:
        """One vector for the whole of a query, which is not blank."""
        embedder, method = await self._settle()
        with needs_extra("local", "an index with an embedder"):
            from .vectors import blend, embed
        text = text.strip().encode(errors="replace").decode()
        if len(text) <= _PIECE_CHARACTERS:
            return (await embed(embedder, [text], method.query_prefix))[0]
        pieces, weights = zip(*_weighted_pieces(text), strict=True)
        return blend(await embed(embedder, pieces, method.query_prefix), weights)

    async def _settle(self) -> tuple[Embedder, _Method]:
        if self._settled is None:
            chosen = await anyio.to_thread.run_sync(self._choose)
            self._settled = self._settled or chosen  # Another task may have been quicker.
        if self._adopted:
            _check_method(self._title, self._adopted[1].method, self._settled[1])
        return self._settled

    def _choose(self) -> tuple[Embedder, _Method]:
        embedder = self._embedder
        assert embedder is not None
        if not (self._adopted and self._adopted[1].migrated):
            return embedder, _declared(embedder)
        method = self._adopted[1].method
        if isinstance(embedder, LocalEmbedder) and method.pooling:
            embedder = embedder.with_pooling(method.pooling)
        return embedder, method


def _declared(embedder: Embedder) -> _Method:
    prefixes: list[str] = []
    for name in ("query_prefix", "passage_prefix"):
        prefix = getattr(embedder, name, None)
        if not isinstance(prefix, str | None):
            raise TypeError(f"the {name} of the embedder {embedder.model!r} must be a str")
        prefixes.append(prefix or "")
    method = _Method(prefixes[0], prefixes[1])
    if isinstance(embedder, LocalEmbedder):
        return method._replace(pooling=embedder.pooling, fingerprint=embedder.fingerprint)
    return method


def _check_method(title: str, stored: _Method, given: _Method) -> None:
    for name, made, opened in zip(_Method._fields, stored, given, strict=True):
        if made is None or opened is None or made == opened:
            continue
        if name == "fingerprint":
            raise _another_model(title)
        raise SearchError(
            f"the index {title} was made with {name}={made!r}, and the embedder has {opened!r}: "
            f"open it again with an embedder that has {name}={made!r}, or make another index"
        )


def _another_model(title: str) -> SearchError:
    return SearchError(
        f"the index {title} was made with another model of the same name (its weights, tokenizer "
        "or pooling differ): open it with the model that made it, or make another index"
    )


def _short_passage(store: Store, embedder: LocalEmbedder) -> dict[str, bytes]:
    """One text with its stored vector, if there is one that the older format embedded whole."""
    passages = store.read(None, [], _SAMPLED_PASSAGES)
    # No token is shorter than a byte, and the model adds up to three of its own.
    most = min(embedder.max_tokens, _OLD_MAX_TOKENS) - 3
    whole = [each for each in passages if 0 < len(searched_text(each).encode()) <= most]
    return {text: vector for text, vector in store.vectors_for(whole[:1]).items() if vector}


def _weighted_pieces(text: str) -> list[tuple[str, float]]:
    """A long query's parts. People ask after what they paste, or else before it.

    In a plain mean the question would drown, so the last sentence counts twice as much as the
    whole text, and the ending and the opening each count as much as the whole.
    """
    ending = text[-_EDGE_CHARACTERS:]
    pieces = [text[at : at + _PIECE_CHARACTERS] for at in range(0, len(text), _PIECE_CHARACTERS)]
    return [
        (_SENTENCE_END.split(ending)[-1], 2),
        (ending, 1),
        (text[:_EDGE_CHARACTERS], 1),
        *((piece, len(piece) / len(text)) for piece in pieces if piece.strip()),
    ]
