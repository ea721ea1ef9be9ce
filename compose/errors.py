"""Diagnostics, exceptions, and the wording that they share."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

Path = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One fault in a graph: `path` names the node, and `location` is the user's `file:line`."""

    code: str
    severity: Literal["error", "warning"]
    message: str
    hint: str = ""
    path: Path = ()
    location: str = ""

    def __str__(self) -> str:
        place = show_location(self.location)
        inside = f"in {show_path(self.path[:-1])}: " if self.path[1:] else ""
        head = f"{place}  {self.code}  {inside}{self.message}".lstrip()
        return f"{head}\n{' ' * min(len(place) + 2, 24)}{self.hint}" if self.hint else head


class EdgewiseError(Exception):
    """The root of every exception that edgewise raises."""


class CompileError(EdgewiseError):
    """A graph is miswired. `diagnostics` holds every error found, and `codes` their codes."""

    def __init__(self, name: str, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(name, diagnostics)
        self.diagnostics = list(diagnostics)
        self.codes = {diagnostic.code for diagnostic in diagnostics}

    def __str__(self) -> str:
        count = len(self.diagnostics)
        head = f"graph {self.args[0]!r} has {count} error{'s' * (count != 1)}"
        return "\n".join([head, *map(str, self.diagnostics)]).replace("\n", "\n  ")


class RunError(EdgewiseError):
    """A run met a fault that `compile()` could not see. `path` names the node that met it."""

    def __init__(self, code: str, message: str, path: Path = ()) -> None:
        super().__init__(code, message)
        self.code = code
        self.path = path

    def __str__(self) -> str:
        return f"{self.code}: {self.args[1]}"


class RemoteError(RunError):
    """A node raised on a worker. `type_name` and `message` are those of its exception."""

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__("NODE_FAILED", f"{type_name}: {message}")
        self.type_name = type_name
        self.message = message


@dataclass(frozen=True, slots=True)
class Interrupt:
    """One place at which a run is paused. `Resume(answers={id: value})` answers it.

    `expect` is the type of the answer, as text. A pause before or after a node takes none.
    `schema` is the JSON Schema of the answer, or `None` if it takes none or JSON cannot give it.
    `reason` says why a node that had its answer paused again, and is otherwise `None`.
    """

    id: str
    path: Path
    payload: Any
    expect: str | None = field(default=None, compare=False)
    takes_answer: bool = field(default=True, compare=False)
    reason: str | None = field(default=None, compare=False)
    schema: dict[str, Any] | None = field(default=None, compare=False)


class Interrupted(EdgewiseError):
    """The run is paused. Go on by calling it with a `Resume` and this `thread_id`."""

    def __init__(self, thread_id: str, interrupts: Sequence[Interrupt]) -> None:
        super().__init__(thread_id, interrupts)
        self.thread_id = thread_id
        self.interrupts = list(interrupts)

    def __str__(self) -> str:
        places = ", ".join(dict.fromkeys(show_path(i.path) for i in self.interrupts if i.path))
        paused = f"thread {self.thread_id!r} is paused at {places or 'its root'}"
        hint = f"go on with invoke(Resume(...), thread_id={self.thread_id!r})"
        reasons = [f"It asks again because {i.reason}" for i in self.interrupts if i.reason]
        return ". ".join([f"{paused}; {hint}", *reasons[:1]])


class GraphWarning(UserWarning):
    """A graph compiles, but probably does not do what its author meant."""


class MissingExtraError(EdgewiseError, ImportError):
    """Something needs an optional dependency that is not installed."""


@contextmanager
def needs_extra(extra: str, user: str) -> Iterator[None]:
    """Turn a failed import in the block into the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{user} needs the module {error.name!r}: "
            f'run pip install ".[{extra}]" in your clone of edgewise'
        ) from error


def file_and_line(location: str) -> tuple[str, int]:
    """Split `file:line` or `file:line:column` into the file and the line."""
    found = re.fullmatch(r"(.*?):(\d+)(?::\d+)?", location, re.DOTALL)
    return (found[1], int(found[2])) if found else (location, 0)


def show_location(location: str) -> str:
    return location.removeprefix(os.getcwd() + os.sep)


def show_path(path: Path) -> str:
    """Name a node by its path. The path is empty for the root, as in `runnable(function)`."""
    names = [*map(repr, path)] or ["the graph"]
    return " > ".join(names if len(names) < 70 else [*names[:5], "...", *names[-5:]])


def listing(items: Iterable[Any], limit: int = 8) -> str:
    """Quote the first few items, and count the rest."""
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def with_article(cls: type) -> str:
    return f"{'an' if cls.__name__[:1] in 'aeioAEIO' else 'a'} {cls.__name__}"


def nearest(name: object, known: Iterable[object]) -> str | None:
    """The known name that `name` most likely misspells."""
    from difflib import get_close_matches

    names = {other.lower(): other for other in known if isinstance(other, str)}
    close = get_close_matches(str(name).lower(), names, n=1)
    return names[close[0]] if close else None


def suggest(name: object, known: Iterable[object]) -> str:
    """Return a hint for an unknown name: the likeliest known name, or else the choices."""
    known = list(known)
    if close := nearest(name, known):
        return f"did you mean {close!r}?"
    return f"choose from {listing(known)}" if known else "there are none to choose from"


def note(error: BaseException, text: str) -> None:
    with suppress(AttributeError):  # An exception that is a frozen dataclass takes no notes.
        error.add_note(text)
