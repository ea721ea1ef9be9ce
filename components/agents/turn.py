"""An agent's `model` node: one call of the user's model."""

from collections.abc import AsyncIterator, Mapping
from functools import lru_cache, partial
from typing import Any

from ...compose import Context, concat
from ...compose.internal import Wrapped
from ..chat import ChatModel, ChatOptions, check_model, free_to_answer
from ..messages import Message, assembled, revised
from ..replies import Reply
from .additions import Additions
from .dispatch import Dispatcher
from .view import View

_REPLY_FIELDS = set(Reply.model_fields)  # Replies share it, as nothing can be added to it.


class ModelCall:
    """Shows the model its view and its tools. `recovery` has the options of each call."""

    def __init__(
        self,
        model: ChatModel,
        view: View,
        dispatcher: Dispatcher,
        recovery: Mapping[str, Any],
        additions: Additions,
    ) -> None:
        self._model, self._recovery, self._additions = model, recovery, additions
        self._view, self._dispatcher = view, dispatcher
        self._offering = lru_cache(64)(self._offered)
        self.wrapped = self._offering(tuple(dispatcher.tools))

    def _offered(self, names: tuple[str, ...]) -> Wrapped:
        def with_tools(model: ChatModel | None) -> ChatModel | None:
            if model is not None and names:
                model = model.with_tools([self._dispatcher.tools[name] for name in names])
            check_model(model)
            return model

        options = {**self._recovery, "fallback": with_tools(self._recovery["fallback"])}
        return Wrapped("model", with_tools(self._model), list[Message], **options)

    async def _begin(
        self, messages: list[Message], ctx: Context
    ) -> tuple[Wrapped, list[Message], list[ChatOptions]]:
        seen = await self._view.of(messages, ctx)
        model = self._offering(tuple(tool.name for tool in await self._dispatcher.offered(ctx)))
        if ctx.visit == 1:
            return model, seen, []
        # If every call had to use a tool, the loop could never end.
        lifted = free_to_answer(self._model, ctx) or free_to_answer(self._recovery["fallback"], ctx)
        return model, seen, lifted

    async def _answer(self, messages: list[Message], ctx: Context) -> Message:
        model, seen, options = await self._begin(messages, ctx)
        answer: Message = await model.invoke(ctx, seen, options)
        return answer


class Turn(ModelCall):
    """Gives the model's answer to the conversation and the caller."""

    async def invoke(self, messages: list[Message], ctx: Context) -> Reply:
        answer = await self._answer(messages, ctx)
        reply = signed(self._view.author(ctx), ids_in(messages), answer)
        return self._additions.note_answer(reply, ctx)

    async def stream(self, messages: list[Message], ctx: Context) -> AsyncIterator[Reply]:
        model, seen, options = await self._begin(messages, ctx)
        sign = partial(signed, self._view.author(ctx), ids_in(messages))

        def note(replies: list[Reply]) -> None:
            if replies and self._additions.are_kept:
                self._additions.note_answer(concat(replies), ctx)

        return model.stream(ctx, seen, options, sign, note)


def ids_in(messages: list[Message]) -> set[str | None]:
    return {message.id for message in messages}


def signed(name: str, taken: set[str | None], answer: Message) -> Reply:
    """An answer, or a chunk of one, as it joins a conversation whose ids are `taken`."""
    if not isinstance(answer, Message):
        raise TypeError(f"the agent's model gave {answer!r:.60}, and not a Message")
    own_id = None if answer.id in taken else answer.id  # or it would replace an earlier message
    message = revised(answer, {"name": name, "id": own_id})
    return assembled(Reply, {"messages": [message]}, _REPLY_FIELDS)
