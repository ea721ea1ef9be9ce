"""From the normal form back to an annotation, for libraries that read those."""

import operator
from functools import reduce
from typing import Annotated, Any, Literal, NotRequired

from typing_extensions import TypedDict

from .model import Constant, Distinct, Instance, Record, Tuple, Type, Union, Variable


def annotation(t: Type) -> Any:
    """What cannot be written out, such as a callable or a recursive alias, becomes `Any`."""
    forms: Any = {"literal": Literal, "tuple": tuple, "dict": TypedDict}  # subscripted by values
    if isinstance(t, Instance):
        cls: Any = t.concrete or t.cls
        args = (*map(annotation, t.args), *[...] * (t.cls is tuple))
        return cls[args] if t.args and not t.concrete else cls
    if isinstance(t, Union):
        return reduce(operator.or_, map(annotation, t.options))
    if isinstance(t, Constant):
        return forms["literal"][t.value]
    if isinstance(t, Tuple) and t.repeated is None:
        return forms["tuple"][tuple(map(annotation, t.items))]
    if isinstance(t, Record):
        hints = {}
        for name, field in t.fields.items():
            hint = annotation(field.type)
            hint = Annotated[hint, *field.metadata] if field.metadata else hint
            hints[name] = hint if field.required else NotRequired[hint]
        return forms["dict"]("Fields", hints)
    if isinstance(t, Variable | Distinct):
        return annotation(t.limit if isinstance(t, Variable) else t.base)
    return Any
