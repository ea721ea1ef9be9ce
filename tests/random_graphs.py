"""Random graphs, and a plain interpreter that says what each of them must give.

    graph = RandomGraph(seed)
    log = Log()
    app = graph.compile(log, node_options={graph.paths[0]: {"inline": True}}, check_values=True)
    assert await app.invoke("hello") == graph.expect("hello").value

A seed always gives the same graph. Nodes and routers are pure functions of their input and
`ctx.visit`, so a run may stop and go on in another compilation. Most graphs are wired well, and
some have faults of timing on purpose. The interpreter knows nothing of streams or tasks, and
uses no code of edgewise.

With `busy=True`, nodes also pass their input through inner calls of all four kinds and through
tasks, fail their first attempt, and change values in place. None of that changes what they give.

With `streams=False`, nothing takes or gives chunks. A stream takes the rest of its graph off the
fast paths, so these are the graphs that exercise them.

With `composites=True`, some nodes pass their input through an `each`, or through an agent's tools.
"""

import json
import random
import time
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, count
from types import SimpleNamespace
from typing import Literal

import anyio
from typing_extensions import TypedDict

from edgewise import components
from edgewise.components import Message, ReActAgent, ScriptedChat, ToolCall, tool
from edgewise.compose import (
    END,
    START,
    Chain,
    Context,
    Graph,
    Retry,
    const,
    each,
    first_of,
    runnable,
    task,
)

# What a graph is. A source is a name, or one of ("pick", name, key), ("const", value),
# ("list", sources), ("first", sources) and ("fields", {key: source}, required keys).


class Record(TypedDict):
    one: str
    many: list[str]


SHAPES = {
    "text": str,
    "list": list[str],
    "mapping": dict[str, str],
    "record": Record,
    "either": str | list[str],
}


@dataclass
class Step:
    name: str
    takes: str  # a shape, or "parameters"
    gives: str
    kind: str  # invoke, stream, collect, transform, both (a component), graph, each or agent
    how: str = "async"  # or thread, inline
    delay: int = 0
    input: object = None
    pre: str | None = None  # plain, async or chunks
    post: str | None = None
    inner: "Layout | None" = None
    calls: tuple[str, ...] = ()  # invoke, stream, collect, transform or task
    retries: bool = False


@dataclass
class Link:
    kind: str  # edge, one, many, switch or loop
    source: object
    targets: list[str]  # a loop's are its head and its exit
    peeks: bool = False
    laps: int = 0


@dataclass
class Layout:
    dag: bool
    gives: str = "text"
    steps: dict[str, Step] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)


def names_in(source):
    match source:
        case str():
            return {source}
        case ("pick", name, _):
            return {name}
        case ("list" | "first", parts):
            return {name for part in parts for name in names_in(part)}
        case ("fields", parts, _):
            return names_in(("list", list(parts.values())))
    return set()


# What nodes and routers compute.

COMPOSITES = "each", "agent"
PEEK = 10  # routers decide on this many characters


def checksum(*values):
    return zlib.crc32(json.dumps(values, sort_keys=True).encode())


def compute(step, visit, value):
    number = checksum(value)
    if step.kind in COMPOSITES:
        visit = 1  # The last node of a subgraph computes it, and each subgraph counts afresh.
    text = f"{step.name}.{visit}:{number:08x}"
    if step.gives == "mapping":
        return {step.name: text, "_" + step.name: text[::-1]}
    return [text] if step.gives == "either" and number % 2 else text


def choices(link, visit):
    """Every list of targets that `link` may choose."""
    if link.kind == "many":
        sizes = range(1, len(link.targets) + 1)
        return [list(some) for size in sizes for some in combinations(link.targets, size)]
    spent = link.kind == "loop" and visit >= link.laps
    return [[target] for target in link.targets[spent:]]


def decide(link, value):
    if link.kind == "switch":
        return [link.targets[isinstance(value, list)]]
    visit = int(value.split(".")[1].split(":")[0]) if link.kind == "loop" else 1
    possible = choices(link, visit)
    return possible[checksum(link.targets, value[:PEEK]) // 7 % len(possible)]


# The generator.


class Grower:
    """Grows a layout block by block. Each block starts at a source of text, and returns one."""

    def __init__(self, rng, numbers, depth):
        self.rng, self.numbers, self.depth = rng, numbers, depth
        self.layout = Layout(dag=rng.random() < 0.5)
        self.texts = [START]  # of all earlier nodes, whether or not they are sure to have run

    def chance(self, share):
        return self.rng.random() < share

    def grow(self):
        tail = self.blocks(START, 2 - self.depth, self.rng.randint(1, 2))
        if self.chance(0.2):
            for end in self.arms("one", tail, 0, may_end=True):
                self.edge(end, END)
        elif self.depth == 0 and self.chance(0.3):
            self.layout.gives = "mapping"
            self.edge(self.join("mapping", [tail, self.stray()]), END)
        else:
            self.edge(tail, END)
        return self.layout

    def step(self, takes="text", gives=None, nests=True):
        rng, name = self.rng, f"n{next(self.numbers)}"
        gives = gives or rng.choice(["text"] * 5 + ["mapping"])
        kinds = ["invoke", "invoke"] + ["collect"] * (takes != "parameters")
        if gives != "either":
            kinds += ["stream", "stream", "both"] + ["transform"] * 2 * (takes != "parameters")
        step = Step(name, takes, gives, rng.choice(kinds), delay=rng.choice([0, 0, 0, 1, 2, 5, 9]))
        if nests and takes == gives == "text" and self.depth < 2 and self.chance(0.15):
            step.kind, step.inner = "graph", Grower(rng, self.numbers, self.depth + 1).grow()
        elif step.kind in ("invoke", "stream"):
            step.how = rng.choice(["async", "async", "thread", "inline"])
        if takes == "text" and self.chance(0.15):
            step.pre = rng.choice(["plain", "async", "chunks"])
        if gives == "text" and self.chance(0.15):
            step.post = rng.choice(["plain", "async", "chunks"])
        self.layout.steps[name] = step
        return step

    def follower(self, takes="text", **settings):
        """A step that takes what leads to it, or now and then reads an `input=` instead."""
        if not self.chance(0.15):
            return self.step(takes, **settings)
        shape = self.rng.choice(["text", "text", "list", "mapping", "record", "parameters"])
        source = self.stray() if shape == "text" else self.join(shape, [self.stray(), self.stray()])
        step = self.step(shape, **settings)
        step.input = source
        return step

    def text_of(self, step):
        text = ("pick", step.name, step.name) if step.gives == "mapping" else step.name
        self.texts.append(text)
        return text

    def stray(self):
        return self.rng.choice([START, self.texts[-1], *self.texts])

    def edge(self, source, target):
        self.layout.links.append(Link("edge", source, [target]))

    def join(self, shape, parts):
        parts = [*parts, ("const", "fixed")] if self.chance(0.15) else parts
        if shape == "list":
            return ("list", parts)
        if shape == "mapping":
            return ("fields", {f"k{index}": part for index, part in enumerate(parts)}, ())
        fields = {"one": parts[0], "many": ("list", parts[1:])}
        return ("fields", fields, ("one", "many") if shape == "record" else ("one",))

    def blocks(self, tail, room, number):
        for _ in range(number):
            blocks = [self.single]
            if room > 0:
                blocks += [self.fork, self.fork, self.merge, self.branch, self.branch, self.switch]
                blocks += [self.multiple] + [self.loop] * 2 * (not self.layout.dag)
            tail = self.rng.choice(blocks)(tail, room - 1)
        return tail

    def onward(self, step, room):
        return self.blocks(self.text_of(step), room, self.chance(0.4))

    def single(self, tail, room):
        if self.chance(0.15):
            step = self.step()
            step.input = tail  # which is its edge as well
            return self.text_of(step)
        step = self.follower()
        self.edge(tail, step.name)
        if self.chance(0.03) and (extra := self.stray()) != tail:
            self.edge(extra, step.name)
        return self.text_of(step)

    def meet(self, ends, joined):
        if not joined:
            step = self.follower()
            for end in ends:
                self.edge(end, step.name)
        elif self.layout.dag and self.chance(0.25):
            step = self.step()
            self.edge(("first", ends), step.name)
        else:
            shape = self.rng.choice(["list", "list", "mapping", "mapping", "record", "parameters"])
            source = self.join(shape, [*ends, self.stray()] if self.chance(0.15) else ends)
            step = self.step(shape)
            if self.chance(0.3):
                step.input = source
            else:
                self.edge(source, step.name)
        return self.text_of(step)

    def fork(self, tail, room):
        ends = [self.single(tail, room) for _ in range(self.rng.randint(2, 3))]
        return self.meet([self.blocks(e, room, self.chance(0.4)) for e in ends], self.chance(0.93))

    def merge(self, tail, room):
        steps = [self.step(gives="mapping"), self.step(gives="mapping"), self.step("mapping")]
        for step in steps[:2]:
            self.edge(tail, step.name)
            self.edge(step.name, steps[2].name)
        return self.text_of(steps[2])

    def arms(self, kind, tail, room, may_end=False):
        heads = [self.follower() for _ in range(self.rng.randint(2, 3))]
        targets = [head.name for head in heads] + [END] * (may_end and self.chance(0.5))
        self.layout.links.append(Link(kind, tail, targets, peeks=self.chance(0.4)))
        return [self.onward(head, room) for head in heads]

    def branch(self, tail, room):
        return self.meet(
            self.arms("one", tail, room), self.chance(0.5 if self.layout.dag else 0.05)
        )

    def multiple(self, tail, room):
        return self.meet(self.arms("many", tail, room), self.chance(0.9))

    def switch(self, tail, room):
        source = self.follower(gives="either")
        self.edge(tail, source.name)
        heads = [self.follower("text"), self.follower("list")]
        self.layout.links.append(Link("switch", source.name, [head.name for head in heads]))
        ends = [self.onward(head, room) for head in heads]
        return self.meet(ends, self.layout.dag and self.chance(0.5))

    def loop(self, tail, room):
        head = self.follower()
        self.edge(tail, head.name)
        body = self.blocks(self.text_of(head), room, self.chance(0.7))
        last = self.follower(gives="text", nests=False)
        self.edge(body, last.name)
        self.text_of(last)
        if head.input is not None and head.takes == "mapping":
            head.input[1]["lap"] = last.name  # not there on the first lap
        after = self.follower()
        targets, laps = [head.name, after.name], self.rng.randint(2, 3)
        self.layout.links.append(Link("loop", last.name, targets, self.chance(0.4), laps))
        return self.text_of(after)


# The reference interpreter.

NOTHING = object()


@dataclass
class Outcome:
    value: object = None
    faults: set[str] = field(default_factory=set)  # a real run stops at any one of them
    ran: Counter = field(default_factory=Counter)  # turns by path, of all but subgraphs
    uneven: bool = False  # a node ran again before any loop had turned


def evaluate(source, outputs, dag):
    match source:
        case str():
            return outputs.get(source, NOTHING)
        case ("const", value):
            return value
        case ("pick", name, key):
            return outputs[name][key] if name in outputs else NOTHING
        case ("first", parts):
            values = (evaluate(part, outputs, dag) for part in parts)
            return next((value for value in values if value is not NOTHING), NOTHING)
        case ("list", parts):
            values = dict(enumerate(evaluate(part, outputs, dag) for part in parts))
            required = () if dag else values
        case ("fields", parts, required):
            values = {key: evaluate(part, outputs, dag) for key, part in parts.items()}
    given = {key: value for key, value in values.items() if value is not NOTHING}
    all_skipped = dag and names_in(source) and not names_in(source) & outputs.keys()
    if all_skipped or any(key not in given for key in required):
        return NOTHING
    return list(given.values()) if source[0] == "list" else given


class Interpreter:
    """One run of one layout. It notes a fault and goes on, to find those that race with it."""

    def __init__(self, layout, outcome, path=(), choose=None):
        self.layout, self.outcome, self.path, self.choose = layout, outcome, path, choose
        self.outputs, self.visits, self.looped = {}, Counter(), False
        led = {target for link in layout.links for target in link.targets}
        unled = [step for step in layout.steps.values() if step.name not in led]
        self.links = layout.links + [Link("edge", step.input, [step.name]) for step in unled]

    def run(self, value):
        self.outputs[START] = value
        ends = self.in_order() if self.layout.dag else self.in_steps()
        if not ends:
            self.outcome.faults.add("NO_OUTPUT")
        elif len(ends) > 1:
            self.outcome.faults.add("FAN_IN_CONFLICT")
        return ends[0] if ends else ""

    def in_order(self):
        arrived, links, settled = {}, list(self.links), {START}
        while len(settled) <= len(self.layout.steps) or links:
            for link in [link for link in links if names_in(link.source) <= settled]:
                links.remove(link)
                self.deliver(link, arrived)
            for name, step in self.layout.steps.items():
                waits = any(name in link.targets for link in links)
                if name in settled or waits or not names_in(step.input) <= settled:
                    continue
                settled.add(name)
                if name in arrived and (value := self.input_of(step, arrived[name])) is not NOTHING:
                    self.outputs[name] = self.turn(step, value)
        return arrived.get(END, [])

    def in_steps(self):
        ends, fresh, held = [], {START}, [set() for _ in self.links]
        for _ in range(MAX_STEPS):
            arrived = {}
            for link, have in zip(self.links, held, strict=True):
                needs = names_in(link.source) - {START} or {START}
                have |= needs & fresh
                if have == needs:
                    have.clear()
                    self.deliver(link, arrived)
            ends += arrived.pop(END, [])
            if not arrived:
                return ends
            steps = self.layout.steps
            inputs = {name: self.input_of(steps[name], got) for name, got in arrived.items()}
            if any(value is NOTHING for value in inputs.values()):
                self.outcome.faults.add("MISSING_INPUT")
            self.outputs |= {name: self.turn(steps[name], got) for name, got in inputs.items()}
            fresh = set(arrived)
        raise AssertionError("the generator made a loop without a bound")

    def deliver(self, link, arrived):
        value = evaluate(link.source, self.outputs, self.layout.dag)
        if value is NOTHING:
            return
        if link.kind == "edge":
            targets = link.targets
        elif self.choose:
            targets = self.choose(choices(link, self.visits[link.source] if link.laps else 1))
        else:
            targets = decide(link, value)
        self.looped |= link.kind == "loop" and targets == link.targets[:1]
        for target in targets:
            arrived.setdefault(target, []).append(value)

    def input_of(self, step, values):
        if step.input is not None:
            return evaluate(step.input, self.outputs, self.layout.dag)
        if len(values) > 1 and all(isinstance(value, dict) for value in values):
            merged = {key: item for value in values for key, item in value.items()}
            if len(merged) == sum(map(len, values)):
                return merged
        if len(values) > 1:
            self.outcome.faults.add("FAN_IN_CONFLICT")
        return values[0]

    def turn(self, step, value):
        path = (*self.path, step.name)
        self.visits[step.name] += 1
        self.outcome.uneven |= self.visits[step.name] > 1 and not self.looped
        value = "" if value is NOTHING else value
        if step.takes == "parameters" and value:
            value = {"many": None, **value}
        if step.pre and isinstance(value, str):
            value = value.swapcase()
        if step.inner and not self.choose:
            value = Interpreter(step.inner, self.outcome, path).run(value)
        else:
            self.outcome.ran[path] += 1
            value = compute(step, self.visits[step.name], value)
        return value.upper() if step.post else value


def every_route(layout):
    """The outcome of each way in which the routers of `layout` itself can decide."""
    pending = [[]]
    while pending:
        script, taken, outcome = pending.pop(), [], Outcome()

        def choose(possible, script=script, taken=taken):
            if len(taken) < len(script):
                taken.append(script[len(taken)])
            else:
                pending.extend([*taken, other] for other in range(1, len(possible)))
                taken.append(0)
            return possible[taken[-1]]

        Interpreter(layout, outcome, choose=choose).run("")
        yield outcome


def is_sound(layout):
    """Whether every route runs without a fault, and every node runs on some route."""
    ran = set()
    for outcome in every_route(layout):
        if outcome.faults or outcome.uneven:
            return False
        ran |= outcome.ran.keys()
    inner = [step.inner for step in layout.steps.values() if step.inner]
    return len(ran) == len(layout.steps) and all(map(is_sound, inner))


# From a layout to a real graph.

MAX_STEPS = 1000


@dataclass
class Tally:
    handled: int = 0
    rows: list[dict[str, int]] = field(default_factory=lambda: [{"handled": 0}])


class Log:
    """What the nodes of a compiled graph did. `on_turn(ctx)` is called as each begins."""

    def __init__(self, on_turn=None):
        self.on_turn = on_turn
        self.started, self.finished = [], []  # paths
        self.open = {}  # turns that have begun and not yet left their `finally`: (path, how)
        self.effects = Counter()  # runs of tasks, by the key of their node and their argument

    @cached_property
    def echoes(self):
        return echoes(self)

    def began(self, kind):
        """Called in each piece of work but a turn, with the kind of record that it will get."""

    def task_returned(self):
        """Called in a node when its task has returned."""

    async def point(self, ctx, label):
        """A place in the middle of a busy node's work, where a test may stop the run."""

    async def before_work(self, ctx):
        """Where a test may hold up an async node that takes and gives a value."""

    def is_first_attempt(self, ctx):
        """Whether a node that retries is to fail this attempt."""
        return ctx.attempt == 1

    def needs_approval(self, words):
        """Whether an agent must ask before its tool signs these words."""
        return False

    def routed(self, link, labels):
        """What a router returns, which a test may change."""
        return labels

    @contextmanager
    def turn(self, step, ctx):
        path, visit, token = ctx.path, ctx.visit, object()
        self.open[token] = (path, step.how)
        self.started.append(path)
        try:
            if self.on_turn:
                self.on_turn(ctx)
            yield visit
            self.finished.append(path)
        finally:
            del self.open[token]


def pieces(value):
    if isinstance(value, dict):
        return [{key: piece} for key, text in value.items() for piece in pieces(text)]
    return [value[start : start + 4] for start in range(0, len(value), 4)]


def glue(chunks):
    if isinstance(chunks[0], dict):
        keys = dict.fromkeys(key for chunk in chunks for key in chunk)
        return {key: glue([chunk[key] for chunk in chunks if key in chunk]) for key in keys}
    return sum(chunks[1:], chunks[0]) if isinstance(chunks[0], list) else "".join(chunks)


async def dawdle(delay):
    for _ in range(delay):
        await anyio.lowlevel.checkpoint()
    if delay > 5:
        await anyio.sleep(0.0005)


class Flake(Exception):
    """Ends the first attempt of a node that retries."""


def echoes(log):
    """Runnables that give back their text, by the call that suits each."""

    async def whole(text: str, ctx: Context) -> str:
        log.began("node")
        await log.point(ctx, "whole")
        return text

    async def spell(text: str, ctx: Context) -> AsyncIterator[list[str]]:
        log.began("node")
        for start in range(0, len(text), 9):
            await log.point(ctx, start)
            yield [text[start : start + 9]]

    async def flatten(chunks: AsyncIterator[list[str]]) -> AsyncIterator[list[str]]:
        async for chunk in chunks:
            yield [*chunk]

    spelling = Chain[str]().then(spell).then(flatten).compile()
    return {
        "invoke": Chain[str]().then(whole).compile(),
        "collect": runnable(whole),
        "stream": runnable(spell),
        "transform": spelling,
    }


async def relayed(step, log, ctx, value):
    """The value, once it has been through the step's calls."""

    @task
    async def keep(text, number) -> list[str]:
        log.began("task")
        log.effects[ctx.key, number] += 1
        return [text]

    text = json.dumps(value, sort_keys=True)
    for number, kind in enumerate(step.calls):
        inner, given = log.echoes.get(kind), pieces(text) if kind[0] in "ct" else text
        if kind == "task":
            parts = await keep(text, number)
            log.task_returned()
            text = "".join(parts)
            parts.append("spoilt")
        elif kind in ("invoke", "collect"):
            text = await getattr(inner, kind)(given)
        else:
            text = ""
            async with getattr(inner, kind)(given) as chunks:
                async for chunk in chunks:
                    text += chunk.pop()
                    await log.point(ctx, (number, len(text)))
        await log.point(ctx, number)
    if step.retries and log.is_first_attempt(ctx):
        raise Flake
    return json.loads(text) if step.calls else value


def functions(step, log):
    """The step's work as a function of each kind, not yet annotated."""

    def plain_invoke(value, ctx):
        with log.turn(step, ctx) as visit:
            time.sleep(step.delay / 20_000)
            return compute(step, visit, value)

    def plain_stream(value, ctx):
        with log.turn(step, ctx) as visit:
            for piece in pieces(compute(step, visit, value)):
                time.sleep(step.delay / 50_000)
                yield piece

    async def invoke(value, ctx):
        with log.turn(step, ctx) as visit:
            await log.before_work(ctx)
            await dawdle(step.delay)
            return compute(step, visit, await relayed(step, log, ctx, value))

    async def stream(value, ctx):
        with log.turn(step, ctx) as visit:
            for piece in pieces(compute(step, visit, await relayed(step, log, ctx, value))):
                await dawdle(step.delay)
                yield piece

    async def collect(value, ctx):
        with log.turn(step, ctx) as visit:
            await dawdle(step.delay)
            whole = glue([chunk async for chunk in value] or [{}])
            return compute(step, visit, await relayed(step, log, ctx, whole))

    async def transform(value, ctx):
        with log.turn(step, ctx) as visit:
            first = pieces(compute(step, visit, ""))[0]  # the same for any input
            yield first
            whole = await relayed(step, log, ctx, glue([chunk async for chunk in value] or [{}]))
            for piece in pieces(compute(step, visit, whole))[1:]:
                await dawdle(step.delay)
                yield piece

    if step.how != "async":
        return {"invoke": plain_invoke, "stream": plain_stream}
    return {"invoke": invoke, "stream": stream, "collect": collect, "transform": transform}


def with_parameters(fn, kind, how):
    def plain(ctx, one, many=None):
        return fn({"one": one, "many": many}, ctx)

    async def awaited(ctx, one, many=None):
        return await fn({"one": one, "many": many}, ctx)

    wrapper = awaited if (kind, how) == ("invoke", "async") else plain
    wrapper.__annotations__ = {"one": str, "many": list[str] | None}
    return wrapper


def function(step, kind, log):
    fn, gives = functions(step, log)[kind], SHAPES[step.gives]
    if step.takes == "parameters":
        fn = with_parameters(fn, kind, step.how)
    else:
        takes = SHAPES[step.takes]
        fn.__annotations__["value"] = (
            takes if kind in ("invoke", "stream") else AsyncIterator[takes]
        )
    if kind in ("stream", "transform"):
        gives = AsyncIterator[gives] if step.how == "async" else Iterator[gives]
    fn.__annotations__ |= {"ctx": Context, "return": gives}
    return fn


def echo_agent(log):
    """An agent that has its tools repeat the user's last words, and then says what they gave."""

    @task
    def sign(words: str) -> str:
        log.began("task")
        return words

    async def repeat(words: str, ctx: Context) -> str:
        """Say the words again."""
        log.began("node")
        await log.point(ctx, words)
        return words

    def certify(words: str) -> str:
        """Say the words again, with a signature."""
        log.began("node")
        signed = sign(words)
        log.task_returned()
        return signed

    def respond(messages):
        log.began("node")
        asked = max(index for index, message in enumerate(messages) if message.role == "user")
        results = [message.text for message in messages[asked:] if message.role == "tool"]
        left = pieces(messages[asked].text)[len(results) :]
        if not left:
            return f"I have read {len(messages)} messages. They say:\n{''.join(results)}"
        calls = [
            ToolCall(
                id=f"{len(messages)}.{index}",
                name=["repeat", "certify"][checksum(words) % 2],
                arguments=json.dumps({"words": words}),
            )
            for index, words in enumerate(left[:3])
        ]
        return Message.assistant("Let me ask my tools.\n", tool_calls=calls)

    tools = [repeat, tool(certify, approve=lambda words: log.needs_approval(words))]
    return ReActAgent(ScriptedChat(respond), tools)


def composite(step, log):
    """A subgraph that computes the step from what an `each` or an agent makes of its input."""

    def split(text: str) -> list[str]:
        log.began("node")
        return pieces(text)

    async def item(piece: str, ctx: Context) -> str:
        log.began("node")
        await dawdle(checksum(piece) % 4)
        await log.point(ctx, piece)
        return piece

    async def gather(items: list[str]) -> str:
        log.began("node")
        return compute(step, 1, "".join(items))

    async def listen(said: AsyncIterator[str]) -> str:
        log.began("node")
        return compute(step, 1, glue([chunk async for chunk in said]).rpartition("\n")[2])

    if step.kind == "each":
        return Chain[str]().then(split).then(each(item, limit=3)).then(gather)
    return Chain[str]().then(echo_agent(log)).then(components.text).then(listen)


def handler(kind, style, change, log):
    def plain(value: str, state: Tally) -> str:
        log.began(kind)
        state.handled += 1
        state.rows[0]["handled"] += 1
        return change(value)

    async def awaited(value: str, state: Tally) -> str:
        await dawdle(2)
        return plain(value, state)

    async def flowing(value: AsyncIterator[str], state: Tally) -> AsyncIterator[str]:
        async for chunk in value:
            yield change(chunk)

    return {"plain": plain, "async": awaited, "chunks": flowing}[style]


def router(link, log):
    def labels(text):
        log.began("route")
        chosen = decide(link, text)
        return log.routed(link, chosen if link.kind == "many" else chosen[0])

    def whole(value: str):
        return labels(value)

    async def peek(value: AsyncIterator[str]):
        text = ""
        async for chunk in value:
            text += chunk
            if len(text) >= PEEK:
                break
        return labels(text)

    fn, label = peek if link.peeks else whole, Literal[tuple(link.targets)]
    fn.__annotations__["return"] = list[label] if link.kind == "many" else label
    return fn


def expression(graph, source):
    match source:
        case ("pick", name, key):
            return graph[name][key]
        case ("const", value):
            return const(value)
        case ("list", parts):
            return [expression(graph, part) for part in parts]
        case ("first", parts):
            return first_of(*(expression(graph, part) for part in parts))
        case ("fields", parts, _):
            return {key: expression(graph, part) for key, part in parts.items()}
    return source


def build(layout, log, node_options, path=()):
    settings = {"trigger": "all_predecessor"} if layout.dag else {"max_steps": MAX_STEPS}
    graph = Graph[str, SHAPES[layout.gives], Tally](**settings)
    for name, step in layout.steps.items():
        if step.inner:
            node = build(step.inner, log, node_options, (*path, name))
        elif step.kind in COMPOSITES:
            node = composite(step, log)
        elif step.kind == "both":
            node = SimpleNamespace(**{k: function(step, k, log) for k in ("invoke", "stream")})
        else:
            node = function(step, step.kind, log)
        options = {"inline": True} if step.how == "inline" else {}
        if step.input is not None:
            options["input"] = expression(graph, step.input)
        if step.retries:
            options["retry"] = Retry(delay=0, on=Flake)
        if step.pre:
            options["pre"] = handler("pre", step.pre, str.swapcase, log)
        if step.post:
            options["post"] = handler("post", step.post, str.upper, log)
        graph.add_node(name, node, **options | node_options.get((*path, name), {}))
    for link in layout.links:
        source = expression(graph, link.source)
        if link.kind == "edge":
            graph.add_edge(source, link.targets[0])
        elif link.kind == "switch":
            graph.add_switch(source, dict(zip([str, list], link.targets, strict=True)))
        else:
            graph.add_branch(source, router(link, log), link.targets)
    return graph


def walk(layout, path=()):
    for name, step in layout.steps.items():
        yield (*path, name), step
        if step.inner:
            yield from walk(step.inner, (*path, name))


def remove_streams(layout, rng):
    for link in layout.links:
        link.peeks = False
    for step in layout.steps.values():
        step.pre, step.post = ("plain" if h == "chunks" else h for h in (step.pre, step.post))
        if step.inner:
            remove_streams(step.inner, rng)
        elif step.kind != "invoke":
            step.kind, step.how = "invoke", rng.choice(["async", "thread"])


def add_composites(layout, rng):
    counting = {link.source for link in layout.links if link.kind == "loop"}
    for step in layout.steps.values():
        if step.inner:
            add_composites(step.inner, rng)
        elif step.takes == step.gives == "text" and step.name not in counting:
            step.kind = rng.choices([step.kind, *COMPOSITES], [8, 1, 1])[0]
            step.how = "async" if step.kind in COMPOSITES else step.how


def describe(layout, indent=""):
    yield f"{indent}{'DAG' if layout.dag else 'Pregel'} giving {layout.gives}"
    for step in layout.steps.values():
        shown = [f"{key}={value}" for key, value in vars(step).items() if value and key != "inner"]
        yield f"{indent}  {' '.join(shown)}"
        if step.inner:
            yield from describe(step.inner, indent + "    ")
    for link in layout.links:
        yield f"{indent}  {link.source} -{link.kind}{' peek' * link.peeks}-> {link.targets}"


class RandomGraph:
    """The graph of one seed, from `str`. `steps` holds its nodes of every depth, by path."""

    def __init__(self, seed, busy=False, streams=True, composites=False):
        self.seed = seed
        self.layout = Grower(random.Random(seed), count(10), 0).grow()
        if not streams:
            remove_streams(self.layout, random.Random(seed))
        if composites:
            add_composites(self.layout, random.Random(seed))
        self.steps = dict(walk(self.layout))
        self.paths = list(self.steps)
        rng, kinds = random.Random(seed), ["invoke", "stream", "collect", "transform", "task"]
        for step in self.steps.values():
            if busy and step.how == "async" and step.kind not in ("graph", *COMPOSITES):
                step.calls = tuple(rng.choices(kinds, k=rng.randint(0, 3)))
                step.retries = step.kind != "transform" and rng.random() < 0.3

    def __str__(self):
        return "\n".join([f"seed {self.seed}", *describe(self.layout)])

    def builder(self, log=None, node_options=None):
        """A new `Graph`. `node_options` maps a node's path to more options for its `add_node`."""
        return build(self.layout, log or Log(), node_options or {})

    def compile(self, log=None, node_options=None, **compile_options):
        return self.builder(log, node_options).compile(**compile_options)

    def expect(self, value):
        outcome = Outcome()
        outcome.value = Interpreter(self.layout, outcome).run(value)
        return outcome

    def is_sound(self):
        return is_sound(self.layout)
