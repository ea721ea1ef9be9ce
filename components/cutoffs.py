"""Telling a whole answer from one that was cut off, refused or filtered."""

from collections.abc import Sequence
from typing import NamedTuple

from .errors import ModelError
from .messages import Message, ToolCall, is_json


class EarlyEnd(NamedTuple):
    """What happened to an answer that the model did not finish, and what to do about it."""

    cause: str
    fix: str


_CUT_OFF = EarlyEnd("was cut off", "set a higher max_tokens, or shorten the prompt")
_FILTERED = EarlyEnd(
    "was stopped by the provider's filter", "change the prompt, or use another model"
)
_REFUSED = EarlyEnd("was a refusal", _FILTERED.fix)
_BROKEN_OFF = EarlyEnd("was broken off by the server", "try again")
# Servers have many words for a normal end, so it is the others that are listed.
_EARLY_ENDS = {
    "length": _CUT_OFF,
    "max_tokens": _CUT_OFF,
    "model_length": _CUT_OFF,
    "content_filter": _FILTERED,
    "refusal": _REFUSED,
    "abort": _BROKEN_OFF,
    "error": _BROKEN_OFF,
    "incomplete": _BROKEN_OFF,
    "insufficient_system_resource": _BROKEN_OFF,
    "pause_turn": _BROKEN_OFF,
    "schema_enforcement_failed": _BROKEN_OFF,
}


def early_end(message: Message) -> EarlyEnd | None:
    """How the answer ended, or `None` if its finish reason shows nothing amiss."""
    if not message.finish_reason:
        return None
    reason, _, _detail = message.finish_reason.partition(":")
    return _EARLY_ENDS.get(reason.lower())


def is_declined(message: Message) -> bool:
    """Whether the model refused or a filter stepped in, so that asking again is of no use."""
    return early_end(message) in (_REFUSED, _FILTERED)


def _is_cut_by_user(message: Message) -> bool:
    return early_end(message) is _CUT_OFF and "max_tokens" in message.provider_data


def unfinished_calls(message: Message) -> list[ToolCall]:
    """The calls that must not run: one that lacks its arguments would take the tool's defaults."""
    if not _is_cut_by_user(message):
        return list(message.tool_calls) if early_end(message) else []
    # Servers may close the last call's arguments themselves, or write several calls at once.
    earlier, last = message.tool_calls[:-1], message.tool_calls[-1:]
    return [call for call in earlier if not is_json(call.arguments)] + last


def not_run(call: ToolCall, message: Message) -> Message:
    """The result that tells a model why one of the unfinished calls of `message` did not run."""
    end = early_end(message) or _BROKEN_OFF
    where = " at the token limit" if end is _CUT_OFF else ""
    content = f"This call did not run, because the answer that held it {end.cause}{where}."
    return Message(role="tool", content=content, tool_call_id=call.id, is_error=True)


def note_limit(message: Message, max_tokens: int | None) -> Message:
    """The message, with the user's `max_tokens` in its `provider_data` if that is what cut it."""
    if max_tokens is None or early_end(message) is not _CUT_OFF:
        return message
    # A full context window and a server's own limit give the same finish reason, but sooner.
    if message.usage and 0 < message.usage.output_tokens < max_tokens:
        return message
    noted = message.provider_data | {"max_tokens": max_tokens}
    return message.model_copy(update={"provider_data": noted})


def check_complete(message: Message, earlier: Sequence[str] = ()) -> None:
    """Raise `ModelError` if the answer ended early, unless the user's `max_tokens` asked for that.

    Call it wherever a message, or a chunk of one, becomes a value without a finish reason.
    `earlier` is the text of the chunks before this one.
    """
    if (end := early_end(message)) and not _is_cut_by_user(message):
        count = message.usage.output_tokens if message.usage else 0
        after = f" after {count} tokens" if count and end is not _REFUSED else ""
        said = "".join([*earlier, message.text]).strip() if is_declined(message) else ""
        quote = f'. It said: "{said[:500]}"' if said else ""
        raise ModelError(
            f"the model's answer {end.cause}{after} "
            f"(finish reason {message.finish_reason!r}): {end.fix}{quote}"
        )
