"""Running the calls that a model asked for, after approval where a tool needs it."""

import inspect
from collections.abc import Awaitable, Callable, Iterable

from ...compose import Context, EdgewiseError, Runnable
from ...compose.internal import commit_with_node, withhold_parts
from ..callbacks import takes
from ..chat import without_forced_choice
from ..cutoffs import check_complete, not_run, unfinished_calls
from ..messages import Message, ToolCall
from ..tool_results import result_message
from ..tools import Tool, ToolError, ToolLike, by_name
from .approval import Approvals, Approved, as_shown, with_edit, with_edits_told

AroundTool = Callable[[ToolCall, Callable[[ToolCall], Awaitable[Message]]], Awaitable[Message]]


class Dispatcher:
    """Each call is a child run, so one that has finished is not repeated when a pause ends."""

    def __init__(
        self,
        tools: Iterable[ToolLike],
        around_tool: AroundTool | None = None,
        *,
        direct: bool = True,
    ) -> None:
        """With `direct`, the result of a `return_direct` tool may be shown to the user."""
        if around_tool is not None and not takes(around_tool, 2):
            raise TypeError(
                "around_tool takes a function like `async def around(call, run): return await "
                f"run(call)`; this is {around_tool!r:.60}"
            )
        self.tools = by_name(tools)
        self._around, self._direct, self._approvals = around_tool, direct, Approvals(self.tools)
        self._call = Runnable[ToolCall, Message](self._answer, name="call")

    async def offered(self, ctx: Context) -> list[Tool]:
        """The tools to offer on one model call."""
        return [tool for tool in self.tools.values() if await tool._is_offered(ctx)]

    async def invoke(self, message: Message) -> list[Message]:
        if message.role in ("user", "system"):
            raise EdgewiseError(
                f"Tools was given a {message.role} message, and needs the assistant's message that "
                "has the calls. If this one was added while a call waited, update the thread with "
                "Remove(-1) and resume"
            )
        check_complete(message)
        cut = unfinished_calls(message)
        results = iter(await self._call.batch([c for c in message.tool_calls if c not in cut]))
        return [not_run(c, message) if c in cut else next(results) for c in message.tool_calls]

    async def _answer(self, call: ToolCall, ctx: Context) -> Message:
        approvals: dict[tuple[str, str], Approved] = {}  # so that a retry does not ask again

        async def run(wanted: ToolCall) -> Message:
            if not isinstance(wanted, ToolCall):
                raise TypeError(f"in around_tool, run takes a ToolCall, not {wanted!r:.60}")
            try:
                tool = await self._find(wanted, ctx)
                if not tool.approve:
                    if not self._around:
                        commit_with_node(ctx)
                    return await _result(tool, wanted.arguments, call, ctx)
                if (key := (wanted.name, wanted.arguments)) not in approvals:
                    approvals[key] = await self._approvals.ask(wanted, ctx)
                return await self._run_approved(tool, approvals[key], call, ctx)
            except ToolError as error:
                return _failure(call, str(error))

        if not self._around:
            return await run(call)
        withhold_parts(ctx)  # If the run stops here, a result that it has not passed is not kept.
        try:
            result: object = self._around(call, run)
            result = await result if inspect.isawaitable(result) else result
        except ToolError as error:
            return _failure(call, str(error))
        if not isinstance(result, Message) or result.role != "tool":
            raise EdgewiseError(
                f"around_tool gave {result!r:.60} for a call of {call.name!r}; return what "
                "`await run(call)` gives, or Message.tool(text, call.id), or raise ToolError"
            )
        return result.model_copy(update={"tool_call_id": call.id})

    async def _find(self, call: ToolCall, ctx: Context) -> Tool:
        tool = self.tools.get(call.name)
        if tool is None or not await tool._is_offered(ctx):
            known = ", ".join(each.name for each in await self.offered(ctx)) or "none"
            raise ToolError(f"There is no tool named {call.name!r}. The tools are: {known}.")
        return tool

    async def _run_approved(
        self, tool: Tool, approved: Approved, call: ToolCall, ctx: Context
    ) -> Message:
        if not (edit := approved.edit):
            values, _ = as_shown(tool, approved)
            return await _result(tool._bound(values), approved.call.arguments, call, ctx)
        arguments = edit.arguments
        try:
            chosen = await self._find(edit, ctx)
            values, arguments = as_shown(chosen, approved)
            result = await _result(chosen._bound(values), edit.arguments, call, ctx)
        except ToolError as error:
            result = _failure(call, str(error))
        result = with_edit(result, edit.name, arguments)
        # The user is not shown a note that is meant for the model. The agent adds it later.
        return result if self._direct and tool.return_direct else with_edits_told([result])[0]


async def _result(tool: Tool, arguments: str, call: ToolCall, ctx: Context) -> Message:
    return result_message(await tool.invoke(arguments, options=without_forced_choice(ctx)), call)


def _failure(call: ToolCall, content: str) -> Message:
    return Message(role="tool", content=content, tool_call_id=call.id, is_error=True)


class Tools(Runnable[Message, list[Message]]):
    """Runs the tool calls of an assistant's message, 16 at a time, and gives the results in order.

    Bad arguments, an unknown name, a `ToolError` and a declined call are results with `is_error`.
    Any other exception fails the run, and so does a message that `text` would refuse as incomplete.
    `around_tool(call, run)` gives the result of each call, where `await run(call)` runs the tool.
    """

    def __init__(self, tools: Iterable[ToolLike], *, around_tool: AroundTool | None = None) -> None:
        dispatcher = Dispatcher(tools, around_tool, direct=False)
        super().__init__(dispatcher)
        self._names = tuple(dispatcher.tools)
