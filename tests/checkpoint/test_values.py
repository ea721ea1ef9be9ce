"""What a checkpoint gives back, what it refuses, and how much room it takes."""

import copy
import operator
import random
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field, fields, is_dataclass, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum, Flag, IntEnum
from fractions import Fraction
from functools import cached_property, reduce
from ipaddress import ip_address
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Generic, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PrivateAttr, RootModel, SecretStr

from edgewise.components import Message
from edgewise.compose import END, START, Context, Interrupted, Resume, RunError, StateGraph
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.compose.checkpoint.codec import Codec

T = TypeVar("T")
PARIS = ZoneInfo("Europe/Paris")


class Colour(Enum):
    RED = "red"
    BLUE = (0, 0, 1)


class Level(IntEnum):
    LOW = 1


class Access(Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclass
class Animal:
    name: Any


@dataclass
class Dog(Animal):
    colour: Colour = Colour.RED


@dataclass(frozen=True, slots=True)
class Key:
    part: Any


@dataclass
class Price:
    cents: int
    label: str = field(init=False)

    def __post_init__(self):
        self.cents *= 100
        self.label = f"{self.cents}c"
        self.history = [self.cents]

    @cached_property
    def lock(self):
        return threading.Lock()


class Profile(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str = Field(alias="fullName")
    site: HttpUrl | None = None
    seen: datetime | None = None
    _visits: int = PrivateAttr(0)

    @pydantic.field_validator("name")
    @classmethod
    def greet(cls, name):
        return f"Dr {name}"


class Page(BaseModel, Generic[T]):
    items: list[T]


class Tags(RootModel[list[str]]):
    pass


@pydantic.dataclasses.dataclass
class Checked:
    count: int


class Box(TypedDict):
    value: Any


DECLARED = [Level, Access, Point, Animal, Key, Price, Profile, Page, Tags, Checked, Message]


def holder(store, value=None, types=DECLARED, state=Box):
    """A graph that puts `value` in its state, and then pauses."""

    def put(state):
        return {"value": value}

    def wait(state, ctx: Context):
        ctx.interrupt("go on?")
        return {}

    graph = StateGraph[state]()
    graph.add_node("put", put)
    graph.add_node("wait", wait)
    for source, target in [(START, "put"), ("put", "wait"), ("wait", END)]:
        graph.add_edge(source, target)
    return graph.compile(checkpointer=store, types=types)


async def stored(value, **options):
    store = MemoryCheckpointer()
    with pytest.raises(Interrupted):
        await holder(store, value, **options).invoke({"value": None}, thread_id="t")
    return store


async def resumed(store, **options):
    return (await holder(store, **options).invoke(Resume(True), thread_id="t"))["value"]


async def refusal(call, code):
    with pytest.raises(RunError) as caught:
        await call
    assert caught.value.code == code
    return str(caught.value)


def exact(value):
    """A form that differs wherever classes, order or hidden parts do."""
    if isinstance(value, BaseModel):
        hidden = [value.model_extra, value.model_fields_set, value.__pydantic_private__]
        inner = exact([vars(value), *hidden])
    elif is_dataclass(value):
        inner = [exact(getattr(value, f.name)) for f in fields(value)]
    elif isinstance(value, dict):
        inner = [getattr(value, "default_factory", None), *map(exact, value.items())]
    elif isinstance(value, set | frozenset):
        inner = sorted(map(exact, value), key=repr)
    elif isinstance(value, list | tuple | deque):
        inner = [getattr(value, "maxlen", None), *map(exact, value)]
    else:
        inner = hex(value) if type(value) is int else ascii(value)
    return type(value), inner


ATOMS = [
    *[None, True, False, 0, 1, -1, 2**63, -(10**5000), 0.0, -0.0, 1.0, 1e-320],
    *[float("nan"), float("-inf"), complex(1, -0.0), Fraction(1, 3), Decimal("1.10")],
    *["", "$", "v", "@", "@0", "@@1", "a\0b\n", "\ud83d", "\ud83d\ude00", "\U0001f600"],
    *["long " * 20, "long " * 21, "@" * 47, "@" * 48, b"", b"\xff\0", range(1, 9, 2)],
    datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-3), "BRT")),
    *[datetime(2024, 1, 1, tzinfo=UTC), datetime.min, date.max, time(1, 2, tzinfo=PARIS)],
    *[timedelta(-1, 2, 3), UUID(int=7), Path("a/b"), PureWindowsPath("c:/a"), ip_address("::1")],
    *[Colour.BLUE, Level.LOW, Access.READ | Access.WRITE, Access(0), Key((1, "a"))],
]
COMPOSITES = [
    *[bytearray(b"a"), deque([1], maxlen=3), Counter("aab"), Counter({(1, 2): 5})],
    *[OrderedDict(b=1, a=2), defaultdict(list, a=[1]), {"$": "tuple", "v": [1]}, Point(1)],
    *[Page[Key](items=[Key(1)]), Page(items=[1]), Tags(["a"]), Checked(1), Message.user("hi")],
]


async def test_every_kind_of_value_comes_back_exactly():
    value = [*ATOMS, *COMPOSITES]
    assert exact(await resumed(await stored(value))) == exact(value)


async def test_the_types_of_the_state_need_no_other_declaration():
    @dataclass
    class Everything:
        pets: list[Animal]
        tags: set[str]
        pair: tuple[int, bytes]
        when: datetime
        score: float
        by_id: dict[int, Level]

    class State(TypedDict):
        value: Everything | None

    when = datetime(2024, 5, 1, tzinfo=PARIS)
    pets = [Dog("Rex", Colour.BLUE)]
    value = Everything(pets, {"a"}, (1, b"\xff"), when, float("nan"), {1: Level.LOW})
    store = await stored(value, types=[], state=State)
    assert exact(await resumed(store, types=[], state=State)) == exact(value)


async def test_validators_and_post_init_do_not_run_again():
    profile = Profile(fullName="Who", site="https://example.org/a?b=1", mood=(1, 2))
    profile._visits = 3
    price = Price(2)
    assert price.lock
    back = await resumed(await stored([profile, price]))
    assert exact(back) == exact([profile, price])
    assert (back[0].name, back[1].cents, back[1].history) == ("Dr Who", 200, [200])


async def test_a_time_that_pydantic_parsed_keeps_its_offset():
    profile = Profile(fullName="Who", seen="2024-01-01T10:00:00+02:00")
    back = await resumed(await stored(profile))
    assert back == profile
    assert back.seen.utcoffset() == timedelta(hours=2)


async def test_a_pydantic_rule_is_not_taken_for_a_class_that_cannot_be_stored():
    class Visit(BaseModel):
        when: pydantic.AwareDatetime
        address: pydantic.IPvAnyAddress

    class State(TypedDict):
        value: Any
        visits: list[Visit]

    visit = Visit(when=datetime(2024, 1, 1, tzinfo=UTC), address="::1")
    store = MemoryCheckpointer()
    await one_step(store, lambda state: {}, State).invoke(
        {"value": None, "visits": [visit]}, thread_id="t"
    )
    reader = one_step(store, lambda state: {}, State)
    assert (await reader.threads.get("t")).state["visits"] == [visit]


def nested(depth):
    value = None
    for _ in range(depth):
        value = {1: value}
    return value


def cycle():
    value = []
    value += [value, value]
    return value


class Name(str):
    pass


@dataclass
class Stranger:
    pass


@dataclass
class Bag(list):
    label: str = ""


class Seasonal(tzinfo):
    def utcoffset(self, when):
        return when and timedelta(hours=when.month // 7)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (Stranger, "compile(types=[Stranger])"),
        (lambda: Name("a"), "plain str"),
        (Bag, "plain list"),
        (lambda: SecretStr("hunter2"), "SecretStr"),
        (lambda: defaultdict(lambda: 1), "factory"),
        (lambda: datetime(2024, 1, 1, tzinfo=Seasonal()), "its zone is a Seasonal"),
        (cycle, "contains itself"),
        (lambda: nested(150), "more than 100 deep"),
    ],
)
async def test_what_would_not_come_back_is_refused(make, words):
    run = holder(MemoryCheckpointer(), make()).invoke({"value": None}, thread_id="t")
    message = await refusal(run, "NOT_SERIALIZABLE")
    assert words in message
    assert "hunter2" not in message


async def test_a_value_just_under_the_depth_limit_is_stored():
    assert await resumed(await stored(nested(95))) == nested(95)


async def test_a_lock_deep_in_the_state_is_named_and_the_thread_is_as_it_was():
    store = MemoryCheckpointer()
    app = holder(store, {"jobs": [1, 2, Animal(threading.Lock())]})
    message = await refusal(app.invoke({"value": "before"}, thread_id="t"), "NOT_SERIALIZABLE")
    assert "value.jobs[2].name" in message
    assert "is a lock" in message
    assert (await app.threads.get("t")).state == {"value": "before"}


def item_class(*columns, module="shop"):
    cls = make_dataclass("Item", columns)
    cls.__module__ = module
    return cls


async def test_a_class_made_again_elsewhere_with_a_new_default_still_resolves():
    old = item_class("name", module="__main__")
    new = item_class("name", ("tags", list, field(default_factory=list)))
    store = await stored(old("a"), types=[old])
    assert await resumed(store, types=[new]) == new("a", [])


async def test_the_second_of_a_repeated_hour_is_kept():
    back = await resumed(await stored(datetime(2024, 10, 27, 2, 30, fold=1)))
    assert (back.isoformat(), back.fold) == ("2024-10-27T02:30:00", 1)


async def test_a_named_tuple_gains_a_field_with_a_default():
    old, new = namedtuple("Item", "name"), namedtuple("Item", "name size", defaults=[3])
    assert await resumed(await stored(old("a"), types=[old]), types=[new]) == ("a", 3)


async def test_a_model_gains_fields_and_private_attributes_with_defaults():
    class Item(BaseModel):
        name: str = ""

    store = await stored(Item(name="a"), types=[Item])

    class Item(BaseModel):
        name: str = ""
        label: str = Field(default_factory=lambda known: known["name"].upper())
        _seen: list = PrivateAttr(default_factory=list)
        _uses: int = 2

    back = await resumed(store, types=[Item])
    assert (back.name, back.label, back._seen, back._uses) == ("a", "A", [], 2)


@pytest.mark.parametrize(
    ("tree", "words"),
    [
        ({"$": "pickle", "v": ""}, "unknown tag 'pickle'"),
        ({"$": "date", "v": 1}, "unexpected content 1"),
        ({"$": "fraction", "v": [1, 0]}, "ZeroDivisionError"),
        ({"$": "set", "v": [[]]}, "unhashable"),
        (reduce(lambda inner, _: [inner], range(5_000), []), "nested too deeply"),
    ],
)
def test_a_malformed_value_is_called_corrupt(tree, words):
    with pytest.raises(RunError, match=words) as caught:
        Codec([]).decode(tree)
    assert caught.value.code == "CORRUPT_CHECKPOINT"


def test_a_set_of_a_class_that_is_gone_can_still_be_shown():
    tree = {"$": "set", "v": [{"$": "shop:Item", "v": {"name": "a"}}]}
    assert Codec([]).decode(tree, lenient=True) == [{"name": "a"}]


async def test_a_new_type_declares_its_base():
    types = [NewType("Guest", Stranger)]
    assert await resumed(await stored(Stranger(), types=types), types=types) == Stranger()


async def test_modules_tell_classes_of_one_name_apart():
    types = [item_class("name"), item_class("name", module="depot")]
    value = [cls("a") for cls in types]
    assert await resumed(await stored(value, types=types), types=types[::-1]) == value


async def test_the_twin_of_a_declared_class_is_refused():
    app = holder(MemoryCheckpointer(), item_class("name")("a"), types=[item_class("name")])
    assert "another class" in await refusal(app.invoke({"value": 0}), "NOT_SERIALIZABLE")


@pytest.mark.parametrize(
    ("types", "words"),
    [
        ([], "does not declare"),
        ([object, BaseModel], "does not declare"),
        ([item_class()], "no longer has the field 'name'"),
        ([item_class("name", "size")], "new field 'size'"),
        ([Enum("Item", "A")], "no longer has the value"),
    ],
)
async def test_a_class_that_no_longer_fits_is_named_and_nothing_is_lost(types, words):
    old = item_class("name")
    store = await stored(old("a"), types=[old])
    message = await refusal(resumed(store, types=types), "GRAPH_CHANGED")
    assert "Item" in message
    assert words in message
    assert await resumed(store, types=[old]) == old("a")


@pytest.mark.parametrize("tag", ["this:s", "builtins:dict", f"{__name__}:Stranger"])
async def test_a_tag_reaches_nothing_that_was_not_declared(tag):
    writer = item_class()
    writer.__module__, writer.__qualname__ = tag.split(":")
    store = await stored(writer(), types=[writer])
    assert "does not declare" in await refusal(resumed(store), "GRAPH_CHANGED")
    assert "this" not in sys.modules


def random_value(rng, depth=3):
    if depth == 0 or rng.random() < 0.3:
        return copy.deepcopy(rng.choice(ATOMS + COMPOSITES))
    items = [random_value(rng, depth - 1) for _ in range(rng.randrange(6))]
    keys = rng.sample(ATOMS, len(items))
    named = dict(zip(rng.sample("abcdefg$@", len(items)), items, strict=True))
    keyed = dict(zip(keys, items, strict=True))
    return rng.choice([items, items, named, named, keyed, tuple(items), set(keys), Dog(items)])


def edited(rng, value):
    """`value` with one small change somewhere in it."""
    if type(value) is str:
        cut = rng.randint(0, len(value))
        return value[:cut] + rng.choice(["", "@", "more " * 12]) + value[cut + rng.randrange(3) :]
    if type(value) not in (list, dict):
        return rng.choice([1, 1.0, True, 0.0, -0.0, random_value(rng)])
    pairs = list(value.items() if type(value) is dict else enumerate(value))
    at, action = rng.randrange(len(pairs) or 1), rng.random()
    if not pairs or action < 0.25:
        pairs.insert(rng.choice([at, len(pairs)]), (f"k{rng.randrange(99)}", random_value(rng)))
    elif action < 0.35:
        del pairs[at]
    elif action < 0.45:
        pairs.append(pairs.pop(at))
    else:
        pairs[at] = (pairs[at][0], edited(rng, pairs[at][1]))
    return dict(pairs) if type(value) is dict else [item for _, item in pairs]


def one_step(store, node, state=Box):
    graph = StateGraph[state]()
    graph.add_node("step", node)
    graph.add_edge(START, "step")
    graph.add_edge("step", END)
    return graph.compile(checkpointer=store, types=DECLARED)


@pytest.mark.parametrize("seed", range(8))
async def test_random_values_and_edits_come_back_exactly(seed):
    rng, store = random.Random(seed), MemoryCheckpointer()
    value = {"text": "word " * 30, "ones": [1] * 20, "list": [random_value(rng) for _ in range(6)]}
    app = one_step(store, lambda state: {})
    for _ in range(40):
        for _ in range(rng.randrange(4)):
            value = edited(rng, value)
        await app.invoke({"value": value}, thread_id="t")
        reader = one_step(store, lambda state: {})
        assert exact((await reader.threads.get("t")).state["value"]) == exact(value)


def size(store):
    return sum(map(len, store.read("t")))


def kilobyte(n):
    return random.Random(n).randbytes(500).hex()


def extend_in_place(old, new):
    old.extend(new)
    return old


@pytest.mark.parametrize("reducer", [operator.add, extend_in_place])
async def test_twice_the_turns_take_twice_the_bytes(reducer):
    class Chat(TypedDict):
        log: Annotated[list[str], reducer]

    async def reply(state):
        return {"log": [kilobyte(len(state["log"]))]}

    store, sizes = MemoryCheckpointer(), []
    app = one_step(store, reply, Chat)
    for _ in range(200):
        await app.invoke({"log": []}, thread_id="t")
        sizes.append(size(store))
    assert (await app.threads.get("t")).state["log"] == [kilobyte(n) for n in range(200)]
    assert sizes[199] < 2.05 * sizes[99]
    assert sizes[199] < 200 * 2000


@pytest.mark.parametrize(
    ("start", "change"),
    [
        ([], lambda old, new: [new, *old]),
        ("", lambda old, new: old + new),
        ({}, lambda old, new: {new[:9]: new, **old}),
        (set(), lambda old, new: old | {new}),
        (list(range(2000)), lambda old, new: [*old[1:], new]),
    ],
    ids=["prepend", "text", "dict", "set", "queue"],
)
async def test_a_turn_costs_what_it_changed(start, change):
    store, sizes = MemoryCheckpointer(), []

    async def step(state):
        return {"value": change(state["value"], kilobyte(len(sizes)))}

    app = one_step(store, step)
    for _ in range(60):
        await app.invoke({} if sizes else {"value": start}, thread_id="t")
        sizes.append(size(store))
    assert sizes[59] - sizes[49] < 1.1 * (sizes[14] - sizes[4])
    assert sizes[59] - sizes[49] < 10 * 2500


async def test_a_long_thread_with_a_small_state_is_not_read_from_its_start():
    lengths = []

    class Watched(MemoryCheckpointer):
        def read(self, thread_id, start=0):
            lengths.append(len(entries := super().read(thread_id, start)))
            return entries

    app = one_step(Watched(), lambda state: {})
    for turn in range(150):
        await app.invoke({"value": kilobyte(turn)}, thread_id="t")
    assert (await app.threads.get("t")).state == {"value": kilobyte(149)}
    assert 0 < max(lengths) < 50
