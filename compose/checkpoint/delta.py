"""The difference between two JSON trees. A patch is one of:

    {}                                      no change
    [value]                                 a new value
    {"set": {key: patch}, "keys": patch}    a dict; "keys" patches the list of its keys, and is
                                            left out if keys were only added at the end
    {"parts": [part, ...]}                  a list or text, joined from ["copy", start, stop],
                                            ["add", items] and ["edit", index, patch]
    {"in": [key, ...], ...}                 the rest of this patch is for the part that these keys
                                            and indexes lead to, and nothing else changes

Neither function changes a tree, and a result shares what it can with the arguments.
"""

from bisect import bisect_left
from contextlib import suppress
from itertools import compress, count
from operator import is_not
from typing import Any

Json = Any

_DEPTH = 24  # anything deeper is replaced whole, which bounds the nesting of a patch
_SEARCHES = 4  # fruitless searches for a moved item, per list


def diff(old: Json, new: Json, depth: int = 0) -> Json:
    """A small patch that turns `old` into `new`."""
    if old is new:
        return {}
    patch: Json
    if type(old) is not type(new):
        return [new]
    if not old or not new:  # There is nothing to keep.
        return {} if old == new else [new]
    if type(new) is dict and depth < _DEPTH:
        patch = _diff_dict(old, new, depth + 1)
        changes = patch.get("set", {})
        kinds = set(map(type, changes.values()))
        if kinds == {list} and len(changes) == len(new):  # nothing is kept
            return [new]
        if kinds == {dict} and "keys" not in patch:  # each part was worth its own patch
            return _inside(*changes.popitem()) if len(changes) == 1 else patch
        if 2 * len(changes) < len(new) and "keys" not in patch:  # most keys are kept
            return patch
    elif type(new) is list and depth < _DEPTH:
        parts = _diff_list(old, new, depth + 1)
        if len(parts) == 1 and parts[0][0] == "add":
            return [new]
        if len(old) > 16 and len(parts) == 2 and parts[0] == ["copy", 0, len(old)]:  # it only grew
            return {"parts": parts}
        if len(parts) <= 3 and (edit := _only_edit(parts, len(old))):
            return _inside(*edit)
        patch = {} if parts == [["copy", 0, len(old)]] else {"parts": parts}
    elif is_same(old, new):
        return {}
    elif type(new) is str and (parts := _diff_text(old, new)):
        patch = {"parts": parts}
    else:
        return [new]
    return patch if not patch or weight(new, cost := weight(patch)) > cost else [new]


def apply(old: Json, patch: Json) -> Json:
    """The tree that `patch` makes of `old`."""
    if type(patch) is list:
        [new] = patch
        return new
    if patch == {}:
        return old
    if "in" in patch:
        return _apply_inside(old, patch["in"], {key: patch[key] for key in patch if key != "in"})
    if "set" in patch:
        new = old | {key: apply(old.get(key), part) for key, part in patch["set"].items()}
        return {key: new[key] for key in apply([*old], patch["keys"])} if "keys" in patch else new
    pieces = []
    for part in patch["parts"]:
        match part:
            case ["copy", start, stop] if 0 <= start <= stop <= len(old):
                pieces.append(old[start:stop])
            case ["add", items] if type(items) is type(old):
                pieces.append(items)
            case ["edit", index, inner]:
                pieces.append([apply(old[index], inner)])
            case _:
                raise ValueError("a difference does not fit the value before it")
    if type(old) is str:
        return "".join(pieces)
    new = pieces[0] if patch["parts"][0][0] == "copy" else [*pieces[0]]
    for piece in pieces[1:]:
        new += piece
    return new


def weight(tree: Json, limit: float = float("inf")) -> int:
    """About how long `tree` is as JSON. Counting stops once it is past `limit`."""
    if type(tree) is str:
        return len(tree) + 3
    if type(tree) is not list and type(tree) is not dict:
        return 5
    total = 2
    if type(tree) is dict:
        total += sum(map(len, tree)) + 3 * len(tree)
    for item in tree.values() if type(tree) is dict else tree:
        if total > limit:
            break
        if type(item) is str:
            total += len(item) + 3
        else:
            total += weight(item, limit - total) if item else 4
    return total


def is_same(a: Json, b: Json) -> bool:
    """Equality that tells 1 from 1.0 and True, and minds the order of keys."""
    return a is b or (a == b and _are_alike(a, b))


def _are_alike(a: Json, b: Json) -> bool:
    """Whether two equal trees have the same classes, and their keys in the same order."""
    cls = type(a)
    if cls is not type(b):
        return False
    if a is b or not a:
        return True
    if cls is dict:
        return [*a] == [*b] and all(map(_are_alike, a.values(), b.values()))
    return cls is not list or all(map(_are_alike, a, b))


def _inside(key: str | int, patch: Json) -> Json:
    """The patch for a dict or a list in which only the part at `key` changes, by `patch`."""
    return patch | {"in": [key, *patch.get("in", ())]}


def _apply_inside(old: Json, keys: list[str | int], patch: Json) -> Json:
    if not keys:
        return apply(old, patch)
    new = old.copy()
    new[keys[0]] = _apply_inside(old[keys[0]], keys[1:], patch)
    return new


def _only_edit(parts: list[Json], length: int) -> tuple[int, Json] | None:
    """Return the index and the patch of an item, if a list of this length changes only there."""
    for part in parts:
        if part[0] == "edit":
            at = part[1]
            before = [["copy", 0, at]] if at else []
            after = [["copy", at + 1, length]] if at + 1 < length else []
            return (at, part[2]) if parts == [*before, part, *after] else None
    return None


def _diff_dict(old: dict[str, Json], new: dict[str, Json], depth: int) -> Json:
    changes = {}
    for key, value in new.items():
        if key not in old:
            changes[key] = [value]
        elif old[key] is not value and (patch := diff(old[key], value, depth)):
            changes[key] = patch
    if [*old] != [*new][: len(old)]:
        return {"set": changes, "keys": diff([*old], [*new])}
    return {"set": changes} if changes else {}


def _diff_list(old: list[Json], new: list[Json], depth: int) -> list[Json]:
    strangers = compress(count(), map(is_not, old, new))
    kept = next((i for i in strangers if not is_same(old[i], new[i])), min(len(old), len(new)))
    parts: list[Json] = [["copy", 0, kept]] if kept else []
    if kept == len(old):
        return [*parts, ["add", new[kept:]]] if kept < len(new) else parts
    at, searches = kept, _SEARCHES
    for index in range(kept, len(new)):
        item = new[index]
        last: Json = parts[-1] if parts else [None]
        # An item is most likely next in line, or as far from the end as it was.
        places = (at, index + len(old) - len(new))
        source = next((i for i in places if 0 <= i < len(old) and is_same(old[i], item)), None)
        if source is None and searches:
            with suppress(ValueError):
                source = i if is_same(old[i := old.index(item)], item) else None
            searches -= source is None or len(parts) > 32
        if source is not None:
            at = source
            if last[0] == "copy" and last[2] == at:
                last[2] += 1
            else:
                parts.append(["copy", at, at + 1])
        elif at < len(old) and type(patch := diff(old[at], item, depth)) is dict:
            parts.append(["edit", at, patch])
        elif last[0] == "add":
            last[1].append(item)
        else:
            parts.append(["add", [item]])
        at += 1
    return parts


def _diff_text(old: str, new: str) -> list[Json]:
    """Keep the common start and end, if they are most of the old text."""
    sizes = range(1, min(len(old), len(new)) + 1)
    quarter = len(sizes) // 4
    if not new.startswith(old[:quarter]) and not new.endswith(old[len(old) - quarter :]):
        return []
    if new.startswith(old):
        head = len(old)
    else:
        head = bisect_left(sizes, True, key=lambda n: not new.startswith(old[:n]))
    tail = bisect_left(sizes[: len(sizes) - head], True, key=lambda n: not new.endswith(old[-n:]))
    if 2 * (head + tail) <= len(sizes):
        return []
    parts: list[Json] = [["copy", 0, head], ["add", new[head : len(new) - tail]]]
    return [*parts, ["copy", len(old) - tail, len(old)]] if tail else parts
