"""What the command needs of a file beside `validate` and `load`. Not public."""

from typing import Any

from pydantic import BaseModel

from ..compose import StateGraph
from .format import Spec
from .loading import File, examine
from .reading import Source
from .steps import Parts

_ALWAYS = ("format_version", "graph_type", "version", "state_schema", "parallel_groups", "edges")


def summarize(path: File) -> dict[str, Any]:
    """The compiled JSON of a file, with its subgraphs written out. Raises `CompileError`."""
    loaded = examine(path, Parts())
    loaded.sound()
    return _compiled(loaded.source)


def _compiled(source: Source) -> dict[str, Any]:
    compiled: dict[str, Any] = _plain(source.spec)
    for node in compiled["nodes"]:
        if child := source.children.get(node["id"]):
            node.pop("file", None)
            node["graph"] = _compiled(child)
    return compiled


def _plain(value: Any) -> Any:
    """Without unknown keys, and without most of the defaults."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {
            info.alias or name: plain
            for name, info in fields.items()
            if (plain := _plain(getattr(value, name))) != _plain(info.default)
            or name in (*_ALWAYS, "kind", "merge", "when")
        }
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def json_schema() -> dict[str, Any]:
    """The format's JSON Schema."""
    schema = Spec.model_json_schema()
    root = schema["$defs"]["Spec"]  # a recursive model is only a reference to this
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "$defs": schema["$defs"],
    }


def sketch(path: File) -> StateGraph[Any, Any] | None:
    """The builder of a file, even a faulty one, for drawing. None if it cannot be read."""
    return examine(path, Parts()).graph


def files_of(path: File) -> list[str]:
    """The file and those of its subgraphs, as far as they can be read."""
    return examine(path, Parts()).source.opened
