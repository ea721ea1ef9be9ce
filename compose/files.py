"""Where a store or an index keeps its files, which only their owner may read."""

import os
import re
from contextlib import suppress
from pathlib import Path

# A URL (`Path` leaves it one slash), `user:password@host`, or libpq's `host=... password=...`.
_ADDRESS = re.compile(
    r"^[^/\\]{2,}:/|^[^/\\]*:[^/\\]*@|^file:|(^|[\s;])(host|dbname|password|service)\s*=",
    re.IGNORECASE,
)
_UNEXPANDED = re.compile(r"~|\$[{\w]|%\w+%")


def local_path(given: str | os.PathLike[str], taker: str, for_postgres: str | None) -> Path:
    """Give the absolute path, with `~` expanded, or raise `ValueError` for what is not a path.

    `taker` names the class that was given it, and `for_postgres` the one that takes an address.
    """
    text = os.fspath(given)
    if _ADDRESS.search(text):  # never quoted, as it may hold a password
        raise ValueError(
            f'{taker} takes a path such as "data/store", but was given a URL or a database '
            + (f"address. For PostgreSQL, use {for_postgres}(dsn)" if for_postgres else "address")
        )
    expanded = os.path.expanduser(text)
    if _UNEXPANDED.match(expanded):
        raise ValueError(
            f"{taker} cannot expand the start of {text!r}: write the folder out, "
            'or put "./" in front if that is its name'
        )
    if expanded != text and os.path.exists(text) and not os.path.exists(expanded):
        raise ValueError(
            f"{text!r} means {expanded}, which does not exist, but {os.path.abspath(text)} does: "
            f'move it there, or give {taker} "./{text}"'
        )
    return Path(expanded).resolve()


def make_folder(folder: Path) -> list[Path]:
    """Make `folder` and its parents, and give those that were missing.

    A `.edgewise` folder among them also tells git to ignore it.
    """
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    for path in reversed(missing):
        path.mkdir(0o700, exist_ok=True)
    for path in (folder, *folder.parents):
        if path.name == ".edgewise":
            # The user may have written one, or the folder may be there only to be read.
            with suppress(OSError), open(path / ".gitignore", "xb", opener=open_private) as file:
                file.write(b"*\n")
    return missing


def open_private(path: str | os.PathLike[str], flags: int) -> int:
    """An `opener` for `open`, with which a new file is private."""
    return os.open(path, flags, 0o600)
