"""Recording chunks, and what becomes of the streams that a node has open when it pauses."""

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from ..checkpoint.chunks import Chunks, split
from ..checkpoint.codec import Codec, Json
from ..checkpoint.delta import diff, is_same
from ..checkpoint.fingerprints import fingerprint
from ..errors import RunError
from ..runtime.context import NodeRun
from ..runtime.loops import Loop
from ..runtime.pipe import Pipe


class EncodedChunks:
    """The chunks of a pipe, each encoded as it is written, before a reader can change it."""

    def __init__(self, codec: Codec, pipe: Pipe) -> None:
        self.codec = codec
        self.chunks = Chunks(partial(codec.encode, where="a chunk"))
        self._refused: list[Any] = []
        self._pipe, self._first = pipe, pipe.written
        self._upstream: Chunks | None = None  # has just taken the chunk that comes next
        pipe.tap(self)
        pipe.as_written = self._as_written

    def __call__(self, chunk: Any) -> None:
        if self._refused:
            return
        try:
            if upstream := self._upstream:
                self._upstream = None
                self.chunks.add_after(upstream, chunk)
            else:
                self.chunks.add(chunk)
        except RunError:  # This matters only once the stream has to be stored.
            self._refused.append(chunk)
            return
        # A chunk that is passed straight on gets to the next pipe before anyone can change it.
        if (sink := self._pipe.sink) and self._pipe.forward == sink.put:
            for tap in sink.taps:
                if type(tap) is EncodedChunks:
                    tap._upstream = self.chunks

    def _as_written(self, index: int, chunk: Any) -> Any:
        """Return the pipe's chunk at `index`, or what it was if it has been changed since."""
        if type(chunk) is str or not 0 <= (index := index - self._first) < self.chunks.count:
            return chunk
        tree = self.chunks.tree_at(index)
        is_intact = is_same([tree], self.codec.encode_if_storable(chunk))
        return chunk if is_intact else self.codec.decode(tree)

    def tree(self, where: str) -> Json:
        """Return the stored form of all the chunks. `where` names them in an error."""
        if self._refused:
            self.codec.encode([*[None] * self.chunks.count, *self._refused], where)
        return self.chunks.tree()


@dataclass(slots=True)
class _Open:
    """The stream of an inner call that has not ended."""

    pipe: Pipe
    encoded: EncodedChunks
    loop: Loop


class InnerStreams:
    """The streams of calls made inside nodes, from their start until their result is recorded."""

    def __init__(self) -> None:
        self._open: dict[NodeRun, dict[NodeRun, _Open]] = {}  # by caller, then by call
        self._held: list[_Open] = []

    def add(self, node_run: NodeRun, pipe: Pipe, encoded: EncodedChunks) -> None:
        assert node_run.parent
        self._open.setdefault(node_run.parent, {})[node_run] = _Open(pipe, encoded, Loop())

    def remove(self, node_run: NodeRun) -> None:
        if node_run.parent in self._open:
            self._open[node_run.parent].pop(node_run, None)
            if not self._open[node_run.parent]:
                del self._open[node_run.parent]

    def forget(self, caller: NodeRun) -> None:
        """Drop the streams that a finished node left open."""
        self._open.pop(caller, None)

    def pause(self, interrupted: NodeRun) -> list[tuple[NodeRun, EncodedChunks]]:
        """Let the streams that an interrupted node and its callers are reading run to their end.

        The answer is about what the node has read, so its rerun must read the same. Return the
        streams that the node had already closed, of which only the start can be recorded.
        """
        lineage, left = interrupted.lineage(), []
        for caller in [lineage[0].parent or interrupted, *lineage] if lineage else [interrupted]:
            for node_run, stream in list(self._open.get(caller, {}).items()):
                if node_run in lineage:
                    continue
                self.remove(node_run)
                if stream.pipe.closed or stream.pipe.is_dropped:
                    left.append((node_run, stream.encoded))
                elif stream.loop.is_here():
                    self._hold(stream)
                else:
                    stream.loop.call_soon(self._hold, stream)
        return left

    def _hold(self, stream: _Open) -> None:
        stream.pipe.hold()
        stream.pipe.disable_backpressure()
        self._held.append(stream)

    async def drain(self) -> None:
        while self._held:
            stream = self._held.pop()
            if stream.loop.is_here():
                await stream.pipe.wait_for_end()


class StreamChanged(RunError):
    """A stream that ran again did not begin with the chunks that were recorded of it."""

    def __init__(self, name: str) -> None:
        super().__init__(
            "CALL_CHANGED",
            f"this node now reads further in the stream of {name!r} than before it paused, and "
            "that stream does not begin as it did then. Resume() runs it again from its start",
        )


async def continue_after(
    recorded: Json,
    node_run: NodeRun,
    codec: Codec,
    out: Pipe,
    compute: Callable[[Pipe], Awaitable[Any]],
) -> None:
    """Replay the recorded start of a stream. Run its producer only if the reader wants more."""
    for tree in (start := split(recorded)):
        await out.send(codec.decode(tree))
    await out.wait_for_demand()
    expected = start[::-1]

    def forward(chunk: Any) -> bool:
        if not expected:
            return out.put(chunk)
        if diff(expected.pop(), codec.encode(chunk, "a chunk")) != {}:
            raise StreamChanged(node_run.name)
        return False

    rerun = Pipe(out.label, out.type)
    rerun.redirect(out, forward)
    await compute(rerun)
    if expected:
        raise StreamChanged(node_run.name)


class CallerStream:
    """The stream of a stored run, which leaves out what its caller was given before a pause."""

    def __init__(self, out: Pipe, delivered: Json, codec: Codec) -> None:
        self.pipe, self._out, self._codec = out, out, codec
        self._repeats: dict[tuple[str, ...], deque[Json]] = {}  # still to come, by member
        for tree in split(delivered or []):
            self._repeats.setdefault(_member(tree), deque()).append(tree)
        if self._repeats:
            self.pipe = Pipe(out.label, out.type)
            self.pipe.redirect(out, self._forward)
        self.encoded = EncodedChunks(codec, self.pipe)

    def _forward(self, chunk: Any) -> bool:
        tree = self._codec.encode(chunk, "a chunk") if self._repeats else None
        if not (repeats := self._repeats.get(member := _member(tree))):
            return self._out.put(chunk)
        earlier = repeats.popleft()
        if not repeats:
            del self._repeats[member]
        if diff(earlier, tree) != {}:  # It is the same all the same if its class gained a field.
            self._check(fingerprint(self._codec.decode(earlier)) == fingerprint(chunk))
        return False

    def check_complete(self) -> None:
        self._check(not self._repeats)

    def delivered(self) -> Json | None:
        """Return all that callers have been given so far, as the run pauses."""
        chunks = self.encoded.chunks
        for tree in chain(*self._repeats.values()):
            chunks.add(self._codec.decode(tree))
        return chunks.tree() if chunks.count else None

    def _check(self, is_as_before: bool) -> None:
        if not is_as_before:
            raise RunError(
                "CALL_CHANGED",
                "the resumed stream does not begin with the chunks that were given before the "
                "pause. Make such chunks in an inner call or in a node of their own, which is "
                "replayed. Resume() now gives the new stream from its first chunk",
            )


def _member(tree: Json) -> tuple[str, ...]:
    """Name the member of a dict join that a chunk belongs to. Members interleave in any order."""
    keys = []
    while type(tree) is dict and len(tree) == 1:
        [(key, tree)] = tree.items()
        keys.append(key)
    return tuple(keys)
