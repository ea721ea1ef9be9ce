"""Counting each token once, although a model's answer is also the output of the nodes after it."""

from ..components import Message
from ..compose import NodeStarted
from ..serve.usage import chat_model_name
from .trace_turn import Turn


def is_model(event: NodeStarted) -> bool | None:
    """Whether a chat model has started. A store does not say what a function has called."""
    return None if event.node is None else chat_model_name(event.node) is not None


def count_tokens(turn: Turn) -> list[Turn]:
    """If a model's turn has finished, add its tokens to it and those around it, and list them."""
    answer = turn.finished.output if turn.finished else None
    # A model that calls others counts as their calls.
    if turn.has_model_inside or not isinstance(answer, Message) or not answer.usage:
        return []
    if not (_answers(answer, turn.started.input) if turn.is_model is None else turn.is_model):
        return []
    counted = list(turn.lineage())
    for each in counted:
        each.tokens = (each.tokens or 0) + answer.usage.total_tokens
        each.has_model_inside = each is not turn
    return counted


def _answers(answer: Message, asked: object) -> bool:
    """Whether a call took a conversation, and added this answer rather than passed it on."""
    if isinstance(asked, str):
        return True
    given = asked if isinstance(asked, list | tuple) else [asked]
    messages = [each for each in given if isinstance(each, Message)]
    if not messages or messages[-1].usage == answer.usage:
        return False
    return not (answer.id and answer in messages)
