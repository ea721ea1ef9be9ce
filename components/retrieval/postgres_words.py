"""Word search in PostgreSQL: its `tsvector` and GIN index, with our terms and BM25.

Its own parser depends on the server's locale, does not split Chinese, and stops counting after
16,383 words. Its own ranking weighs a common word as much as a rare one.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ..documents import Document
from ..errors import SearchError
from .literals import Literals, read_suspects
from .stores import Ranking, searched_text
from .terms import Language, index_terms

# A tsvector's limits are 1 MiB in all, and 256 positions for a word.
_MAX_BYTES, _MAX_COUNT = 2**20 - 1, 255
# GIN takes time by the square of a tsquery's length, so a long one is sent in parts.
_MAX_GROUPS = 64

_SUSPECTS = """
    SELECT number FROM {passages} WHERE words @@ ANY(%(any_group)s::tsquery[]) AND {passes}"""
# Lucene's BM25, with k1 = 1.2 and b = 0.75. Marking the query's words and keeping the marked
# spares unpacking all others. A word's rarity is counted before the filter, as SQLite does.
_BM25 = """
    SELECT number, sum(
        ln(1 + (%(passages)s - holders + 0.5::float8) / (holders + 0.5::float8))
        * uses * 2.2 / (uses + 0.3 + 0.9::float8 * length / %(usual_length)s)) AS score
    FROM (
        SELECT number, length, cardinality(positions)::float8 AS uses,
            count(*) OVER (PARTITION BY lexeme COLLATE "C") AS holders
        FROM {passages}, unnest(ts_filter(setweight(words, 'A', %(terms)s::text[]), '{{a}}'))
        WHERE words @@ ANY(%(any_term)s::tsquery[])) AS hits
    WHERE {passes} GROUP BY number
    ORDER BY number IN (SELECT unnest(%(suspects)s::bigint[])) DESC, score DESC, number
    LIMIT %(count)s"""
_TEXTS = "SELECT number, text, metadata FROM {passages} WHERE number = ANY(%(numbers)s::bigint[])"


def words_of(language: Language, document: Document) -> tuple[int, str]:
    """A document's number of terms, and its tsvector. Refuses one that might not fit.

    A term that occurs n times gets the positions 1 to n, since only their number is read.
    """
    counts = Counter(index_terms(language, searched_text(document)))
    uses = {term: min(n, _MAX_COUNT) for term, n in counts.items()}
    if sum(len(term.encode()) + 3 + 2 * n for term, n in uses.items()) > _MAX_BYTES:
        raise SearchError(
            f"nothing was added: document {document.id!r} has {len(counts):,} different words, "
            "more than PostgreSQL can index in one text; cut it into passages with a Splitter"
        )
    entries = (f"'{term}':{','.join(map(str, range(1, n + 1)))}" for term, n in uses.items())
    return counts.total(), " ".join(entries)


def ranked(
    ask: Callable[..., Sequence[Any]],
    language: Language,
    query: str,
    count: int,
    passages: int,
    length: int,
) -> Ranking:
    """The best `count` passages that pass the filter, of `passages` with `length` terms in all."""
    literals = Literals(language, query)
    if not (length and literals.terms):
        return []
    suspects = []
    if literals.groups:
        suspects = [number for (number,) in ask(_SUSPECTS, any_group=_any_of(literals.groups))]
    rows = ask(
        _BM25,
        terms=literals.terms,
        any_term=_any_of([[term] for term in literals.terms]),
        suspects=suspects,
        count=count + len(suspects),
        passages=passages,
        usual_length=length / passages,
    )
    ranking = list(rows)
    texts = read_suspects(ranking, suspects, lambda numbers: ask(_TEXTS, numbers=numbers))
    return literals.lift(ranking, texts, count)


def _any_of(groups: Sequence[Sequence[str]]) -> list[str]:
    """Tsqueries, of which one matches a passage that has all the terms of any group."""
    each = [" & ".join(f"'{term}'" for term in group) for group in groups]
    return [" | ".join(each[at : at + _MAX_GROUPS]) for at in range(0, len(each), _MAX_GROUPS)]
