"""Reading a file or a folder into documents."""

import os
import stat
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from ...compose.internal import check_count
from ..documents import Document, note_load, set_aside
from ..errors import LoadError, SkippedFileWarning
from .formats import READERS
from .plain import NO_TEXT, Report, read_text, whole_file
from .walking import normalized, parse_glob, walk

_OwnReader = Callable[[Path], str]


def load_documents(
    path: str | os.PathLike[str],
    *,
    glob: str | None = None,
    encoding: str | None = None,
    readers: Mapping[str, Callable[[Path], str]] | None = None,
    on_skip: Callable[[str, str], object] | None = None,
    max_bytes: int = 100_000_000,
) -> list[Document]:
    """Read a file, or a folder's text, web, PDF, office, data and mail files (extra `documents`).

    Each document has its file's path as `metadata["source"]`. `glob`, such as `"**/*.md"`, picks
    files from the folder down. `encoding` is that of text files that declare none. `readers` maps
    an ending, such as `".xyz"`, to a function from a path to its text.

    Whatever is left out, such as a hidden, binary or unreadable file or one over `max_bytes`, is
    named with its reason: to `on_skip(source, reason)`, or else in a `SkippedFileWarning`. An
    empty folder gives `[]`. Raises `LoadError` if the path is missing, if it names a file that
    gives no documents, or if some of a folder's files cannot be read and none can.
    """
    load = _Load(encoding, readers or {}, max_bytes)
    pattern = parse_glob("**" if glob is None else glob)
    if not os.fspath(path):
        raise LoadError('the path is empty: give a file or a folder, or "." for this one')
    root = normalized(Path(os.path.expanduser(path)))
    if os.path.isdir(root):
        documents = load.read_all(walk(root, pattern, load.skip, load.fail))
    elif glob is not None and os.path.exists(root):
        raise LoadError(f"cannot load {_source(root)}: glob= needs a folder, and this is a file")
    else:
        try:
            documents = load.read(root)
        except LoadError as error:
            raise LoadError(f"cannot load {_source(root)}: {error}") from error.__cause__
    if load.unread and not documents:
        raise _nothing_in(root, sorted(load.skipped, key=lambda each: each[0] not in load.unread))
    for source, reason in load.skipped:
        if on_skip:
            on_skip(source, reason)
        else:
            warnings.warn(f"skipped {source}: {reason}", SkippedFileWarning, 2)
    documents = list(_with_distinct_ids(documents))
    note_load(documents, frozenset(load.unread))
    return documents


class _Load:
    """The settings of one call, and what it has left out."""

    def __init__(
        self, encoding: str | None, readers: Mapping[str, _OwnReader], max_bytes: int
    ) -> None:
        try:
            "".encode("utf-8" if encoding is None else encoding)
        except LookupError:
            raise ValueError(f'encoding must be a name like "cp1252", not {encoding!r}') from None
        for ending, reader in readers.items():
            if not (isinstance(ending, str) and ending.startswith(".") and ending[1:]):
                raise ValueError(f'a key of readers must be an ending like ".xyz", not {ending!r}')
            if not callable(reader):
                raise TypeError(f"readers[{ending!r}] must be a function from a path to its text")
        self.encoding = encoding
        self.readers = {ending.lower(): reader for ending, reader in readers.items()}
        self.max_bytes = check_count("max_bytes", max_bytes, 1)
        self.skipped: list[tuple[str, str]] = []
        self.unread: set[str] = set()

    def skip(self, file: Path, reason: str) -> None:
        self.skipped.append((_source(file), reason))

    def fail(self, file: Path, reason: str) -> None:
        """Skip what may still hold text, so that `prune` keeps its passages."""
        self.skip(file, reason)
        self.unread.add(_source(file))

    def read_all(self, found: Iterable[Path]) -> list[Document]:
        files: list[Path] = []
        for file in found:
            if self._own_reader(file) or file.suffix.lower() in READERS:
                files.append(file)
            else:
                self.skip(file, "no reader knows its ending; readers= adds one")
        # A file goes by its own name rather than that of a link to it.
        real = {file: os.path.realpath(file) for file in files}
        names: dict[str, Path] = {}
        for file in sorted(files, key=os.path.islink):
            names.setdefault(real[file], file)
        documents: list[Document] = []
        for file in files:
            name = names[real[file]]
            if name != file:
                self.skip(file, f"it is the same file as {_source(name)}")
                continue
            try:
                documents += self.read(file)
            except LoadError as error:
                leave_out = self.skip if str(error) == NO_TEXT else self.fail
                leave_out(file, str(error))
        return documents

    def read(self, file: Path) -> list[Document]:
        """The documents of one file. Raises `LoadError` with the reason alone."""
        try:
            status = file.stat()
            if not stat.S_ISREG(status.st_mode):
                raise LoadError("it is not a regular file")
            if status.st_size > self.max_bytes:
                raise LoadError(
                    f"it is larger than {self.max_bytes:,} bytes; raise max_bytes= to read it"
                )
            if own := self._own_reader(file):
                return whole_file(_text_from(own, file), _source(file))
            data = file.read_bytes()
        except FileNotFoundError:
            raise LoadError("there is no such file or folder") from None
        except OSError as error:
            raise LoadError(f"it cannot be read ({error.strerror})") from None
        if not data:
            raise LoadError(NO_TEXT)
        reader = READERS.get(file.suffix.lower(), read_text)
        report: Report = partial(self.skip, file)
        return reader(data, _source(file), report, self.encoding)

    def _own_reader(self, file: Path) -> _OwnReader | None:
        endings = [ending for ending in self.readers if file.name.lower().endswith(ending)]
        return self.readers[max(endings, key=len)] if endings else None


def _text_from(reader: _OwnReader, file: Path) -> str:
    try:
        text = reader(file)
    except Exception as error:
        raise LoadError(f"its reader raised {type(error).__name__}: {error}") from error
    if not isinstance(text, str):
        raise LoadError(f"its reader gave {type(text).__name__}, not str")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _source(file: Path) -> str:
    # A name that is not valid Unicode could be neither printed nor stored.
    return os.fsencode(file.as_posix()).decode(errors="backslashreplace")


def _nothing_in(folder: Path, skipped: list[tuple[str, str]]) -> LoadError:
    lines = [f"no documents in {_source(folder)}: none of its files could be read"]
    lines += [f"  skipped {source}: {reason}" for source, reason in skipped[:10]]
    if skipped[10:]:
        lines.append(f"  and {len(skipped) - 10} more")
    return LoadError("\n".join(lines))


def _with_distinct_ids(documents: list[Document]) -> Iterator[Document]:
    """Records may repeat an id, and an index would refuse them."""
    seen: set[str] = set()
    for document in documents:
        if document.id in seen:
            metadata = set_aside(document.metadata, ["record_id"]) | {"record_id": document.id}
            place = f"{metadata['source']}:{metadata.get('line', 1)}"
            document = Document(id=place, text=document.text, metadata=metadata)
        seen.add(document.id)
        yield document
