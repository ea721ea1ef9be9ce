"""Values with which users steer a run."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any, Generic, Never, Self

from typing_extensions import TypeVar

from .errors import Path, RunError
from .usage_hints import no_option

T_co = TypeVar("T_co", covariant=True, default=Any)
Goto_co = TypeVar("Goto_co", covariant=True, default=Any)
Update_co = TypeVar("Update_co", covariant=True, default=Any)


def name_of(target: object) -> object:
    """Return the name of a node handle or the value of an enum member, or else `target` itself."""
    if type(target) is str:
        return target
    if (name := getattr(target, "_node_name", None)) is not None:
        return name
    return target.value if isinstance(target, Enum) else target


def as_path(where: object) -> Path:
    """Convert a name, a handle, or a sequence of them to a path."""
    if isinstance(where, tuple | list):
        return tuple(name for part in where for name in as_path(part))
    if not isinstance(name := name_of(where), str):
        raise TypeError(f"a node is given by its name, its handle or a path, not by {where!r}")
    return (name,)


@dataclass(frozen=True, slots=True)
class Aimed:
    """Options that apply only to the node at `path` and what is nested in it. `at` makes these."""

    path: Path
    options: tuple[object, ...]


def at(path: object, *options: object) -> Aimed:
    """Aim options at one node and all that is nested in it.

    `path` is a name, a handle, or a tuple of them from the root graph down.
    """
    return Aimed(as_path(path), options)


@dataclass(frozen=True, slots=True)
class Retry:
    """Try a node up to `attempts` times in all, while it raises one of the classes in `on`.

    The wait starts at `delay` seconds and doubles, up to a minute, with jitter. A resumed run
    has all its attempts again.
    """

    attempts: int = 3
    on: type[Exception] | tuple[type[Exception], ...] = (Exception,)
    delay: float = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Cache:
    """Keep a node's results, and give them to later calls with the same input, code and options.

    It holds up to `size` entries, each for `ttl` seconds. They are in this object's memory, or with
    `path` in a SQLite file that processes share. `key` takes the node's input, and returns what
    stands for it. Change `version` when something changes that the cache cannot see.
    """

    ttl: float | None = None
    size: int = 1024
    path: str | os.PathLike[str] | None = None
    key: Callable[..., object] | None = None
    version: str | int | None = None


@dataclass(frozen=True)
class Overwrite(Generic[T_co]):
    """A change that replaces a state field, and bypasses its reducer."""

    value: T_co


@dataclass(frozen=True)
class Send(Generic[T_co]):
    """Returned by a router or in `goto`, this runs `node` once on `value` in place of the state."""

    node: object
    value: T_co

    def __post_init__(self) -> None:
        object.__setattr__(self, "node", name_of(self.node))


@dataclass(frozen=True, init=False)
class Command(Generic[Goto_co, Update_co]):
    """What a `StateGraph` node returns to both change the state and say where to go next.

    `Command[Literal["a", "b"]]` declares where it may go, and a second argument its changes.
    `goto` is a name, a `Send`, or a list of them. The node's own edges are followed as well.
    """

    update: Update_co | None = None
    goto: Goto_co | Send[Any] | Sequence[Goto_co | Send[Any]] | None = None

    def __init__(
        self,
        update: Update_co | None = None,
        goto: Goto_co | Send[Any] | Sequence[Goto_co | Send[Any]] | None = None,
        **unknown: Never,
    ) -> None:
        if unknown:
            no_option(min(unknown), ["update", "goto"], "Command")
        targets: Any = goto
        if goto is not None and type(goto) is not str:
            # Handles become names, which a checkpoint can hold.
            many = isinstance(goto, list | tuple | set | frozenset)
            targets = [*map(_plain, targets)] if many else _plain(targets)
        object.__setattr__(self, "update", update)
        object.__setattr__(self, "goto", targets)


def goto_annotation(targets: Iterable[object]) -> str:
    """The return annotation, as a user would write it, of a node that goes to these targets."""
    names = (str(name_of(t.node if isinstance(t, Send) else t)) for t in targets)
    listed = ", ".join(json.dumps(name, ensure_ascii=False) for name in dict.fromkeys(names))
    return f"Command[Literal[{listed or '...'}]]"


def _plain(target: object) -> object:
    return name_of(target) if hasattr(target, "_source") else target


class _NoAnswer(Enum):
    """The default of `Resume.value`, as `None` is a valid answer."""

    NO_ANSWER = 0

    def __repr__(self) -> str:
        return "<no answer>"


NO_ANSWER: Any = _NoAnswer.NO_ANSWER


@dataclass(frozen=True, slots=True)
class Resume:
    """Pass this in place of an input to continue the stored run of the call's `thread_id`.

    `Resume(value)` answers the only open interrupt, and `Resume(answers={id: value})` some of
    several. `Resume()` goes on after a pause that asks nothing, a failure, a cancel or a crash.
    `update` changes fields of the state first. The call must bring the run's `options=` again,
    except for the classes in `drop_options`.
    """

    value: Any = NO_ANSWER
    _: KW_ONLY
    answers: Mapping[str, Any] | None = None
    update: Mapping[str, Any] | None = None
    drop_options: Sequence[type | str] = ()

    @classmethod
    def from_json(
        cls,
        text: str | bytes = NO_ANSWER,
        *,
        answers: Mapping[str, str | bytes] | None = None,
        update: Mapping[str, Any] | None = None,
        drop_options: Sequence[type | str] = (),
    ) -> Self:
        """Answer with JSON text, which the run validates into the type that its interrupt expects.

        Text that is no JSON raises `BAD_ANSWER` at once. `update` holds Python values.
        """
        value = text if text is NO_ANSWER else _parsed(text, "the answer")
        parsed = {i: _parsed(t, f"the answer to {i!r:.40}") for i, t in (answers or {}).items()}
        return cls(value, answers=parsed or None, update=update, drop_options=drop_options)


@dataclass(frozen=True, slots=True)
class ParsedJson:
    """An answer that came as JSON, to be read into the type that its interrupt expects."""

    value: Any


def _parsed(text: object, subject: str) -> ParsedJson:
    if not isinstance(text, str | bytes):
        problem = f"{subject} is {type(text).__name__} {text!r:.40}, but from_json takes JSON text"
        raise RunError("BAD_ANSWER", f"{problem}; pass it through json.dumps first")
    try:
        return ParsedJson(json.loads(text))
    except (ValueError, RecursionError) as error:
        problem = f"{subject} {text!r:.40} is no JSON ({error})"
        raise RunError("BAD_ANSWER", f"{problem}; a string needs its double quotes") from None
