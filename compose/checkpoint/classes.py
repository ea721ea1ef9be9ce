"""Which classes can be stored, and which class a stored name means."""

from collections.abc import Callable, Iterable
from enum import Enum
from types import NoneType

from .. import types
from ..errors import with_article
from ..types import Layout, Type
from .migrations import NO_MIGRATIONS, Migrations
from .standard import TAGS


def tag_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def can_store(cls: type) -> bool:
    """Whether instances of `cls` can be stored, once it is declared and if their parts can."""
    if cls in TAGS or cls in (list, bool, NoneType) or types.codec_of(cls):
        return True
    return issubclass(cls, Enum) or types.is_url(cls) or Layout.of(cls) is not None


class Classes:
    """The classes that some types mention, and their subclasses. Nothing else has a name here."""

    def __init__(self, declared: Iterable[Type], migrations: Migrations = NO_MIGRATIONS) -> None:
        self.declared, self.migrations = tuple(declared), migrations
        self._known: dict[str, type] = {}

    def find(self, tag: str, expected: type | None = None) -> type | None:
        """The class that `tag` names. A surprise prompts a new look: classes load at any time."""
        known = self._known.get(tag)
        if known and expected in (None, known):
            return known
        ranked = self._scan()
        self._known = {tag_of(cls): cls for cls in reversed(ranked)} | {
            old: cls for old, cls in self._known.items() if old != tag_of(cls)
        }
        module, _, name = tag.partition(":")
        # pydantic makes `Page[int]` on first use, and holds it equal to a `Page`.
        for wanted in (name, name.partition("[")[0]):
            named = [cls for cls in ranked if cls.__qualname__ == wanted]
            named = [cls for cls in named if cls.__module__ == module] or named
            if len({cls.__module__ for cls in named}) == 1:
                self._known[tag] = named[0]
                return named[0]
        return None

    def _scan(self) -> list[type]:
        """Those that are named outright come first; of twin subclasses, the newest."""
        found = dict.fromkeys(types.mentioned(self.declared))
        fresh = list(found)
        while fresh:
            bases = [cls for cls in fresh if not types.is_root(cls)]
            heirs = [heir for cls in bases for heir in reversed(types.descendants(cls))]
            reached = types.mentioned(types.generic(cls) for cls in heirs if cls not in found)
            fresh = [cls for cls in reached if cls not in found]
            found |= dict.fromkeys(fresh)
        return [cls for cls in found if cls not in TAGS and can_store(cls)]


def never_storable(
    t: Type,
    where: str,
    _inside: tuple[type | None, ...] = (),
    exempt: Callable[[type], bool] = lambda cls: False,
) -> str | None:
    """Why no value of `t` (an empty one aside) can be stored; None if one might be.

    The classes that are `exempt` are taken to be storable.
    """
    reasons = [_obstacle(member, where, _inside, exempt) for member in types.members(t)]
    return reasons[0] if reasons and all(reasons) else None


def _obstacle(
    t: Type, where: str, inside: tuple[type | None, ...], exempt: Callable[[type], bool]
) -> str | None:
    cls = types.class_of(t)
    if cls is None or exempt(cls) or types.codec_of(cls) or types.is_open(cls):
        return None
    if inside.count(cls) > 2:
        return None
    fields = types.fields(t)
    is_dict = fields is not None and issubclass(cls, dict)
    if cls not in TAGS and cls is not list and any(map(can_store, types.descendants(cls))):
        return None
    if not is_dict and not can_store(cls):
        return f"{where} is {with_article(cls)}, which cannot be stored"
    if fields is None:
        inner = [(part, f"{where}[...]") for part in types.parts(t)]
    else:
        inner = [(f.type, f"{where}.{n}") for n, f in fields.items() if f.required or not is_dict]
    reasons = (never_storable(*part, (*inside, cls), exempt) for part in inner)
    return next(filter(None, reasons), None)
