"""Turns what the scheduler delivered into the input that a node takes: a value or a stream."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..errors import RunError
from ..plan.model import InputBinding, PlanNode
from ..plan.scheduler import Arrival, Job
from ..plan.sources import (
    AbsentKey,
    Adapted,
    Adapter,
    Fields,
    FirstOf,
    Outputs,
    Pick,
    Ref,
    Source,
    flowing,
    is_dict_join,
    picks_of,
    show_name,
)
from ..types import ConcatError, Keys, Picker, concat_picked
from .group import Group, stop_for
from .pipe import Consumer, Pipe, Stream, join, piped


class PendingOutput(Pipe):
    """Stands in for the output of a join's member, for a reader that `Lookahead` started early.

    It is a pipe without chunks, which ends when the member has its output or was skipped. Whoever
    holds it open also holds the member's stream open, once there is one.
    """

    __slots__ = ("held", "is_sure", "outputs")

    def __init__(self, is_sure: bool) -> None:
        super().__init__("a member of a join")
        self.is_sure = is_sure  # The member will not be skipped.
        self.outputs: list[Any] = []  # its one output, or none
        self.held: Pipe | None = None

    def arrive(self, output: Any) -> None:
        self.outputs.append(output)
        if self.holders and type(output) is Stream:
            self.held = output.pipe
            output.pipe.hold()
        self.end()

    def skip(self) -> None:
        self.end()

    def stop(self, cause: BaseException | None) -> None:
        self.end(stop_for(cause))

    def close(self) -> None:
        held, self.held = self.held, None
        if held:
            held.release()


def pending_in(source: Source, outputs: Outputs) -> dict[str, PendingOutput]:
    return {
        name: outputs[name] for name in source.nodes if type(outputs.get(name)) is PendingOutput
    }


async def arrived(source: Source, outputs: Outputs) -> Outputs:
    """Wait until the pending outputs that `source` reads have arrived or were skipped."""
    missing = pending_in(source, outputs)
    if not missing:
        return outputs
    known = {name: output for name, output in outputs.items() if name not in missing}
    for name, pending in missing.items():
        await pending.wait_for_end()
        if pending.error:
            raise stop_for(pending.error)
        known.update((name, output) for output in pending.outputs)
    return known


def is_sure(source: Source, outputs: Outputs) -> bool:
    """Whether `source` has a value even if every pending member that may be skipped is."""
    doubtful = {
        name for name, pending in pending_in(source, outputs).items() if not pending.is_sure
    }
    return source.present({name: None for name in outputs if name not in doubtful})


def value_for(job: Job) -> Any:
    """Return the input of a job, none of whose sources is a stream."""
    binding, outputs = (job.input_binding, job.outputs) if job.input_binding else job.arrivals[0]
    if len(job.arrivals) > 1 and binding.link and binding.carries:
        binding, outputs = _merge(job.node, job.arrivals)
    return binding.get(outputs)


def has_chunks(job: Job) -> bool:
    binding, outputs = main_arrival(job)
    return _is_chunked(binding.source, outputs)


def pipes_of(job: Job) -> list[Pipe]:
    """Return the pipes of all the streams that a job reads or waits for."""
    bindings = [*job.arrivals, *([(job.input_binding, job.outputs)] if job.input_binding else [])]
    streams = [s for b, outputs in bindings for s in _streams(b.written.nodes, outputs).values()]
    pending = [pipe for b, outputs in bindings for pipe in pending_in(b.written, outputs).values()]
    return [*(stream.pipe for stream in streams), *pending]


async def origin_of(job: Job) -> Arrival:
    """Wait for the streams that only order a job, and return where its input comes from."""
    node = job.node
    read = node.input.nodes if node.input and node.inputs else ()
    for binding, outputs in job.arrivals:
        if not binding.carries:
            await _wait_for((name for name in binding.written.nodes if name not in read), outputs)
    await _wait_for(node.options.after, job.outputs)
    if not job.input_binding and len(job.arrivals) > 1 and job.arrivals[0][0].carries:
        return _merge(node, [(f, await _joined_outputs(f.written, o)) for f, o in job.arrivals])
    return main_arrival(job)


def pass_input(
    binding: InputBinding, outputs: Outputs, chunks: bool, consume: Consumer, out: Pipe | None
) -> Awaitable[Any]:
    """Call `consume` with an input: a stream if it takes `chunks` and there are any, or a value."""
    if not binding.carries:
        return consume(None)
    source = _chosen(binding.source, outputs)
    if chunks and type(source) is Ref:
        return consume(source.value(outputs))
    if chunks and _is_chunked(source, outputs):
        pipe = Pipe(str(source), binding.type)
        produce = partial(_forward, source, outputs, lambda chunk: chunk)
        return piped(produce, pipe, consume, out)
    if _is_whole(source, outputs):
        return consume(source.value(outputs))
    return _pass_joined(source, outputs, consume)


def _is_whole(source: Source, outputs: Outputs) -> bool:
    return not any(type(outputs.get(name)) in (Stream, PendingOutput) for name in source.nodes)


async def _pass_joined(source: Source, outputs: Outputs, consume: Consumer) -> Any:
    return await consume(source.value(await _joined_outputs(source, outputs)))


def main_arrival(job: Job) -> Arrival:
    return (job.input_binding, job.outputs) if job.input_binding else job.arrivals[0]


def _chosen(source: Source, outputs: Outputs) -> Source:
    while isinstance(source, FirstOf):
        source = source.choose(outputs) or source.items[0]
    return source


def _is_chunked(source: Source, outputs: Outputs) -> bool:
    return is_dict_join(source) or bool(_streams(flowing(source), outputs))


def _streams(names: Iterable[str], outputs: Outputs) -> dict[str, Stream]:
    return {name: outputs[name] for name in names if type(outputs.get(name)) is Stream}


async def _wait_for(names: Iterable[str], outputs: Outputs) -> None:
    streams = list(_streams(names, outputs).values())
    if streams:
        async with Group() as group:
            for stream in streams:
                group.start(stream.drain)


async def _joined_outputs(source: Source, outputs: Outputs) -> Outputs:
    """Return the outputs that `source` reads, with each stream joined into a value."""
    outputs = await arrived(source, outputs)
    streams = _streams(source.nodes, outputs)
    if not streams:
        return outputs
    for stream in streams.values():
        stream.pipe.disable_backpressure()  # All run on while the first is being joined.
    joined = {name: outputs[name] for name in source.nodes if name in outputs}
    picks: dict[str, list[Keys]] = {}
    for name, keys in picks_of(source):
        picks.setdefault(name, []).append(keys)
    for name, stream in streams.items():
        joined[name] = await (stream.whole() if () in picks[name] else _picked(stream, picks[name]))
    return joined


async def _picked(stream: Stream, picks: list[Keys]) -> Any:
    """Join only those parts of a stream's chunks that `picks` read."""
    with stream.open() as reader:
        await reader.wait_for_end()
        chunks = reader.take_ready()
    with _joining(stream.pipe.label):
        return concat_picked(chunks, picks) if chunks else _empty(stream)


def _empty(stream: Stream) -> Any:
    return join([], stream.pipe.label, stream.pipe.type)


@contextmanager
def _joining(label: object) -> Iterator[None]:
    try:
        yield
    except ConcatError as error:
        raise RunError("NO_CONCAT", f"cannot pick from the chunks of {label}: {error}") from None


async def _forward(
    source: Source, outputs: Outputs, change: Adapter, out: Pipe, *, keyed: bool = False
) -> None:
    """Write the chunks of `source`, each through `change`. If `keyed`, write at least one."""
    source = _chosen(source, outputs)
    if not _is_chunked(source, outputs):
        await out.send(change(source.value(await _joined_outputs(source, outputs))))
    elif isinstance(source, Fields):
        await _forward_fields(source, outputs, change, out)
    elif isinstance(source, Adapted) and (adapt := source.adapt_chunk):
        await _forward(source.base, outputs, lambda chunk: change(adapt(chunk)), out, keyed=keyed)
    elif isinstance(source, Pick):
        await _send_pieces(source, outputs, lambda piece: out.send(change(piece)))
    else:
        stream: Stream = source.value(outputs)
        await stream.forward_to(out, change)
        if keyed and not stream.pipe.written:
            await out.send(change(_empty(stream)))


async def _send_pieces(
    source: Source, outputs: Outputs, send: Callable[[Any], Awaitable[None]]
) -> None:
    """Send the pieces of a pick, or of what it picks from. There is always at least one."""
    source = _chosen(source, outputs)
    if not _is_chunked(source, outputs):
        await send(source.value(await _joined_outputs(source, outputs)))
    elif isinstance(source, Pick):
        picker = Picker(source.key)

        async def pick(chunk: Any) -> None:
            for piece in picker.pieces(chunk):
                await send(piece)

        with _joining(source.base):
            await _send_pieces(source.base, outputs, pick)
            whole = picker.finish()
        if not picker.has_given:
            await send(source.take_from(whole))
    else:
        stream: Stream = source.value(outputs)
        with stream.open() as reader:
            async for chunk in reader:
                await send(chunk)
        if not stream.pipe.written:
            await send(_empty(stream))


async def _forward_fields(source: Fields, outputs: Outputs, change: Adapter, out: Pipe) -> None:
    """Write a dict as `{key: chunk}` pieces: first its plain values, then chunks as they come."""
    later = [
        key
        for key, item in source.items.items()
        if _streams(item.nodes, outputs) or pending_in(item, outputs)
    ]
    absent = []

    async def forward_field(key: str) -> None:
        item = source.items[key]
        # An inner join that is sure to give something waits for each of its own members apart.
        flows = is_dict_join(item) and is_sure(item, outputs)
        known = outputs if flows else await arrived(item, outputs)
        if key not in source.required and not item.present(known):
            absent.append(key)
            return
        try:
            await _forward(item, known, lambda chunk: change({key: chunk}), out, keyed=True)
        except AbsentKey:
            if key not in source.defaulted:
                raise
            absent.append(key)

    for key in source.items:
        if key not in later:
            await forward_field(key)
    async with Group() as group:
        for key in later:
            group.start(forward_field, key)
    if len(absent) == len(source.items):
        await out.send(change({}))


def _merge(node: PlanNode, arrivals: list[Arrival]) -> Arrival:
    """Merge mappings with distinct keys into one, in the order in which their edges were added."""
    merged: dict[Any, Any] = {}
    origins: dict[Any, Source] = {}
    for binding, outputs in sorted(arrivals, key=_position):
        value = binding.written.value(outputs)
        if not isinstance(value, Mapping):
            raise _conflict(node, arrivals, f"{binding.written} gave no mapping")
        for key in value:
            if key in merged:
                reason = f"{origins[key]} and {binding.written} gave {key!r}"
                raise _conflict(node, arrivals, reason)
            merged[key], origins[key] = value[key], binding.written
    assert node.merge_binding
    return node.merge_binding, {node.name: merged}


def _conflict(node: PlanNode, arrivals: list[Arrival], reason: str) -> RunError:
    sources = ", ".join(str(binding.written) for binding, _ in arrivals)
    name = show_name(node.name)
    problem = f"{sources} reached {name} together, and {reason}"
    return RunError("FAN_IN_CONFLICT", f"{problem}; use add_edge([{sources}], {name})")


def _position(arrival: Arrival) -> int:
    return arrival[0].link.position if arrival[0].link else 0
