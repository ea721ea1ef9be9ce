"""Hints that show the call which fixes a fault, as the user would write it."""

from collections.abc import Container, Iterable, Sequence
from json import dumps

from ...errors import listing
from ...plan.model import Kind
from ...plan.sources import END, START, STATE, Const, Fields, Items, Pick, Ref, Source
from ...types import (
    ANY,
    Type,
    arguments,
    class_of,
    conversion_hint,
    fields,
    fits,
    generic,
    members,
    overlaps,
    union,
)
from .report import Fault


def code(source: Source | str) -> str:
    """A source or a name, as Python code."""
    if source is STATE:
        return "g.state"
    if isinstance(source, Ref):
        source = source.name
    if isinstance(source, str):
        return {START: "START", END: "END"}.get(source) or dumps(source, ensure_ascii=False)
    if isinstance(source, Pick):
        return pick_code(source.base, source.key)
    if isinstance(source, Items):
        return f"[{', '.join(map(code, source.items))}]"
    if isinstance(source, Fields):
        return f"{{{', '.join(f'{code(k)}: {code(item)}' for k, item in source.items.items())}}}"
    return str(source)


def pick_code(base: Source, key: str | int) -> str:
    handle = f"g[{code(base)}]" if type(base) is Ref else code(base)
    return f"{handle.replace('g[START]', 'g.start')}[{dumps(key, ensure_ascii=False)}]"


def class_code(t: Type) -> str:
    cls = class_of(t)
    return "None" if cls is type(None) else cls.__name__ if cls else "object"


def mismatch_hint(
    source: Source, actual: Type, wanted: Type, target: str | None, kind: Kind
) -> str:
    """`target` is the node that takes the value directly, if one does."""
    if isinstance(source, Const):
        return f"change the constant to a {wanted}"
    if source is STATE:
        return f"name its parameter after a field of the state, or annotate it with {actual}"
    can_narrow = target is not None and kind == "Graph"
    left = [member for member in members(actual) if not fits(member, wanted)]
    if len(left) < len(members(actual)):
        consumer = code(target) if target and kind != "Chain" else "..."
        arms = {class_code(m): "..." if m in left else consumer for m in members(actual)}
        switch = f"{{{', '.join(f'{cls}: {arm}' for cls, arm in arms.items())}}}"
        way = f".switch({switch})" if kind == "Chain" else f"add_switch({code(source)}, {switch})"
        way = way if target else "a wider annotation, or a switch before it"
        return f"{union(left)} is not handled: use {way}{', or narrow=True' * can_narrow}"
    item = arguments(actual, Sequence) if class_of(actual) not in (str, bytes) else None
    if item and fits(item[0], wanted):
        return f"run it on every item with each(...), or pick one, as in {pick_code(source, 0)}"
    given = class_of(item[0] if item and class_of(actual) is list else actual)
    if given and (conversion := conversion_hint(given, wanted)):
        return conversion
    if class_of(wanted) is str and (to_text := getattr(class_of(actual), "__text_hint__", None)):
        return str(to_text)
    if kind != "Chain":
        for name, field in (fields(actual) or {}).items():
            if field.type is not ANY and fits(field.type, wanted):
                return f"pick the field that fits: {pick_code(source, name)}"
        if fits(generic(list, actual), wanted) and kind != "StateGraph":
            return f"a join of one makes a list: write the source as [{code(source)}]"
    if can_narrow and overlaps(actual, wanted):
        return f"if it always is a {wanted}, say so with narrow=True"
    return f"change one annotation, or add a step that turns {actual} into {wanted}"


def reducer_hint(field: Type) -> str:
    """Show a reducer that suits the field's own type, so that its readers and writers still fit."""
    cls = class_of(field)
    if cls in (list, tuple, str, int, float):
        return f"give the field a reducer, as in Annotated[{field}, operator.add]"
    if cls in (dict, set, frozenset, bool):
        return f"give the field a reducer, as in Annotated[{field}, operator.or_]"
    return f"give the field a reducer of (old, change), as in Annotated[{field}, combine]"


def uncovered(router: str, labels: Iterable[object], arms: Container[object]) -> Fault | None:
    missing = [label for label in labels if label not in arms]
    if not missing:
        return None
    label = code(missing[0]) if type(missing[0]) is str else str(missing[0])
    message = f"{router} may give {listing(missing)}, which has no target"
    return "BRANCH_NOT_COVERED", message, f"add it to the targets: {{..., {label}: ...}}"
