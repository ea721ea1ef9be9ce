"""Evaluate a graph on cases, and compare two evaluations.

`cases` reads the cases, `evaluation` runs them, and `scoring` calls the scorers. The ready scorers
are in `answers`, `rankings`, `routes` and `judging`. `report` holds the results, and `comparison`
sets two reports side by side.
"""

from .answers import contains, equals
from .cases import Case, load_cases
from .comparison import Change, Comparison, compare
from .evaluation import evaluate
from .judging import judge
from .rankings import ndcg, recall
from .report import Report, Result
from .routes import called, visited

__all__ = [
    "Case",
    "Change",
    "Comparison",
    "Report",
    "Result",
    "called",
    "compare",
    "contains",
    "equals",
    "evaluate",
    "judge",
    "load_cases",
    "ndcg",
    "recall",
    "visited",
]
