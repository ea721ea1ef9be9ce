"""Retrieval quality: nDCG@10 of `SqliteIndex` or `PostgresIndex`, through a compiled chain.

    python benchmarks/scifact.py FOLDER [--embedder MODEL] [--cache FILE] [--postgres]

FOLDER holds SciFact (Wadden et al., 2020) in BEIR's layout: corpus.jsonl, queries.jsonl and
qrels/test.tsv. The exit status is 1 if the score is under the target. Embedding takes minutes;
with --cache a second run finds the vectors in that file. --postgres starts a server of its own,
from what `make servers` installs.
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

from edgewise.components import Document, LocalEmbedder, PostgresIndex, SqliteIndex, load_documents
from edgewise.compose import Chain, EdgewiseError

DEPTH = 10
WORDS_TARGET, HYBRID_TARGET = 0.67, 0.71


class CachedEmbedder:
    def __init__(self, model: str, cache: MutableMapping[str, list[float]]) -> None:
        self._embedder, self._cache = LocalEmbedder(model), cache
        self.model = self._embedder.model

    async def invoke(self, texts: Sequence[str]) -> list[list[float]]:
        keys = [hashlib.sha256(f"{self.model}\n{text}".encode()).hexdigest() for text in texts]
        for key, text in zip(keys, texts, strict=True):
            if key not in self._cache:
                [self._cache[key]] = await self._embedder.invoke([text])
        return [self._cache[key] for key in keys]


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


def measure(folder: Path, index: SqliteIndex | PostgresIndex) -> float:
    corpus = load_documents(folder / "corpus.jsonl")
    queries = {query.id: query.text for query in load_documents(folder / "queries.jsonl")}
    labels = read_labels(folder / "qrels" / "test.tsv")
    with index:
        search = Chain[str]().then(index.retriever(top_k=DEPTH)).then(ids).compile()
        started = time.perf_counter()
        index.sync.add(corpus)
        indexed = time.perf_counter()
        scores = [ndcg(search.sync.invoke(queries[id]), labels[id]) for id in labels]
        searched = time.perf_counter()
    print(f"{len(corpus):,} documents, indexed in {indexed - started:.1f} s")
    print(f"{len(scores):,} queries, {(searched - indexed) / len(scores) * 1000:.1f} ms each")
    return fmean(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure nDCG@10 on SciFact.")
    parser.add_argument("folder", type=Path, help="the data set, in BEIR's layout")
    parser.add_argument("--embedder", help="an ONNX model's folder or hub name, for hybrid search")
    parser.add_argument("--cache", help="a file to keep the vectors in")
    parser.add_argument("--postgres", action="store_true", help="measure PostgresIndex")
    args = parser.parse_args()
    target = HYBRID_TARGET if args.embedder else WORDS_TARGET
    try:
        with ExitStack() as stack:
            cache = stack.enter_context(shelve.open(args.cache)) if args.cache else {}
            embedder = CachedEmbedder(args.embedder, cache) if args.embedder else None
            if args.postgres:
                index = PostgresIndex(stack.enter_context(new_database()), embedder)
            else:
                index = SqliteIndex(embedder=embedder)
            score = measure(args.folder, index)
    except (EdgewiseError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"nDCG@{DEPTH} {score:.4f} (target {target})")
    sys.exit(score < target)


if __name__ == "__main__":
    main()
