"""The part of an index that a view reaches, and how its ids are kept apart from others'.

A scope stores the id `faq.md` as `scope{"tenant":"acme"}/faq.md`. A view leaves its own tags out
of the ids that it shows, so those of a narrower scope stay distinct, and can be given back to it.
"""

import json
import math
from collections.abc import Mapping
from itertools import combinations

from ..documents import Document
from ..errors import SearchError
from .filters import Condition, OneOf, canonical, facts_under

_MARK = "scope"
# An id is looked up under every subset of the tags.
_MAX_TAGS = 8


class Scope:
    """The documents that have all of `tags`, whose values are JSON. No tags is the whole index."""

    def __init__(self, tags: Mapping[str, str]) -> None:
        self.tags = tags
        self.conditions: list[Condition] = [OneOf(key, [value]) for key, value in tags.items()]
        self._subsets = [
            dict(subset)
            for size in range(len(tags), -1, -1)
            for subset in combinations(tags.items(), size)
        ]

    def narrowed(self, tags: Mapping[str, object]) -> "Scope":
        if not tags:
            raise ValueError('scope needs a key and its value, as in scope(tenant="acme")')
        joined = dict(self.tags)
        for key, value in tags.items():
            if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
                raise ValueError(
                    f"the scope's {key} is {value!r}, so it would be shared by all who have no "
                    f"{key}: give a value"
                )
            if not isinstance(value, str | int | float):
                raise TypeError(f"the scope's {key} is {value!r}: give one str, number or bool")
            if joined.setdefault(key, canonical(value)) != canonical(value):
                raise ValueError(
                    f"this scope has {key}={joined[key]}, and a scope within it cannot have "
                    f"{key}={canonical(value)}: call scope on the index itself"
                )
        if len(joined) > _MAX_TAGS:
            raise ValueError(f"a scope has at most {_MAX_TAGS} keys, and this has {len(joined)}")
        return Scope(joined)

    def tagged(self, document: Document) -> Document:
        """The document with the scope's tags. Raises `SearchError` if it claims another scope."""
        for key, value in self.tags.items():
            if key in document.metadata and facts_under(document.metadata, key) != [value]:
                raise SearchError(
                    f"nothing was added: the document {document.id!r} has "
                    f"{key}={document.metadata[key]!r}, and this scope has "
                    f"{key}={json.loads(value)!r}. Leave {key} out of its metadata, or add it to "
                    "its own scope"
                )
        for key, value in self._narrower(document.id).items():
            if facts_under(document.metadata, key) != [value]:
                raise SearchError(
                    f"nothing was added: the id {document.id!r} belongs to a scope, and the "
                    f"document lacks that scope's {key}. Give it another id, or add it to the scope"
                )
        tags = {key: json.loads(value) for key, value in self.tags.items()}
        return document.model_copy(update={"metadata": document.metadata | tags})

    def places(self, id: str) -> list[str]:
        """The stored ids that this scope shows as `id`. It puts a new document at the first.

        There are several, because the index or a wider scope may have stored a document that has
        this scope's tags.
        """
        if narrower := self._narrower(id):
            return [_join(tags | narrower, given_id(id)) for tags in self._subsets]
        # An id that only looks like a stored one is never looked up bare.
        return [_join(tags, id) for tags in self._subsets if tags or given_id(id) == id]

    def shown(self, stored_id: str) -> str:
        tags, id = _split(stored_id)
        return _join({key: tags[key] for key in tags if key not in self.tags}, id)

    def is_narrower(self, stored_id: str) -> bool:
        """Whether a scope with a further key stored this id."""
        return not _split(stored_id)[0].keys() <= self.tags.keys()

    def _narrower(self, id: str) -> dict[str, str]:
        tags, _ = _split(id)
        return tags if tags.keys().isdisjoint(self.tags) else {}


def given_id(stored_id: str) -> str:
    """The id that a document had when it was added."""
    return _split(stored_id)[1]


def _join(tags: Mapping[str, str], id: str) -> str:
    pairs = ",".join(f"{json.dumps(key)}:{tags[key]}" for key in sorted(tags))
    return f"{_MARK}{{{pairs}}}/{id}" if tags else id


def _split(stored_id: str) -> tuple[dict[str, str], str]:
    """Undo `_join`. An id that it cannot have made has no tags."""
    if not stored_id.startswith(_MARK + "{"):
        return {}, stored_id
    try:
        values, end = json.JSONDecoder().raw_decode(stored_id, len(_MARK))
        tags = {key: canonical(value) for key, value in values.items()}
    except (ValueError, RecursionError):
        return {}, stored_id
    id = stored_id[end + 1 :]
    return (tags, id) if _join(tags, id) == stored_id else ({}, stored_id)
