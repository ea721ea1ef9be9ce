"""Seeded random state graphs, each of which can be built in edgewise and in LangGraph.

A design keeps clear of the differences in docs/reference/from-langgraph.md, above all of these:

- Nodes are added in the order of their names, which is the order of LangGraph's writes.
  A node's `Command` and its router do not both give `Send`s.
- A subgraph, whose whole state LangGraph writes back, shares only a set and a plain field.
  The target of a `Send` shares only the set.
- Where nodes can run side by side, a router reads only what its own node wrote,
- and no node writes an `Overwrite`.
- The router after a target of `Send`s always picks the same nodes.
"""

import operator
import random
import zlib
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Any, Literal, TypedDict

from pydantic import create_model

START, END = "__start__", "__end__"
LAPS = 2  # After so many visits, a node picks no arm that leads back.
MAX_VISITS = 200


class Runaway(Exception):
    """`Send`s in a loop have multiplied."""


def mix(old: int, new: int) -> int:
    """A reducer whose result depends on the order of all its changes."""
    return (31 * old + new) % 1_000_003


@dataclass(frozen=True)
class Library:
    """The names in which the two libraries differ."""

    graph: Any  # from a state's class to a builder
    add_branch: str
    Command: Any
    Send: Any
    Overwrite: Any


@dataclass
class Choice:
    """Where a router or a `Command` may go."""

    how: str  # to "one" target, to "many", or by "sends"
    targets: list[str]
    typed: bool


@dataclass
class Node:
    name: str
    writes: list[str]
    annotation: str  # "none", "dict", "keys" or "state"
    goto: Choice | None = None
    router: Choice | None = None
    subgraph: "Design | None" = None
    edges: list[str] = field(default_factory=list)

    @property
    def choices(self):
        return [choice for choice in (self.goto, self.router) if choice]

    @property
    def targets(self):
        return self.edges + [target for choice in self.choices for target in choice.targets]


class Design:
    def __init__(self, seed, depth=0, *, serial=False, text="text"):
        self.seed, self.text = seed, text
        self.rng = rng = random.Random(seed)
        self.serial = serial or rng.random() < 0.2  # one node runs at a time
        self.kind = rng.choice(["dict", "dict", "dataclass", "model"])
        self.log, self.digest, self.number = (f"{n}{depth}" for n in ("log", "digest", "number"))
        self.fields = {
            "seen": Annotated[set[str], operator.or_],
            self.log: Annotated[list[str], operator.add],
            self.digest: Annotated[int, mix],
            self.text: str,
            self.number: int,
        }
        self.names = [f"n{i}" for i in range(rng.randint(1, 3) if depth else rng.randint(2, 7))]
        self.nodes = {START: Node(START, [], "none")} | {n: self.new_node(n) for n in self.names}
        self.state = self.state_class()
        self.nested = [name for name in self.names if depth < 2 and rng.random() < 0.12]
        self.joins = []
        for node in self.nodes.values():
            self.lead_on(node)
        for name in self.names:
            self.lead_to(name)
        choices = [choice for node in self.nodes.values() for choice in node.choices]
        self.sent_to = {t for choice in choices if choice.how == "sends" for t in choice.targets}
        for node in self.nodes.values():
            sends_too = node.goto and node.goto.how == "sends"
            if (
                node.router
                and node.router.how == "sends"
                and (sends_too or node.name in self.sent_to)
            ):
                node.router.how = "many"
        for name in self.nested:
            text = f"text{depth + 1}" if name in self.sent_to or rng.random() < 0.4 else self.text
            inner = Design(f"{seed}/{name}", depth + 1, serial=self.serial, text=text)
            self.nodes[name].subgraph = inner

    def new_node(self, name):
        rng = self.rng
        chances = {self.log: 1, self.digest: 0.6, "seen": 0.5, self.text: 0.2, self.number: 0.1}
        writes = [key for key, chance in chances.items() if rng.random() < chance]
        return Node(name, writes, rng.choice(["none", "dict", "keys", "state"]))

    def lead_on(self, node):
        rng = self.rng
        later = [name for name in self.names if name > node.name]
        ways = ["edge"] * 4 + ["router"] * 2 + ["goto"] * 2 * (node.name != START)
        count = rng.choice([1, 1, 1, 1, 2, 2, 0]) or node.name == START
        for way in rng.choices(ways, k=min(count, 1) if self.serial else count):
            if way == "edge":
                goes_back = node.name != START and rng.random() < 0.07
                target = rng.choice(self.names if goes_back else later[:3] or [END])
                node.edges = list(dict.fromkeys([*node.edges, target]))
                continue
            how = "one" if self.serial else rng.choice(["one", "one", "many", "sends", "sends"])
            onward = rng.choice(later or [END])
            others = rng.sample([*self.names, END], rng.randint(0, 2))
            choice = Choice(how, list(dict.fromkeys([onward, *others])), rng.random() < 0.6)
            setattr(node, "router" if node.name in self.nested else way, choice)

    def lead_to(self, name):
        """Make a node reachable, since edgewise refuses one that is not. It may get a join."""
        rng = self.rng
        earlier = [node for node in self.nodes.values() if node.name < name]
        if not self.serial and len(earlier) > 2 and rng.random() < 0.25:
            self.joins.append(([node.name for node in rng.sample(earlier[1:], 2)], name))
        elif not any(name in node.targets for node in earlier):
            node = rng.choice(earlier)
            if node.choices:
                node.choices[0].targets.append(name)
            elif self.serial and node.edges:
                node.router, node.edges = Choice("one", [*node.edges, name], True), []
            else:
                node.edges.append(name)

    def input(self):
        return {self.text: "in", "seen": {"input"}, self.log: ["input"], self.number: 0}

    def values(self, state):
        """A state as a dict. In a `TypedDict`, a plain field is missing until it is written."""
        found = state if isinstance(state, dict) else vars(state)
        return {key: found[key] for key in self.fields if key in found}

    def state_class(self):
        if self.kind == "dict":
            return TypedDict("State", self.fields)
        empty = {"seen": set, self.text: str, self.log: list, self.digest: int, self.number: int}
        if self.kind == "model":
            return create_model("State", **{k: (t, empty[k]()) for k, t in self.fields.items()})
        declared = [(k, t, field(default_factory=empty[k])) for k, t in self.fields.items()]
        return make_dataclass("State", declared)

    def build(self, library, ran):
        """Compile the graph. Each visit to a node adds to `ran` what it saw."""
        g = library.graph(self.state)
        for name in self.names:
            node = self.nodes[name]
            inner = node.subgraph and node.subgraph.build(library, ran)
            g.add_node(name, inner or self.function(library, node, ran))
        for node in self.nodes.values():
            for target in node.edges:
                g.add_edge(node.name, target)
            if node.router:
                router = self.router(library, node)
                getattr(g, library.add_branch)(node.name, router, node.router.targets)
        for sources, target in self.joins:
            g.add_edge(sources, target)
        return g.compile()

    def function(self, library, node, ran):
        def run(state):
            values = self.values(state)
            ran.append((str(self.seed), node.name, shown(values)))
            if len(ran) > MAX_VISITS:
                raise Runaway
            number = zlib.crc32(f"{node.name}{shown(values)}".encode())
            mark = f"{node.name}:{number % 1000}"
            all_changes = {"seen": {mark}, self.text: mark, self.log: [mark]}
            update = {key: all_changes.get(key, number) for key in node.writes}
            if overwrites:
                update[self.digest] = library.Overwrite(number)
            if not node.goto:
                return update
            goto = self.choose(library, node, node.goto, values, number)
            return library.Command(update=update, goto=goto)

        overwrites = self.serial and self.digest in node.writes and node.annotation == "none"
        keys = TypedDict("Changes", {key: self.fields[key] for key in node.writes})
        gives = {"dict": dict[str, Any], "keys": keys, "state": self.state}.get(node.annotation)
        if node.annotation == "state" and self.kind != "dict":
            gives = dict
        if node.goto:
            gives = library.Command[Literal[*node.goto.targets]] if node.goto.typed else None
        if gives:
            run.__annotations__ = {"state": self.state, "return": gives}
        return run

    def router(self, library, node):
        def route(state):
            values = self.values(state)
            known = values if self.serial or node.name == START else self.marks(node, values)
            if node.name in self.sent_to:
                return self.choose(library, node, node.router, None, 0)
            return self.choose(library, node, node.router, values, shown(known))

        if node.router.typed:
            label = Literal[*node.router.targets]
            gives = {"one": label, "many": list[label], "sends": list[library.Send]}
            route.__annotations__ = {"state": self.state, "return": gives[node.router.how]}
        return route

    def marks(self, node, values):
        return [mark for mark in values[self.log] if mark.startswith(f"{node.name}:")]

    def choose(self, library, node, choice, values, known):
        rng = random.Random(f"{self.seed}{node.name}{known}")
        targets = choice.targets
        if values is None or node.subgraph or len(self.marks(node, values)) > LAPS:
            targets = [t for t in targets if t == END or t > node.name] or targets
        if choice.how == "one":
            return rng.choice(targets)
        if choice.how == "many":
            return rng.sample(targets, rng.randint(0, len(targets)))
        names = [t for t in rng.choices(targets, k=rng.randint(0, 3)) if t != END]
        return [library.Send(name, self.sent(node, values, i)) for i, name in enumerate(names)]

    def sent(self, node, values, index):
        """A `Send`'s value has every field of the state, and the marks that count laps."""
        own = {self.log: self.marks(node, values), self.digest: index, self.number: index}
        return self.state(seen=set(), **own, **{self.text: f"sent by {node.name}"})

    def features(self):
        """What the graph has in it, so that a test can tell what it has covered."""
        found = {self.kind, *["join"] * len(self.joins)}
        for node in self.nodes.values():
            found |= {"subgraph"} if node.subgraph else set()
            found |= {"loop" for target in node.targets if END < target <= node.name}
            found |= set() if node.targets else {"last node"}
            for way in "goto", "router":
                if choice := getattr(node, way):
                    found |= {
                        f"{way} to {choice.how}",
                        f"{'' if choice.typed else 'un'}typed {way}",
                    }
        return found

    def __repr__(self):
        lines = [f"{self.seed}: {self.kind} state, joins {self.joins}"]
        for node in self.nodes.values():
            lines += [f"  {vars(node) | {'subgraph': bool(node.subgraph)}}"]
        return "\n".join([*lines, *(str(n.subgraph) for n in self.nodes.values() if n.subgraph)])


def shown(value):
    """A text that does not depend on the order of a set or a dict."""
    if isinstance(value, dict):
        return repr({key: shown(value[key]) for key in sorted(value)})
    return repr(sorted(value) if isinstance(value, set) else value)
