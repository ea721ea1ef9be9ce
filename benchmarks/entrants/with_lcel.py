"""LangChain's expression language. It has no loops and no checkpoints, and compiles nothing."""

from functools import partial

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import (
    RunnableGenerator,
    RunnableLambda,
    RunnableParallel,
    RunnableSequence,
)

from parts import STAGES, add_one, add_one_blocking, names, stage, tokens

IMPORT = "from langchain_core.runnables import RunnableLambda"


def line(nodes):
    return RunnableSequence(*map(RunnableLambda, nodes))


def chain(size):
    return partial(line([add_one] * size).ainvoke, 0)


def blocking_chain(size):
    return partial(line([add_one_blocking] * size).invoke, 0)


class Listener(BaseCallbackHandler):
    run_inline = True  # or each call would hop to a thread

    def __init__(self, hear):
        self.hear = hear

    def on_chain_end(self, outputs, *, parent_run_id=None, **details):
        if parent_run_id:
            self.hear()


def heard_chain(size, hear):
    return partial(line([add_one] * size).ainvoke, 0, {"callbacks": [Listener(hear)]})


def fan_out(size):
    async def total(parts):
        return sum(parts.values())

    branches = RunnableParallel({name: RunnableLambda(add_one) for name in names(size)})
    return partial((branches | total).ainvoke, 0)


def generator(source):
    """Cheaper for each chunk than a `RunnableLambda` that yields."""

    async def transform(inputs):
        async for value in inputs:
            async for chunk in source(value):
                yield chunk

    return RunnableGenerator(transform)


def stages(size, source):
    app = RunnableSequence(generator(source), *[RunnableGenerator(stage)] * STAGES)
    return partial(app.astream, size)


def nested(depth):
    app = generator(tokens)
    for _ in range(depth):
        app = RunnableLambda(add_one) | app
    return partial(app.astream, 0)


def served(model):
    return partial(line([add_one, model.answer, add_one]).ainvoke, 0)
