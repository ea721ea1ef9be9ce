"""An agent's `review` node, through which each answer passes before anything else gets it."""

from typing import Any, Literal

from ...compose import Chain, Command, Context, Send
from ..chat import without_forced_choice
from ..messages import Message
from ..replies import Reply
from .additions import Additions
from .turn import ModelCall, ids_in, signed
from .view import View


class Draft(ModelCall):
    """The `model` node of such an agent. Its answer goes to the review, and not to the state."""

    async def invoke(self, messages: list[Message], ctx: Context) -> Command[Literal["review"]]:
        answer = await self._answer(messages, ctx)
        return Command(goto=Send("review", signed(self._view.author(ctx), set(), answer).final))


class Review:
    def __init__(self, review: Any, view: View, additions: Additions) -> None:
        # In a chain, so that its types are checked.
        self._review = Chain[Message](name="review").then(review).then(_as_message).compile()
        self._view, self._additions = view, additions

    async def invoke(self, answer: Any, ctx: Context[Any]) -> Reply:
        passed = await self.passed(answer, ctx)
        reply = signed(self._view.author(ctx), ids_in(ctx.state["messages"]), passed)
        return self._additions.note_answer(reply, ctx)

    async def passed(self, answer: Message, ctx: Context) -> Message:
        """What takes the place of `answer`, whose tokens have been paid for either way."""
        passed: Message = await self._review.invoke(answer, options=without_forced_choice(ctx))
        if passed.role != "assistant":
            raise ValueError(
                f"review= gave a message with the role {passed.role!r}: "
                "return the answer, or Message.assistant(...) in its place"
            )
        return passed.model_copy(update={"usage": answer.usage or passed.usage})


async def _as_message(reviewed: Message) -> Message:
    return reviewed
