"""The stored form of a stream, whose size follows its content and not its number of chunks.

Chunks that differ only in one text, as a model's tokens do, make one *part*. The form is
`{"$": "chunks", "v": [part, ...], "order": "0,1,0"}`, and a part is one of:

    [tree, count]              that many equal chunks
    [tree, keys, "4,3,7"]      the text at `keys` in the tree is cut into pieces of these lengths
    [tree, keys, "437"]        the same with one digit of base 36 for each, if all are that short

"order" names the part of each chunk, and is left out if the parts simply follow each other.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, compress, count, pairwise
from operator import ne
from string import ascii_lowercase, digits
from types import NoneType
from typing import Any

from ..types import codec_of
from ..types.copying import layout_of
from .delta import Json

TAG = "chunks"
_OPEN_PARTS = 4  # So many streams may be interleaved, as in a dict join, and still be joined.
_DIGITS = digits + ascii_lowercase
_MOST_LEAVES = 4096  # A chunk may lead back to itself through an attribute that is not stored.
_CONTENTS: dict[type, Callable[[Any], Iterable[Any]]] = {
    list: iter,
    tuple: iter,
    dict: lambda value: [*value, *value.values()],
}
_SCALARS = frozenset([str, int, bool, NoneType])
_SURROGATE = re.compile("[\ud800-\udfff]")  # Two that met in a joined text would become one letter.

Keys = list[str | int]
# Where a value is among a chunk's leaves, its class, what gives its contents, and how many leaves
# there are once those are added.
_Step = tuple[int, type, Callable[[Any], Iterable[Any]], int]


class _Part:
    """Chunks that are equal, or that differ only in the text at `slot` of their leaves.

    The first chunk shows how to take the others apart, so little Python code runs for each.
    """

    __slots__ = ("count", "keys", "kinds", "leaves", "slot", "steps", "texts", "tree")

    def __init__(self, chunk: Any, tree: Json) -> None:
        self.tree = tree
        self.steps, self.leaves = _taken_apart(chunk)
        self.kinds = list(map(type, self.leaves))
        self.count, self.slot = 1, -1
        self.keys: Keys = []
        self.texts: list[str] = []

    def take(self, chunk: Any, encode: Callable[[Any], Json]) -> bool:
        """Add the chunk if it belongs here, and return whether it does."""
        first, leaves = self.leaves, [chunk]
        for at, cls, contents, end in self.steps:
            if type(value := leaves[at]) is not cls:
                return False
            leaves[at] = None
            leaves += contents(value)
            if len(leaves) != end:
                return False
        if list(map(type, leaves)) != self.kinds:
            return False
        if (slot := self.slot) >= 0:
            text = first[slot] = leaves[slot]
            if first != leaves or not (text.isascii() or _is_joinable(text)):
                return False
            self.texts.append(text)
            return True
        slots = list(compress(count(), map(ne, first, leaves)))
        if not slots:
            self.count += 1
            return True
        old, new = first[slots[0]], leaves[slots[0]]
        if slots[1:] or not (_is_joinable(old) and _is_joinable(new)):
            return False
        if (keys := _keys_to_change(self.tree, encode(chunk))) is None:
            return False  # The text is a dict's key.
        self.slot, self.keys, self.texts = slots[0], keys, [*[old] * self.count, new]
        return True

    def stored(self) -> Json:
        if self.slot < 0:
            return [self.tree, self.count]
        sizes = list(map(len, self.texts))
        are_short = max(sizes) < len(_DIGITS)
        lengths = "".join([_DIGITS[n] for n in sizes]) if are_short else ",".join(map(str, sizes))
        return [_with_text(self.tree, self.keys, "".join(self.texts)), self.keys, lengths]


class Chunks:
    """Takes the chunks of one stream as they come. Only the first two of a part are encoded."""

    def __init__(self, encode: Callable[[Any], Json]) -> None:
        self._encode = encode
        self._parts: list[_Part] = []
        self._order: list[int] = []
        self._places: list[int] = []  # of each chunk in its part, as far as `tree_at` has asked
        self._placed = defaultdict[int, int](int)  # how many of those are in each part
        self._twin: _Part | None = None  # of another stream; it takes what our last part would

    @property
    def count(self) -> int:
        return len(self._order)

    def add(self, chunk: Any) -> None:
        """Take the chunk as it is now, whatever is done to it afterwards."""
        parts, self._twin = self._parts, None
        index = new = len(parts)
        while index and new - index < _OPEN_PARTS:
            index -= 1
            if parts[index].take(chunk, self._encode):
                self._order.append(index)
                return
        parts.append(_Part(chunk, self._encode(chunk)))
        self._order.append(new)

    def add_after(self, other: "Chunks", chunk: Any) -> None:
        """Take the chunk that `other` has just taken, if possible without looking at it again."""
        theirs = other._parts[other._order[-1]]
        if theirs is self._twin:
            self._order.append(index := self._order[-1])
            self._parts[index].texts.append(theirs.texts[-1])
            return
        self.add(chunk)
        if theirs.slot == self._parts[self._order[-1]].slot >= 0:
            self._twin = theirs

    def tree_at(self, index: int) -> Json:
        """Return the stored form of one chunk."""
        for number in self._order[len(self._places) : index + 1]:
            self._places.append(self._placed[number])
            self._placed[number] += 1
        part = self._parts[self._order[index]]
        if part.slot < 0:
            return part.tree
        return _with_text(part.tree, part.keys, part.texts[self._places[index]])

    def tree(self) -> Json:
        """Return the stored form of the chunks so far."""
        tree: Json = {"$": TAG, "v": [part.stored() for part in self._parts]}
        if self._order != sorted(self._order):
            tree["order"] = ",".join(map(str, self._order))
        return tree


def split(tree: Json) -> list[Json]:
    """Return the tree of each chunk of a stored stream. Release 0.1 stored just that list."""
    if type(tree) is list:
        return tree
    parts = [_split_part(*part) for part in tree["v"]]
    if "order" not in tree:
        return [chunk for part in parts for chunk in part]
    readers = [iter(part) for part in parts]
    return [next(readers[int(index)]) for index in tree["order"].split(",")]


def _split_part(tree: Json, keys: Any, lengths: str = "") -> list[Json]:
    if not lengths:
        return [tree] * int(keys)
    text = tree
    for key in keys:
        text = text[key]
    # A text is cut into two pieces at least, so the longer form always has a comma.
    sizes = map(int, lengths.split(",")) if "," in lengths else map(_DIGITS.index, lengths)
    ends = accumulate(sizes, initial=0)
    return [_with_text(tree, keys, text[start:end]) for start, end in pairwise(ends)]


def _is_joinable(leaf: Any) -> bool:
    return type(leaf) is str and (leaf.isascii() or not _SURROGATE.search(leaf))


def _with_text(tree: Json, keys: Keys, text: str) -> Json:
    if not keys:
        return text
    changed = tree.copy()
    changed[keys[0]] = _with_text(tree[keys[0]], keys[1:], text)
    return changed


def _keys_to_change(old: Json, new: Json) -> Keys | None:
    """Return the way to the text in which two trees differ, or None if they differ otherwise."""
    if type(old) is str and type(new) is str:
        return []
    pairs: Iterator[tuple[Any, Any]]
    if type(old) is dict and type(new) is dict and list(old) == list(new):
        pairs = iter(old.items())
    elif type(old) is list and type(new) is list and len(old) == len(new):
        pairs = enumerate(old)
    else:
        return None
    changed = [key for key, part in pairs if part != new[key]]
    inner = _keys_to_change(old[changed[0]], new[changed[0]]) if len(changed) == 1 else None
    return None if inner is None else [changed[0], *inner]


def _taken_apart(chunk: Any) -> tuple[list[_Step], list[Any]]:
    """Return the steps to a chunk's leaves, which tell it from all others, and those leaves.

    There are none if that is unknown.
    """
    steps: list[_Step] = []
    leaves = [chunk]
    for at, value in enumerate(leaves):
        cls = type(value)
        if cls in _SCALARS:
            continue
        if cls in _CONTENTS and not value:
            leaves[at] = cls()
            continue
        if cls in _CONTENTS:
            contents = _CONTENTS[cls]
        elif (layout := layout_of(cls)) and not codec_of(cls):  # A codec may rewrite the text.
            contents = layout.contents
        else:
            return [], []
        leaves[at] = None
        leaves += contents(value)
        if len(leaves) > _MOST_LEAVES:
            return [], []
        steps.append((at, cls, contents, len(leaves)))
    return steps, leaves
