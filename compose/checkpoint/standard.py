"""The standard library's values that JSON lacks, each reduced to simpler ones."""

import ipaddress
import re
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo


class Form(NamedTuple):
    """`reduce` turns a `cls` into a `shape`, or raises ValueError; `restore` turns it back."""

    cls: type
    shape: type | tuple[type, ...]
    reduce: Callable[[Any], object]
    restore: Callable[[Any], object]


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _reduce_clock(value: datetime | time) -> object:
    """ISO text; or that, the fold, and the key of a zone or the name of an offset."""
    zone, text = value.tzinfo, value.isoformat()
    if type(zone) is ZoneInfo and zone.key:
        return [value.replace(tzinfo=None).isoformat(), value.fold, zone.key]
    name = None
    if zone is not None:
        if (offset := zone.utcoffset(None)) is None:
            raise ValueError(f"its zone is a {type(zone).__name__}; use ZoneInfo(key) or timezone")
        if type(zone) is timezone and zone.tzname(None) != timezone(offset).tzname(None):
            name = zone.tzname(None)
    return [text, value.fold, name] if value.fold or name else text


def _restore_clock(cls: type[datetime] | type[time], stored: Any) -> object:
    if isinstance(stored, str):
        return cls.fromisoformat(stored)
    text, fold, name = stored
    value = cls.fromisoformat(text).replace(fold=fold)
    if name is None:
        return value
    offset = value.utcoffset()
    return value.replace(tzinfo=ZoneInfo(name) if offset is None else timezone(offset, name))


_BETWEEN_SURROGATES = re.compile("(?<=[\ud800-\udbff])(?=[\udc00-\udfff])")
_TEXTUAL: dict[str, type] = {
    "decimal": Decimal,
    "uuid": UUID,
    "path": type(Path()),
    "posixpath": PurePosixPath,
    "windowspath": PureWindowsPath,
    "ipv4": ipaddress.IPv4Address,
    "ipv6": ipaddress.IPv6Address,
    "ipv4network": ipaddress.IPv4Network,
    "ipv6network": ipaddress.IPv6Network,
    "ipv4interface": ipaddress.IPv4Interface,
    "ipv6interface": ipaddress.IPv6Interface,
}

FORMS: dict[str, Form] = {
    **{tag: Form(cls, str, str, cls) for tag, cls in _TEXTUAL.items()},
    "int": Form(int, str, hex, partial(int, base=16)),  # Python limits decimal digits
    "float": Form(float, str, repr, float),
    "str": Form(str, list, _BETWEEN_SURROGATES.split, "".join),
    "bytes": Form(bytes, str, _base64, partial(b64decode, validate=True)),
    "bytearray": Form(bytearray, str, _base64, lambda v: bytearray(b64decode(v, validate=True))),
    "complex": Form(complex, list, lambda v: [v.real, v.imag], lambda v: complex(*v)),
    "fraction": Form(Fraction, list, lambda v: [*v.as_integer_ratio()], lambda v: Fraction(*v)),
    "range": Form(range, list, lambda v: [v.start, v.stop, v.step], lambda v: range(*v)),
    "date": Form(date, str, date.isoformat, date.fromisoformat),
    "time": Form(time, (str, list), _reduce_clock, partial(_restore_clock, time)),
    "datetime": Form(datetime, (str, list), _reduce_clock, partial(_restore_clock, datetime)),
    "timedelta": Form(
        timedelta, list, lambda v: [v.days, v.seconds, v.microseconds], lambda v: timedelta(*v)
    ),
}

COLLECTIONS: dict[str, type] = {cls.__name__: cls for cls in (tuple, set, frozenset, deque)}
MAPPINGS: dict[str, type] = {cls.__name__: cls for cls in (dict, OrderedDict, Counter, defaultdict)}
FACTORIES: dict[str | None, type | None] = {
    None: None,
    **{
        cls.__name__: cls for cls in (list, set, dict, deque, Counter, bool, int, float, str, tuple)
    },
}
TAGS: dict[type, str] = {
    **{form.cls: tag for tag, form in FORMS.items()},
    **{cls: tag for tag, cls in (COLLECTIONS | MAPPINGS).items()},
}
