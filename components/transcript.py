"""From a stored conversation to one that providers take."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import takewhile

from .cutoffs import not_run, unfinished_calls
from .messages import Message, Part, TextPart, ToolCall

# A key of `Message.metadata`. A stored summary has under it how many of the messages directly
# before it it `covers`. Until `add_messages` has put it there, it also says where it belongs.
SUMMARY = "edgewise.summary"
# Marks a message from the user's side that the user did not write, and that is thus no question.
CONTEXT = "edgewise.context"


def for_model(messages: Sequence[Message]) -> list[Message]:
    """What a model sees: the latest summary in place of what it covers, and calls with results."""
    return _paired(summarized(messages), cancelled)


def repaired(messages: Sequence[Message]) -> list[Message]:
    """What `for_model` gave, made valid again after other code has cut or reordered it."""
    return _paired(messages, _left_out)


def is_summary(message: Message) -> bool:
    """Whether this is a summary as it is stored."""
    return message.role == "system" and SUMMARY in message.metadata


def instructions(messages: Sequence[Message]) -> list[Message]:
    """The leading system messages, which are never trimmed or summarised."""
    return list(takewhile(lambda each: each.role == "system" and not is_summary(each), messages))


def new_summary(text: str, covered: range, length: int) -> Message:
    """A summary of those places in a conversation that has `length` messages."""
    place = {"covers": len(covered), "after": covered.stop, "before": length - covered.stop}
    return Message.system(text, metadata={SUMMARY: place})


def covered_by(summary: Message, at: int) -> range:
    """The places of the messages that a summary covers, if it stands or is added at `at`."""
    place = summary.metadata[SUMMARY]
    # If messages came or went while it was written, the lesser place hides none that it missed.
    end = max(min(place.get("after", at), at - place.get("before", 0)), 0)
    return range(max(end - place["covers"], 0), end)


def covering(summary: Message, count: int) -> Message:
    """The summary, for the place directly after the `count` messages that it covers."""
    return summary.model_copy(update={"metadata": summary.metadata | {SUMMARY: {"covers": count}}})


def latest_summary(messages: Sequence[Message]) -> tuple[Message | None, range]:
    """The summary that counts, and the places of the messages that it covers."""
    systems = [at for at, message in enumerate(messages) if message.role == "system"]
    for at in reversed(systems):
        if is_summary(messages[at]):
            return messages[at], covered_by(messages[at], at)
    return None, range(0)


def summarized(messages: Sequence[Message]) -> list[Message]:
    """The conversation, with its latest summary in place of what that covers."""
    summary, covered = latest_summary(messages)
    if summary is None:
        return list(messages)
    # It retells what users and tools wrote, so it must not have the weight of a system message.
    shown = Message.user(summary.content, metadata={SUMMARY: True, CONTEXT: True})
    start = max(covered.start, len(instructions(messages[: covered.stop])))
    seen = [*messages[:start], shown, *messages[covered.stop :]]
    return [message for message in seen if not is_summary(message)]


def cut_points(messages: Sequence[Message]) -> list[int]:
    """0, and each index before which a cut parts no tool call from a result."""
    last_results = {asker: at for at, (asker, _) in askers(messages).items()}
    points, reach = [0], last_results.get(0, 0)
    for at in range(1, len(messages)):
        if at > reach and messages[at].role != "tool":
            points.append(at)
        reach = max(reach, last_results.get(at, 0))
    return points


def askers(messages: Sequence[Message]) -> dict[int, tuple[int, int]]:
    """For the index of each result, that of the message with its call, and the call's number there.

    Ids may repeat or be missing, so a result answers the latest message with a call of its id.
    """
    found: dict[int, tuple[int, int]] = {}
    waiting: dict[str | None, deque[tuple[int, int]]] = {}
    for at, message in enumerate(messages):
        if message.role == "tool":
            if calls := waiting.get(message.tool_call_id or None):
                found[at] = calls.popleft()
        elif message.tool_calls:
            waiting |= {call.id or None: deque() for call in message.tool_calls}
            for number, call in enumerate(message.tool_calls):
                waiting[call.id or None].append((at, number))
    return found


def _paired(
    messages: Sequence[Message], missing: Callable[[ToolCall, Message], Message]
) -> list[Message]:
    """Each call directly followed by one result, and no result without its call."""
    if _is_paired(messages):
        return list(messages)
    asked = askers(messages)
    results: defaultdict[int, dict[int, Message]] = defaultdict(dict)
    for at, (asker, number) in asked.items():
        results[asker][number] = messages[at]
    paired: list[Message] = []
    for at, message in enumerate(messages):
        if message.role != "tool":
            paired.append(message)
            if message.tool_calls:
                given, calls = results[at], enumerate(message.tool_calls)
                paired += given.values()
                paired += [missing(call, message) for number, call in calls if number not in given]
        elif at not in asked:
            paired.append(_without_call(message))
    return paired


def _is_paired(messages: Sequence[Message]) -> bool:
    """Whether the results of each message's calls follow it in order, as they nearly always do."""
    waiting: deque[ToolCall] = deque()
    for message in messages:
        if message.role == "tool":
            if not waiting or waiting.popleft().id != message.tool_call_id:
                return False
        elif waiting:
            return False
        elif calls := message.tool_calls:
            waiting.extend(calls)
    return not waiting


def cancelled(call: ToolCall, asker: Message) -> Message:
    """The result that stands in for one that a call of `asker` never got."""
    if call in unfinished_calls(asker):
        return not_run(call, asker)
    # Not "it did not run": the call may have taken effect before its run was given up.
    content = "This call was cancelled before its result arrived."
    return Message(role="tool", content=content, tool_call_id=call.id, is_error=True)


def _left_out(call: ToolCall, asker: Message) -> Message:
    # Not an error, which would invite the model to repeat a call that has run.
    content = "The result of this call is left out of the conversation."
    return Message(role="tool", content=content, tool_call_id=call.id)


def _without_call(result: Message) -> Message:
    """A result whose call is gone. Without it, the model might do the same thing again."""
    label = f"[The {'error' if result.is_error else 'result'} of an earlier tool call]"
    return as_context(label, result.content)


def as_context(label: str, content: str | list[Part]) -> Message:
    """Content that the user did not write, under a label, in a message from the user's side."""
    return Message.user(prefixed(f"{label}\n", content), metadata={CONTEXT: True})


def prefixed(text: str, content: str | list[Part]) -> str | list[Part]:
    """The content of a message, with `text` before it."""
    return text + content if isinstance(content, str) else [TextPart(text=text), *content]
