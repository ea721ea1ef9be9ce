"""Noticing that a file was saved.

The files are few and known, so they are polled. That works on any file system, through links, for
an editor that saves by renaming, and for a file that does not exist yet.
"""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

Stamp: TypeAlias = tuple[int, int, int] | None

_SECONDS_TO_SETTLE = 0.05


def stamp_of(file: Path) -> Stamp:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


class Saves:
    """Files, each as it was before it was first read, so that no save during loading is missed."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._stamps = {file.absolute(): stamp_of(file) for file in files}

    def watch(self, file: Path, stamp: Stamp) -> None:
        self._stamps.setdefault(file, stamp)

    def changed(self) -> Path | None:
        """Return a file that has changed, unless an editor is still writing it."""
        for file, before in self._stamps.items():
            if (now := stamp_of(file)) != before:
                time.sleep(_SECONDS_TO_SETTLE)
                if stamp_of(file) == now:
                    return file
        return None
