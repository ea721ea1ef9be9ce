"""The final state of a random `StateGraph` is that of a plain fold, whichever node ends first."""

import operator
import random
from typing import Annotated, TypedDict

import anyio
import pytest
from pydantic import BaseModel

from edgewise.compose import END, START, Command, Overwrite, Send, StateGraph


def mix(old: int, new: int) -> int:
    """A reducer whose result depends on the order of all its changes."""
    return (31 * old + new) % 1_000_003


class State(TypedDict):
    log: Annotated[list[str], operator.add]
    digest: Annotated[int, mix]
    plain: int


class Model(BaseModel):
    log: Annotated[list[str], operator.add]
    digest: Annotated[int, mix]
    plain: int


class Design:
    """Layers of nodes, each of which runs in one step. A layer either follows the one before,
    through edges or a barrier, or is reached by `Send`s from a boss between them."""

    def __init__(self, rng):
        widths = [rng.randint(2, 4) for _ in range(rng.randint(2, 4))]
        self.layers = [[f"n{i}{j}" for j in range(width)] for i, width in enumerate(widths)]
        self.ways = [rng.choice(["edges", "barrier", "goto", "router"]) for _ in self.layers]
        self.sends = [rng.sample(layer * 2, len(layer) + 1) for layer in self.layers]
        names = [name for layer in self.layers for name in layer]
        self.added = rng.sample(names, len(names))
        self.setters = {rng.choice(layer) for layer in self.layers}
        self.resetters = {rng.choice(layer) for layer in self.layers if rng.random() < 0.3}

    def changes(self, name, seen, turn=None):
        change = {"log": [f"{name} {turn} {seen}"], "digest": int(name[1:]) + seen + (turn or 0)}
        if turn is None and name in self.setters:
            change["plain"] = seen + 1
        if turn is None and name in self.resetters:
            change["digest"] = Overwrite(seen)
        return change

    def expected(self):
        state = {"log": [], "digest": 0, "plain": 0}
        for layer, way, sends in zip(self.layers, self.ways, self.sends, strict=True):
            seen = state["digest"] + state["plain"]
            if way in ("edges", "barrier"):
                step = [self.changes(name, seen) for name in self.added if name in layer]
            else:
                step = [self.changes(name, seen, turn) for turn, name in enumerate(sends)]
            for change in step:
                state["log"] += change["log"]
                state["plain"] = change.get("plain", state["plain"])
                new = change["digest"]
                state["digest"] = new.value if type(new) is Overwrite else mix(state["digest"], new)
        return state

    def build(self, kind, delay):
        def node(name):
            async def run(digest: int, plain: int, turn: int | None = None) -> dict:
                await delay(name)
                return self.changes(name, digest + plain, turn)

            return run

        def sender(names, way):
            def router(digest: int, plain: int) -> list[Send]:
                given = {"digest": digest, "plain": plain}
                return [Send(name, given | {"turn": turn}) for turn, name in enumerate(names)]

            def boss(digest: int, plain: int) -> Command:
                return Command(goto=router(digest, plain))

            return boss if way == "goto" else router

        g = StateGraph[kind]()
        for name in self.added:
            g.add_node(name, node(name))
        before, all_ran = [START], False
        for layer, way, sends in zip(self.layers, self.ways, self.sends, strict=True):
            targets = layer
            if way in ("goto", "router"):
                boss = sender(sends, way) if way == "goto" else lambda: None
                targets = [g.add_node(f"boss of {layer[0]}", boss)]
            if way == "router":
                g.add_branch(targets[0], sender(sends, way), layer)
            for source in [before] if way == "barrier" and all_ran else before:
                for target in targets:
                    g.add_edge(source, target)
            before, all_ran = layer, targets is layer
        for name in before:
            g.add_edge(name, END)
        return g


@pytest.mark.parametrize("seed", range(30))
async def test_the_final_state_never_depends_on_which_node_finished_first(seed):
    rng, finished, orders = random.Random(seed), [], set()

    async def delay(name):
        await anyio.sleep(rng.choice([0, 0.001, 0.003]))
        for _ in range(rng.randrange(6)):
            await anyio.sleep(0)
        finished.append(name)

    design, kind = Design(rng), rng.choice([State, Model])
    app = design.build(kind, delay).compile()
    for _ in range(50):
        finished.clear()
        assert await app.invoke({"plain": 0}) == kind(**design.expected())
        orders.add(tuple(finished))
        if len(orders) == 3:
            break
    assert len(orders) == 3, "the delays did not change the order of finishing"
