"""What a function's code says, apart from where in its file it stands."""

import dis
import sys
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_CLOSURE_LOADS = {name for name in dis.opmap if name.startswith("LOAD") and name.endswith("DEREF")}


class Names(NamedTuple):
    """How some code uses the variables outside it."""

    globals: tuple[str, ...]  # those that it reads, and neither assigns nor adds to
    records: frozenset[str]  # closed over, and only added to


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
    steps, loaded, written, read = _instructions(code), set[str](), set[str](), set[str]()
    for index, step in enumerate(steps):
        following = steps[index + 1 : index + 8]
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            (written if _adds(following, step.argval) else loaded).add(step.argval)
        elif step.opname == "STORE_GLOBAL":
            written.add(step.argval)
        elif step.opname in _CLOSURE_LOADS and not _adds(following, step.argval):
            read.add(step.argval)
    return Names(tuple(sorted(loaded - written)), frozenset(code.co_freevars) - read)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*dis.get_instructions(code), *(step for each in inner for step in _instructions(each))]


def _adds(following: list[dis.Instruction], name: object) -> bool:
    """Whether `name` was loaded for `calls.append(x)`, `calls += 1` or `calls[x] += 1`."""
    match [(step.opname, step.argval) for step in following]:
        case [("LOAD_METHOD" | "LOAD_ATTR", "append"), *_]:
            return True
        case [_, _, ("STORE_DEREF", target), *_]:
            return target == name and _adds_constant(following[:2])
        case [_, ("COPY", 2), ("COPY", 2), _, _, _, ("SWAP", 3)]:
            return _adds_constant(following[4:6])
    return False


def _adds_constant(steps: list[dis.Instruction]) -> bool:
    return steps[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT") and steps[1].argrepr == "+="
