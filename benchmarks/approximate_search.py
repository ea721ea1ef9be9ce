"""How quick and how complete `PostgresIndex`'s approximate search is, against `exact=True`.

    python benchmarks/approximate_search.py

It stores 100,000 synthetic vectors of MiniLM's width, in 500 clusters, on a throwaway server from
`make servers`. No query shares a word with a passage, so each search is by meaning alone. The exit
status is 1 if a recall is under 0.95, or the unfiltered search takes over a fifth of the exact one.
"""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from statistics import mean, median

import numpy as np
import psycopg

from edgewise.components import Document, PostgresIndex, RetrieverOptions
from scifact import new_database

SIZE, WIDTH, CLUSTERS, QUERIES, TOP_K = 100_000, 384, 500, 50, 10
MIN_RECALL, MAX_RATIO = 0.95, 0.2
FILTERS: dict[str, Mapping[str, object]] = {
    "all": {},
    "a half": {"hundredth": {"lt": 50}},
    "a tenth": {"tenth": 0},
    "a hundredth": {"hundredth": 0},
}


class Clusters:
    """Embeds the text `7` as row 7. A vector is as far from its centre as that is from zero."""

    model = "clusters"

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        centres = rng.standard_normal((CLUSTERS, WIDTH), np.float32)
        self.rows = rng.standard_normal((SIZE + QUERIES, WIDTH), np.float32)
        self.rows += centres[rng.integers(CLUSTERS, size=len(self.rows))]

    async def invoke(self, texts: Sequence[str]) -> list[list[float]]:
        return [self.rows[int(text)].tolist() for text in texts]


def passage(n: int) -> Document:
    return Document(id=str(n), text=str(n), metadata={"tenth": n % 10, "hundredth": n % 100})


def search(index: PostgresIndex, n: int, filter: Mapping[str, object]) -> tuple[float, set[str]]:
    """The milliseconds that a query takes, and the ids that it finds."""
    retriever, options = index.retriever(TOP_K).sync, [RetrieverOptions(filter=filter)]
    started = time.perf_counter()
    found = retriever.invoke(str(SIZE + n), options=options)
    return (time.perf_counter() - started) * 1000, {document.id for document in found}


def main() -> None:
    embedder, passed = Clusters(), True
    with (
        new_database() as dsn,
        PostgresIndex(dsn, embedder) as index,
        PostgresIndex(dsn, embedder, exact=True) as exact,
    ):
        started = time.perf_counter()
        exact.sync.add(map(passage, range(SIZE)))
        stored = time.perf_counter()
        index.sync.add([])
        print(f"stored in {stored - started:.0f} s, HNSW in {time.perf_counter() - stored:.0f} s")
        with psycopg.connect(dsn, autocommit=True) as db:
            db.execute("VACUUM ANALYZE")  # or the server would do so during the measurement
        print(f"{'filter keeps':14}{'ms':>8}{'exact, ms':>11}{'ratio':>8}{'recall@10':>11}")
        for name, filter in FILTERS.items():
            # Taking turns, the two meet the same load.
            pairs = [(search(index, n, filter), search(exact, n, filter)) for n in range(QUERIES)]
            quick, slow = (median(ms for ms, _ in side) for side in zip(*pairs, strict=True))
            recall = mean(len(found & best) / TOP_K for (_, found), (_, best) in pairs)
            print(f"{name:14}{quick:8.1f}{slow:11.1f}{quick / slow:8.2f}{recall:11.3f}")
            passed &= recall >= MIN_RECALL and (bool(filter) or quick / slow <= MAX_RATIO)
    print(f"load average {os.getloadavg()[0]:.1f}")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
