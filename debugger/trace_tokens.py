"""Counting each token once, although a model's answer is also the output of the nodes after it."""

from itertools import accumulate

from ..components import Message, Reply
from ..components.internal import chat_model_name
from ..compose import Command, NodeStarted, Send
from .trace_turn import Turn


def is_model(event: NodeStarted) -> bool | None:
    """Whether a chat model has started. A store does not say what a function has called."""
    return None if event.node is None else chat_model_name(event.node) is not None


def count_tokens(turn: Turn) -> list[Turn]:
    """If a model's turn has finished, add its tokens to it and those around it, and list them."""
    tokens = _own_tokens(turn)
    if tokens is None:
        return []
    counted = list(turn.lineage())
    for each in counted:
        each.tokens = (each.tokens or 0) + tokens
    for each in counted[1:]:
        each.inner_calls.append(tokens)
    return counted


def _own_tokens(turn: Turn) -> int | None:
    output = turn.finished.output if turn.finished and not turn.finished.cached else None
    if isinstance(output, Message):
        is_call = _answers(output, turn.started.input) if turn.is_model is None else turn.is_model
        # A model that calls others counts as their calls.
        is_own = is_call and not turn.inner_calls
        return output.usage.total_tokens if is_own and output.usage else None
    answer = _agents_answer(output) if turn.is_model else None
    if not (answer and answer.usage):
        return None
    # A store also puts the calls of the agent's `prepare` here. A model's own calls come last.
    tokens = answer.usage.total_tokens
    return None if tokens in accumulate(reversed(turn.inner_calls)) else tokens


def _agents_answer(output: object) -> Message | None:
    """A store has what an agent made of its model's answer: a reply, or a draft for its review."""
    if isinstance(output, Reply) and output.messages:
        return output.final
    if isinstance(output, Command) and isinstance(output.goto, Send):
        return output.goto.value if isinstance(output.goto.value, Message) else None
    return None


def _answers(answer: Message, asked: object) -> bool:
    """Whether a call took a conversation, and added this answer rather than passed it on."""
    if isinstance(asked, str):
        return True
    given = asked if isinstance(asked, list | tuple) else [asked]
    messages = [each for each in given if isinstance(each, Message)]
    if not messages or messages[-1].usage == answer.usage:
        return False
    return not (answer.id and answer in messages)
