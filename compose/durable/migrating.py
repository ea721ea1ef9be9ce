"""Reading records that earlier code wrote: states, results, and the changes that nodes returned."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ..checkpoint.codec import Codec
from ..checkpoint.field_types import LOOSE, misfit
from ..checkpoint.migrations import STAMPS, Fields, Migrations, Step
from ..checkpoint.typed_dicts import (
    changed_dict,
    field_types,
    fields_digest,
    is_typed_dict,
    typed_dicts,
    wrong_type,
)
from ..control import Command, Overwrite, Send
from ..errors import RunError, listing
from ..plan.model import Plan, PlanNode, every_node
from ..plan.schema import Changes, Schema, change_of
from ..runtime.pipe import join
from ..runtime.state import is_equal
from ..types import ANY, Type, checker, class_of, copy_data, mentioned, union
from .records import INSTANCE, Record, field_trees

_DICTS = "dicts"  # the key in a record for a digest of the TypedDicts in its value's type
_ABSENT = object()


def declared_migrations(root: PlanNode) -> dict[type, tuple[Step, ...]]:
    """The migrations of a graph and of those in it. For one class, the outermost graph's hold."""
    found: dict[type, tuple[Step, ...]] = {}
    for _, node in every_node(root):
        found = dict(node.options.migrate) | found
    return found


def stamped(record: Record, codec: Codec, t: Type = ANY) -> Record:
    """Return a record that says which code wrote its value, of type `t`."""
    record = codec.migrations.stamped(record)
    return record | {_DICTS: _dicts_digest(t)} if typed_dicts(t) else record


@lru_cache(maxsize=1024)
def _dicts_digest(t: Type) -> str:
    return fields_digest(typed_dicts(t).values())


def read_value(record: Record, codec: Codec, t: Type, *, lenient: bool = False) -> Any:
    """Decode the value of a record as today's `t`, or its chunks as a list of those."""
    value: Any = codec.decode(record["value"], lenient=lenient)
    if not typed_dicts(t):
        return value
    migrations, values = codec.migrations, value if record.get("chunks") else [value]
    if migrations.is_behind(record):
        values = [migrations.value(each, t, record.get(STAMPS, {})) for each in values]
    for each in () if lenient else values:
        _check_dicts(each, t, record, migrations)
    return values if record.get("chunks") else values[0]


def _check_dicts(value: Any, t: Type, record: Record, migrations: Migrations) -> None:
    # What was stored under the same types comes back as it was, even if it never fitted them.
    is_as_stored = record.get(_DICTS) == _dicts_digest(t) and not migrations.is_behind(record)
    if not is_as_stored and (found := changed_dict(value, t, strict=_DICTS in record)):
        raise migrations.refusal(*found)


def read_answer(answer: Record, codec: Codec, expect: Type) -> Any:
    """Decode the answer to an interrupt.

    `Resume` stores it before any inner call has begun, so it has only the stamps of the root. An
    inner call's migrations therefore apply only to an answer that does not fit without them.
    """
    root, stamps = codec.of_root(), answer.get(STAMPS, {})
    migrations = root.migrations
    if not migrations.is_behind(answer) and root is codec:
        return codec.decode(answer["value"])
    if answer.get("json"):
        held = [owner for cls in mentioned([expect]) for owner in migrations.owners(cls)]
        if any(migrations.stamps_of(cls).items() - stamps.items() for cls in held):
            raise RunError(
                "BAD_ANSWER", f"the answer is JSON for an earlier {expect}; give it again"
            )
        return codec.decode(answer["value"])
    with suppress(RunError):
        if checker(expect)(value := migrations.value(root.decode(answer["value"]), expect, stamps)):
            return value
    return codec.migrations.value(codec.decode(answer["value"]), expect, stamps)


@lru_cache(maxsize=1024)
def held_by(state: Type) -> Type:
    """The type of any field of a state."""
    return union(field_types(state).values())


def stored_fields(record: Record, schema: Schema, codec: Codec, *, lenient: bool = False) -> Fields:
    """Decode the state of a `StateGraph`, and migrate it."""
    migrations, stamps, trees = codec.migrations, record.get(STAMPS, {}), field_trees(record)
    if not migrations.is_behind(record):
        kept = [name for name in trees if lenient or name in schema.fields]
        return {name: codec.decode(trees[name], lenient=lenient) for name in kept}
    return migrations.read(schema.type, trees, stamps, codec.decode, lenient=lenient)


def read_fields(record: Record, schema: Schema, codec: Codec) -> Fields:
    """Return the state of a `StateGraph` as today's fields, or raise `GRAPH_CHANGED`."""
    migrations, cls = codec.migrations, class_of(schema.type) or dict
    values = stored_fields(record, schema, codec)
    names = values if migrations.is_behind(record) else field_trees(record)
    # A field may simply be dropped, unless the state has another that it may have been renamed to.
    lost = [name for name in names if name not in schema.fields]
    is_made = any(name not in record["value"] for name in lost)
    if is_made or (lost and any(name not in values for name in schema.fields)):
        raise migrations.refusal(cls, f"which no longer has the field {listing(lost)}")
    values = {name: value for name, value in values.items() if name in schema.fields}
    is_changed = record.get(_DICTS) != _dicts_digest(held_by(schema.type))
    # What validators made need not be of its field's type, so it is judged like any stored object.
    instance = None if schema.is_dict else record["value"].get(INSTANCE)
    if instance is not None and (why := misfit(cls, values, instance.get(LOOSE, {}))):
        raise migrations.refusal(cls, why)
    for name, value in values.items():
        wanted = schema.fields[name].type
        found = changed_dict(value, wanted, strict=_DICTS in record) if is_changed else None
        if found or (instance is None and not checker(wanted)(value)):
            raise migrations.refusal(*found or (cls, wrong_type(name, value, wanted)))
    return values


class OldChanges:
    """Migrates what an unfinished run recorded about some of the fields of a state.

    A migration takes a whole state. So it gets the state as that code last stored it, with the
    changes in place of their fields, and the fields in which its result then differs are kept.
    If `exact`, a change that cannot be migrated in this way is an error.
    """

    def __init__(
        self, plan: Plan, codec: Codec, record: Record, state: Record | None, *, exact: bool
    ) -> None:
        assert plan.schema
        self._plan, self._schema, self._exact = plan, plan.schema, exact
        self._migrations, self._stamps = codec.migrations, record.get(STAMPS, {})
        self._types = {n: union([f.type, f.change]) for n, f in plan.schema.fields.items()}
        self._has_function = bool(self._migrations.owners(class_of(plan.schema.type)))
        trees = field_trees(state) if state and self._has_function else {}
        self._state = {name: codec.decode(tree, lenient=True) for name, tree in trees.items()}
        words = self._migrations.words(plan.schema.type)
        self._old_names = [n for n in dict.fromkeys([*trees, *words]) if n not in self._types]

    def output(self, node: PlanNode, output: Any) -> Any:
        """Migrate the output of a node."""
        if into := node.options.into:
            return self._value_for(into, output)
        if type(output) is Command:
            return replace(
                output, update=self.output(node, output.update), goto=self.targets(output.goto)
            )
        if type(output) is Changes:
            made = [
                change_of(name, new, index in output.valid)
                for index, (key, old) in enumerate(output.items)
                for name, new in self.changes({key: old}).items()
            ]
            return Changes.of(made)
        if isinstance(output, Mapping) and (not node.gives_result or self._are_fields(output)):
            return self.changes(output)
        return self._migrations.value(output, node.output, self._stamps)

    def chunks(self, node: PlanNode, chunks: list[Any]) -> list[Any]:
        """Migrate the chunks of a node's output. If that changes, it becomes a single chunk."""
        whole = join(chunks, repr(node.name), node.output)
        made = self.output(node, whole)
        return chunks if is_equal(made, whole) else [made]

    def input(self, value: Any) -> Any:
        """Migrate the input of the run."""
        if self._plan.into:
            return self._value_for(self._plan.into, value)
        return self.changes(value) if isinstance(value, Mapping) else value

    def targets(self, chosen: Any) -> Any:
        """Migrate the values of the `Send`s that a router chose."""
        if type(chosen) in (list, tuple):
            return type(chosen)(map(self.targets, chosen))
        if type(chosen) is not Send or not (node := self._plan.nodes.get(str(chosen.node))):
            return chosen
        value, takes = chosen.value, node.input_spec.type
        of_state = dict, class_of(self._schema.type)
        has_own_class = bool(typed_dicts(takes)) and class_of(takes) not in of_state
        if has_own_class or type(value) is not dict:
            return Send(chosen.node, self._migrations.value(value, takes, self._stamps))
        fields = {key: part for key, part in value.items() if self._are_fields([key])}
        made = {key: part for key, part in value.items() if key not in fields}
        made = (
            self._migrations.value(made, takes, self._stamps) if class_of(takes) is dict else made
        )
        made |= self._migrated(fields)
        names = (
            field_types(takes).keys() if is_typed_dict(takes) else node.input_spec.parameters.keys()
        )
        # A parameter may have shared the old name of a field by chance.
        return (
            chosen
            if value.keys() <= names and not made.keys() <= names
            else Send(chosen.node, made)
        )

    def changes(self, changes: Mapping[str, Any]) -> Fields:
        """Return today's changes for stored ones."""
        plain = {k: v.value if type(v) is Overwrite else v for k, v in changes.items()}
        try:
            made = self._migrated(plain)
            for key, change in changes.items():
                reached = self._reached(key, plain)
                if type(change) is Overwrite:
                    made |= {name: Overwrite(made[name]) for name in reached if name in made}
                elif self._exact:
                    self._check_reducers(key, plain, reached)
        except RunError:
            if self._exact:
                raise
            return {}
        return made

    def _are_fields(self, names: Iterable[str]) -> bool:
        return all(name in self._types or name in self._old_names for name in names)

    def _value_for(self, into: str, value: Any) -> Any:
        """Migrate what a node stored with `into=`, whose field may have had another name."""
        for name in self._old_names:
            with suppress(RunError):
                if into in self._reached(name, {name: value}) and into not in self._state:
                    return self.changes({name: value}).get(into, value)
        return self.changes({into: value}).get(into, value)

    def _today(self, fields: Fields) -> Fields:
        made = self._migrations.fields(
            self._schema.type, copy_data(fields), self._stamps, self._types
        )
        return {name: value for name, value in made.items() if name in self._types}

    def _migrated(self, fields: Fields) -> Fields:
        made = self._today(self._state | fields)
        reached = {name for key in fields for name in self._reached(key, fields)}
        return {name: value for name, value in made.items() if name in reached}

    def _reached(self, key: str, fields: Fields) -> set[str]:
        """Today's fields that depend on the stored field `key`."""
        whole = self._state | fields
        if not self._has_function:
            return {key}
        made, others = self._today(whole), [self._state.get(key, _ABSENT), _varied(whole[key])]
        found, is_tried = {key} & made.keys(), False
        for other in [*others, _ABSENT]:
            if is_equal(other, whole[key]) or (other is _ABSENT and found):
                continue
            with suppress(RunError):
                probe = {k: v for k, v in (whole | {key: other}).items() if v is not _ABSENT}
                found |= self._differences(made, self._today(probe), whole)
                is_tried = True
        return (
            found if found or is_tried else {n for n, v in made.items() if is_equal(v, whole[key])}
        )

    def _differences(self, made: Fields, other: Fields, whole: Fields) -> set[str]:
        # A field that is made anew each time, such as an id, is no change.
        again = self._today(whole)
        steady = (name for name in made if is_equal(made[name], again.get(name, _ABSENT)))
        return {name for name in steady if not is_equal(made[name], other.get(name, _ABSENT))}

    def _check_reducers(self, key: str, fields: Fields, reached: set[str]) -> None:
        """Refuse a change that a reducer would add to a field which it does not map to alone."""
        reduced = [name for name in reached if self._schema.fields[name].reducer]
        if not reduced or not self._has_function:
            return
        rest = None
        if type(fields[key]) in (list, tuple, dict, set, str, int, float):
            with suppress(RunError):
                emptied = self._state | fields | {key: type(fields[key])()}
                rest = self._today(emptied).get(reduced[0])
        if rest or len(reached) > 1:
            problem = (
                f"this run has yet to apply a change to {key!r}, and the migration of "
                f"{self._schema.type} mixes that field with others, under a reducer"
            )
            hint = "finish the run with the earlier code, or drop it with threads.abandon"
            raise RunError("GRAPH_CHANGED", f"{problem}; {hint}")


def _varied(value: Any) -> Any:
    """Another value of the same class, if one is known."""
    if type(value) is bool:
        return not value
    if type(value) in (int, float):
        return 0 if value else 1000
    return type(value)() if type(value) in (str, list, tuple, dict, set) else value
