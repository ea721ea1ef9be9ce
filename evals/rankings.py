"""Scorers of a search, whose output is documents or their ids, with the best first."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from ..components import Document
from ..compose.internal import check_count


def ndcg(k: int) -> Callable[[Any, Any], float]:
    """Make a scorer of the order of the first `k` results: 1 for the best order, 0 for no hit.

    The case expects a list of the relevant ids, or a dict from each id to its grade, which is its
    gain. A repeated result takes up a place, and gains nothing.
    """
    k = check_count("k", k, 1)

    def score(output: Any, expected: Any) -> float:
        grades = _grades(expected)
        best = sorted(grades.values(), reverse=True)[:k]
        return _discounted(_gains(output, grades, k)) / _discounted(best)

    return score


def recall(k: int) -> Callable[[Any, Any], float]:
    """Make a scorer of the share of the relevant ids that are among the first `k` results.

    The case expects what it does for `ndcg`. Every grade above zero counts alike.
    """
    k = check_count("k", k, 1)

    def score(output: Any, expected: Any) -> float:
        grades = _grades(expected)
        return sum(gain > 0 for gain in _gains(output, grades, k)) / len(grades)

    return score


def _discounted(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _gains(output: object, grades: dict[str, float], k: int) -> list[float]:
    if isinstance(output, str | bytes) or not isinstance(output, Sequence):
        raise TypeError(f"the output is {output!r:.60}; a ranking is a list of documents or ids")
    unseen = dict(grades)
    return [unseen.pop(_id_of(result), 0.0) for result in output[:k]]


def _grades(expected: object) -> dict[str, float]:
    """The grade of each relevant id."""
    pairs: list[tuple[object, Any]]
    if isinstance(expected, Mapping):
        pairs = list(expected.items())
    elif isinstance(expected, list | tuple | set | frozenset):
        pairs = [(item, 1) for item in expected]
    else:  # A text may be one id or several, so it is not guessed at.
        raise TypeError(
            f'the case expects {expected!r:.60}; give a list of ids, such as ["a", "b"], or their '
            'grades, such as {"a": 2, "b": 1}'
        )
    for item, grade in pairs:
        if not isinstance(grade, Real) or not math.isfinite(grade):
            raise ValueError(f"the grade of {item!r:.60} is {grade!r:.60}; give a finite number")
    grades = {_id_of(item): float(grade) for item, grade in pairs if grade > 0}
    if not grades:
        raise ValueError("the case expects no relevant id, so it has no score; give it one")
    return grades


def _id_of(item: object) -> str:
    if isinstance(item, Document):
        return item.id
    if not isinstance(item, str | Integral):
        raise TypeError(f"{item!r:.60} is not a Document or an id; give a text or a whole number")
    return str(item)  # A file of cases may hold the id "7" as a number.
