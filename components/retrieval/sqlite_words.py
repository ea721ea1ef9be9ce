"""Word search in SQLite: FTS5's index and BM25, with our terms."""

import json
import sqlite3
from collections.abc import Iterable, Sequence

from .literals import Literals, read_suspects
from .stores import Ranking
from .terms import Language, index_terms

# This tokenizer cuts our terms at the spaces between them, and changes nothing in them.
SCHEMA: tuple[str, ...] = ("CREATE VIRTUAL TABLE words USING fts5(terms, tokenize = ascii)",)

# FTS5 spends time on every term for every hit, so terms that no passage has are dropped first.
_KNOWN = """
    SELECT value FROM json_each(?)
    WHERE EXISTS (SELECT 1 FROM words WHERE words MATCH '"' || value || '"')"""
_SUSPECTS = "SELECT rowid FROM words WHERE words MATCH ? AND {passes}"
_BM25 = """
    SELECT rowid, -bm25(words) AS score FROM words WHERE words MATCH ? AND {passes}
    ORDER BY rowid IN (SELECT value FROM json_each(?)) DESC, score DESC, rowid LIMIT ?"""
_TEXTS = """
    SELECT number, text, metadata FROM passages WHERE number IN (SELECT value FROM json_each(?))"""


def put(db: sqlite3.Connection, language: Language, number: int, text: str) -> None:
    """Store the terms of the passage with this number."""
    terms = " ".join(index_terms(language, text))
    db.execute("INSERT INTO words (rowid, terms) VALUES (?, ?)", (number, terms))


def ranked(
    db: sqlite3.Connection,
    language: Language,
    query: str,
    count: int,
    passes: str,
    values: Sequence[object],
) -> Ranking:
    """The best `count` passages among those that meet `passes`, which is SQL with `values`."""
    literals = Literals(language, query)
    known = db.execute(_KNOWN, [json.dumps(literals.terms, ensure_ascii=False)]).fetchall()
    if not known:
        return []
    suspects = []
    if literals.groups:
        rows = db.execute(_SUSPECTS.format(passes=passes), [_any_of(literals.groups), *values])
        suspects = [number for (number,) in rows]
    ranking = db.execute(
        _BM25.format(passes=passes),
        [_any_of(known), *values, json.dumps(suspects), count + len(suspects)],
    ).fetchall()
    texts = read_suspects(
        ranking, suspects, lambda numbers: db.execute(_TEXTS, [json.dumps(numbers)]).fetchall()
    )
    return literals.lift(ranking, texts, count)


def _any_of(groups: Iterable[Sequence[str]]) -> str:
    """An FTS5 query for all the terms of any group. In quotes, no term is an operator."""
    return " OR ".join(" AND ".join(f'"{term}"' for term in group) for group in groups)
