"""Finding the files of a folder, and giving each path one spelling."""

import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path, PurePath

# The parts of a glob, of which `**` stands for any number of folders.
Pattern = tuple[str, ...]


def normalized(path: Path) -> Path:
    """`path` without needless `.` and `..`. Links are resolved only if a `..` depends on one."""
    short, real = os.path.normpath(path), os.path.realpath(path)
    if os.path.realpath(short) == real:
        return Path(short)
    return Path(real if path.is_absolute() else os.path.relpath(real))


def parse_glob(glob: str) -> Pattern:
    if not isinstance(glob, str):
        raise TypeError(f'glob must be one text, such as "**/*.md", not {glob!r}')
    pattern = PurePath(glob)
    if pattern.anchor or ".." in pattern.parts or not pattern.parts:
        raise ValueError(f'glob must be a pattern inside the folder, as "**/*.md" is, not {glob!r}')
    if any("**" in part and part != "**" for part in pattern.parts):
        raise ValueError(f'glob must have ** alone between slashes, as in "**/*.md", not {glob!r}')
    return (*pattern.parts, "*") if pattern.name == "**" else pattern.parts


def walk(
    root: Path,
    pattern: Pattern,
    skip: Callable[[Path, str], None],
    fail: Callable[[Path, str], None],
) -> Iterator[Path]:
    """The files that match, in order. `fail` is called with each folder that cannot be listed.

    `Path.glob` would pass over such a folder in silence, and enter hidden and linked ones.
    """

    def unlisted(error: OSError) -> None:
        fail(Path(error.filename), f"it cannot be read ({error.strerror})")

    patterns = {root: {pattern}}
    for top, folders, files in os.walk(root, onerror=unlisted):
        here = patterns.pop(Path(top))
        for name in sorted(files):
            if () not in _remainders(here, name):
                continue
            # Office hides the lock file that it keeps beside an open document.
            if name.startswith((".", "~$")):
                skip(Path(top, name), "it is hidden")
            else:
                yield Path(top, name)
        for name in sorted(folders):
            folder, below = Path(top, name), _remainders(here, name) - {()}
            if below and name.startswith("."):
                skip(folder, "it is hidden")
            elif below and os.path.islink(folder):
                skip(folder, "it is a link to a folder")
            elif below:
                patterns[folder] = below
        folders[:] = sorted(name for name in folders if Path(top, name) in patterns)


def _remainders(patterns: set[Pattern], name: str) -> set[Pattern]:
    """What is left to match of `patterns` after a file or folder of this name."""
    left: set[Pattern] = set()
    for pattern in patterns:
        if pattern[0] == "**":
            left |= {pattern} | _remainders({pattern[1:]}, name)
        elif fnmatch(name, pattern[0]):
            left.add(pattern[1:])
    return left
