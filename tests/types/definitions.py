"""The classes and aliases that the expressions in pairs.tsv refer to."""

# ruff: noqa: F401

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    Optional,
    Protocol,
    TypeVar,
)

from pydantic import BaseModel
from typing_extensions import TypedDict

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

UserId = NewType("UserId", int)


class Animal:
    name: str = ""


class Dog(Animal):
    def speak(self) -> str:
        return "woof"


class Robot:
    def speak(self) -> str:
        return "beep"


class Counter:
    def speak(self) -> int:
        return 1


class Speaker(Protocol):
    def speak(self) -> str: ...


class Color(Enum):
    RED = "red"
    BLUE = "blue"


class Point(NamedTuple):
    x: int
    y: int


class Query(TypedDict):
    text: str


class PagedQuery(TypedDict):
    text: str
    page: int


class LooseQuery(TypedDict):
    text: NotRequired[str]


class Ticket(BaseModel):
    title: str


class UrgentTicket(Ticket):
    deadline: str


@dataclass
class Note:
    title: str


class Source(Generic[T_co]):
    def get(self) -> T_co:
        raise NotImplementedError


class DogSource(Source[Dog]):
    pass
