"""Which nodes are calls of a chat model, for whatever counts and limits them."""

from contextlib import suppress
from weakref import finalize

from ..compose.internal import written_by_user

_NAMES: dict[int, str] = {}  # by the id of a node, which need not be hashable


def note_model(model: object) -> None:
    """Count the calls of `model`, even if that is no `ChatModel`."""
    node = _inner(model)
    with suppress(TypeError):  # It takes no weak reference, and is known only by its methods.
        if id(node) not in _NAMES:
            finalize(node, _NAMES.pop, id(node), None)
        _NAMES[id(node)] = _name(node)


def chat_model_name(component: object) -> str | None:
    """The name of the chat model that this node is, built in or the user's own, or else None."""
    node = _inner(component)
    return _name(node) if hasattr(type(node), "with_tools") else _NAMES.get(id(node))


def _inner(node: object) -> object:
    return node if (inner := written_by_user(node)) is None else inner


def _name(model: object) -> str:
    name = getattr(model, "model", None)
    return name if isinstance(name, str) else type(model).__name__
