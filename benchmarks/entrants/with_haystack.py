"""Haystack. Its chunks go to a callback, not to the next component; it keeps no log of steps.

Its listener is a tracer, which serves the whole process.
"""

import asyncio
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

from haystack import Pipeline, SuperComponent, component, tracing
from haystack.core.component.types import GreedyVariadic, Variadic
from haystack.tracing.tracer import NullSpan, NullTracer

from parts import names, tokens

IMPORT = "from haystack import Pipeline"


@component
class AddOne:
    @component.output_types(n=int)
    def run(self, n: int):
        return {"n": n + 1}

    @component.output_types(n=int)
    async def run_async(self, n: int):
        return {"n": n + 1}


@component
class Awaiting:
    """Gives what an async function makes of `n`."""

    def __init__(self, fn):
        self.fn = fn

    @component.output_types(n=int)
    def run(self, n: int):
        raise NotImplementedError

    @component.output_types(n=int)
    async def run_async(self, n: int):
        return {"n": await self.fn(n)}


def line(components):
    pipeline = Pipeline()
    pipeline.add_components(dict(zip(names(len(components)), components, strict=True)))
    for source, target in pairwise(names(len(components))):
        pipeline.connect(f"{source}.n", f"{target}.n")
    return pipeline


async def final_count(pipeline, inputs=None, **options):
    (last,) = (await pipeline.run_async(inputs or {"n0": {"n": 0}}, **options)).values()
    return last["n"]


def chain(size):
    return partial(final_count, line([AddOne() for _ in range(size)]))


def blocking_chain(size):
    pipeline = line([AddOne() for _ in range(size)])
    return lambda: pipeline.run({"n0": {"n": 0}})[f"n{size - 1}"]["n"]


def heard_chain(size, hear):
    class Listener(NullTracer):
        @contextmanager
        def trace(self, operation_name, tags=None, parent_span=None):
            yield NullSpan()
            if operation_name == "haystack.component.run":
                hear()

    unheard = chain(size)

    async def run():
        tracing.enable_tracing(Listener())
        try:
            return await unheard()
        finally:
            tracing.disable_tracing()

    return run


def loop(size):
    @component
    class Lap:
        @component.output_types(again=int, n=int)
        def run(self, n: GreedyVariadic[int]):
            return {"again" if n[0] + 1 < size else "n": n[0] + 1}

    pipeline = Pipeline(max_runs_per_component=size)
    pipeline.add_components({"a": Lap(), "b": Lap()})  # a component cannot feed itself
    pipeline.connect("a.again", "b.n").connect("b.again", "a.n")
    return lambda: pipeline.run({"a": {"n": 0}})["b"]["n"]  # faster than `run_async`


def fan_out(size):
    @component
    class Total:
        @component.output_types(n=int)
        def run(self, parts: Variadic[int]):
            return {"n": sum(parts)}

    pipeline = Pipeline().add_component("total", Total())
    for name in names(size):
        pipeline.add_component(name, AddOne()).connect(f"{name}.n", "total.parts")
    inputs = {name: {"n": 0} for name in names(size)}
    return partial(final_count, pipeline, inputs, concurrency_limit=size)


def nested(depth):
    chunks = asyncio.Queue()

    async def answer(n):
        async for token in tokens(n):
            chunks.put_nowait(token)
        chunks.put_nowait(None)
        return n

    pipeline = line([AddOne(), Awaiting(answer)])
    for _ in range(depth - 1):
        pipeline = line([AddOne(), SuperComponent(pipeline)])

    async def stream():
        run = asyncio.create_task(final_count(pipeline))
        while token := await chunks.get():
            yield token
        await run

    return stream


def served(model):
    return partial(final_count, line([AddOne(), Awaiting(model.answer), AddOne()]))


def build(size):
    return partial(chain, size)
