"""DOCX, PPTX, XLSX, ODT, EPUB and RTF, which anydoc turns into Markdown."""

import io
import re
import zipfile
import zlib
from typing import Literal

from ...compose.errors import needs_extra
from ..documents import Document
from ..errors import LoadError
from .plain import Report, whole_file
from .raised import mark_archive, mark_rtf, show_marks
from .tables import markdown_table

Kind = Literal["docx", "pptx", "xlsx", "odt", "epub", "rtf"]

_MAX_UNPACKED = 500_000_000
# anydoc takes about 40 bytes of memory for each byte of a sheet's XML.
_MAX_MARKUP = 20_000_000
_MARKUP = (".xml", ".rels", ".html", ".htm", ".xhtml")
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)

# Each pattern first matches code, which is left as it is.
_CODE = r"^[ >]*(?P<fence>```+)[^`\n]*\n(?s:.*?)(?P=fence)$|(?P<ticks>`++).+?(?P=ticks)|\\."
_LINK = re.compile(
    _CODE + r'|(?P<anchor>^<a id="[^"]*"></a>\n\n|<a id="[^"]*"></a>)'
    r"|\[(?!\^)(?P<label>(?:\\.|[^\[\]\\])*+)\]\((?:<[^<>\n]*>|[^\s()]*)\)",
    re.M,
)
_HEADLESS_TABLE = re.compile(_CODE + r"|^\|(?:  \|)+\n\|(?: --- \|)+\n(?P<rows>(?:\|.*\n)+)", re.M)


def read_office(
    kind: Kind, data: bytes, source: str, report: Report, encoding: str | None
) -> list[Document]:
    with needs_extra("documents", "load_documents"):
        import anydoc
    try:
        text = show_marks(anydoc.to_markdown_bytes(_prepared(kind, data), kind))
    except anydoc.EncryptedError:
        raise LoadError("it needs a password; save a copy without one") from None
    except anydoc.ResourceLimitError as error:
        raise LoadError(f"it is too large ({error}); divide it") from None
    except (anydoc.ConvertError, *_DAMAGED_ARCHIVE) as error:
        raise LoadError(f"it cannot be read as {kind.upper()} ({error})") from None
    return whole_file(_HEADLESS_TABLE.sub(_with_header, _LINK.sub(_label, text)), source)


def _prepared(kind: Kind, data: bytes) -> bytes:
    if kind == "rtf":
        return mark_rtf(data)
    if not data.startswith(b"PK"):  # anydoc names the cause, such as a password
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        markup = [part for part in archive.infolist() if part.filename.lower().endswith(_MARKUP)]
        _check_unpacked_size(archive.infolist(), markup)
        return mark_archive(kind, archive, [part.filename for part in markup]) or data


def _check_unpacked_size(parts: list[zipfile.ZipInfo], markup: list[zipfile.ZipInfo]) -> None:
    """Refuse by the sizes that an archive declares. A part that is larger fails its checksum."""
    if sum(part.file_size for part in parts) > _MAX_UNPACKED:
        raise LoadError(f"it unpacks to more than {_MAX_UNPACKED:,} bytes; divide it")
    if sum(part.file_size for part in markup) > _MAX_MARKUP:
        raise LoadError(
            f"it unpacks to more than {_MAX_MARKUP:,} bytes of XML; "
            "divide it, or save a sheet as CSV"
        )


def _label(found: re.Match[str]) -> str:
    if found["anchor"]:
        return ""
    return found[0] if found["label"] is None else found["label"]


def _with_header(found: re.Match[str]) -> str:
    """anydoc puts an empty header above a table whose first row it does not take for one."""
    if not found["rows"]:
        return found[0]
    return markdown_table(line[2:-2].split(" | ") for line in found["rows"].split("\n"))
