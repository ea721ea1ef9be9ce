"""The classes and aliases that the expressions in more_pairs.tsv refer to."""

# ruff: noqa: F401

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Container,
    Coroutine,
    Generator,
    Hashable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    MutableSequence,
    Sequence,
    Sized,
)
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from enum import Enum, Flag, IntEnum, StrEnum
from typing import (
    Any,
    ClassVar,
    Concatenate,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Protocol,
    Self,
    SupportsAbs,
    SupportsFloat,
    SupportsIndex,
    SupportsInt,
    TypedDict,
)

from pydantic import BaseModel
from typing_extensions import TypeAliasType, TypeVar

T = TypeVar("T")
K = TypeVar("K")
T_co = TypeVar("T_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)
T_auto = TypeVar("T_auto", infer_variance=True)
T_int = TypeVar("T_int", default=int)

Name = NewType("Name", str)
Nickname = NewType("Nickname", Name)
Scores = NewType("Scores", list[int])
Json = TypeAliasType("Json", "int | str | Sequence[Json] | Mapping[str, Json] | None")
Nested = TypeAliasType("Nested", "T | Sequence[Nested[T]]", type_params=(T,))
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))


class Animal: ...


class Dog(Animal): ...


class Kennel:
    def __init__(self, dog: Dog, size: int = 1) -> None:
        self.dog = dog


class Level(IntEnum):
    LOW = 1
    HIGH = 2


class Mode(StrEnum):
    FAST = "fast"


class Access(Flag):
    READ = 1
    WRITE = 2


class Box(Generic[T]):
    item: T


class Sink(Generic[T_contra]):
    def put(self, item: T_contra) -> None: ...


class DogBox(Box[Dog]): ...


class ListBox(Box[list[T]]): ...


class Defaulted(Generic[T_int]):
    item: T_int


class Flipped(dict[K, T], Generic[T, K]): ...


class Words(list[str]): ...


class Giver(Generic[T_auto]):
    def give(self) -> T_auto:
        raise NotImplementedError

    def again(self) -> "Giver[T_auto]":
        return self


class Taker(Generic[T_auto]):
    def take(self, item: T_auto) -> None: ...


class Holder(Generic[T_auto]):
    def __init__(self, item: T_auto) -> None:
        self.item = item


class Hider(Generic[T_auto]):
    def __init__(self, item: T_auto) -> None:
        self._item = item


class Page(BaseModel, Generic[T]):
    item: T


class DogPage(Page[int]): ...


class Tagged(NamedTuple, Generic[T]):
    tag: str
    item: T


class Named(Protocol):
    name: str


class Labelled(Protocol):
    @property
    def name(self) -> object: ...


@dataclass
class Person:
    name: str


@dataclass(frozen=True)
class Frozen:
    name: str


class Assigned:
    def __init__(self, name: str) -> None:
        self.name = name


class Numbered(BaseModel):
    name: int


class Computed:
    @property
    def name(self) -> str:
        return ""


class Gives(Protocol[T_co]):
    def give(self) -> T_co: ...


class Takes(Protocol[T_contra]):
    def take(self, item: T_contra) -> None: ...


class Fetches(Protocol):
    async def fetch(self, query: str, *, limit: int = 1) -> str: ...


class Fetcher:
    async def fetch(self, query: object, limit: float = 1, more: int = 0) -> Name:
        raise NotImplementedError


class BlockingFetcher:
    def fetch(self, query: str, *, limit: int = 1) -> str:
        return ""


class StrictFetcher:
    async def fetch(self, query: str, *, limit: int) -> str:
        return ""


class OpenFetcher:
    async def fetch(self, *args: Any, **kwargs: Any) -> str:
        return ""


class Copies(Protocol):
    def copy(self) -> Self: ...


class Sheep:
    def copy(self) -> "Sheep":
        return self


class Forger:
    def copy(self) -> int:
        return 1


class Linked(Protocol):
    def after(self) -> "Linked | None": ...


class Link:
    def after(self) -> "Link | None":
        return None


class Handler(Protocol):
    def __call__(self, dog: Dog) -> Animal: ...


class Breeder:
    def __call__(self, dog: Animal) -> Dog:
        return Dog()


class Countdown:
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> int:
        return 1


class Tokens:
    async def __aiter__(self) -> AsyncIterator[str]:
        yield ""


class HasLength(Protocol):
    def __len__(self) -> int: ...


class Tree(TypedDict):
    label: str
    children: "Sequence[Tree]"


class Bush(TypedDict):
    label: str
    children: "Sequence[Bush]"


class Heap(TypedDict):
    label: int
    children: "Sequence[Heap]"


class Reply(TypedDict, Generic[T]):
    body: T


class TextReply(Reply[str]):
    note: NotRequired[str]


class RenamedFetcher:
    async def fetch(self, text: str, *, limit: int = 1) -> str:
        return ""


class PositionalFetcher:
    async def fetch(self, query: str, /, *, limit: int = 1) -> str:
        return ""


class Walker:
    def __call__(self, pet: Dog) -> Dog:
        return pet


class Constants:
    name: ClassVar[str] = ""


class Slotted:
    __slots__ = ("name",)

    def __init__(self, name: int) -> None:
        self.name = name
