"""Superscripts and subscripts in office files.

anydoc drops the raising and lowering of text, which turns 10 cubed into 103. So such text is put
between marks before anydoc reads the file.
"""

import io
import re
import zipfile

# These are no characters, so that no text has them and anydoc does not escape them.
_UP, _DOWN = "\ufdd0", "\ufdd1"

# In each pattern, `text` is the text and `down` matches if it is lowered.
_WORD_AND_EXCEL = (
    r'<(?:w:)?vertAlign (?:w:)?val="(?:superscript|(?P<down>subscript))"'
    r".{0,500}?</(?:w:)?rPr>\s*(?:<w:lastRenderedPageBreak/>)?(?:<(?:w:)?t(?: [^<>]*)?>"
    r"(?P<text>[^<]*))?"
)
_POWERPOINT = (
    r'<a:rPr [^<>]*?baseline="(?P<down>-)?[1-9][^<>]*?(?:/>|>.{0,2000}?</a:rPr>)\s*'
    r"(?:<a:t>(?P<text>[^<]*))?"
)
_XHTML = r"<(?:sup|(?P<down>sub))(?: [^<>]*)?>(?:<\w[^<>]*>)*(?P<text>[^<]*)"
_RTF = (
    r"(?<!\\)\\(?:super|(?P<down>sub))\b ?"
    r"(?:\r?\n|\\(?!u-?\d|(?:nosupersub|plain|par|super|sub)\b)[a-z]+-?\d* ?)*+"
    r"(?P<text>(?:[^\\{}]|\\'..|\\u-?\d+)*)"
)
_PATTERNS = {"docx": _WORD_AND_EXCEL, "xlsx": _WORD_AND_EXCEL, "pptx": _POWERPOINT, "epub": _XHTML}
_ODT_STYLE = re.compile(
    rb'<style:style [^<>]*?style:name="(?P<name>[^"]*)"[^<>]*>\s*<style:text-properties '
    rb'[^<>]*?style:text-position="(?:(?P<down>sub|-)|super|[1-9])'
)
_ODT_SPAN = re.compile(rb'<text:span text:style-name="(?P<name>[^"]*)">(?P<text>[^<]*)')


def mark_rtf(data: bytes) -> bytes:
    """An RTF file with its raised and lowered text between marks."""

    def marked(found: re.Match[bytes]) -> bytes:
        return _around(found, rb"{\uc1\u%d?}" % (ord(_DOWN if found["down"] else _UP) - 65536))

    return re.sub(_RTF.encode(), marked, data)


def mark_archive(kind: str, archive: zipfile.ZipFile, markup: list[str]) -> bytes | None:
    """A copy of an archive with marks in its `markup` parts, or None if it needs none."""
    parts = {name: _read(archive, name) for name in markup}
    if (changed := _mark_odt(parts) if kind == "odt" else _mark_runs(kind, parts)) == parts:
        return None
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as written:
        for name in dict.fromkeys(archive.namelist()):
            written.writestr(name, changed[name] if name in changed else _read(archive, name))
    return copy.getvalue()


def show_marks(markdown: str) -> str:
    """Write the marks as a web page's are, `10^3^` and `H~2~O`. Neighbouring runs become one."""
    for mark, shown in ((_UP, "^"), (_DOWN, "~")):
        markdown = markdown.replace(mark * 2, "").replace(mark, shown)
    return markdown


def _mark_runs(kind: str, parts: dict[str, bytes]) -> dict[str, bytes]:
    pattern = re.compile(_PATTERNS[kind].encode(), re.S)
    return {
        name: pattern.sub(lambda found: _around(found, _mark(found)), part)
        for name, part in parts.items()
    }


def _mark_odt(parts: dict[str, bytes]) -> dict[str, bytes]:
    """A span names its style, which any of the parts may define."""
    styles = {
        style["name"]: _mark(style)
        for part in parts.values()
        for style in _ODT_STYLE.finditer(part)
    }
    return {
        name: _ODT_SPAN.sub(lambda span: _around(span, styles.get(span["name"], b"")), part)
        for name, part in parts.items()
    }


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as part:  # without a size, all is unpacked before any is cut off
        return part.read(archive.getinfo(name).file_size)


def _mark(found: re.Match[bytes]) -> bytes:
    return b"&#%d;" % ord(_DOWN if found["down"] else _UP)


def _around(found: re.Match[bytes], mark: bytes) -> bytes:
    text = found["text"] or b""
    return found[0].removesuffix(text) + mark + text + mark if text.strip() else found[0]
