"""A store as one scope sees it: the user's ids and paths in, and the same out."""

import json
from collections.abc import Collection, Mapping

from ..documents import Document, skipped_sources
from .filters import Condition, NoneOf, OneOf, canonical
from .replacing import Change, distinct, owner_keys
from .scopes import Scope
from .spellings import FILE_KEY, file_note, loaded_source, real, spelled_once, spellings
from .stores import Store, stored_metadata


class View:
    """Calls block, as the store's do, and each may be tried again."""

    def __init__(self, store: Store, scope: Scope) -> None:
        self._store, self.scope = store, scope

    def plan(self, documents: list[Document], prune: list[Condition] | None) -> Change:
        """Check and tag the documents of an `add`, and find where each is to be stored."""
        tagged = [self.scope.tagged(document) for document in documents]
        given = distinct(spelled_once(tagged, owner_keys(prune)))
        doubles: set[str] = set()
        if self.scope.tags:
            given, doubles = self._placed(given)
        sources = {source for source in map(loaded_source, tagged) if source}
        return Change(
            scope=self.scope,
            documents=given,
            prune=None if prune is None else self._within(prune),
            unread=skipped_sources(documents),
            spellings=[OneOf("source", self._spellings(sources))],
            doubles=doubles,
        )

    def _placed(self, documents: list[Document]) -> tuple[list[Document], set[str]]:
        """The documents under their stored ids, and the ids of further copies in the scope."""
        places = {document.id: self.scope.places(document.id) for document in documents}
        every = [place for each in places.values() for place in each]
        held = {old.id for old in self._store.read(every, self.scope.conditions, None)}
        placed: list[Document] = []
        for document in documents:
            stored_metadata(document)  # so that a refusal names the id that the user gave
            options = places[document.id]
            place = next((place for place in options if place in held), options[0])
            placed.append(document.model_copy(update={"id": place}))
        return placed, held - {document.id for document in placed}

    def add(self, change: Change, vectors: Mapping[str, bytes]) -> tuple[int, list[str]]:
        # These prune nothing, but `check_replaces` compares their keys. So another scope's
        # document is safe even if it took one of the ids after the plan was made.
        guard: list[Condition] = [OneOf(key, []) for key in self.scope.tags]
        prune = (guard or None) if change.prune is None else change.prune
        changed, removed = self._store.add(change.documents, vectors, prune, change.outdated)
        return changed, [self.scope.shown(id) for id in removed if id not in change.doubles]

    def delete(self, ids: list[str] | None, wanted: list[Condition]) -> int:
        return self._store.delete(None if ids is None else self._places(ids), self._within(wanted))

    def get(self, ids: list[str]) -> list[Document]:
        stored = self._store.read(self._places(ids), self.scope.conditions, None)
        found = {document.id: document for document in map(self.shown, stored)}
        return [found[id] for id in dict.fromkeys(ids) if id in found]

    def read(self, wanted: list[Condition], limit: int | None) -> list[Document]:
        return [self.shown(each) for each in self._store.read(None, self._within(wanted), limit)]

    def count(self, wanted: list[Condition]) -> int:
        return self._store.count(self._within(wanted))

    def shown(self, stored: Document) -> Document:
        metadata = {key: value for key, value in stored.metadata.items() if key != FILE_KEY}
        return stored.model_copy(update={"id": self.scope.shown(stored.id), "metadata": metadata})

    def _places(self, ids: list[str]) -> list[str]:
        return [place for id in dict.fromkeys(ids) for place in self.scope.places(id)]

    def _within(self, wanted: list[Condition]) -> list[Condition]:
        """The conditions for the store: the scope's, and these with every spelling of a source."""
        within = list(self.scope.conditions)
        for condition in wanted:
            if condition.key == "source" and isinstance(condition, OneOf | NoneOf):
                paths = [
                    each for each in map(json.loads, condition.values) if isinstance(each, str)
                ]
                condition = condition._replace(values=[*condition.values, *self._spellings(paths)])
            within.append(condition)
        return within

    def _spellings(self, sources: Collection[str]) -> list[str]:
        """Each path, as JSON, under which the files that `sources` name may be stored."""
        found = {spelling for source in sources for spelling in spellings(source)}
        files = {real(source) for source in sources if source}
        noted = [*self.scope.conditions, OneOf(FILE_KEY, [canonical(file_note(f)) for f in files])]
        linked = self._store.read(None, noted, None) if files else []
        paths = {str(document.metadata.get("source")) for document in linked}
        # A link may have been pointed elsewhere since.
        found.update(path for path in paths if real(path) in files)
        return [canonical(spelling) for spelling in found]
