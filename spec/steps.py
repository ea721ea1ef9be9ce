"""What the `llm` and `judge` nodes of a file do when they run."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import anyio.to_thread

from ..components import Message, ModelError, Tool, Tools, tool
from ..components.internal import check_complete, structured_by
from ..compose import Context, RunError, runnable
from .artifacts import ArtifactFile
from .budgets import book_calls, check_budgets, check_calls
from .format import SIDE_EFFECTS, VARIABLE, Node, Score, Spec, tool_key, variables
from .state import ARTIFACT, LEDGER, TYPES, State, typed_dict

MAX_ROUNDS = 25  # of tool calls, in one turn of a node


@dataclass(frozen=True)
class Parts:
    """What the caller supplies."""

    model: Any = None
    tools: tuple[Tool, ...] = ()
    nodes: Mapping[str, object] | None = None
    out_dir: Path = Path()


class ModelStep:
    """An `llm` or `judge` node. Each call is a child run, so a resumed turn repeats none.

    `specs` and `artifacts` are those of its graph, and then of the graphs around that.
    """

    def __init__(
        self,
        specs: Sequence[Spec],
        node: Node,
        parts: Parts,
        artifacts: Sequence[ArtifactFile],
        in_branch: bool,
        is_entry: bool,
    ) -> None:
        spec, self._specs, self._artifacts = specs[0], specs, artifacts
        self._spec, self._node, self._model, self._is_entry = spec, node, parts.model, is_entry
        self._tools = _offered(node, parts.tools, in_branch) if node.kind == "llm" else []
        self.texts = []  # the keys that get its text
        if node.kind == "llm" and not in_branch:
            self.texts.append("draft")
        if node.kind == "llm" and spec.finalize.artifact == (node.artifacts.primary or ""):
            self.texts.append(ARTIFACT)
        declared = spec.state_schema
        self._fields = {k: TYPES[declared[k].type] for k in node.writes_state if k in declared}

    async def invoke(self, state: Any, ctx: Context) -> State:
        node = self._node
        if self._model is None:
            hint = "pass model= to load(), or --model or --with to the command"
            raise RunError("MISSING_INPUT", f"{node.id!r} needs a model: {hint}")
        if "task" not in state:
            raise RunError("MISSING_INPUT", 'the input has no task: pass {"task": text}')
        is_first = self._is_entry and ctx.visit == 1
        if is_first:  # Refuse now, and not after the whole run has been paid for.
            for artifact in self._artifacts:
                await anyio.to_thread.run_sync(artifact.check)
        messages = [Message.system(self._system()), Message.user(self._prompt(state))]
        changes: State = {}
        if node.judge and node.kind == "judge":
            changes["judge"] = await self._ask(_verdict(node.judge.route_values), messages)
        elif self.texts or self._tools or node.runner.force_tool:
            before = [] if is_first else state[LEDGER].get("tools", [])
            changes[LEDGER] = {"tools": await self._converse(messages, before, ctx)}
            changes |= dict.fromkeys(self.texts, messages[-1].text)
        if self._fields:
            keys = {key: self._spec.state_schema[key].type for key in self._fields}
            messages.append(Message.user(f"Answer as a JSON object of: {json.dumps(keys)}"))
            changes |= await self._ask(self._fields, messages)
        return changes

    async def _ask(self, fields: dict[str, Any], messages: list[Message]) -> Any:
        return await structured_by(self._model, typed_dict("Answer", fields)).invoke(messages)

    async def _converse(
        self, messages: list[Message], before: list[str], ctx: Context
    ) -> list[str]:
        """Add to `messages` until the model answers in words. Gives the tools that it called."""
        node, forced = self._node, self._node.runner.force_tool
        if forced and not self._tools:
            hint = "pass it in tools= or --with, and leave it out of exclude_tools"
            raise RunError("MISSING_INPUT", f"{node.id!r} needs the tool {forced!r}: {hint}")
        model = runnable(self._model.with_tools(self._tools) if self._tools else self._model)
        called: list[str] = []
        for lap in range(MAX_ROUNDS):
            messages.append(reply := await model.invoke(list(messages)))
            check_complete(reply)
            if reply.tool_calls:
                called += [tool_key(call.name) for call in reply.tool_calls]
                check_calls(node.guardrails.tool_call_budget, called, "its tool_call_budget")
                check_budgets(self._spec, before + called)
                await book_calls(self._specs, called, ctx)
                messages += await Tools(self._tools).invoke(reply)
            elif called or not forced:
                return called
            elif lap == 2:
                raise ModelError(f"the model was asked 3 times to call {forced!r}, and did not")
            else:
                messages.append(Message.user(f"Call the tool {self._tools[0].name} now."))
        raise RunError("MAX_STEPS", f"{node.id!r} still calls tools after {MAX_ROUNDS} rounds")

    def _system(self) -> str:
        node = self._node
        lines = [f"You are the step {node.id!r} of a workflow. Give only that step's result."]
        if node.judge and node.kind == "judge":
            lines.append(
                "Judge the draft. Answer in JSON, with a reason, a list of suggestions, a score "
                f"from 0 to 1, and a route, which is one of: {', '.join(node.judge.route_values)}."
            )
        if node.runner.force_tool and self._tools:
            lines.append(f"Begin by calling the tool {self._tools[0].name}.")
        return "\n".join(filter(None, [*lines, node.system_append, node.runner.system_append]))

    def _prompt(self, state: State) -> str:
        node = self._node
        keys = [*(["draft"] if node.kind == "judge" else []), *node.reads_state]
        if node.prompt is None:
            head = self._spec.description
            shown = {key: state.get(key) for key in ("task", "draft", *keys)}
            shown["suggestions of the judge"] = state.get("judge", {}).get("suggestions") or None
        else:
            head = VARIABLE.sub(
                lambda m: _text(state.get(m[2])) if m[2] else m[0][1:-1], node.prompt
            )
            shown = {key: state.get(key) for key in keys if key not in variables(node.prompt)}
        sections = [f"## {key}\n{_text(value)}" for key, value in shown.items() if _text(value)]
        return "\n\n".join(filter(None, [head, *sections]))


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False, default=str)


def _verdict(routes: list[str]) -> dict[str, Any]:
    literal: Any = Literal
    return {
        "reason": str,
        "suggestions": list[str],
        "score": Score,
        "route": literal[tuple(routes)],
    }


def _offered(node: Node, tools: Iterable[Tool], in_branch: bool) -> list[Tool]:
    runner = node.runner
    barred = {*map(tool_key, runner.exclude_tools), *(SIDE_EFFECTS if in_branch else ())}
    return [
        tool(each, approve=True) if runner.mode == "plan" else each
        for each in tools
        if tool_key(each.name) not in barred
        and tool_key(each.name) == tool_key(runner.force_tool or each.name)
    ]
