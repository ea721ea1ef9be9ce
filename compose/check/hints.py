"""The call that mends a mismatch, written as the user would write it."""

from collections.abc import Sequence
from json import dumps

from ..plan.sources import END, START, Fields, Items, Pick, Ref, Source
from ..types import ANY, Type, arguments, class_of, fields, fits, generic, members, overlaps, union


def code(source: Source | str) -> str:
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
    handle = f"g[{code(base)}]" if isinstance(base, Ref) else code(base)
    return f"{handle.replace('g[START]', 'g.start')}[{dumps(key, ensure_ascii=False)}]"


def class_code(t: Type) -> str:
    cls = class_of(t)
    return "None" if cls is type(None) else cls.__name__ if cls else "object"


def mend(source: Source, given: Type, wanted: Type, target: str | None) -> str:
    """`target` is the node that takes the value directly, if one does."""
    convert = f"change one annotation, or add a step that turns {given} into {wanted}"
    left = [member for member in members(given) if not fits(member, wanted)]
    if len(left) < len(members(given)):
        if target is None:
            return f"{union(left)} is not handled: accept it too, or route it away with add_switch"
        arms = {class_code(m): "..." if m in left else code(target) for m in members(given)}
        switch = ", ".join(f"{cls}: {arm}" for cls, arm in arms.items())
        return (
            f"{union(left)} is not handled: "
            f"use add_switch({code(source)}, {{{switch}}}), or narrow=True"
        )
    for name, field in (fields(given) or {}).items():
        if field.type is not ANY and fits(field.type, wanted):
            return f"pick the field that fits: {pick_code(source, name)}"
    item = arguments(given, Sequence) if class_of(given) not in (str, bytes) else None
    if item and fits(item[0], wanted):
        return f"pick one item, as in {pick_code(source, 0)}, or take the whole {given}"
    if fits(generic(list, given), wanted):
        return f"a join of one makes a list: write the source as [{code(source)}]"
    if overlaps(given, wanted) and target is not None:
        return f"if it always is a {wanted}, say so with narrow=True"
    return convert
