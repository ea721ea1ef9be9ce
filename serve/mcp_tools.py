"""Each graph as an MCP tool, whose pauses the client answers.

Up to revision 2025-11-25 the server asks within the call. From 2026-07-28 it returns its questions,
and the client calls again with the answers and the `request_state` that came with them. That state
needs no seal: it names a thread as any client may, among those of the caller and the graph.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from mcp import types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

from ..compose import Resume
from .access import user_of
from .errors import Refusal, refusal_for, refusing
from .events import Finished, Paused
from .execution import Call
from .graphs import ServedGraph, to_json
from .inputs import bad_input
from .mcp_questions import Question, as_text
from .mcp_schemas import AsObject
from .owners import Owner
from .runs import Runs

MAX_BAD_ANSWERS = 3

Reply = types.CallToolResult | types.InputRequiredResult
_Context = ServerRequestContext[Any, Request]


@dataclass(frozen=True)
class _Asking:
    """A paused run, how many answers in a row it has refused, and why it refused the last."""

    paused: Paused
    bad_answers: int = 0
    problem: str = ""

    @property
    def questions(self) -> dict[str, Question]:
        return {each.id: Question(each) for each in self.paused.interrupts}

    @property
    def forms(self) -> dict[str, types.ElicitRequestFormParams]:
        return {key: each.request(self.problem) for key, each in self.questions.items()}


class Tools:
    """The handlers of `tools/list` and `tools/call`."""

    def __init__(self, graphs: Mapping[str, ServedGraph], runs: Runs) -> None:
        self._tools = {name: _Tool(graph, runs) for name, graph in graphs.items()}

    async def describe(
        self, ctx: _Context, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.listed for tool in self._tools.values()])

    async def call(
        self, request: Request, ctx: _Context, params: types.CallToolRequestParams
    ) -> Reply:
        if params.name not in self._tools:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name!r:.140}.")
        try:
            return await self._tools[params.name].call(request, ctx, params)
        except Exception as error:
            refusal = refusal_for(error)
            thread = f" (thread_id {refusal.thread_id!r})" if refusal.thread_id else ""
            return failure(f"{refusal.code}: {refusal.message}{thread}")


def failure(text: str) -> types.CallToolResult:
    """Return the result of a call that failed, which a client shows to its model."""
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


class _Tool:
    def __init__(self, graph: ServedGraph, runs: Runs) -> None:
        self._graph = graph
        self._runs = runs
        self._input = AsObject(graph.input_schema, "input")
        self._output = AsObject(graph.output_schema, "result")
        self.listed = types.Tool(
            name=graph.name,
            description=graph.description,
            input_schema=self._input.schema,
            output_schema=self._output.schema,
        )

    async def call(
        self, request: Request, ctx: _Context, params: types.CallToolRequestParams
    ) -> Reply:
        if params.request_state is None:
            value = self._graph.parse_input(self._input.unwrap(params.arguments or {}))
            step = await self._run(request, value)
        else:
            asking = await self._recall(request, params.request_state)
            step = await self._answer(request, asking, params.input_responses or {})
        while isinstance(step, _Asking):
            if not _takes_forms(ctx):
                raise self._left_paused(step, "this client cannot show a form")
            if any(each.takes_answer and each.schema is None for each in step.paused.interrupts):
                raise self._left_paused(step, "its answer is of a type that JSON cannot give")
            if ctx.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
                return types.InputRequiredResult(
                    input_requests={
                        key: types.ElicitRequest(params=form) for key, form in step.forms.items()
                    },
                    request_state=f"{step.bad_answers}:{step.paused.thread_id}",
                )
            step = await self._answer(request, step, await self._elicit(ctx, step))
        output = to_json(step.output)
        return types.CallToolResult(
            content=[types.TextContent(text=as_text(output))],
            structured_content=self._output.wrap(output),
        )

    async def _run(
        self, request: Request, value: Any, thread_id: str | None = None
    ) -> Finished | _Asking:
        call = Call(value, thread_id, discard=True)  # A result names no thread, so none is kept.
        outcome = await self._runs.invoke(request, self._graph, call, watch=False)
        return _Asking(outcome) if isinstance(outcome, Paused) else outcome

    async def _recall(self, request: Request, state: str) -> _Asking:
        parts = re.fullmatch(r"([0-9]):(.+)", state)
        if not parts or not self._graph.is_stored:
            raise bad_input("requestState: send it back as this tool gave it")
        return _Asking(await self._open_questions(request, parts[2]), int(parts[1]))

    async def _open_questions(self, request: Request, thread_id: str) -> Paused:
        stored_id = Owner(self._graph, user_of(request)).stored_id(thread_id, "requestState")
        with refusing(thread_id):
            thread = await self._graph.app.threads.get(stored_id)
        if thread.status != "paused":
            problem = f"no question is open, since the thread's status is {thread.status!r}"
            raise Refusal(409, "BAD_ANSWER", problem, thread_id)
        return Paused(list(thread.interrupts), thread_id)

    async def _elicit(self, ctx: _Context, asking: _Asking) -> dict[str, types.ElicitResult]:
        replies = {}
        for key, form in asking.forms.items():
            try:
                replies[key] = await ctx.session.elicit_form(
                    form.message, form.requested_schema, ctx.request_id
                )
            except (MCPError, ValueError):
                raise self._left_paused(asking, "the client failed to ask its question") from None
            if replies[key].action != "accept":
                break
        return replies

    async def _answer(
        self, request: Request, asking: _Asking, replies: Mapping[str, object]
    ) -> Finished | _Asking:
        """Resume with the replies to questions that are still open. Any others are ignored."""
        questions, thread_id = asking.questions, asking.paused.thread_id
        given = {
            key: reply
            for key, reply in replies.items()
            if key in questions and isinstance(reply, types.ElicitResult)
        }
        if any(reply.action != "accept" for reply in given.values()):
            raise self._left_paused(asking, "the user declined or dismissed its question")
        if not given:
            return asking
        try:
            answers = {key: questions[key].answer(reply) for key, reply in given.items()}
            return await self._run(request, Resume.from_json(answers=answers), thread_id)
        except Refusal as refusal:
            if refusal.status != 422:
                raise
            problem = f"The answer was refused: {refusal.message}"
        if asking.bad_answers + 1 >= MAX_BAD_ANSWERS:
            raise self._left_paused(asking, f"it got {MAX_BAD_ANSWERS} bad answers. {problem}")
        # The run may have taken the other answers, and gone on to new questions.
        paused = await self._open_questions(request, thread_id)
        return _Asking(paused, asking.bad_answers + 1, problem)

    def _left_paused(self, asking: _Asking, reason: str) -> Refusal:
        problem = (
            f"the run stays paused, because {reason.rstrip('.')}. To go on, post its thread_id "
            f"and a resume to /graphs/{self._graph.name}/invoke"
        )
        return Refusal(409, "THREAD_PAUSED", problem, asking.paused.thread_id)


def _takes_forms(ctx: _Context) -> bool:
    capabilities = ctx.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client from before there were modes names none, and takes forms.
    return modes is not None and (modes.form is not None or modes.url is None)
