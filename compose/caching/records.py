"""A closure's record of its calls, which it adds to and never reads.

It counts by what it held at first. So closures over different values differ, and yet each hits.
"""

from copy import copy
from dataclasses import dataclass
from types import CellType, FunctionType
from weakref import WeakKeyDictionary, WeakValueDictionary


@dataclass
class _Record:
    holder: object  # Holding it keeps its id its own.
    first: object


_BY_HOLDER = WeakValueDictionary[int, _Record]()
_BY_FUNCTION = WeakKeyDictionary[FunctionType, dict[str, _Record]]()  # This keeps them alive.


def first_content(function: FunctionType, name: str, cell: CellType) -> object:
    """What the variable held when it was first keyed, by any of the functions that share it."""
    held = cell.cell_contents
    holder = cell if type(held) is int else held
    record = _BY_HOLDER.get(id(holder))
    if record is None:
        record = _BY_HOLDER.setdefault(id(holder), _Record(holder, copy(held)))
    _BY_FUNCTION.setdefault(function, {})[name] = record
    return record.first
