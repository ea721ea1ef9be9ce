"""Plain text, and what every reader shares."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from ..documents import Document, set_aside
from ..errors import LoadError
from .decoding import decode

# A reader calls this with whatever part of a file it leaves out.
Report = Callable[[str], None]

# The reason for a file that was read and is empty. Any other means that it could not be read.
NO_TEXT = "it holds no text"

_EMBEDDED_FILE = re.compile(r"data:[\w/+.;=-]{0,100};base64,[A-Za-z0-9+/=]+")


def read_text(data: bytes, source: str, report: Report, encoding: str | None) -> list[Document]:
    return whole_file(decode(data, encoding), source)


def whole_file(text: str, source: str, metadata: Mapping[str, Any] | None = None) -> list[Document]:
    """The one document of a file that holds `text`."""
    # An escape in JSON can give half a surrogate pair, which could not be stored.
    text = _EMBEDDED_FILE.sub("", text).encode(errors="replace").decode()
    if not text.strip():
        raise LoadError(NO_TEXT)
    metadata = {"source": source} | set_aside(metadata or {}, ["source"])
    return [Document(id=source, text=text, metadata=metadata)]
