"""Merging rankings whose scores do not compare."""

from collections.abc import Mapping, Sequence

from .documents import Document

# The constant of Cormack, Clarke and Büttcher (2009). It keeps one first place from deciding.
_DAMPING = 60


def fuse_ranks(
    rankings: Mapping[str, Sequence[Document]] | Sequence[Sequence[Document]],
) -> list[Document]:
    """A node from several rankings to one that has each id once, best first.

    A document scores 1 / (60 + its place) in each ranking. Ties go to the earlier ranking.
    """
    documents: dict[str, Document] = {}
    scores: dict[str, float] = {}
    for ranking in rankings.values() if isinstance(rankings, Mapping) else rankings:
        for document in ranking:
            documents.setdefault(document.id, document)
        for place, id in enumerate(dict.fromkeys(document.id for document in ranking), 1):
            scores[id] = scores.get(id, 0) + 1 / (_DAMPING + place)
    best = sorted(scores, key=lambda id: -scores[id])
    return [documents[id].model_copy(update={"score": scores[id]}) for id in best]
