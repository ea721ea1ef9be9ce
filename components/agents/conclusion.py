"""An agent's `output` node, which gives the value that the run ends with."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from ...compose import Chain, Context, Overwrite, Runnable
from ...compose.internal import update_state
from ..chat import (
    ATTEMPTS,
    ChatModel,
    has_own_structured,
    held_to,
    is_scripted,
    structured_by,
    without_forced_choice,
)
from ..hints import adapter_of
from ..messages import Message, sum_usage
from ..replies import Reply, complete_text
from ..structured import Asker, Shape
from .endings import Endings
from .review import Review
from .rounds import last_round
from .turn import ids_in, signed
from .view import View

# Some providers refuse a conversation that ends with the assistant's turn.
_REQUEST = Message.user("Give that answer in the required format.")


class Conclusion:
    def __init__(self, output: Any, endings: Endings, view: View, convert: "Conversion") -> None:
        self.output_type = output
        self._endings, self._view, self._convert = endings, view, convert
        self._validator = adapter_of(endings.type)

    async def invoke(self, messages: list[Message], ctx: Context[Any]) -> Any:
        is_kept = self._endings.needs_messages
        changes: dict[str, Any] = {"added": Overwrite([])} if is_kept else {}
        added = list(ctx.state["added"]) if is_kept else []
        value, answers = await self._concluded(messages, added, ctx)
        if changes := changes | ({"messages": answers} if answers else {}):
            update_state(ctx, changes)
        return value

    async def _concluded(
        self, messages: list[Message], added: list[Message], ctx: Context
    ) -> tuple[Any, list[Message]]:
        """The agent's output, and the answer of the call that converted it, if it took one."""
        endings, answers = self._endings, list[Message]()
        if messages[-1].role == "tool":
            asker, results = last_round(messages)
            for number in endings.taken(asker, results):
                call = asker.tool_calls[number]
                return endings.handed_off(call.name, call.arguments, added), answers
        if endings.allows_reply:
            return Reply(messages=added), answers
        try:
            value = self._validator.validate_json(complete_text(messages[-1]))
        except ValidationError:
            seen = await self._view.of(messages, ctx)
            value, answer = await self._convert.run([*seen, _REQUEST], ctx)
            answers = signed(self._view.author(ctx), ids_in(messages), answer).messages
        return endings.converted(value, added + answers), answers


class Conversion:
    """Asks for a value as `structured` does, under the agent's recovery options and review."""

    def __init__(
        self, model: ChatModel, output: Any, recovery: Mapping[str, Any], review: Review | None
    ) -> None:
        self._shape, self._review = Shape(output), review
        self._is_own = has_own_structured(model)
        options = {name: value for name, value in recovery.items() if value is not None}
        self._plain = is_scripted(model) and is_scripted(options.get("fallback", model))
        if "fallback" in options:
            options["fallback"] = self._node(options["fallback"])
        chain = Chain[list[Message]](name="structured").then(self._node(model), **options)
        self._model: Runnable[list[Message], Any] = chain.compile()

    def _node(self, model: Any) -> Any:
        shape = self._shape
        return structured_by(model, shape.type) if self._is_own else held_to(model, shape)

    async def run(self, messages: list[Message], ctx: Context) -> tuple[Any, Message]:
        """The value, and the answer that held it, with the usage of all attempts."""
        if self._is_own:  # It gives only the value.
            value = await self._model.invoke(messages, options=without_forced_choice(ctx))
            written = Message.assistant(to_json(value, by_alias=True, fallback=str).decode())
            answer = await self._reviewed(written, ctx)
            is_same = answer.text == written.text
            return value if is_same else self._shape.read(answer.text, plain=True), answer
        answers: list[Message] = []

        async def ask(asked: list[Message], ctx: Context) -> Message:
            answer = await self._model.invoke(asked, options=without_forced_choice(ctx))
            answers.append(await self._reviewed(answer, ctx))
            return answers[-1]

        value = await Asker(ask, self._shape, ATTEMPTS, self._plain).invoke(messages, ctx)
        reports = [answer.usage for answer in answers if answer.usage]
        total = sum_usage(*reports) if reports else None
        return value, answers[-1].model_copy(update={"usage": total})

    async def _reviewed(self, answer: Message, ctx: Context) -> Message:
        return await self._review.passed(answer, ctx) if self._review else answer
