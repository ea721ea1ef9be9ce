"""Markdown, whose front matter becomes metadata."""

import json
import re
from functools import cache
from typing import Any

from ..documents import Document
from .decoding import decode
from .plain import Report, whole_file

_MAX_CHARACTERS = 65_536
_MAX_DEPTH = 20
# As in pandoc, a blank line after the first dashes makes them a rule.
_BLOCK = re.compile(r"\s*^---[ \t]*\n(?![ \t]*\n)(.*?)^(?:---|\.\.\.)[ \t]*$\n*", re.S | re.M)
_KEY = re.compile(r"""^[\w"'][\w"' .-]*:(\s|$)""", re.M)


def read_markdown(data: bytes, source: str, report: Report, encoding: str | None) -> list[Document]:
    text = decode(data, encoding)
    block = _BLOCK.match(text)
    if not block or not _KEY.search(block[1]):
        return whole_file(text, source)
    try:
        metadata = _fields(block[1])
    except Exception as error:  # ruamel lets through what int() raises, and more
        problem = getattr(error, "problem", None) or error
        report(f"only its front matter, which stays in the text: {problem}")
        return whole_file(text, source)
    return whole_file(text[block.end() :], source, metadata)


def _fields(block: str) -> dict[str, Any]:
    from ruamel.yaml import YAML  # It is slow to import, and most programs read no front matter.
    from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

    if len(block) > _MAX_CHARACTERS:
        raise ValueError(f"it is longer than {_MAX_CHARACTERS:,} characters")
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(block):
        if isinstance(event, AliasEvent):
            raise ValueError("it has an alias, which could grow without bound; write the value out")
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _dates_as_text()
    # This makes each key a text, and refuses sets and bytes.
    fields = json.loads(json.dumps(yaml.load(block)))
    if not isinstance(fields, dict):
        raise ValueError("it is not a mapping of keys to values")
    return fields


@cache
def _dates_as_text() -> Any:
    from ruamel.yaml.constructor import SafeConstructor

    class DatesAsText(SafeConstructor):
        """Metadata holds JSON values, and JSON has no dates."""

    DatesAsText.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
    return DatesAsText
