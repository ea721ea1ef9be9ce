"""Leaves out of a log what it repeats: long texts, and the fields of objects and of records.

Texts of `_LONG` characters or more are numbered from 0 as they appear, and are stored apart from
the values. "@7" stands for the one with that number, and a text that starts with "@" gets a second.
Version 1 has each long text in the value where it first appears.

The first object with a given class and given field names is a *template*. Templates are numbered
from 0 as they end. A later such object has the template's number as its "$", and its "v" has only
the fields that differ.

Records are shortened in the same way, and numbered apart. The first with a given kind, path and
keys is a template. A later one has its number as "like", its value, and the keys that differ.
"""

import json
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
        self._heads: list[Json] = []  # the templates of records
        self._head_numbers: dict[tuple[object, ...], int] = {}

    def pack_head(self, head: dict[str, Json]) -> dict[str, Json]:
        """Return the stored form of a record without its value, as a new dict."""
        if (number := self._head_number(head)) is None:
            return head.copy()
        usual = self._heads[number]
        own = {key: part for key, part in head.items() if not is_same(part, usual[key])}
        return {"like": number} | own

    def unpack_head(self, stored: dict[str, Json]) -> dict[str, Json]:
        """The reverse of `pack_head`."""
        if "like" in stored:
            head: dict[str, Json] = self._heads[stored.pop("like")] | stored
            return head
        self._head_number(stored)
        return stored.copy()

    def _head_number(self, head: dict[str, Json]) -> int | None:
        """Return the number of a record's template, or else make it one."""
        # As JSON, a path is the same for its reader as for its writer, even with surrogates.
        shape = head["kind"], json.dumps("/".join(head.get("path") or ())), *head
        if (number := self._head_numbers.get(shape)) is None:
            self._head_numbers[shape] = len(self._heads)
            self._heads.append(head)
        return number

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
    def template_counts(self) -> tuple[int, int]:
        return len(self._templates), len(self._heads)

    def keep_templates(self, objects: int, records: int) -> None:
        """Forget all but the first so many templates of objects and of records."""
        while len(self._templates) > objects:
            self._templates.pop()
            self._template_numbers.popitem()
        while len(self._heads) > records:
            self._heads.pop()
            self._head_numbers.popitem()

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
