"""An agent's `tools` node, and the choice of what follows each step."""

from ...compose import Context
from ...compose.internal import commit_with_node, read_only
from ..messages import Message
from ..replies import Reply
from ..transcript import askers
from .additions import Additions
from .dispatch import Dispatcher
from .endings import Endings

_PASSED_OVER = "This hand-off was not made, as an earlier call of the same turn made one."


def last_round(messages: list[Message]) -> tuple[Message, list[Message]]:
    """The model's last turn, and the results that its calls have, in the order of the calls."""
    asker, results = _last_round(messages)
    return asker, [results[number] for number in sorted(results)]


def _last_round(messages: list[Message]) -> tuple[Message, dict[int, Message]]:
    # An update during a pause may have put other messages after the turn.
    for at in reversed(range(len(messages))):
        if (turn := messages[at]).tool_calls or (turn.role == "assistant" and turn.name):
            asked = askers(messages[at:]).items()
            return turn, {number: messages[at + later] for later, (_, number) in asked}
    return Message.assistant(), {}


def _waiting(messages: list[Message]) -> Message:
    """The model's last turn, with only the calls that have no result."""
    asker, results = _last_round(messages)
    calls = [call for number, call in enumerate(asker.tool_calls) if number not in results]
    return asker.model_copy(update={"tool_calls": calls})


class Rounds:
    def __init__(
        self, dispatcher: Dispatcher, endings: Endings | None, additions: Additions
    ) -> None:
        self._dispatcher, self._endings, self._additions = dispatcher, endings, additions
        self.last = ["output"] if endings else []  # what follows the loop
        self._direct = {name for name, tool in dispatcher.tools.items() if tool.return_direct}

    def _taken(self, asker: Message, results: list[Message]) -> list[int]:
        return self._endings.taken(asker, results) if self._endings else []

    async def act(self, messages: list[Message], ctx: Context) -> Reply:
        asker = _waiting(messages)
        if len(asker.tool_calls) == 1:
            commit_with_node(ctx)
        results = await self._dispatcher.invoke(asker)
        for at in self._taken(asker, results)[1:]:
            results[at] = results[at].model_copy(update={"content": _PASSED_OVER, "is_error": True})
        return self._additions.note_results(Reply(messages=results), ctx)

    @read_only
    def after_model(self, messages: list[Message]) -> list[str]:
        return ["tools"] if messages[-1].tool_calls else self.last

    @read_only
    def after_tools(self, messages: list[Message]) -> list[str]:
        if not messages or messages[-1].role != "tool":  # An update has removed the calls.
            return ["model"]
        asker, results = last_round(messages)
        failed = any(result.is_error for result in results)
        direct = all(call.name in self._direct for call in asker.tool_calls)
        return self.last if (direct and not failed) or self._taken(asker, results) else ["model"]
