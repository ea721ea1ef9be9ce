"""Whose thread it is: the id and the metadata under which a client's thread is stored.

A stored id is `v1:<graph>:<user>:<id>`. The graph's served name and the user are percent-encoded,
so they hold no colon, and no id that a client picks can name a thread of another owner. The user
is empty without `auth`. Stores keep these ids, so a change to the form needs a new version mark.
"""

import re
import secrets
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from .errors import Refusal
from .graphs import ServedGraph
from .inputs import bad_input

MAX_ID_LENGTH = 200

_VERSION = "v1"
_OWNER_KEY = "edgewise.owner"  # A store cannot search by the start of an id, but can by metadata.
_UNFIT_FOR_PATH = re.compile(r"[/\x00-\x1f\x7f-\x9f\ud800-\udfff]|\A\.\.?\Z")


def new_thread_id() -> str:
    """Make the id of a thread that its client has not named."""
    return secrets.token_hex(12)


class Owner:
    """One user of one served graph, who can name only the threads that are theirs."""

    def __init__(self, graph: ServedGraph, user: str | None) -> None:
        self._prefix = f"{_VERSION}:{_encoded(graph.name)}:{_encoded(user or '')}:"

    def stored_id(self, thread_id: str, field: str = "thread_id") -> str:
        """Return the store's id for a client's. One that no URL could name is a 422 for `field`."""
        if not 0 < len(thread_id) <= MAX_ID_LENGTH:
            problem = f"an id has 1 to {MAX_ID_LENGTH} characters, not {len(thread_id):,}"
            raise bad_input(f"{field}: {problem}")
        if unfit := _UNFIT_FOR_PATH.search(thread_id):
            problem = f"{unfit[0]!a} cannot stand in the path of a URL; choose another id"
            raise bad_input(f"{field}: {problem}")
        return self._prefix + thread_id

    def owns(self, stored_id: str) -> bool:
        """Whether this id of the store is one that `stored_id` gives."""
        return stored_id.startswith(self._prefix)

    def shown_id(self, stored_id: str) -> str:
        """Return the client's id for the store's. That of another owner is a 404."""
        if not self.owns(stored_id):
            raise Refusal(404, "UNKNOWN_THREAD", "there is no such thread")
        return stored_id.removeprefix(self._prefix)

    def stored_metadata(self, metadata: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return a client's metadata with the mark by which a search finds this owner's threads."""
        if metadata and _OWNER_KEY in metadata:
            problem = f"the key {_OWNER_KEY!r} is the server's own; choose another"
            raise bad_input(f"metadata: {problem}")
        return {**(metadata or {}), _OWNER_KEY: self._prefix}

    def shown_metadata(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Return a thread's metadata without that mark."""
        return {key: value for key, value in stored.items() if key != _OWNER_KEY}


def _encoded(name: str) -> str:
    return quote(name, safe="@", errors="surrogatepass")
