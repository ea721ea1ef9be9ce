"""From bytes to text."""

import codecs

from ...compose.errors import needs_extra
from ..errors import LoadError

# Most of chardet's wrong guesses are under this confidence. Long English text gets about 0.2.
_SURE = 0.15
# These write other scripts in plain ASCII, so a guess would garble text such as `~{name~}`.
_NEVER_GUESSED = ("hz", "utf-7")
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Pages and mail declare these encodings for text in a wider one (https://encoding.spec.whatwg.org).
_WIDER = {
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "big5hkscs",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}


def meant_by(label: str) -> str:
    """The encoding of a text that declares `label`. An unknown label is given back."""
    try:
        name = codecs.lookup(label.removeprefix("x-").replace("windows-874", "cp874")).name
    except (LookupError, ValueError):
        return label
    return _WIDER.get(name, name)


def decode(data: bytes, encoding: str | None) -> str:
    """The text of `data`, with `\\n` for each line end.

    A byte order mark decides the encoding, then `encoding`, and else it is detected.
    """
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    encoding = marked or encoding or _detect(data)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise LoadError(f"its encoding, {encoding!r}, is unknown; save it as UTF-8") from None
    except UnicodeError as error:
        raise LoadError(
            f"it is not {encoding} ({error}); give the right encoding=, or save it as UTF-8"
        ) from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _detect(data: bytes) -> str:
    with needs_extra("documents", "load_documents"):
        import chardet
    if not data:
        return "utf-8"
    guess = chardet.detect(
        data, prefer_superset=True, max_bytes=len(data), exclude_encodings=_NEVER_GUESSED
    )
    if guess["encoding"] is None:
        raise LoadError("it is binary, not text")
    if guess["confidence"] < _SURE:
        raise LoadError("its encoding is unclear; name it with encoding=, or save it as UTF-8")
    return guess["encoding"]
