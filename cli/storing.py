"""Where the command keeps a run.

Nothing shows beforehand whether a run will pause. So one that nobody asked to store is recorded in
memory, and its record is written to disk only if it stops before its end.
"""

from typing import Any

from ..components import ToolCall
from ..compose import RunError, Runnable, Snapshot, internal
from ..compose.checkpoint import Checkpointer

_TYPES = [ToolCall]  # the payload of an approval, even if no node declares it


def with_store(graph: object, store: Checkpointer) -> Runnable[Any, Any]:
    """The graph, compiled with a checkpointer that the command chose."""
    return internal.with_store(graph, store, _TYPES)


def in_memory(graph: object) -> Runnable[Any, Any]:
    """The graph, compiled so that `keep_recording` can move a run that stops to disk."""
    return internal.record_in_memory(graph, _TYPES)


def find_thread(app: Runnable[Any, Any], thread_id: str | None) -> Snapshot | None:
    """The thread as it is now, or `None` if the store has none with this id."""
    try:
        return app.sync.threads.get(thread_id) if thread_id else None
    except RunError as error:
        if error.code != "UNKNOWN_THREAD":
            raise
        return None
