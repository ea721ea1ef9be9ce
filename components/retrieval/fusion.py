"""Merging rankings whose scores do not compare."""

from collections.abc import Mapping, Sequence

from ...compose.internal import copy_data
from ..documents import Document
from .literals import Literals
from .stores import searched_text
from .terms import Language

# The constant of Cormack, Clarke and Büttcher (2009). It keeps one first place from deciding.
_DAMPING = 60


def fuse_ranks(
    rankings: Mapping[str, Sequence[Document]] | Sequence[Sequence[Document]],
) -> list[Document]:
    """A node from several rankings to one that has each document once, best first.

    Documents are the same if their ids and texts are, since two indexes may use one id. A
    document scores 1 / (60 + its place) in each ranking. Ties go to the earlier ranking.
    """
    documents: dict[tuple[str, str], Document] = {}
    scores: dict[tuple[str, str], float] = {}
    for ranking in rankings.values() if isinstance(rankings, Mapping) else rankings:
        keys = [(document.id, document.text) for document in ranking]
        for key, document in zip(keys, ranking, strict=True):
            documents.setdefault(key, document)
        for place, key in enumerate(dict.fromkeys(keys), 1):
            scores[key] = scores.get(key, 0) + 1 / (_DAMPING + place)
    return [
        documents[key].model_copy(
            update={"score": scores[key], "metadata": copy_data(documents[key].metadata)}
        )
        for key in sorted(scores, key=lambda key: -scores[key])
    ]


def best(
    language: Language, query: str, rankings: Sequence[Sequence[Document]], count: int
) -> list[Document]:
    """A search's result, from its ranking by words and, if it has one, that by meaning.

    Fusion alone would put a passage that is second in both rankings above the only one that holds
    the query's identifier, so the holders are lifted again.
    """
    if len(rankings) == 1:
        return list(rankings[0][:count])
    fused = fuse_ranks(rankings)
    ranking = [(place, document.score or 0.0) for place, document in enumerate(fused)]
    lifted = Literals(language, query).lift(ranking, enumerate(map(searched_text, fused)), count)
    return [fused[place].model_copy(update={"score": score}) for place, score in lifted]
