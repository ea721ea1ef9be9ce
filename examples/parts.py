"""A scripted model and a stand-in tool, with which the YAML examples run offline.

edgewise run examples/judge.yaml "Why do owls hunt at night?" --with examples/parts.py
"""

import json

from edgewise.components import Message, ScriptedChat, ToolCall

TEXTS = {
    "outline": "- They see in dim light.\n- They fly silently.\n- Their prey is out at night.",
    "write": "Owls see in dim light and fly silently, and their prey is out at night.",
    "draft": "Owls see well in the dark.",
    "revise": "Owls see well in the dark, and that is when their prey is out.",
    "frame": "Farms should house owls to control mice.",
    "pros": json.dumps({"findings": ["Owls need no poison.", "Boxes are cheap."], "count": 2}),
    "cons": json.dumps({"findings": ["Owls may not move in."], "count": 1}),
    "weigh": "Put up nest boxes: they are cheap, even if some stay empty.",
}


def web_search(query: str) -> str:
    """Search for a fact. This stand-in knows one, and contacts nothing."""
    return "Mice and voles are most active at night."


def respond(messages: list[Message]) -> Message | str:
    step = messages[0].text.split("'")[1]  # the system prompt names the node
    last = messages[-1]
    if step == "check":
        good = "prey" in last.text
        none: list[str] = []
        verdict = {"score": 0.9, "route": "finalize", "reason": "Complete.", "suggestions": none}
        lacking = {"score": 0.4, "route": "revise", "reason": "Thin.", "suggestions": ["Add food."]}
        return json.dumps(verdict if good else lacking)
    if step == "research" and last.role != "tool":
        call = ToolCall(id="call-1", name="web_search", arguments='{"query": "owl prey"}')
        return Message.assistant("", tool_calls=[call])
    if step == "research":
        return last.text
    if step == "answer":
        found = "Mice" in last.text
        return "Owls hunt when mice and voles are out." if found else "I could not look that up."
    return TEXTS.get(step, "This script has no line for that step.")


model = ScriptedChat(respond)
tools = [web_search]
