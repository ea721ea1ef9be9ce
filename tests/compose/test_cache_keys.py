"""What tells the entries of a cache apart, and what does not."""

import builtins
import random
import sys
import threading
from collections import OrderedDict, defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import IntEnum
from functools import lru_cache, partial, update_wrapper, wraps
from typing import Any, Literal, NamedTuple, NewType, TypedDict, TypeVar

import pytest
from pydantic import BaseModel, Field, PrivateAttr, SecretStr, create_model
from typing_extensions import TypeAliasType

from edgewise.compose import END, START, Cache, Chain, Graph, NodeFinished

pytestmark = pytest.mark.anyio

TENANT = ContextVar("tenant")
GREETING = "hello"
PLANS, USERS, LOG, TALLY, TOTAL = {}, [], [], {"n": 0}, 0


async def hits(cache, node, value="q"):
    events = []
    app = Chain[Any](name="g").then(node, name="n", cache=cache).compile()
    await app.invoke(value, hooks=[events.append])
    return any(e.cached for e in events if isinstance(e, NodeFinished) and e.path == ("n",))


async def constant(value: Any) -> int:
    return 0


class Login(BaseModel):
    password: SecretStr = SecretStr("")
    hidden: str = Field("", exclude=True, repr=False)
    _private: str = PrivateAttr("")


def with_private(text):
    login = Login()
    login._private = text
    return login


@dataclass
class Note:
    text: str = field(compare=False, repr=False)


class Pair(NamedTuple):
    a: int
    b: int


class Level(IntEnum):
    LOW = 1


class Text(str):
    pass


def look_alikes():
    noon = datetime(2020, 1, 1, 12, tzinfo=UTC)
    return [
        *(1, 1.0, True, "1", b"1", Text("1"), Level.LOW, Decimal(1), Decimal("1.0"), 1 + 0j),
        *(0.0, -0.0, None, "None", "", [], (), {}, set(), frozenset(), [[]], 2**70),
        *([1, 2], (1, 2), Pair(1, 2), {1, 2}, {1: 2}, {"1": 2}, ["ab", "c"], ["a", "bc"]),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, OrderedDict(a=1, b=2), defaultdict(int, a=1, b=2)),
        *("\ud83d\ude00", "\U0001f600", noon, noon.astimezone(timezone(timedelta(hours=1)))),
        *(SecretStr("a"), SecretStr("b"), Login(password="a"), Login(password="b")),
        *(Login(hidden="a"), Login(hidden="b"), with_private("a"), with_private("b")),
        *(Note("a"), Note("b")),
    ]


async def test_inputs_that_look_alike_have_their_own_entries():
    cache = Cache()
    assert [v for v in look_alikes() if await hits(cache, constant, v)] == []
    assert [v for v in look_alikes() if not await hits(cache, constant, v)] == []


async def test_random_inputs_hit_just_when_they_are_written_alike():
    def draw(depth):
        if not depth or rng.random() < 0.3:
            return rng.choice([0, 1, 1.0, True, "1", "", None, "list"])
        items = [draw(depth - 1) for _ in range(rng.randrange(3))]
        return rng.choice(
            [items, tuple(items), dict(zip(rng.sample("ab", 2), items, strict=False))]
        )

    rng, cache, seen = random.Random(0), Cache(), set()
    for value in (draw(3) for _ in range(200)):
        assert await hits(cache, constant, value) == (repr(value) in seen)
        seen.add(repr(value))


def closure(tenant):
    return lambda value: tenant


def default(tenant):
    return lambda value, *, tenant=tenant: tenant


def _answer(tenant, value):
    return tenant


class Desk:
    def __init__(self, tenant):
        self.tenant = tenant

    def __call__(self, value):
        return self.tenant

    def __getstate__(self):
        return {}


class Slotted:
    __slots__ = ("__tenant",)

    def __init__(self, tenant):
        self.__tenant = tenant

    def answer(self, value):
        return self.__tenant


def class_attribute(given):
    class Local:
        tenant = given

        def __call__(self, value):
            return self.tenant

    return Local()


def decorated(tenant):
    @wraps(constant)
    async def wrapper(value):
        return len(tenant)

    return wrapper


def memoised(tenant):
    inner = lru_cache(closure(tenant))
    return lambda value: inner(value)


def recursive(tenant):
    def answer(value):
        return answer("") if value else tenant

    return answer


def annotated(base, tenant):
    kind = int if tenant == "a" else str

    class Row(base):
        name: kind

    return lambda value: Row.__name__


def schema(make, tenant):
    """Holds a type that only what `make` does with the tenant tells apart."""
    held = make(tenant)
    return lambda value: str(held)[:0]


def described_tool(tenant):
    def look_up(order: str, lock: Locked) -> str: ...

    look_up.__doc__ = f"Look up an order of {tenant}."
    return look_up


def typed_tool(tenant):
    def look_up(order: str) -> str: ...

    look_up.__annotations__["order"] = list[Literal[tenant]]
    return look_up


def described_enum(tenant):
    class Mood(IntEnum):
        __doc__ = tenant
        LOW = 1

    return Mood


def enum_with_a_method(tenant):
    class Mood(IntEnum):
        LOW = 1

        def label(self):
            return tenant

    return Mood


class Locked:
    lock = threading.Lock()


SCHEMAS = {
    "alias": lambda tenant: TypeAliasType("Kind", Literal[tenant]),
    "NewType": lambda tenant: NewType("Kind", type(tenant, (), {})),
    "TypeVar": lambda tenant: TypeVar("Kind", bound=Literal[tenant]),
    "total": lambda tenant: TypedDict("Row", {"name": str}, total=tenant == "a"),
    "docstring": lambda tenant: create_model("Row", __doc__=tenant),
    **{f.__name__: f for f in (described_tool, typed_tool, described_enum, enum_with_a_method)},
}


def wrapped_method(tenant):
    class Local:
        Text = str

        def answer(self, value: Text) -> str:
            return tenant

    inner = update_wrapper(partial(Local.answer, Local()), Local.answer)
    return lambda value: inner(value)


def sliced(tenant):
    return lambda value: tenant[:1]


def subgraph(tenant):
    graph = Graph[str, dict](name="inner")
    first = graph.add_node("first", closure(tenant), cache=Cache())
    graph.add_edge(START, first)
    graph.add_edge(first, graph.add_node("second", lambda text: {"text": text}))
    graph.add_edge("second", END)
    return graph.compile()


@pytest.mark.parametrize(
    "make",
    [
        closure,
        default,
        pytest.param(lambda tenant: partial(_answer, tenant), id="partial"),
        Desk,
        pytest.param(lambda tenant: Slotted(tenant).answer, id="method"),
        class_attribute,
        decorated,
        memoised,
        recursive,
        pytest.param(partial(annotated, object), id="annotations"),
        pytest.param(partial(annotated, TypedDict), id="TypedDict"),
        wrapped_method,
        sliced,
        subgraph,
        *(pytest.param(partial(schema, make), id=name) for name, make in SCHEMAS.items()),
    ],
)
async def test_what_a_function_has_bound_counts(make):
    cache = Cache()
    assert [await hits(cache, make(t)) for t in "abab"] == [False, False, True, True]


async def test_state_that_changes_after_compile_counts():
    desk = Desk("a")
    app = Chain[str]().then(desk, cache=Cache()).compile()
    assert await app.invoke("q") == "a"
    desk.tenant = "b"
    assert await app.invoke("q") == "b"


async def test_global_constants_and_context_variables_count(monkeypatch):
    async def greet(value: str) -> str:
        return f"{GREETING} {TENANT.get()}"

    cache, token = Cache(), TENANT.set("a")
    assert [await hits(cache, greet), await hits(cache, greet)] == [False, True]
    TENANT.set("b")
    assert not await hits(cache, greet)
    monkeypatch.setitem(globals(), "GREETING", "bye")
    assert not await hits(cache, greet)
    TENANT.reset(token)


async def test_a_record_of_calls_counts_only_if_the_function_reads_it():
    calls, count = [], 0

    def writes(value):
        nonlocal count
        count += 1
        calls.append(value)
        return value

    def reads(value):
        calls.append(value)
        return [len(calls) for _ in value]

    cache = Cache()
    assert [await hits(cache, writes) for _ in range(2)] == [False, True]
    assert [await hits(cache, reads) for _ in range(2)] == [False, False]


def logging_to(log):
    return lambda value: log.append(value)


def counting_from(count):
    def node(value):
        nonlocal count
        count += 1

    return node


async def test_closures_over_different_records_share_no_entry():
    cache, log = Cache(), ["a"]
    nodes = [logging_to(log), logging_to(["b"]), counting_from(0), counting_from(5)]
    assert [await hits(cache, node) for node in nodes] == [False] * 4
    assert [await hits(cache, node) for node in [*nodes, logging_to(log)]] == [True] * 5


NOTE = Note("")


def current_tenant():
    return TENANT.get()


@pytest.mark.parametrize(
    "node, change",
    [
        (lambda value: PLANS["tenant"], lambda tenant: PLANS.update(tenant=tenant)),
        (lambda value: USERS[-1], USERS.append),
        (lambda value: NOTE.text, partial(setattr, NOTE, "text")),
        (lambda value: current_tenant(), TENANT.set),
    ],
)
async def test_global_data_that_a_function_or_its_helper_reads_counts(node, change):
    cache = Cache()
    for tenant in "ab":
        change(tenant)
        assert [await hits(cache, node), await hits(cache, node)] == [False, True]


@pytest.mark.skipif(sys.version_info < (3, 15), reason="frozendict is new in Python 3.15")
async def test_a_global_frozendict_counts(monkeypatch):
    cache, found = Cache(), []
    for tenant in "aab":
        monkeypatch.setitem(globals(), "PLANS", builtins.frozendict(tenant=tenant))
        found.append(await hits(cache, lambda value: PLANS["tenant"]))
    assert found == [False, True, False]


async def test_a_global_record_of_calls_does_not_count():
    def writes(value):
        global TOTAL
        TOTAL += 1
        TALLY["n"] += 1
        LOG.append(value)

    cache = Cache()
    assert [await hits(cache, writes) for _ in range(2)] == [False, True]


@pytest.mark.parametrize("thing", [object(), threading.local(), iter([1]), random.Random(0)])
async def test_a_function_that_holds_something_opaque_just_runs(thing):
    cache = Cache()
    assert [await hits(cache, lambda value: bool(thing)) for _ in range(2)] == [False, False]


async def test_a_result_comes_back_the_same_or_is_not_stored():
    for result in look_alikes():
        app = Chain[str]().then(closure(result), cache=Cache()).compile(types=[Pair, Note, Login])
        await app.invoke("q")
        again = await app.invoke("q")
        assert (type(again), repr(again)) == (type(result), repr(result))
        assert getattr(again, "_private", None) == getattr(result, "_private", None)
