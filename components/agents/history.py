"""Keeping a conversation in a field of the state."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, cast

from ...compose.internal import read_only
from ..messages import Message, not_a_message
from ..replies import Reply
from ..transcript import askers, covered_by, covering, is_summary
from .endings import Outcome

_id_of = attrgetter("id")


@dataclass(frozen=True)
class Remove:
    """A change for `add_messages` that deletes the message with this `id`, or at this index.

    A message with tool calls and the results of those calls are deleted together.
    """

    which: str | int

    def __post_init__(self) -> None:
        which: object = self.which
        if isinstance(which, bool) or not isinstance(which, str | int):
            raise TypeError(
                f"Remove takes the id or the index of a message, not {which!r:.60}; "
                "use the index for a message that has no id"
            )


_CHANGE = (Message, Remove)


@read_only
def add_messages(
    old: Sequence[Message],
    new: Message | Remove | Sequence[Message | Remove] | Reply | Outcome[Any],
) -> list[Message]:
    """A reducer that appends messages. One with the `id` of an earlier one takes its place.

    A `Remove` deletes a message. An index in it is one of `old`, whatever else the change holds.
    """
    changes = _changes(new)
    if _only_appends(old, changes):
        return [*old, *cast("Sequence[Message]", changes)]
    messages = list(old)
    places = {message.id: at for at, message in enumerate(old) if message.id}
    removed: set[int] = set()
    summaries: list[Message] = []
    for change in changes:
        if isinstance(change, Remove):
            removed.add(_place_of(change.which, places, len(old)))
        elif change.id and change.id in places and places[change.id] not in removed:
            messages[places[change.id]] = change
        elif is_summary(change) and covered_by(change, len(messages)).stop < len(messages):
            summaries.append(change)
        else:
            if change.id:
                places[change.id] = len(messages)
            messages.append(change)
    for summary in summaries:
        covered = covered_by(summary, len(messages))
        messages.insert(covered.stop, covering(summary, len(covered)))
        removed = {at + (at >= covered.stop) for at in removed}
    return _without(messages, removed) if removed else messages


def _changes(new: object) -> Sequence[Message | Remove]:
    if isinstance(new, Reply | Outcome):
        return new.messages
    changes: Sequence[Any] = [new]
    if isinstance(new, Sequence) and not isinstance(new, str):
        changes = new
    for change in changes:
        if not isinstance(change, _CHANGE):
            raise not_a_message(new if isinstance(new, tuple) else change)
    return changes


def _only_appends(old: Sequence[Message], changes: Sequence[Message | Remove]) -> bool:
    """Whether the changes are messages with new ids or none, and no summary is among them."""
    ids: list[str] = []
    for change in changes:
        if not isinstance(change, Message) or (change.metadata and is_summary(change)):
            return False
        if own_id := change.id:
            ids.append(own_id)
    distinct = set(ids)
    return not ids or (len(distinct) == len(ids) and distinct.isdisjoint(map(_id_of, old)))


def _place_of(which: str | int, places: dict[str, int], length: int) -> int:
    if isinstance(which, str):
        if which not in places:
            raise ValueError(f"Remove({which!r}): no message of the conversation has that id")
        return places[which]
    if not -length <= which < length:
        raise ValueError(f"Remove({which}): the conversation has only {length} messages")
    return which % length


def _without(messages: list[Message], removed: set[int]) -> list[Message]:
    asker_of = {at: asker for at, (asker, _) in askers(messages).items()}
    gone = {asker_of.get(at, at) for at in removed}
    kept: list[Message] = []
    kept_before: list[int] = []
    for at, message in enumerate(messages):
        kept_before.append(len(kept))
        if asker_of.get(at, at) in gone:
            continue
        if is_summary(message):  # It must not come to cover other messages in place of its own.
            message = covering(message, len(kept) - kept_before[covered_by(message, at).start])
        kept.append(message)
    return kept
