"""No framework at all: the limit."""

import asyncio
from contextlib import closing

from parts import STAGES, add_one, add_one_blocking, connect, stage, tokens


def chain(size):
    async def run():
        n = 0
        for _ in range(size):
            n = await add_one(n)
        return n

    return run


def blocking_chain(size):
    def run():
        n = 0
        for _ in range(size):
            n = add_one_blocking(n)
        return n

    return run


def heard_chain(size, hear):
    async def run():
        n = 0
        for _ in range(size):
            n = await add_one(n)
            hear()
        return n

    return run


loop = chain


def fan_out(size):
    async def run():
        return sum(await asyncio.gather(*(add_one(0) for _ in range(size))))

    return run


def stages(size, source):
    def stream():
        chunks = source(size)
        for _ in range(STAGES):
            chunks = stage(chunks)
        return chunks

    return stream


def nested(depth):
    async def stream(n=0, left=depth):
        n = await add_one(n)
        async for token in stream(n, left - 1) if left > 1 else tokens(n):
            yield token

    return stream


def served(model):
    async def run():
        return await add_one(await model.answer(await add_one(0)))

    return run


def durable(texts):
    def run(path):
        with closing(connect(path)) as db:
            db.execute("CREATE TABLE notes (note TEXT)")
            for text in texts:
                with db:
                    db.execute("INSERT INTO notes VALUES (?)", (text,))
            return [note for (note,) in db.execute("SELECT note FROM notes")]

    return run
