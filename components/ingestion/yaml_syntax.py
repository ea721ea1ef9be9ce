"""YAML itself, within limits that keep a hostile file from taking much time or memory."""

import re
from collections.abc import Callable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

MAX_DEPTH, MAX_VALUES = 50, 100_000
_TOO_DEEP = f"values nest more than {MAX_DEPTH} deep"
_HASH = re.compile(r" #[^\s#]")  # as in "ticket #12"; a comment is set off by more space


class _CutShort(MarkedYAMLError):
    """Valid YAML, in which text without quotes ends before its author meant it to."""


class _Scanner(Scanner):
    def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
        # `max_depth` applies only after a look-ahead that takes seconds on a run of brackets.
        if self.flow_level > MAX_DEPTH:
            raise MarkedYAMLError(problem=_TOO_DEEP, problem_mark=self.reader.get_mark())
        super().fetch_flow_collection_start(*args, **kwargs)


def parse_yaml(
    content: bytes | str,
    is_prose: Callable[[str], bool],
    max_values: int = MAX_VALUES,
    constructor: type[SafeConstructor] = SafeConstructor,
) -> tuple[Any, object]:
    """The YAML nodes, which know their places, and the value. `explain` words a failure.

    `is_prose` tells the keys whose text a `#` may cut short by mistake.
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Constructor, yaml.max_depth = _Scanner, constructor, MAX_DEPTH
    tree = yaml.compose(content)
    if tree is None:
        return None, None
    _measure(tree, {}, 0, is_prose, max_values)
    return tree, yaml.constructor.construct_document(tree)


def _measure(
    node: Any, sizes: dict[int, int], depth: int, is_prose: Callable[[str], bool], limit: int
) -> int:
    """How many values `node` has once its aliases are expanded. Long text counts as several."""
    if depth > MAX_DEPTH:
        raise MarkedYAMLError(problem=_TOO_DEEP, problem_mark=node.start_mark)
    if id(node) not in sizes:
        if isinstance(node, ScalarNode):
            # JSON escapes an emoji as two halves, which ruamel leaves apart.
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            size = len(node.value) // 100
        else:
            inner = node.value
            if isinstance(node, MappingNode):
                _check_pairs(node, is_prose)
                inner = [part for pair in inner for part in pair]
            size = sum(_measure(part, sizes, depth + 1, is_prose, limit) for part in inner)
        if size > limit:
            problem = f"aliases expand to more than {limit:,} values"
            raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        sizes[id(node)] = size + 1
    return sizes[id(node)]


def _check_pairs(mapping: MappingNode, is_prose: Callable[[str], bool]) -> None:
    """Refuse a mapping that YAML would read with a part of it missing."""
    seen = set()
    follows_text = False
    for key, value in mapping.value:
        if not isinstance(key, ScalarNode):
            continue
        if key.value in seen:  # ruamel does not look for these in a mapping that has `<<`
            problem = f'found duplicate key "{key.value}"'
            raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)
        has_colon = value.start_mark.index != key.end_mark.index
        if mapping.flow_style and not has_colon and re.match(r"\w+:", key.value):
            problem = f"{key.value!r:.60} needs a plain space after its colon"
            raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        is_words = not key.style and (not has_colon or " " in key.value)
        if mapping.flow_style and follows_text and is_words:
            problem = f"a comma ends the value before {key.value!r:.60}, which is read as a key"
            raise _CutShort(problem=problem, problem_mark=key.start_mark)
        follows_text = isinstance(value, ScalarNode) and not value.style
        end = value.end_mark
        if follows_text and is_prose(key.value) and _HASH.match(end.buffer, end.pointer):
            problem = f"a # ends the {key.value}, as the rest of the line is read as a comment"
            raise _CutShort(problem=problem, problem_mark=end)


def explain(error: Exception) -> tuple[str, str]:
    """A message and a hint."""
    if isinstance(error, OSError):
        return f"the file cannot be read: {error.strerror}", "check its path"
    if isinstance(error, ReaderError):
        return f"this is not text, at position {error.position}", "save the file as UTF-8"
    if type(error).__name__ == "MaxDepthExceededError":
        return _TOO_DEEP, ""
    problem = " ".join(str(getattr(error, "problem", None) or error).split())[:200]
    if isinstance(error, _CutShort):
        return problem, "put the whole text in quotes"
    if "'`'" in problem:
        return "YAML allows no ` here", "remove the Markdown fence, or quote the text"
    if problem in ("mapping values are not allowed here", "could not find expected ':'"):
        hint = "check the indents, quote text that has a colon, and put a space after each key"
        return problem, f"{hint} (not a no-break space)"
    if r"'\t'" in problem:
        return "YAML allows no tab here", "indent with spaces"
    if "duplicate key" in problem:
        return problem.partition(" with value")[0], "keep one of them"
    if isinstance(error, MarkedYAMLError) and error.context:
        return f"{error.context}, {problem}", "check the indents, and quote text that has : or {"
    return problem, ""
