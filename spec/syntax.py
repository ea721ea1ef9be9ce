"""The YAML of a graph file."""

from typing import Any

from ..components.ingestion.yaml_syntax import parse_yaml

MAX_BYTES = 256_000
_PROSE = ("prompt", "system_append", "description")


def parse(path: str) -> tuple[Any, object]:
    """The file's YAML nodes, which know their places, and its value."""
    with open(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"the file is larger than {MAX_BYTES:,} bytes")
    return parse_yaml(content, lambda key: key in _PROSE)
