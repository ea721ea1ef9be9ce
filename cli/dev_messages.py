"""What `edgewise dev` gives to a child process, and what the child tells it."""

import socket
from dataclasses import dataclass, field
from pathlib import Path

from .saves import Stamp
from .targets import Target

SLOW_SECONDS = 10  # of loading, after which the page says where it is waiting


@dataclass(frozen=True)
class Job:
    """What to serve. `names` and `failures` go by the text of a target."""

    targets: list[Target]
    listener: socket.socket
    token: str = field(repr=False)
    names: dict[str, str] = field(default_factory=dict)  # what each graph was last called
    failures: dict[str, str] = field(default_factory=dict)  # what to show in place of loading it


@dataclass(frozen=True)
class Watch:
    """The child is about to read this file."""

    file: Path
    stamp: Stamp


@dataclass(frozen=True)
class Loading:
    """The child begins to load a target, or with None, has loaded them all."""

    target: str | None


@dataclass(frozen=True)
class Slow:
    """Loading takes long, and has come this far."""

    stack: str


@dataclass(frozen=True)
class Named:
    """What the graphs of these targets are called."""

    names: dict[str, str]


@dataclass(frozen=True)
class Ready:
    """The child can serve, and waits for leave to."""


@dataclass(frozen=True)
class Refused:
    """No save will help, so the command is to end with this error."""

    problem: str
