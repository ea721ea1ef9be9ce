"""Who said what, in a conversation that several agents share."""

from collections.abc import Sequence

from ...compose import Context
from ..messages import Message
from ..transcript import as_context, askers

UNNAMED = "agent"


def author(name: str | None, ctx: Context) -> str:
    """What an agent signs with: its name, or else its path. `ctx` is that of one of its nodes."""
    return name or "/".join(ctx.path[:-1]) or UNNAMED


def seen_by(name: str, messages: Sequence[Message]) -> list[Message]:
    """The conversation, with the turns of other agents as context from the user's side."""
    others = {
        at
        for at, message in enumerate(messages)
        if (signer := message.name) and signer != name and message.role == "assistant"
    }
    if not others:
        return list(messages)
    asked, seen = askers(messages), list[Message]()
    for at, message in enumerate(messages):
        if at in others:
            seen += _retold(message)
        elif at in asked and asked[at][0] in others:
            asker, number = messages[asked[at][0]], asked[at][1]
            got = "an error" if message.is_error else "this result"
            label = f"[{asker.name} got {got} from {asker.tool_calls[number].name}]"
            seen.append(as_context(label, message.content))
        else:
            seen.append(message)
    return seen


def _retold(turn: Message) -> list[Message]:
    """What another agent said and called. Its reasoning is its own."""
    said = [as_context(f"[{turn.name} said]", turn.content)] if turn.content else []
    return said + [
        as_context(f"[{turn.name} called {call.name}]", call.arguments) for call in turn.tool_calls
    ]
