"""Leaves out of a log's values what they repeat: long texts, and the fields of objects.

Texts of `_LONG` characters or more are numbered from 0 as they appear, and are stored apart from
the values. "@7" stands for the one with that number, and a text that starts with "@" gets a second.
Version 1 has each long text in the value where it first appears.

The first object with a given class and given field names is a *template*. Templates are numbered
from 0 as they end. A later such object has the template's number as its "$", and its "v" has only
the fields that differ.
"""

from collections.abc import Iterable

from .delta import Json, is_same

_LONG = 48


class Repeats:
    """What a log has held so far. Each tree must pass through `pack` or `unpack`, in order."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._text_numbers: dict[str, int] = {}
        self._hashed = 0  # how many of the texts are in `_text_numbers`
        self._new_texts: list[str] = []
        self._templates: list[Json] = []
        self._template_numbers: dict[tuple[str, ...], int] = {}

    def pack(self, tree: Json) -> Json:
        """Return the stored form of a value or a patch."""
        if type(tree) is str:
            if len(tree) >= _LONG:
                return f"@{self._number(tree)}"
            return "@" + tree if tree.startswith("@") else tree
        if type(tree) is not dict:
            return list(map(self.pack, tree)) if type(tree) is list else tree
        shape = _shape(tree)
        if shape in self._template_numbers:
            number = self._template_numbers[shape]
            usual = self._templates[number]["v"]
            own = {
                name: part
                for name, part in tree["v"].items()
                if part is not usual[name] and not is_same(part, usual[name])
            }
            tree = tree | {"$": number, "v": own}
        packed = {key: self.pack(item) for key, item in tree.items()}
        self._add_template(shape, tree)
        return packed

    def unpack(self, tree: Json) -> Json:
        """The reverse of `pack`, in place."""
        cls = type(tree)
        if cls is dict or cls is list:
            for key, item in tree.items() if cls is dict else enumerate(tree):
                if item and (type(item) is not str or len(item) >= _LONG or item[0] == "@"):
                    tree[key] = self.unpack(item)
            if cls is dict and "$" in tree:
                if type(tree["$"]) is int:
                    template = self._templates[tree["$"]]
                    tree["$"], tree["v"] = template["$"], template["v"] | tree["v"]
                else:
                    self._add_template(_shape(tree), tree)
        elif cls is str:
            if tree.startswith("@"):
                tree = tree[1:]
                if not tree.startswith("@"):
                    return self._texts[int(tree)]
            if len(tree) >= _LONG:
                self._texts.append(tree)
        return tree

    def take_texts(self) -> list[str]:
        """Return the texts that `pack` has numbered since the last call."""
        texts, self._new_texts = self._new_texts, []
        return texts

    def add_texts(self, texts: Iterable[str]) -> None:
        """Number the texts that `take_texts` gave, before their values are unpacked."""
        self._texts += texts

    @property
    def template_count(self) -> int:
        return len(self._templates)

    def keep_templates(self, count: int) -> None:
        """Forget all but the first `count` templates."""
        while len(self._templates) > count:
            self._templates.pop()
            self._template_numbers.popitem()

    def _number(self, text: str) -> int:
        # Texts that were read are hashed only now, which spares a process that never writes.
        for number in range(self._hashed, len(self._texts)):
            self._text_numbers[self._texts[number]] = number
        if text not in self._text_numbers:
            self._text_numbers[text] = len(self._texts)
            self._texts.append(text)
            self._new_texts.append(text)
        self._hashed = len(self._texts)
        return self._text_numbers[text]

    def _add_template(self, shape: tuple[str, ...], tree: Json) -> None:
        if shape and shape not in self._template_numbers:
            self._template_numbers[shape] = len(self._templates)
            self._templates.append(tree)


def _shape(tree: dict[str, Json]) -> tuple[str, ...]:
    """Return the class and the field names of an object, and nothing for any other tree."""
    tag, fields = tree.get("$"), tree.get("v")
    return (tag, *fields) if type(tag) is str and ":" in tag and type(fields) is dict else ()
