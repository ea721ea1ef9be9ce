"""What the durable workloads share: texts that do not repeat, and databases that are new."""

import os
import random
import sqlite3
from pathlib import Path

# LangGraph would send traces if the caller's environment asked for them.
for prefix in "LANGSMITH", "LANGCHAIN":
    os.environ[f"{prefix}_TRACING"] = os.environ[f"{prefix}_TRACING_V2"] = "false"


def kilobyte(number: int) -> str:
    """No two are alike, as edgewise stores a repeated text only once."""
    return random.Random(number).randbytes(512).hex()


def connect(path: Path) -> sqlite3.Connection:
    """A connection as durable as `SqliteCheckpointer`'s: each commit is synced to the disk."""
    db = sqlite3.connect(path, check_same_thread=False)
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("PRAGMA synchronous = FULL")
    return db
