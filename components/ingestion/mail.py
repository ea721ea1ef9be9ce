"""E-mail, as mail programs save it in .eml files."""

import codecs
import email
import email.policy
from collections.abc import Iterator
from email.errors import CloseBoundaryNotFoundDefect, MessageError
from email.message import EmailMessage
from typing import cast

from ..documents import Document
from ..errors import LoadError
from .decoding import decode, meant_by
from .html import to_markdown
from .plain import Report, whole_file

_HEADERS = ("From", "To", "Cc", "Date")


def read_mail(data: bytes, source: str, report: Report, encoding: str | None) -> list[Document]:
    try:
        data = data.removeprefix(codecs.BOM_UTF8).lstrip()
        mail = email.message_from_bytes(data, policy=email.policy.default)
        headers = {name: mail[name].strip() for name in ("Subject", *_HEADERS) if mail[name]}
        sent = mail["Date"] and mail["Date"].datetime
        parts = list(_parts(mail))
        dropped = [p.get_filename() or p.get_content_type() for p in parts if not _is_body(p)]
    # The parser lets errors of these classes through for some faulty headers.
    except (MessageError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise LoadError(f"it cannot be read as e-mail ({error})") from None
    if not headers:
        raise LoadError("it has no e-mail headers; save it again from the mail program")
    bodies = [_text(part, report, encoding) for part in parts if _is_body(part)]
    faults = [f"attachments are dropped ({', '.join(dropped)})"] if dropped else []
    faults += [
        f"its {name} has unreadable letters" for name in headers if "\ufffd" in headers[name]
    ]
    if any(isinstance(defect, CloseBoundaryNotFoundDefect) for defect in mail.defects):
        faults.append("its end is cut off")
    if faults:
        report(f"only in part: {'; '.join(faults)}")
    subject = headers.pop("Subject", "")
    envelope = "\n".join(f"{name}: {value}" for name, value in headers.items())
    metadata = {name.lower(): value for name, value in headers.items()}
    metadata |= {"title": subject, "date": sent.isoformat() if sent else ""}
    blocks = [subject and f"# {subject}", envelope, *bodies]
    text = "\n\n".join(filter(None, blocks)) + "\n"
    return whole_file(text, source, {key: value for key, value in metadata.items() if value})


def _parts(part: EmailMessage) -> Iterator[EmailMessage]:
    """The texts and attachments in order. `get_body` would lose any text after a picture."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    groups = [list(_parts(cast(EmailMessage, child))) for child in part.iter_parts()]
    if part.get_content_subtype() == "alternative":
        # The richest form comes last.
        groups = [group for group in groups if any(map(_is_body, group))][-1:] or groups
    for group in groups:
        yield from group


def _is_body(part: EmailMessage) -> bool:
    is_text = part.get_content_type() in ("text/plain", "text/html")
    return is_text and not part.is_attachment()


def _text(part: EmailMessage, report: Report, encoding: str | None) -> str:
    declared = meant_by(part.get_content_charset("ascii"))
    data = cast(bytes, part.get_payload(decode=True))
    # ASCII is the default, and says nothing about any other bytes.
    text = decode(data, encoding if declared == "ascii" else declared)
    return (to_markdown(text, report) if part.get_content_subtype() == "html" else text).strip()
