"""Counting a run's tokens from its events.

A `Meter` would be an option, which the fleet refuses and which every resume must bring again.
"""

from ..components import Message, Usage
from ..components.internal import chat_model_name, sum_usage
from ..compose import Event, NodeFinished, NodeStarted


class UsageHook:
    """A hook that adds up what the chat models of one run report, at any depth."""

    def __init__(self) -> None:
        self.total: Usage | None = None
        self._innermost: dict[int | None, int | None] = {}  # by turn: the model call around it
        self._counted: set[int | None] = set()

    def __call__(self, event: Event) -> None:
        if isinstance(event, NodeStarted):
            outer = self._innermost.get(event.parent)
            self._innermost[event.turn] = outer
            if chat_model_name(event.node) is not None:
                self._innermost[event.turn] = event.turn
                self._counted.add(event.turn)
                self._counted.discard(outer)  # A model that calls others counts as their calls.
        elif isinstance(event, NodeFinished):
            self._innermost.pop(event.turn, None)
            answer = None if event.cached else event.output
            if event.turn in self._counted and isinstance(answer, Message) and answer.usage:
                self.total = sum_usage(answer.usage, self.total or Usage())
