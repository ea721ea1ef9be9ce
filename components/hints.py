"""What tools and structured output both ask of annotations, and of pydantic's verdicts."""

from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import ValidationError


def members(hint: object) -> tuple[Any, ...]:
    """The members of a union. Any other type is its own only member."""
    hint = getattr(hint, "__value__", hint)  # of a `type` statement
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def faults(error: ValidationError, whole: str) -> str:
    """The first faults, for a model to mend. `whole` names the value itself."""
    return "; ".join(
        f"{'.'.join(map(str, fault['loc'])) or whole}: {fault['msg']}"
        for fault in error.errors()[:10]
    )
