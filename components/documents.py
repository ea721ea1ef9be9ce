"""The unit of retrieval."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field


def _digest(fields: dict[str, Any]) -> str:
    # The metadata counts, so that two tenants' copies of one text do not replace each other.
    content = [fields.get("text"), sorted(fields.get("metadata", {}).items())]
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()[:32]


class Document(BaseModel):
    """A text, or a passage of one.

    An `id` that is left out is a digest of the text and metadata. A retriever sets `score`:
    higher is better, and scores compare only within one result.
    """

    # The note of a load is in a slot, because a private attribute would be compared and stored.
    __slots__ = ("__weakref__", "_unread")

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: str
    metadata: dict[str, Any] = Field(default_factory=dict)
    id: str = Field(default_factory=_digest)
    score: float | None = None

    def __copy__(self) -> Self:
        copy = super().__copy__()
        inherit_load(copy, self)
        return copy

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        copy = super().__deepcopy__(memo)
        inherit_load(copy, self)
        return copy


def note_load(documents: Iterable[Document], unread: frozenset[str] | None) -> None:
    """Note that one call loaded `documents`, and could not read the sources `unread`."""
    for document in documents:
        object.__setattr__(document, "_unread", unread)


def inherit_load(passage: Document, document: Document) -> None:
    """Give `passage` the note of the load that `document` came from."""
    if was_loaded(document):
        note_load([passage], _unread(document))


def was_loaded(document: Document) -> bool:
    """Whether `load_documents` gave this document, or the one that it is a passage of."""
    return _unread(document) is not None


def skipped_sources(documents: Iterable[Document]) -> set[str]:
    """The files and folders that the loads of `documents` left out because they were unreadable."""
    loads = {_unread(document) for document in documents}
    return {source for unread in loads for source in unread or ()}


def _unread(document: Document) -> frozenset[str] | None:
    return getattr(document, "_unread", None)


def headings_of(document: Document) -> list[str]:
    """The headings above a passage, outermost first."""
    headings = document.metadata.get("headings")
    return [h for h in headings if isinstance(h, str)] if isinstance(headings, list) else []


def set_aside(metadata: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """A copy of `metadata` in which `keys` are free: their values move to `record_<key>`."""
    moved = dict(metadata)
    for key in keys:
        if key in moved:
            name = f"record_{key}"
            while name in moved:
                name = f"record_{name}"
            moved[name] = moved.pop(key)
    return moved
