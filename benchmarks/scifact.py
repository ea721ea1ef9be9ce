"""Retrieval quality: nDCG@10 of `SqliteIndex` or `PostgresIndex`, through a compiled chain.

    python benchmarks/scifact.py FOLDER [--embedder MODEL] [--reranker MODEL] [--cache FILE]
                                        [--postgres]

FOLDER holds SciFact (Wadden et al., 2020) in BEIR's layout: corpus.jsonl, queries.jsonl and
qrels/test.tsv. The exit status is 1 if the index's score, to three places, is under the target.
With --embedder it measures word search first, and gives the 95% interval of hybrid search's gain.
--reranker also scores the index's top 20 in the order that a cross-encoder gives them. The models
take minutes; with --cache a second run finds their vectors and scores in that file. --postgres
starts a server of its own, from what `make servers` installs.
"""

import argparse
import csv
import hashlib
import shelve
import sys
import time
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import anyio

from edgewise.components import (
    Document,
    LocalEmbedder,
    LocalReranker,
    PostgresIndex,
    SqliteIndex,
    load_documents,
)
from edgewise.compose import Chain, EdgewiseError
from edgewise.evals import Case, Report, compare, evaluate, ndcg

DEPTH, RERANKED = 10, 20
SCORE = f"nDCG@{DEPTH}"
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

    async def ndcg(self, input: str, output: list[Document], expected: dict[str, int]) -> float:
        """A scorer of the results in the order that the reranker gives them."""
        scores = {document.id: await self._score(input, document) for document in output}
        return ndcg(DEPTH)(sorted(scores, key=lambda id: -scores[id]), expected)

    async def _score(self, query: str, document: Document) -> float:
        key = cache_key(self._reranker.model, query, document.id, document.text)
        if key not in self._cache:
            [scored] = await self._reranker.invoke({"query": query, "documents": [document]})
            self._cache[key] = scored.score
        return float(self._cache[key])


@contextmanager
def new_database() -> Iterator[str]:
    """The DSN of an empty database, on a server that ends with the block."""
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    from local_cluster import Postgres

    with Postgres() as server:
        yield server.new_database()


def read_cases(folder: Path) -> list[Case]:
    """Each labelled query, which expects the relevance of its labelled documents."""
    queries = {query.id: query.text for query in load_documents(folder / "queries.jsonl")}
    labels: dict[str, dict[str, int]] = {}
    with (folder / "qrels" / "test.tsv").open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            labels.setdefault(row["query-id"], {})[row["corpus-id"]] = int(row["score"])
    return [Case(queries[id], relevance, name=id) for id, relevance in labels.items()]


async def measure(
    index: SqliteIndex | PostgresIndex,
    corpus: list[Document],
    cases: list[Case],
    reranker: CachedReranker | None,
) -> Report:
    """Print the index's figures, and return its report."""
    with index:
        started = time.perf_counter()
        await index.add(corpus)
        print(f"{len(corpus):,} documents, indexed in {time.perf_counter() - started:.1f} s")
        search = Chain[str]().then(index.retriever(top_k=RERANKED if reranker else DEPTH)).compile()
        scorers = {SCORE: ndcg(DEPTH), **({"reranked": reranker.ndcg} if reranker else {})}
        report = await evaluate(search, cases, scorers, limit=1)  # one at a time, to time them
    for result in report.results:
        if fault := result.error or result.scorer_errors:
            sys.exit(f"error: query {result.case.name}: {fault}")
    milliseconds = fmean(result.seconds for result in report.results) * 1000
    print(f"{len(cases):,} queries, {milliseconds:.1f} ms each")
    print(f"{SCORE} {report.mean(SCORE):.4f}", flush=True)
    if reranker:
        print(f"{SCORE} {report.mean('reranked'):.4f} with the top {RERANKED} reranked")
    return report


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
            corpus, cases = load_documents(args.folder / "corpus.jsonl"), read_cases(args.folder)

            def run(embedder: CachedEmbedder | None, reranker: CachedReranker | None) -> Report:
                print("hybrid search" if embedder else "word search")
                if args.postgres:
                    index = PostgresIndex(stack.enter_context(new_database()), embedder)
                else:
                    index = SqliteIndex(embedder=embedder)
                return anyio.run(measure, index, corpus, cases, reranker)

            words = run(None, None) if embedder else None
            report = run(embedder, reranker)
    except (EdgewiseError, OSError) as error:
        sys.exit(f"error: {error}")
    if words:
        gain = compare(words, report, scores=[SCORE])[SCORE]
        low, high = gain.interval
        print(f"hybrid over words: {gain.difference:+.4f}, 95% interval {low:+.4f} to {high:+.4f}")
    is_met = round(report.mean(SCORE), 3) >= target
    print(f"the index {'meets' if is_met else 'misses'} its target of {target}")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
