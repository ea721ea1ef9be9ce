"""What an `add` may replace and remove: a document's earlier version, but never another one."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..documents import Document
from ..errors import SearchError
from .filters import Condition, OneOf, facts, passes
from .scopes import Scope, given_id
from .spellings import among, loaded_source, owner, real
from .stores import Passing, Stored

# Documents that differ under one of these keys are different documents, whatever their ids.
_ORIGIN = ("source", "tenant")


def distinct(documents: Iterable[Document]) -> list[Document]:
    """Drop exact repeats, and refuse two different documents that have one id."""
    by_id: dict[str, Document] = {}
    for new in documents:
        old = by_id.setdefault(new.id, new)
        if (old.text, old.metadata) != (new.text, new.metadata):
            one, other = (f"{each.text!r:.60} with {each.metadata!r:.200}" for each in (old, new))
            raise SearchError(
                f"nothing was added: two documents have the id {new.id!r}, {one} and {other}. "
                "Give each an id of its own"
            )
    return list(by_id.values())


def check_replaces(new: Document, old: Stored, prune: list[Condition] | None) -> None:
    """Raise `SearchError` unless `new` may take the place of `old`, from which it differs."""
    held = json.loads(old.metadata)
    if prune is not None and passes(held, prune):
        return  # the caller asked for it to go in any case
    scope = [condition.key for condition in prune or []]
    keys = [*scope, *(key for key in _ORIGIN if key in held and key in new.metadata)]
    source = loaded_source(new)
    if source and isinstance(held.get("source"), str) and real(held["source"]) == real(source):
        keys = [key for key in keys if key != "source"]
    before, after = ({key: about.get(key) for key in keys} for about in (held, new.metadata))
    differing = [key for key, _ in set(facts(before)) ^ set(facts(after))]
    if unclear := sorted(differing) + [key for key in scope if key not in held]:
        raise SearchError(
            f"nothing was added: the document {given_id(new.id)!r} with "
            f"{_origin(new.metadata, keys)} would replace the stored {given_id(old.id)!r} with "
            f"{_origin(held, keys)}. To keep both, give each "
            f"an id of its own, such as one that starts with its {unclear[0]}. To replace the "
            "stored one, delete it first"
        )


def _origin(metadata: Mapping[str, Any], keys: list[str]) -> str:
    return " and ".join(
        f"{key}={metadata[key]!r}" if key in metadata else f"no {key}"
        for key in dict.fromkeys(keys)
    )


def owner_keys(prune: list[Condition] | None) -> list[str]:
    """The keys that say whose a document is."""
    named = [each.key for each in prune or [] if isinstance(each, OneOf) and each.key != "source"]
    return ["tenant", *named]


@dataclass(frozen=True)
class Change:
    """One `add` within a scope, as far as it decides which stored passages go."""

    scope: Scope
    documents: list[Document]  # with their stored ids
    prune: list[Condition] | None  # with the scope's conditions
    unread: set[str]  # the files and folders that the documents' loads could not read
    spellings: list[Condition]  # met by the passages of the loaded files, however spelled
    doubles: set[str]  # further stored ids that the scope shows as one of the documents'

    def outdated(self, passing: Passing) -> list[Stored]:
        stale = [*self._pruned(passing), *self._respelled(passing), *self._cut_off(passing)]
        if self.doubles:
            stale += [old for old in passing(self.scope.conditions) if old.id in self.doubles]
        kept = {document.id for document in self.documents}
        return sorted({old for old in stale if old.id not in kept})

    def _pruned(self, passing: Passing) -> list[Stored]:
        stale = [] if self.prune is None else passing(self.prune)
        if not self.unread:
            return stale
        sources = {
            old.id: source
            for old in stale
            if isinstance(source := json.loads(old.metadata).get("source"), str)
        }
        spared = among(set(sources.values()), self.unread)
        return [old for old in stale if sources.get(old.id) not in spared]

    def _respelled(self, passing: Passing) -> Iterator[Stored]:
        """The passages of the loaded files that their owner stored under another path."""
        keys = owner_keys(self.prune)
        loaded = {
            (source, owner(document.metadata, keys))
            for document in self.documents
            if (source := loaded_source(document))
        }
        files = {(real(source), whose) for source, whose in loaded}
        for old in passing([*self.scope.conditions, *self.spellings]) if loaded else []:
            held = json.loads(old.metadata)
            source, whose = held["source"], owner(held, keys)
            if not isinstance(source, str) or self.scope.is_narrower(old.id):
                continue
            if (source, whose) not in loaded and (real(source), whose) in files:
                yield old

    def _cut_off(self, passing: Passing) -> Iterator[Stored]:
        """Where a `Splitter` ended a document, the passages that a longer version left."""
        ends: dict[str, tuple[int, Document]] = {}
        for passage in self.documents:
            parent, _, place = self.scope.shown(passage.id).rpartition("#")
            about = passage.metadata
            if about.get("last") is True and about.get("parent") == parent and place.isdecimal():
                ends[parent] = int(place), passage
        siblings = [*self.scope.conditions, OneOf("parent", [*map(json.dumps, ends)])]
        for old in passing(siblings) if ends else []:
            parent, _, place = self.scope.shown(old.id).rpartition("#")
            if parent in ends and place.isdecimal() and int(place) > ends[parent][0]:
                check_replaces(ends[parent][1], old, self.prune)
                yield old
