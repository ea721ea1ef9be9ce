"""Markdown, whose front matter becomes metadata."""

import json
import re
from functools import cache
from typing import Any

from ..documents import Document
from .decoding import decode
from .plain import Report, whole_file

_MAX_CHARACTERS = 65_536
# As in pandoc, a blank line after the first dashes makes them a rule.
_BLOCK = re.compile(r"\s*^---[ \t]*\n(?![ \t]*\n)(.*?)^(?:---|\.\.\.)[ \t]*$\n*", re.S | re.M)
_KEY = re.compile(r"""^[\w"'][\w"' .-]*:(\s|$)""", re.M)


def read_markdown(data: bytes, source: str, report: Report, encoding: str | None) -> list[Document]:
    text = decode(data, encoding)
    block = _BLOCK.match(text)
    if not block or not _KEY.search(block[1]):
        return whole_file(text, source)
    from .yaml_syntax import explain  # ruamel is slow to import, and most files do not need it.

    try:
        metadata = _fields(block[1])
    except Exception as error:  # ruamel lets through what int() raises, and more
        report(f"only its front matter, which stays in the text: {explain(error)[0]}")
        return whole_file(text, source)
    return whole_file(text[block.end() :], source, metadata)


def _fields(block: str) -> dict[str, Any]:
    from .yaml_syntax import parse_yaml

    if len(block) > _MAX_CHARACTERS:
        raise ValueError(f"it is longer than {_MAX_CHARACTERS:,} characters")
    _, value = parse_yaml(block, lambda _: False, constructor=_as_metadata())
    # This makes each key a text, and refuses sets and bytes.
    fields = json.loads(json.dumps(value))
    if not isinstance(fields, dict):
        raise ValueError("it is not a mapping of keys to values")
    return fields


@cache
def _as_metadata() -> Any:
    from ruamel.yaml.constructor import SafeConstructor

    class AsMetadata(SafeConstructor):
        """Keeps dates as text, as JSON has none. Refuses aliases, as each passage gets a copy."""

        def construct_object(self, node: Any, deep: bool = False) -> Any:
            if node in self.constructed_objects:
                raise ValueError("it has an alias; write the value out")
            return super().construct_object(node, deep)

    AsMetadata.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
    return AsMetadata
