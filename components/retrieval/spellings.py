"""The several paths by which a `source` may name one file."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..documents import Document, was_loaded
from .filters import facts_under
from .stores import digest

# A path through a link cannot be worked out from the file's own, so a passage that was loaded by
# one is stored with a digest of the file's own path under this key. Readers never see it.
FILE_KEY = "edgewise_file"


def real(source: str) -> str:
    """The absolute path that `source` names now, with links resolved. The file need not exist."""
    try:
        return Path(os.path.realpath(os.path.expanduser(source))).as_posix()
    except (ValueError, OSError):  # it holds NUL, say, or the working folder is gone
        return source


def spellings(source: str) -> set[str]:
    """`source` itself, and its absolute and relative forms, with and without links resolved."""
    if not os.path.basename(source):  # such as a site's "/blog/", which names no file
        return {source}
    file = real(source)
    forms = _forms(os.path.expanduser(source)) | _forms(file)
    return {source, *(form for form in forms if real(form) == file)}


def _forms(path: str) -> set[str]:
    forms: set[str] = set()
    for form in (os.path.abspath, os.path.relpath):
        with suppress(ValueError, OSError):  # it is on another drive, or the working folder is gone
            forms.add(Path(form(path)).as_posix())
    return forms


def file_note(source: str) -> str:
    return digest(real(source)).hex()


def loaded_source(document: Document) -> str | None:
    source = document.metadata.get("source")
    return source if was_loaded(document) and isinstance(source, str) else None


def spelled_once(documents: list[Document], keys: list[str]) -> list[Document]:
    """Keep one spelling of each loaded file for each owner, whom the metadata's `keys` name.

    The file's own path is preferred to a link, and then the first to a later one.
    """
    files = {source: real(source) for source in set(map(loaded_source, documents)) if source}
    notes = {source: file_note(source) for source in files if source not in _forms(files[source])}
    chosen: dict[tuple[str, str], str] = {}
    for document in sorted(documents, key=lambda document: loaded_source(document) in notes):
        if source := loaded_source(document):
            chosen.setdefault((files[source], owner(document.metadata, keys)), source)
    kept: list[Document] = []
    for document in documents:
        source = loaded_source(document)
        if source and chosen[files[source], owner(document.metadata, keys)] != source:
            continue
        if source in notes:
            noted = document.metadata | {FILE_KEY: notes[source]}
            document = document.model_copy(update={"metadata": noted})
        kept.append(document)
    return kept


def owner(metadata: dict[str, object], keys: list[str]) -> str:
    """A text that is equal for documents that agree under `keys`."""
    return repr([sorted(facts_under(metadata, key)) for key in keys])


def among(sources: Iterable[str], places: set[str]) -> set[str]:
    """Those `sources` that are one of `places`, or lie in a folder that is."""
    resolved = {real(place) for place in places}
    return {
        source
        for source in sources
        if any(real(str(path)) in resolved for path in (source, *Path(source).parents[:-1]))
        or any(folder.as_posix() in resolved for folder in Path(real(source)).parents)
    }
