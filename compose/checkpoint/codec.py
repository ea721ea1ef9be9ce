"""Values to and from JSON.

What JSON lacks is an object `{"$": tag, "v": content}`. The tag is a word for a standard type, or
`module:QualifiedName` for a declared class. A user's dict with the key "$" is stored as pairs.
"""

import json
import re
import reprlib
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from enum import Enum, Flag
from functools import lru_cache
from math import isfinite
from typing import Any, TypeAlias

from ..errors import RunError, listing, with_article
from ..types import ClassCodec, Layout, Type, codec_named, codec_of, generic, is_url
from ..types.copying import layout_of
from . import chunks
from .classes import Classes, tag_of
from .field_types import LOOSE, misfit, misfits
from .migrations import NO_MIGRATIONS, STAMPS, Migrations, Steps
from .standard import COLLECTIONS, FACTORIES, FORMS, MAPPINGS, TAGS

__all__ = ["Codec", "Json", "Writer"]

Json: TypeAlias = Any

MAX_DEPTH = 100
_WIDER_CODECS = 64
_NONE: Mapping[int, Json] = {}
_NO_NAMES: Mapping[str, str] = {}
_TEXT = frozenset([str])
_NESTED = frozenset([list, dict])
_BESIDE_FIELDS = frozenset(["attrs", "private", "extra"])
# JSON would read two surrogates in a row as one character, so such text is stored in pieces.
_SURROGATES = re.compile("[\ud800-\udbff][\udc00-\udfff]")


class Codec:
    """Stores standard values, and instances of the classes that the declared types reach."""

    def __init__(self, declared: Iterable[Type], migrations: Migrations = NO_MIGRATIONS) -> None:
        self._classes = Classes(dict.fromkeys(declared), migrations)
        self.migrations = migrations
        # A new codec would look for its classes again, at each inner call of each run.
        self._with_types = lru_cache(_WIDER_CODECS)(self._wider)

    def extended(self, more: Iterable[Type], steps: Steps | None = None) -> "Codec":
        """A codec that knows these types as well, and the migrations of further classes."""
        if steps and not steps.keys() <= self.migrations.steps.keys():
            migrations = Migrations({**steps, **self.migrations.steps}, self.migrations)
            return Codec([*self._classes.declared, *more], migrations)
        return self._with_types(tuple(more))

    def _wider(self, more: tuple[Type, ...]) -> "Codec":
        wider = Codec([*self._classes.declared, *more], self.migrations)
        return wider if len(wider._classes.declared) > len(self._classes.declared) else self

    def of_root(self) -> "Codec":
        """This codec without the migrations that inner calls have added."""
        root = self.migrations.root
        return self if root is self.migrations else Codec(self._classes.declared, root)

    def encode(self, value: object, where: str, known: Mapping[int, Json] = _NONE) -> Json:
        """A tree that decodes to an equal value of the same class. `where` names it in errors.

        `known` maps the `id` of a part to its tree, if that is already made.
        """
        try:
            return Writer(self._classes, known).write(value)
        except _Refusal as refusal:
            steps = refusal.steps[::-1]
            path = "".join(steps if len(steps) < 20 else [*steps[:8], "..."])
            place = f"{where}, at {path}," if path and " " in where else where + path
            raise RunError("NOT_SERIALIZABLE", f"{place} {refusal}") from None

    def encode_if_storable(self, value: object, known: Mapping[int, Json] = _NONE) -> list[Json]:
        """The tree of a value in a list, which is empty if the value cannot be stored."""
        try:
            return [self.encode(value, "a value", known)]
        except RunError:
            return []

    def decode(self, tree: Json, *, lenient: bool = False) -> object:
        """The value of a tree. If `lenient`, an object that fits no class is a dict of fields."""
        try:
            return _Reader(self._classes, lenient).read(tree)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            message = f"a stored value is malformed ({type(error).__name__}: {error})"
            raise RunError("CORRUPT_CHECKPOINT", message) from error
        except RecursionError:
            raise RunError("CORRUPT_CHECKPOINT", "a stored value is nested too deeply") from None


class _Refusal(Exception):
    def __init__(self, value: object, why: str) -> None:
        super().__init__(f"is {with_article(type(value))}, which cannot be stored: {why}")
        self.steps: list[str] = []  # the way to the value, innermost first


def _is_plain(text: str) -> bool:
    return text.isascii() or not _SURROGATES.search(text)


class Writer:
    """Turns one value into a tree."""

    def __init__(self, classes: Classes, known: Mapping[int, Json]) -> None:
        self.classes = classes
        self.known = known
        self.open: set[int] = set()

    def write(self, value: Any) -> Json:
        cls = type(value)
        if (cls is str and _is_plain(value)) or value is None:
            return value
        if cls is bool or (cls is int and abs(value) < 2**63):
            return value
        if cls is float and isfinite(value) and (value or repr(value) == "0.0"):
            return value
        if id(value) in self.known:
            return self.known[id(value)]
        if id(value) in self.open:
            raise _Refusal(value, "it contains itself; break the cycle")
        if len(self.open) >= MAX_DEPTH:
            raise _Refusal(value, f"it is nested more than {MAX_DEPTH} deep; flatten the value")
        self.open.add(id(value))
        try:
            if cls is list:
                return self.items(value)
            if codec := codec_of(cls):
                return self.coded(codec, value)
            return self.uncoded(value)
        finally:
            self.open.remove(id(value))

    def coded(self, codec: ClassCodec, value: object) -> Json:
        try:
            content = codec.encode(value)
        except Exception as error:
            raise _Refusal(value, f"its codec raised {type(error).__name__}: {error}") from error
        if type(content) is type(value):
            raise _Refusal(value, "its codec gave the same class again; return simpler data")
        return {"$": "codec", "v": self.write(content), "class": codec.name}

    def uncoded(self, value: object) -> Json:
        tag = TAGS.get(type(value))
        return self.standard(tag, value) if tag else self.instance(value)

    def items(self, values: Iterable[object]) -> list[Json]:
        trees: list[Json] = []
        try:
            for value in values:
                trees.append(self.write(value))
        except _Refusal as refusal:
            refusal.steps.append(f"[{len(trees)}]")
            raise
        return trees

    def mapping(self, values: dict[Any, object]) -> Json:
        """An object if the keys allow it, and otherwise a list of pairs."""
        are_texts = _TEXT.issuperset(map(type, values))
        plain = are_texts and "$" not in values and _is_plain(",".join(values))
        tree: Json = {} if plain else []
        for key, value in values.items():
            try:
                if not plain:
                    tree.append([self.write(key), self.write(value)])
                elif value is None or (type(value) is str and value.isascii()):
                    tree[key] = value
                elif type(value) in _NESTED and not value:
                    tree[key] = type(value)()
                else:
                    tree[key] = self.write(value)
            except _Refusal as refusal:
                is_name = isinstance(key, str) and key.isidentifier()
                refusal.steps.append(f".{key}" if is_name else f"[{reprlib.repr(key)}]")
                raise
        return tree

    def standard(self, tag: str, value: Any) -> Json:
        if form := FORMS.get(tag):
            try:
                return {"$": tag, "v": self.write(form.reduce(value))}
            except ValueError as error:
                raise _Refusal(value, str(error)) from None
        content = self.mapping(value) if tag in MAPPINGS else self.items(value)
        if tag == "dict" and isinstance(content, dict):
            return content
        tree: Json = {"$": tag, "v": content}
        if isinstance(value, set | frozenset):
            content.sort(key=json.dumps)
        elif isinstance(value, deque):
            tree["maxlen"] = value.maxlen
        elif isinstance(value, defaultdict):
            tree["factory"] = getattr(value.default_factory, "__name__", None)
            if FACTORIES.get(tree["factory"]) is not value.default_factory:
                raise _Refusal(value, "its factory is not a builtin such as list; use a dict")
        return tree

    def instance(self, value: Any) -> Json:
        cls = type(value)
        if layout := layout_of(cls):
            tag, (fields, more) = self.tag(value), layout.split(value)
            tree = {"$": tag, "v": self.mapping(fields)}
            for key, part in more.items():
                tree[key] = part if key == "set" else self.mapping(part)
            self.annotate(tree, cls, fields)
            return tree
        if isinstance(value, Flag):
            return {"$": self.tag(value), "v": self.write(value.value)}
        if isinstance(value, Enum) and cls.__members__.get(value.name) is value:
            return {"$": self.tag(value), "v": value.name}
        if is_url(cls) and cls(str(value)) == value:
            return {"$": self.tag(value), "v": str(value)}
        if cls.__name__.startswith("Secret"):
            raise _Refusal(value, "a store is plain text; pass secrets in options=")
        if base := next((base for base in cls.__mro__ if base in TAGS or base is list), None):
            raise _Refusal(value, f"it would not come back as itself; use a plain {base.__name__}")
        raise _Refusal(value, "use plain data, a dataclass or a model, or call register_codec")

    def annotate(self, tree: Json, cls: type, fields: dict[str, object]) -> None:
        """Add what tells a later reader whether the class has changed since."""
        if loose := misfits(cls, fields):
            tree[LOOSE] = {name: str(wanted) for name, wanted in loose.items()}
        if self.classes.migrations.steps and (stamps := self.classes.migrations.stamps_of(cls)):
            tree[STAMPS] = stamps

    def tag(self, value: object) -> str:
        cls = type(value)
        found = self.classes.find(tag := tag_of(cls), cls)
        if found is cls:
            return tag
        if found and tag_of(found) == tag:
            raise _Refusal(value, f"another class is declared as {tag}; use that, or rename one")
        raise _Refusal(value, f"its class is not declared; add compile(types=[{cls.__name__}])")


class _Reader:
    def __init__(self, classes: Classes, lenient: bool) -> None:
        self.classes = classes
        self.lenient = lenient
        self.gone: set[str] = set()
        self.layouts: dict[str, Layout] = {}  # by tag

    def read(self, tree: Json) -> Any:
        if type(tree) is list:
            return list(map(self.read, tree))
        if type(tree) is not dict:
            return tree
        if "$" not in tree:
            values = tree.copy()
            for key, part in tree.items():
                if type(part) in _NESTED:
                    values[key] = self.read(part) if part else part.copy()
            return values
        if tree["$"] == chunks.TAG:
            return self.read(chunks.split(tree))
        if self.classes.migrations.steps and (cls := self.behind(tree)):
            return self.migrated(cls, tree)
        tag, content = tree["$"], self.read(tree["v"])
        if ":" in tag:
            return self.instance(tag, content, tree)
        if tag == "codec":
            return self.coded(tree["class"], content)
        if form := FORMS.get(tag):
            return form.restore(_shaped(content, form.shape))
        if tag not in COLLECTIONS and tag not in MAPPINGS:
            raise ValueError(f"unknown tag {tag!r}")
        _shaped(content, list if tag in COLLECTIONS else (list, dict))
        try:
            if tag == "deque":
                return deque(content, tree["maxlen"])
            if tag == "defaultdict":
                return defaultdict(FACTORIES[tree["factory"]], content)
            return MAPPINGS[tag](dict(content)) if tag in MAPPINGS else COLLECTIONS[tag](content)
        except TypeError:
            if self.lenient:  # the dict that stands for an object is no key, nor fit for a set
                return content
            raise

    def instance(self, tag: str, content: Any, tree: Json) -> object:
        if (layout := self.layouts.get(tag)) and type(content) is dict:
            return self.record(layout, content, tree)
        cls: Any = None if tag in self.gone else self.classes.find(tag)
        if cls is None:
            self.gone.add(tag)
            fix = "restore it, or declare it with compile(types=[...])"
            return self.changed(tag, content, f"which this graph does not declare; {fix}")
        if (layout := layout_of(cls)) and isinstance(content, dict):
            self.layouts[tag] = layout
            return self.record(layout, content, tree)
        try:
            if issubclass(cls, Flag) or is_url(cls):
                return cls(content)
            if issubclass(cls, Enum):
                return cls[content]
        except (KeyError, TypeError, ValueError):
            pass
        return self.changed(tag, content, f"which no longer has the value {reprlib.repr(content)}")

    def record(self, layout: Layout, content: dict[str, Any], tree: Json) -> object:
        values, why = content, None
        if tuple(content) != layout.order:
            values = dict(content)
            if lost := [name for name in values if name not in layout.names]:
                why = f"which no longer has the field {listing(lost)}"
            elif len(values) < len(layout.names) and (new := layout.complete(values)):
                why = f"whose new field {listing(new)} needs a default"
        if not (why := why or misfit(layout.cls, content, tree.get(LOOSE, _NO_NAMES))):
            more = {"set": tree.get("set", content)}
            for key in _BESIDE_FIELDS.intersection(tree):
                more[key] = dict(self.read(tree[key]))
            return layout.join(values, more)
        if self.lenient:
            return content
        raise self.classes.migrations.refusal(layout.cls, why)

    def behind(self, tree: Json) -> type | None:
        """The class of a stored object, if that may have migrations to go through."""
        if ":" not in tree["$"] or tree["$"] in self.gone or type(tree["v"]) is not dict:
            return None
        cls = self.classes.find(tree["$"])
        stamps = cls and layout_of(cls) and self.classes.migrations.stamps_of(cls)
        return cls if stamps and stamps != tree.get(STAMPS) else None

    def migrated(self, cls: type, tree: Json) -> object:
        def decode(part: Json, *, lenient: bool) -> object:
            return (self if lenient == self.lenient else _Reader(self.classes, lenient)).read(part)

        layout, extra = layout_of(cls), tree.get("extra")
        assert layout
        trees = tree["v"] | (extra if type(extra) is dict else {})
        stamps, migrations = tree.get(STAMPS, {}), self.classes.migrations
        try:
            values = migrations.read(generic(cls), trees, stamps, decode, lenient=self.lenient)
        except RunError:
            if self.lenient:
                return self.read(trees)
            raise
        allows_extra = getattr(cls, "model_config", {}).get("extra") == "allow"
        rest = {n: values.pop(n) for n in [*values] if allows_extra and n not in layout.names}
        tree = {key: part for key, part in tree.items() if key != "extra" or type(extra) is list}
        if "set" in tree:
            tree["set"] = [n for n in [*values, *rest] if n in tree["set"] or n not in trees]
        made = self.record(layout, values, tree)
        for name, value in rest.items() if made is not values else ():
            made.__pydantic_extra__[name] = value  # type: ignore[attr-defined]
        return made

    def coded(self, name: str, content: object) -> object:
        if (codec := codec_named(name)) is None:
            fix = "call register_codec for it before reading the thread"
            return self.changed(name, content, f"which has no codec in this process; {fix}")
        try:
            return codec.decode(content)
        except Exception as error:
            why = f"whose codec raised {type(error).__name__}: {error}"
            return self.changed(name, content, why)

    def changed(self, tag: str, content: object, why: str) -> object:
        if self.lenient:
            return content
        module, _, name = tag.partition(":")
        raise RunError("GRAPH_CHANGED", f"the thread holds a {name} (of module {module}), {why}")


def _shaped(content: object, shape: type | tuple[type, ...]) -> object:
    if not isinstance(content, shape):
        raise ValueError(f"unexpected content {reprlib.repr(content)}")
    return content
