"""Digests of values that are the same in every process."""

import json
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from ..types import ClassCodec
from ..types.copying import layout_of
from .classes import Classes
from .codec import Json, Writer

# For each class, the earlier name of some of its fields, or None for one that it did not have.
Omitted = Mapping[type, Mapping[str, str | None]]


def fingerprint(value: object) -> str:
    """A digest of any value. What cannot be stored counts by its class."""
    return _Sketcher({}).digest(value)


class Sketch:
    """The digests of a call's arguments and of its settings, and what they leave out.

    `objects` are the parts that count only by their class. `classes` are the dataclasses and
    models that were met, with the names of their fields.
    """

    def __init__(self, arguments: object, settings: object) -> None:
        self._values = arguments, settings
        sketcher = _Sketcher({})
        self.digests = self._digests(sketcher)
        self.objects, self.classes = sketcher.objects, sketcher.met

    def without(self, omitted: Omitted, *, has_codecs: bool = True) -> tuple[str, str]:
        """The digests if these classes had their earlier fields. Release 0.1 had no codecs."""
        return self._digests(_Sketcher(omitted, has_codecs))

    def _digests(self, sketcher: "_Sketcher") -> tuple[str, str]:
        arguments, settings = self._values
        return sketcher.digest(arguments), sketcher.digest(settings) if settings else ""


def class_name(cls: type) -> str:
    return cls.__qualname__.partition("[")[0]


class _Sketcher(Writer):
    """Writes any value, leaving out what may differ between equal ones or between processes."""

    def __init__(self, omitted: Omitted, has_codecs: bool = True) -> None:
        super().__init__(Classes(()), {})
        self.omitted, self.has_codecs = omitted, has_codecs
        self.objects: list[object] = []
        self.met: dict[type, list[str]] = {}

    def digest(self, value: object) -> str:
        return sha256(json.dumps(self.write(value)).encode()).hexdigest()[:16]

    def write(self, value: Any) -> Json:
        if value is None:
            return None
        try:
            return super().write(value)
        except Exception:
            self.objects.append(value)
            return {"$": type(value).__name__}

    def mapping(self, values: dict[Any, object]) -> Json:
        if all(type(key) is str and key.isascii() and key.isidentifier() for key in values):
            # Names sort as their pairs would in JSON, which would take far longer to make.
            return sorted([[name, self.write(value)] for name, value in values.items()])
        return sorted(map(self.items, values.items()), key=json.dumps)

    def coded(self, codec: ClassCodec, value: object) -> Json:
        if not self.has_codecs:
            return self.uncoded(value)
        return super().coded(codec, value) | {"class": class_name(type(value))}

    def instance(self, value: Any) -> Json:
        cls, tree = type(value), super().instance(value) | {"set": None}
        if cls not in self.met and (layout := layout_of(cls)):
            self.met[cls] = list(layout.names)
        if omitted := self.omitted.get(cls):
            pairs = ([omitted.get(name, name), part] for name, part in tree["v"])
            tree["v"] = sorted((pair for pair in pairs if pair[0]), key=json.dumps)
        return tree

    def annotate(self, tree: Json, cls: type, fields: dict[str, object]) -> None:
        """A digest is of the value alone."""

    def tag(self, value: object) -> str:
        return class_name(type(value))
