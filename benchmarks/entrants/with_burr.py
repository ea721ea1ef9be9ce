"""Burr. It runs one action at a time, so no chunks flow between two, and it fans out by running a
whole application for each branch.

An application is meant for one run. Where runs come one after the other, it is wound back, which
spares Burr a build for each. Action classes and a loop over `astep` are no faster than this.
"""

from contextlib import closing
from functools import partial
from itertools import pairwise

from burr.core import ApplicationBuilder, Condition, State, action, default
from burr.core.action import streaming_action
from burr.core.graph import GraphBuilder
from burr.core.parallelism import MapStates
from burr.core.persistence import SQLitePersister
from burr.lifecycle import PostRunStepHook

from parts import connect, names, tokens

IMPORT = "from burr.core import ApplicationBuilder"
counts = action(reads=["n"], writes=["n"])


def adder():
    @counts
    async def add_one(state: State) -> State:
        return state.update(n=state["n"] + 1)

    return add_one


@action(reads=[], writes=[])
def done(state: State) -> State:
    return state


def line(actions):
    named = dict(zip(names(len(actions)), actions, strict=True))
    return GraphBuilder().with_actions(**named).with_transitions(*pairwise(named)).build()


def application(graph):
    return ApplicationBuilder().with_graph(graph).with_entrypoint("n0")


async def final_count(app, last):
    app.update_state(State({"n": 0}))
    return (await app.arun(halt_after=[last]))[2]["n"]


def chain(size, *hooks):
    app = application(line([adder() for _ in range(size)])).with_hooks(*hooks).build()
    return partial(final_count, app, f"n{size - 1}")


def blocking_chain(size):
    @counts
    def add_one(state: State) -> State:
        return state.update(n=state["n"] + 1)

    app = application(line([add_one] * size)).build()

    def run():
        app.update_state(State({"n": 0}))
        return app.run(halt_after=[f"n{size - 1}"])[2]["n"]

    return run


def heard_chain(size, hear):
    class Listener(PostRunStepHook):
        def post_run_step(self, **details):
            hear()

    return chain(size, Listener())


def looping(step, more):
    # A function spares Burr the `eval` that a condition written with `expr` costs on each lap.
    transitions = ("n0", "n0", more), ("n0", "done", default)
    graph = GraphBuilder().with_actions(n0=step, done=done).with_transitions(*transitions)
    return application(graph.build())


def loop(size):
    more = Condition.lmda(lambda state: state["n"] < size, ["n"])
    return partial(final_count, looping(adder(), more).build(), "done")


def fan_out(size):
    add_one = adder()

    class Branches(MapStates):
        reads = writes = ("n",)

        def is_async(self):
            return True

        def action(self, state, inputs):
            return add_one

        def states(self, state, context, inputs):
            return (state for _ in range(size))

        async def reduce(self, state, states):
            return state.update(n=sum([branch["n"] async for branch in states]))

    return partial(final_count, application(line([Branches()])).build(), "n0")


def nested(depth):
    def around(inner):
        @streaming_action(reads=["n"], writes=[])
        async def answer(state: State):
            async for token in inner(state["n"]):
                yield {"token": token}, None
            yield {}, state

        app = application(line([adder(), answer])).build()

        async def stream(n=0):
            app.update_state(State({"n": n}))
            _, chunks = await app.astream_result(halt_after=["n1"])
            async for chunk in chunks:
                yield chunk["token"]

        return stream

    stream = tokens
    for _ in range(depth):
        stream = around(stream)
    return stream


def served(model):
    @counts
    async def ask(state: State) -> State:
        return state.update(n=await model.answer(state["n"]))

    graph = line([adder(), ask, adder()])
    return lambda: final_count(application(graph).build(), "n2")


def durable(texts):
    @action(reads=["notes"], writes=["notes"])
    def step(state: State) -> State:
        return state.append(notes=texts[len(state["notes"])])

    def run(path):
        more = Condition.lmda(lambda state: len(state["notes"]) < len(texts), ["notes"])
        with closing(connect(path)) as db:
            persister = SQLitePersister(str(path), connection=db)
            persister.initialize()
            builder = looping(step, more).with_state(notes=[]).with_identifiers(app_id="t")
            app = builder.with_state_persister(persister).build()
            return app.run(halt_after=["done"])[2]["notes"]

    return run


def build(size):
    return partial(chain, size)
