"""What the command says on standard error, and its exit statuses."""

import os
import re
import sys
import sysconfig
import traceback
from pathlib import Path

from ..compose import EdgewiseError
from ..compose.errors import show_location

FAILED, WRONG_USAGE, PAUSED, INTERRUPTED = 1, 2, 3, 130

_NOT_THE_USERS = (
    *(
        f"{Path(__file__).parents[1] / name}{os.sep}"
        for name in (
            "cli",
            "components",
            "compose",
            "debugger",
            "evals",
            "fleet",
            "serve",
            "spec",
            "visualize",
        )
    ),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<",
)


class UsageError(EdgewiseError):
    """The command line is wrong."""


def printable(text: str) -> str:
    """Text from a model or a file must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda odd: ascii(odd[0])[1:-1], text)


def say(text: object, end: str = "\n") -> None:
    print(printable(str(text)), end=end, file=sys.stderr, flush=True)


def is_users_file(path: str) -> bool:
    """Whether a file is the user's own, and no part of Python, edgewise or another library."""
    is_installed = {"site-packages", "dist-packages"}.intersection(Path(path).parts)
    return not (is_installed or path.startswith(_NOT_THE_USERS))


def explain(error: BaseException) -> str:
    """An error with its notes, and with the lines of the user's own code that led to it."""
    if isinstance(error, BaseExceptionGroup):
        return "\n".join(map(explain, error.exceptions))
    if isinstance(error, EdgewiseError):
        return "\n  ".join([str(error), *getattr(error, "__notes__", ())])
    lines = ["".join(traceback.format_exception_only(error)).strip()]
    frames = traceback.extract_tb(error.__traceback__)
    for frame in [each for each in frames if is_users_file(each.filename)][-5:]:
        lines.append(f"{show_location(frame.filename)}:{frame.lineno}  {frame.line}")
    return "\n".join(lines).replace("\n", "\n  ")
