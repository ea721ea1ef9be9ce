"""Converting a state again and again, at the cost of what changed in it."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import reduce
from gc import get_referents
from itertools import chain, filterfalse
from operator import iadd, is_
from typing import Any, NamedTuple

from .codecs import codec_of
from .copying import ATOMS, MAPPINGS, layout_of

_COLLECTIONS = MAPPINGS | {list, set, deque}


class Witness:
    """Tells whether anything inside some values was changed in place since they were watched.

    It compares the identity of every item and field, and runs no Python code for each. A value
    with a codec may hide its parts, so it is encoded and compared.
    """

    __slots__ = (
        "_coded", "_contents", "_empty", "_filled", "_holders", "_keys", "_mappings", "_sizes",
        "_watched",
    )  # fmt: skip

    def __init__(self) -> None:
        self._watched: set[int] = set()
        self._empty: list[Collection[Any]] = []
        self._filled: list[Collection[Any]] = []
        self._sizes: list[int] = []
        self._mappings: list[Collection[Any]] = []
        self._keys: list[Any] = []  # `get_referents` leaves out those of a dict that has only texts
        self._holders: list[object] = []  # the filled collections, and the objects
        self._contents: list[Any] = []
        self._coded: list[tuple[object, object]] = []  # each with its imprint

    def watch(self, values: Iterable[Any]) -> None:
        """Watch these as well, to any depth."""
        while level := [value for value in values if type(value) not in ATOMS]:
            by_class = defaultdict[type, list[Any]](list)
            for value in level:
                if (key := id(value)) not in self._watched:
                    self._watched.add(key)
                    by_class[type(value)].append(value)
            inner: list[Any] = []
            for cls, group in by_class.items():
                inner += self._watch_alike(cls, group)
            values = inner

    def _watch_alike(self, cls: type, group: list[Any]) -> Iterable[Any]:
        """Watch values of one class, and return their contents."""
        if cls is tuple or cls is frozenset:
            return chain.from_iterable(group)
        if cls in _COLLECTIONS:
            self._empty += filterfalse(None, group)
            group = list(filter(None, group))
            self._filled += group
            self._sizes += map(len, group)
            if cls in MAPPINGS:
                self._mappings += group
                self._keys += chain.from_iterable(group)
        elif cls is bytearray or codec_of(cls):
            self._coded += zip(group, map(_try_imprint, group), strict=True)
            return ()
        elif layout_of(cls):
            for value in group:  # Python makes it on first use, which is no change.
                getattr(value, "__dict__", None)
        else:
            return ()
        self._holders += group
        self._contents += (contents := get_referents(*group))
        return contents

    def sees_change(self) -> bool:
        return (
            any(self._empty)
            or self._sizes != list(map(len, self._filled))
            or not _are_same(self._contents, get_referents(*self._holders))
            or self._keys != reduce(iadd, self._mappings, [])
            or any(_try_imprint(value) != imprint for value, imprint in self._coded)
        )


def _try_imprint(value: object) -> object:
    try:
        return _imprint(value)
    except Exception:
        return object()  # This equals nothing, so the value is converted, and refused there.


def _imprint(value: Any) -> object:
    """Return a form of `value` that later changes do not reach, and that tells 1 from 1.0."""
    cls = type(value)
    if cls in ATOMS and cls is not float:
        return cls, value
    if cls in MAPPINGS:
        return cls, list(map(_imprint, value.items()))
    if cls in (list, tuple, set, frozenset, deque):
        return cls, list(map(_imprint, value))
    if codec := codec_of(cls):
        return cls, _imprint(codec.encode(value))
    if layout := layout_of(cls):
        return cls, _imprint(layout.contents(value))
    return cls, repr(value)


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


class _Image(NamedTuple):
    """One field as it was last converted."""

    original: Any  # for a list, a list of the same items
    witness: Witness
    converted: Any

    def is_start_of(self, value: Any) -> bool:
        """Whether `value` is the original, or a list that only grew from it."""
        if type(value) is list and type(self.original) is list:
            return len(value) >= len(self.original) and all(map(is_, self.original, value))
        return value is self.original

    def is_changed(self) -> bool:
        return self.witness.sees_change()


class Mirror:
    """Converts the fields of a state. It reuses its last result for a field that has not changed,
    and for the old items of a list that grew.

    `convert` gets a value and its place, such as ".notes[3]".
    """

    def __init__(self, convert: Callable[[Any, str], Any]) -> None:
        self._convert = convert
        self._images: dict[Any, _Image] = {}

    def of(self, fields: Mapping[Any, Any], *, is_intact: bool = False) -> dict[Any, Any]:
        """Each field converted. One that has not changed is the same object as last time.

        With `is_intact`, the caller knows that nothing was changed in place since then.
        """
        return {name: self._field(name, value, is_intact) for name, value in list(fields.items())}

    def remember(self, name: Any, value: Any, converted: Any) -> None:
        """Take `converted` for what the field `name` converts to, as it is now."""
        witness, is_list = Witness(), type(value) is list
        witness.watch(value if is_list else [value])
        self._images[name] = _Image(value.copy() if is_list else value, witness, converted)

    def _field(self, name: Any, value: Any, is_intact: bool) -> Any:
        image = self._images.get(name)
        if type(value) in ATOMS:
            if not image or image.original is not value:
                image = self._images[name] = _Image(value, _BLIND, self._convert(value, f".{name}"))
            return image.converted
        if not image or not image.is_start_of(value) or (not is_intact and image.is_changed()):
            if type(value) is not list:
                self.remember(name, value, converted := self._convert(value, f".{name}"))
                return converted
            image = self._images[name] = _Image([], Witness(), [])
        if type(value) is list and len(value) > (known := len(image.original)):
            new = value[known:]
            added = [self._convert(item, f".{name}[{i}]") for i, item in enumerate(new, known)]
            image.witness.watch(new)
            image.original.extend(new)
            image = self._images[name] = image._replace(converted=image.converted + added)
        return image.converted


_BLIND = Witness()  # for a value that cannot change
