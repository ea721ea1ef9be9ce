"""One served call of a graph, from the moment that it has a slot to the way that it ended."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import anyio

from ..compose import Interrupted, Resume, RunError
from .answers import check_answers, has_answers
from .errors import Refusal, known_refusal, log, refusal_for, run_failed
from .events import Ending, Finished, Paused
from .graphs import ServedGraph
from .inputs import bad_input
from .kept import ThreadKey
from .owners import Owner, new_thread_id

_BAD_UPDATE = "STATE_MISMATCH", "TYPE_MISMATCH", "UNKNOWN_FIELD"
_FROM_OUTSIDE = "RUN_STOPPED", "CHECKPOINT_FAILED", "FLEET_UNAVAILABLE"


@dataclass(frozen=True, slots=True)
class Call:
    """What a client asks for. `value` is a parsed input or a `Resume`, and `thread_id` its own id.

    A `Resume` needs a stored graph and a `thread_id`. With `discard`, the thread is kept only if an
    error or a pause names it to the client, who can then resume it. With `unread`, the run streams
    for its hooks alone, so its chunks and its output need no JSON form.
    """

    value: Any
    thread_id: str | None = None
    metadata: Mapping[str, Any] | None = None
    detach: bool = False
    discard: bool = False
    unread: bool = False
    pause_before: Sequence[Sequence[str]] | bool = False


class Execution:
    """Runs a call for one user, and turns what happens into an `Ending` that is safe to show."""

    def __init__(self, graph: ServedGraph, user: str | None, call: Call) -> None:
        if not graph.is_stored:
            _check_unstored(graph, call)
        self.graph, self.user, self.call = graph, user, call
        self.thread_id = call.thread_id
        if self.thread_id is None and (graph.is_stored or call.detach):
            self.thread_id = new_thread_id()
        self.key: ThreadKey | None = None
        self.stored_id: str | None = None
        self.arguments: dict[str, Any] = {}  # of the call of the graph
        if call.pause_before:
            self.arguments["pause_before"] = call.pause_before
        if self.thread_id is not None:
            owner = Owner(graph, user)
            self.key = graph.name, user, self.thread_id
            stored_id = owner.stored_id(self.thread_id)
            if graph.is_stored:
                self.stored_id = self.arguments["thread_id"] = stored_id
                self.arguments["metadata"] = owner.stored_metadata(call.metadata)
        self.has_started = False  # The run owns its thread, and its nodes may have run.
        self.is_shutting_down = False  # If its client is cut off now, that is the server's doing.
        self._scope = anyio.CancelScope()
        self._stopped_by: Refusal | None = None

    def cancel(self, reason: Refusal | None = None) -> None:
        """Cancel the run, which then ends with `reason`."""
        self._stopped_by = self._stopped_by or reason
        self._scope.cancel()

    async def invoke(self) -> Any:
        """Call the graph for its whole output."""
        return await self.graph.app.invoke(self.call.value, **self.arguments)

    async def run(self, work: Callable[[], Awaitable[Any]]) -> Ending:
        """Await `work`, which calls the graph and returns its output."""
        with self._scope:
            try:
                return await self._run(work)
            except anyio.get_cancelled_exc_class():
                # Until a resume has started, its thread may be another run's.
                is_own = self.has_started or self.call.thread_id is None
                if is_own and not self.is_shutting_down:
                    await self._discard()
                raise
        return self._stopped_by or known_refusal("RUN_STOPPED", self.thread_id)

    async def _run(self, work: Callable[[], Awaitable[Any]]) -> Ending:
        try:
            if type(self.call.value) is Resume:
                await self._check_resume(self.call.value)
            output = await work()
        except (anyio.get_cancelled_exc_class(), GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # A node's `sys.exit()` must not end the server.
            ending = await self._ending_for(error)
            if isinstance(ending, Refusal) and ending is not error and self.call.unread:
                ending.__cause__ = error
            return ending
        await self._discard()
        return Finished(output, self.thread_id)

    async def _check_resume(self, resume: Resume) -> None:
        assert self.stored_id
        snapshot = await self.graph.app.threads.get(self.stored_id)
        if snapshot.status != "running":
            check_answers(resume, snapshot.interrupts)
        elif has_answers(resume):  # It may pause in a moment, at a question that was not checked.
            raise known_refusal("THREAD_BUSY", self.thread_id)

    async def _discard(self) -> None:
        if not (self.call.discard and self.stored_id):
            return
        with anyio.CancelScope(shield=True):
            try:
                await self.graph.app.threads.delete(self.stored_id)
            except RunError:  # The run has ended as it has, whatever it leaves behind.
                log.exception("the thread %r could not be deleted", self.stored_id)

    async def _ending_for(self, error: BaseException) -> Ending:
        if isinstance(error, Interrupted) and error.thread_id == self.stored_id:
            assert self.thread_id is not None
            return Paused(error.interrupts, self.thread_id)
        if not self.has_started:
            return self._bad_request(error) or refusal_for(error, self.thread_id)
        # From here on a node may have raised the error, whatever its class and its code.
        if isinstance(error, RunError) and self.stored_id:
            if error.code == "BAD_ANSWER" and await self._is_paused(self.stored_id):
                return self._shown(error, "BAD_ANSWER", "resume")
            if error.code in _FROM_OUTSIDE and not error.path:
                return refusal_for(error, self.thread_id)
        log.error(
            "a run of %r on thread %r failed", self.graph.name, self.stored_id, exc_info=error
        )
        return run_failed(self.thread_id)

    def _bad_request(self, error: BaseException) -> Refusal | None:
        """Return the 422 for a call that the graph refused before any node ran."""
        if not isinstance(error, RunError) or error.path:
            return None
        value = self.call.value
        if error.code == "BAD_ANSWER":
            return self._shown(error, "BAD_ANSWER", "resume")
        if error.code == "BAD_OPTION" and error.args[1].startswith(("metadata", "the metadata")):
            return self._shown(error, "BAD_INPUT", "metadata")
        if isinstance(value, Resume) and value.update and error.code in _BAD_UPDATE:
            return self._shown(error, "BAD_INPUT", "resume.update")
        return None

    def _shown(self, error: RunError, code: str, field: str) -> Refusal:
        return Refusal(422, code, f"{field}: {error.args[1]}", self.thread_id)

    async def _is_paused(self, stored_id: str) -> bool:
        """A refused answer leaves its thread paused, and a node that raises does not."""
        try:
            return (await self.graph.app.threads.get(stored_id)).status == "paused"
        except RunError:
            return False


def _check_unstored(graph: ServedGraph, call: Call) -> None:
    # The id of a detached run only names its kept events, which need no store.
    if call.metadata or (call.thread_id is not None and not call.detach):
        field = "metadata" if call.metadata else "thread_id"
        raise bad_input(f"{field}: graph {graph.name!r} keeps no threads, so leave this field out")
