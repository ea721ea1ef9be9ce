"""How a hybrid index grows: query time and memory at 5,000 and 50,000 passages.

    python benchmarks/index_scaling.py [--postgres]

The passages are synthetic, and so is the embedder: it gives random vectors of MiniLM's width,
so a real model's own time and memory come on top. The exit status is 1 if time or memory grows
faster than the index, beyond a margin for noise. It needs Linux, for the resident memory.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from edgewise.components import Document, PostgresIndex, RetrieverOptions, SqliteIndex
from scifact import new_database

SIZES = (5_000, 50_000)
WIDTH, VOCABULARY, TENANTS, QUERIES = 384, 30_000, 10, 40
MARGIN = 1.25


class RandomEmbedder:
    model = "random"

    async def invoke(self, texts: Sequence[str]) -> list[list[float]]:
        seeds = [zlib.crc32(text.encode()) for text in texts]
        return [np.random.default_rng(seed).standard_normal(WIDTH).tolist() for seed in seeds]


def texts(count: int, words: int) -> list[str]:
    """Words as uneven as those of prose: by Zipf's law, without its 50 commonest."""
    weights = 1 / np.arange(50, 50 + VOCABULARY)
    rng = np.random.default_rng(words)
    rows = rng.choice(VOCABULARY, (count, words), p=weights / weights.sum())
    return [" ".join(f"w{word}" for word in row.tolist()) for row in rows]


def open_index(place: Path | str) -> SqliteIndex | PostgresIndex:
    """In the file at a `Path`, or the database at a DSN. Either compares every vector."""
    if isinstance(place, Path):
        return SqliteIndex(place, RandomEmbedder())
    return PostgresIndex(place, RandomEmbedder(), exact=True)


def stored_mb(place: Path | str) -> float:
    if isinstance(place, Path):
        return place.stat().st_size / 1e6
    import psycopg

    with psycopg.connect(place) as db:
        select = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return float(db.execute(select).fetchall()[0][0]) / 1e6


def build(place: Path | str, size: int) -> None:
    with open_index(place) as index:
        index.sync.add(
            Document(id=str(number), text=text, metadata={"tenant": number % TENANTS})
            for number, text in enumerate(texts(size, 100))
        )


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def measure(place: Path | str) -> dict[str, float]:
    first, *queries = texts(1 + QUERIES, 8)
    with SqliteIndex(embedder=RandomEmbedder()) as empty:  # loads what any search needs
        empty.retriever().sync.invoke(first)
    disk, before = stored_mb(place), resident_mb()
    with open_index(place) as index:
        search = index.retriever(top_k=10).sync

        def milliseconds(query: str, *options: RetrieverOptions) -> float:
            started = time.perf_counter()
            search.invoke(query, options=options)
            return (time.perf_counter() - started) * 1000

        tenant = RetrieverOptions(filter={"tenant": 0})
        return {
            "first query, ms": milliseconds(first),
            "query, ms": median(milliseconds(query) for query in queries),
            "filtered query, ms": median(milliseconds(query, tenant) for query in queries),
            "memory, MB": resident_mb() - before,
            "disk, MB": disk,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure how an index grows.")
    parser.add_argument("--postgres", action="store_true", help="measure PostgresIndex")
    postgres = parser.parse_args().postgres
    # A new process for each job, so that none finds memory that another has freed.
    processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers, processes:
        places = [
            servers.enter_context(new_database()) if postgres else Path(folder, f"{size}.db")
            for size in SIZES
        ]
        processes.starmap(build, zip(places, SIZES, strict=True))
        small, large = (processes.apply(measure, [place]) for place in places)
    growth = {name: large[name] / small[name] for name in small}
    print(f"{'passages':20}{SIZES[0]:10,}{SIZES[1]:10,}{SIZES[1] / SIZES[0]:9.1f}x")
    for name in small:
        print(f"{name:20}{small[name]:10.1f}{large[name]:10.1f}{growth[name]:9.1f}x")
    # The first query is timed only once, which is too noisy to judge.
    del growth["first query, ms"]
    sys.exit(max(growth.values()) > MARGIN * SIZES[1] / SIZES[0])


if __name__ == "__main__":
    main()
