"""The graph of rag.py, unchanged, on two worker processes. After `make servers`:

    python examples/rag_fleet.py docs "How do I route by type?" "What can be stored?"

It starts PostgreSQL, Temporal and the workers on loopback, and stops them at the end.
"""

import asyncio
import os
import sys
from contextlib import ExitStack
from pathlib import Path

from temporalio.client import Client

import local_cluster
import rag
from edgewise.components import PostgresIndex
from edgewise.compose import EdgewiseError
from edgewise.compose.checkpoint import PostgresCheckpointer
from edgewise.fleet import remote

if dsn := os.environ.get("EDGEWISE_POSTGRES"):  # what `edgewise worker rag_fleet.py:graph` serves
    graph = rag.build(PostgresIndex(dsn), model=None)


async def ask(address: str, dsn: str, index: PostgresIndex, questions: list[str]) -> None:
    with PostgresCheckpointer(dsn) as store:
        app = rag.build(index, model=None).compile(checkpointer=store)
        answers = await remote(await Client.connect(address), app).batch(questions)
    for question, answer in zip(questions, answers, strict=True):
        sources = [str(doc.metadata["source"]) for doc in answer.get("sources", [])]
        text = answer.get("text") or "No passage matches the question."
        print(f"{question}\n\n{text}\n\nSources: {', '.join(sources) or 'none'}\n")


def main(folder: str, questions: list[str]) -> None:
    with ExitStack() as stack:
        dsn = stack.enter_context(local_cluster.Postgres()).new_database()
        address = stack.enter_context(local_cluster.temporal())
        command = [sys.executable, "-m", "edgewise.cli", "worker", f"{Path(__file__)}:graph"]
        settings = {**os.environ, "EDGEWISE_POSTGRES": dsn, "TEMPORAL_ADDRESS": address}
        for _ in range(2):
            stack.enter_context(local_cluster.running(command, env=settings))
        index = stack.enter_context(PostgresIndex(dsn))
        rag.fill(index, folder)
        asyncio.run(ask(address, dsn, index, questions))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit("usage: rag_fleet.py FOLDER QUESTION...")
    if not (local_cluster.INSTALLED / "temporal/installed").exists():
        sys.exit("error: PostgreSQL and Temporal are not installed; run `make servers`")
    try:
        main(sys.argv[1], sys.argv[2:])
    except (EdgewiseError, OSError) as error:
        sys.exit(f"error: {error}")
