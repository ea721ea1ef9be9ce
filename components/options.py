"""How the options of one run combine."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")


def overlay(defaults: T, layers: Iterable[T]) -> T:
    """Lay options over `defaults`, widest first. A field that is `None` changes nothing."""
    changes = {
        name: value
        for layer in layers
        for name in defaults.__dataclass_fields__
        if (value := getattr(layer, name)) is not None
    }
    return replace(defaults, **changes)


def check_count(name: str, value: object, least: int) -> None:
    """Refuse a setting that is not a whole number of at least `least`."""
    if not isinstance(value, int) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
