"""An agent that keeps a to-do list and files in the graph's state, and delegates to a sub-agent.

    python examples/planner.py

Two scripts stand in for the models. Give `build` real ones to see them plan for themselves.
"""

import json
from typing import Annotated, Any, TypedDict
from uuid import uuid4

from edgewise.components import (
    ChatModel,
    Message,
    ReActAgent,
    ScriptedChat,
    ToolCall,
    ToolError,
    ToolResult,
    add_messages,
)
from edgewise.compose import END, START, Context, StateGraph


def merge(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return old | new


class Desk(TypedDict):
    messages: Annotated[list[Message], add_messages]
    todos: Annotated[dict[str, bool], merge]  # whether each is done
    files: Annotated[dict[str, str], merge]


def plan(todos: list[str]) -> ToolResult:
    """Add to the to-do list."""
    return ToolResult("Added.", update={"todos": dict.fromkeys(todos, False)})


def finish(todo: str, ctx: Context[Desk]) -> ToolResult:
    """Mark a to-do as done."""
    if todo not in ctx.state["todos"]:
        raise ToolError("That is not on the list.")
    return ToolResult("Done.", update={"todos": {todo: True}})


def write_file(name: str, content: str) -> ToolResult:
    """Create or replace a file."""
    return ToolResult("Written.", update={"files": {name: content}})


def read_file(name: str, ctx: Context[Desk]) -> str:
    """Read a file."""
    if name not in ctx.state["files"]:
        raise ToolError(f"There is no such file. The files are: {list(ctx.state['files'])}.")
    return ctx.state["files"][name]


def checklist(todos: dict[str, bool]) -> str:
    return "\n".join(f"[{'x' if done else ' '}] {todo}" for todo, done in todos.items())


def instructions(ctx: Context[Desk]) -> str:
    return f"Plan first, then work through your list.\n{checklist(ctx.state['todos'])}"


def build(lead: ChatModel, helper: ChatModel) -> StateGraph[Desk, Desk]:
    # It shares the files, but has a conversation of its own, which keeps the lead's short.
    researcher = ReActAgent(
        helper,
        [write_file],
        name="researcher",
        description="Researches a question, and writes its notes to a file.",
    )
    agent = ReActAgent(lead, [plan, finish, write_file, read_file, researcher], instructions)
    g = StateGraph[Desk]()
    g.add_edges(START, g.add_node("agent", agent, input=g.state["messages"], into="messages"), END)
    return g


def call(tool: str, **arguments: object) -> Message:
    asked = ToolCall(name=tool, arguments=json.dumps(arguments), id=uuid4().hex)
    return Message.assistant(tool_calls=[asked])


def lead_script(seen: list[Message]) -> Message | str:
    steps: list[Message | str] = [
        call("plan", todos=["Research owls", "Write the report"]),
        call("researcher", input="When do owls hunt?"),
        call("finish", todo="Research owls"),
        call("read_file", name="notes.md"),
        call("write_file", name="report.md", content=f"Report: {seen[-1].text}"),
        call("finish", todo="Write the report"),
        "The report is in report.md.",
    ]
    return steps[sum(message.role == "tool" for message in seen)]


if __name__ == "__main__":
    notes = call("write_file", name="notes.md", content="Owls hunt at night.")
    app = build(ScriptedChat(lead_script), ScriptedChat([notes, "See notes.md."])).compile()
    desk = app.sync.invoke({"messages": [Message.user("Write a report on owls.")]})
    print(checklist(desk["todos"]))
    for name, content in desk["files"].items():
        print(f"{name}: {content}")
