"""What a function's code says, apart from where in its file it stands."""

import dis
import sys
from functools import lru_cache
from types import CodeType
from typing import NamedTuple


class Names(NamedTuple):
    """How some code uses the variables outside it."""

    globals: tuple[str, ...]  # those that it reads and never assigns
    appended: frozenset[str]  # closed over, and used only as in `calls.append(x)`
    counted: frozenset[str]  # closed over, and used only as in `calls += 1`


def parts_of(code: CodeType) -> tuple[object, ...]:
    """All that decides what `code` does. Its file and line numbers are left out."""
    return (
        sys.implementation.cache_tag,
        code.co_code,
        code.co_exceptiontable,
        code.co_consts,
        (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags),
    )


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Read `code`, and the functions and comprehensions inside it."""
    steps, loaded, assigned = _instructions(code), set[str](), set[str]()
    appended, counted = set(code.co_freevars), set(code.co_freevars)
    for index, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            loaded.add(step.argval)
        elif step.opname == "STORE_GLOBAL":
            assigned.add(step.argval)
        elif step.opname.startswith("LOAD") and step.opname.endswith("DEREF"):
            following = steps[index + 1 : index + 4]
            if not _appends(following):
                appended.discard(step.argval)
            if not _counts(following, step.argval):
                counted.discard(step.argval)
    return Names(tuple(sorted(loaded - assigned)), frozenset(appended), frozenset(counted))


def _instructions(code: CodeType) -> list[dis.Instruction]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*dis.get_instructions(code), *(step for each in inner for step in _instructions(each))]


def _appends(following: list[dis.Instruction]) -> bool:
    return following[0].opname in ("LOAD_METHOD", "LOAD_ATTR") and following[0].argval == "append"


def _counts(following: list[dis.Instruction], name: str) -> bool:
    match [(step.opname, step.argrepr) for step in following]:
        case [("LOAD_CONST" | "LOAD_SMALL_INT", _), ("BINARY_OP", "+="), ("STORE_DEREF", target)]:
            return target == name
    return False
