"""A million chunks from one source through five stages that each add one."""

from collections.abc import AsyncIterator
from functools import partial

from builders import BUILDERS
from harness import Entrant, Target, peak_kib, race, show

STAGES = 5
FEW, MANY = 10_000, 1_000_000


async def count(chunks: int) -> AsyncIterator[int]:
    for n in range(chunks):
        yield n


async def stage(chunks: AsyncIterator[int]) -> AsyncIterator[int]:
    async for n in chunks:
        yield n + 1


def plain_python(chunks):
    stream = count(chunks)
    for _ in range(STAGES):
        stream = stage(stream)
    return stream


async def chunks_in_order(stream, chunks):
    seen = 0
    async for n in stream(chunks):
        if n != seen + STAGES:
            raise RuntimeError(f"chunk {seen} is {n}, not {seen + STAGES}")
        seen += 1
    return seen


def reader(stream, chunks):
    return Entrant(partial(chunks_in_order, stream, chunks), expected=chunks, units=chunks)


async def measure():
    ours = {name: build([count] + [stage] * STAGES).stream for name, build in BUILDERS.items()}
    streams = {"Plain Python": plain_python, **ours}
    cost = await race({name: reader(stream, FEW) for name, stream in streams.items()}, rounds=5)
    show(cost, "µs a chunk")

    # Tracing memory takes minutes, and all builders share their streams' code: one stands for all.
    peaks = await peak_kib({f"Chain, {n:,}": reader(ours["Chain"], n) for n in (FEW, MANY)})
    show(peaks, "peak KiB")
    few, many = peaks.values()
    return [Target(f"Memory for {MANY:,} chunks over {FEW:,}", many / few, at_most=1.5)]
