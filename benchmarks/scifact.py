"""Retrieval quality: nDCG@10 of `SqliteIndex` or `PostgresIndex`, through a compiled chain.

    python benchmarks/scifact.py FOLDER [--embedder MODEL] [--reranker MODEL] [--cache FILE]
                                        [--postgres]

FOLDER holds SciFact (Wadden et al., 2020) in BEIR's layout: corpus.jsonl, queries.jsonl and
qrels/test.tsv. The exit status is 1 if the index's score, to three places, is under the target.
--reranker also scores the index's top 20 in the order that a cross-encoder gives them. The models
take minutes; with --cache a second run finds their vectors and scores in that file. --postgres
starts a server of its own, from what `make servers` installs.
"""

import argparse
import csv
import hashlib
import math
import shelve
import sys
import time
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from edgewise.components import (
    Document,
    LocalEmbedder,
    LocalReranker,
    PostgresIndex,
    SqliteIndex,
    load_documents,
)
from edgewise.compose import Chain, EdgewiseError

DEPTH, RERANKED = 10, 20
WORDS_TARGET, HYBRID_TARGET = 0.687, 0.718


def cache_key(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


class CachedEmbedder:
    def __init__(self, model: str, cache: MutableMapping[str, Any]) -> None:
        self._embedder, self._cache = LocalEmbedder(model), cache
        self.model = self._embedder.model
        self.query_prefix = self._embedder.query_prefix
        self.passage_prefix = self._embedder.passage_prefix

    async def invoke(self, texts: Sequence[str]) -> list[list[float]]:
        keys = [cache_key(self.model, text) for text in texts]
        for key, text in zip(keys, texts, strict=True):
            if key not in self._cache:
                [self._cache[key]] = await self._embedder.invoke([text])
        return [self._cache[key] for key in keys]


class CachedReranker:
    def __init__(self, model: str, cache: MutableMapping[str, Any]) -> None:
        self._reranker, self._cache = LocalReranker(model), cache

    def rank(self, query: str, documents: list[Document]) -> list[Document]:
        return sorted(documents, key=lambda document: -self._score(query, document))

    def _score(self, query: str, document: Document) -> float:
        key = cache_key(self._reranker.model, query, document.id, document.text)
        if key not in self._cache:
            [scored] = self._reranker.sync.invoke({"query": query, "documents": [document]})
            self._cache[key] = scored.score
        return float(self._cache[key])


@contextmanager
def new_database() -> Iterator[str]:
    """The DSN of an empty database, on a server that ends with the block."""
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    from local_cluster import Postgres

    with Postgres() as server:
        yield server.new_database()


def read_labels(path: Path) -> dict[str, dict[str, int]]:
    """For each query, the relevance of each labelled document."""
    labels: dict[str, dict[str, int]] = {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            labels.setdefault(row["query-id"], {})[row["corpus-id"]] = int(row["score"])
    return labels


def dcg(gains: Iterable[int]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def ndcg(ranking: list[str], relevance: dict[str, int]) -> float:
    ideal = dcg(sorted(relevance.values(), reverse=True)[:DEPTH])
    return dcg(relevance.get(id, 0) for id in ranking[:DEPTH]) / ideal if ideal else 0.0


def ids(documents: list[Document]) -> list[str]:
    return [document.id for document in documents]


def measure(
    folder: Path, index: SqliteIndex | PostgresIndex, reranker: CachedReranker | None
) -> float:
    """Print the figures, and give the index's own score."""
    corpus = load_documents(folder / "corpus.jsonl")
    queries = {query.id: query.text for query in load_documents(folder / "queries.jsonl")}
    labels = read_labels(folder / "qrels" / "test.tsv")
    with index:
        search = Chain[str]().then(index.retriever(top_k=RERANKED if reranker else DEPTH)).compile()
        started = time.perf_counter()
        index.sync.add(corpus)
        indexed = time.perf_counter()
        found = {id: search.sync.invoke(queries[id]) for id in labels}
        searched = time.perf_counter()
    print(f"{len(corpus):,} documents, indexed in {indexed - started:.1f} s")
    print(f"{len(found):,} queries, {(searched - indexed) / len(found) * 1000:.1f} ms each")
    score = fmean(ndcg(ids(found[id]), labels[id]) for id in labels)
    print(f"nDCG@{DEPTH} {score:.4f}", flush=True)
    if reranker:
        reranked = fmean(
            ndcg(ids(reranker.rank(queries[id], found[id])), labels[id]) for id in labels
        )
        print(f"nDCG@{DEPTH} {reranked:.4f} with the top {RERANKED} reranked")
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure nDCG@10 on SciFact.")
    parser.add_argument("folder", type=Path, help="the data set, in BEIR's layout")
    parser.add_argument("--embedder", help="an ONNX model's folder or hub name, for hybrid search")
    parser.add_argument("--reranker", help="an ONNX cross-encoder's folder or hub name")
    parser.add_argument("--cache", help="a file to keep the vectors and scores in")
    parser.add_argument("--postgres", action="store_true", help="measure PostgresIndex")
    args = parser.parse_args()
    target = HYBRID_TARGET if args.embedder else WORDS_TARGET
    try:
        with ExitStack() as stack:
            cache = stack.enter_context(shelve.open(args.cache)) if args.cache else {}
            embedder = CachedEmbedder(args.embedder, cache) if args.embedder else None
            reranker = CachedReranker(args.reranker, cache) if args.reranker else None
            if args.postgres:
                index = PostgresIndex(stack.enter_context(new_database()), embedder)
            else:
                index = SqliteIndex(embedder=embedder)
            score = measure(args.folder, index, reranker)
    except (EdgewiseError, OSError) as error:
        sys.exit(f"error: {error}")
    is_met = round(score, 3) >= target
    print(f"the index {'meets' if is_met else 'misses'} its target of {target}")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
