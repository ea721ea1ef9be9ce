"""From the normal form back to an annotation, for libraries that read those."""

import operator
import sys
from functools import partial, reduce
from typing import Annotated, Any, Literal, NotRequired

from typing_extensions import TypedDict

from .model import Constant, Distinct, Instance, Record, Tuple, Type, Union, Variable
from .records import keys

_FORMS: Any = {"literal": Literal, "tuple": tuple, "dict": TypedDict}  # subscripted by values


def annotation(t: Type, inside: tuple[Type, ...] = ()) -> Any:
    """What cannot be written out, such as a callable or a recursive alias, becomes `Any`."""
    if t in inside:
        return Any
    inner = partial(annotation, inside=(*inside, t))
    # Before Python 3.12, pydantic refuses the TypedDict of `typing`, so that is made anew.
    refused = isinstance(t, Instance) and type(t.cls).__module__ == "typing"
    known = keys(t) if isinstance(t, Record) or (refused and sys.version_info < (3, 12)) else None
    if known is not None:
        hints = {}
        for name, field in known.items():
            hint = inner(field.type)
            hint = Annotated[hint, *field.metadata] if field.metadata else hint
            hints[name] = hint if field.required else NotRequired[hint]
        return _FORMS["dict"](t.cls.__name__ if isinstance(t, Instance) else "Fields", hints)
    if isinstance(t, Instance):
        cls: Any = t.concrete or t.cls
        args = (*map(inner, t.args), *[...] * (t.cls is tuple))
        return cls[args] if t.args and not t.concrete else cls
    if isinstance(t, Union):
        return reduce(operator.or_, map(inner, t.options))
    if isinstance(t, Constant):
        return _FORMS["literal"][t.value]
    if isinstance(t, Tuple) and t.repeated is None:
        return _FORMS["tuple"][tuple(map(inner, t.items))]
    if isinstance(t, Variable | Distinct):
        return inner(t.limit if isinstance(t, Variable) else t.base)
    return Any
