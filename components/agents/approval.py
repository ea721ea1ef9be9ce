"""Asking a person about a tool call, so that what they are shown is what runs."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel, SecretStr

from ...compose import Context, EdgewiseError, Runnable
from ...compose.internal import questions_of
from ..messages import Message, ToolCall
from ..tools import Tool, ToolError, field_names
from ..transcript import prefixed

_AGREEMENT = re.compile(
    r"\W*(y|yes(\W+please)?|yeah|yep|true|ok|okay|sure|go ahead|approved?|accept|allow|confirm)\W*",
    re.IGNORECASE,
)
_EDIT = "edit"  # in the `provider_data` of a result
_MASK = json.dumps(str(SecretStr("any")))
_ABSENT: Any = object()


class Approved(NamedTuple):
    """A call that may run. `edit` is what the approver put in its place."""

    call: ToolCall
    shown: ToolCall
    edit: ToolCall | None


class Approvals:
    """Decides which calls wait for a person, and takes the answers."""

    def __init__(self, tools: dict[str, Tool]) -> None:
        self._tools = tools
        # A child run, so that its defaults and its decision are recorded, and hold after a pause.
        self._checked = Runnable[ToolCall, tuple[str, bool]](self._check, name="check arguments")

    async def _check(self, call: ToolCall, ctx: Context) -> tuple[str, bool]:
        tool = self._tools[call.name]
        values = _validated(tool, call.arguments)
        return _text(_dumped(tool, values)), await tool._needs_approval(values, ctx)

    async def ask(self, call: ToolCall, ctx: Context) -> Approved:
        """Pause if the call needs it. Raises a `ToolError` if it is declined, or cannot run."""
        tool = self._tools[call.name]
        tool._parse(call.arguments)
        if call in questions_of(ctx):  # A pause that version 0.1 stored shows it as written.
            shown, must_ask = call, True
        else:
            arguments, must_ask = await self._checked.invoke(call)
            shown = call.model_copy(update={"arguments": arguments})
        if not must_ask:
            return Approved(call, shown, None)
        as_shown(tool, Approved(call, shown, None))  # Nobody is asked about what cannot be run.
        check = partial(_check_answer, call, shown)
        answer = ctx.interrupt(shown, expect=bool | str | ToolCall, check=check)
        if isinstance(answer, ToolCall):
            is_same = (answer.name, answer.arguments) == (shown.name, shown.arguments)
            return Approved(call, shown, None if is_same else answer)
        if answer is True:
            return Approved(call, shown, None)
        raise ToolError(
            f"This call was declined: {answer}" if answer else "This call was declined."
        )


def as_shown(tool: Tool, approved: Approved) -> tuple[Any, str]:
    """The approved arguments, validated and as JSON.

    What the model wrote is validated again, not what was shown: that may hide a secret, or have
    been through a validator already. Only what comes out differently, such as a default that is
    the time, is taken from what was shown.
    """
    call, shown, edit = approved
    seen: dict[str, Any] = {} if shown == call else json.loads(shown.arguments)
    text, wanted = call.arguments, seen
    if edit and edit.name != call.name:
        text, wanted = edit.arguments, {}
    elif edit:
        merged, wanted = _edited(_loaded(text), seen, _loaded(edit.arguments))
        text = _text(merged) if wanted else edit.arguments
    while True:
        values = _validated(tool, text)
        made = _dumped(tool, values)
        differing = [key for key in wanted if not _is_same(made.get(key, _ABSENT), wanted[key])]
        given = _loaded(text) if differing else {}
        fixed = _fixed(given, made, wanted) if differing else given
        if _is_same(fixed, given):
            break
        text = _text(fixed)
    for key in differing:
        is_edited = wanted[key] is not seen[key]
        # A set has no fixed order.
        if not is_edited and _unordered(made.get(key)) != _unordered(wanted[key]):
            raise EdgewiseError(
                f"the argument {key!r} of the tool {tool.name!r} comes out differently each time "
                "that it is validated, so it cannot be approved; make that value inside the tool"
            )
    return values, _text(made)


def with_edit(result: Message, name: str, arguments: str) -> Message:
    """The result, with a note of what the approver ran, which `with_edits_told` shows."""
    note = f"The approver replaced this call with {name}({arguments}). The result of that follows."
    return result.model_copy(update={"provider_data": {_EDIT: note}})


def with_edits_told(messages: Iterable[Message]) -> list[Message]:
    """The messages, with each note of an edit moved to the start of the content."""
    return [_told(each) if _EDIT in each.provider_data else each for each in messages]


def _told(result: Message) -> Message:
    rest = dict(result.provider_data)
    told = prefixed(f"{rest.pop(_EDIT)}\n\n", result.content)
    return result.model_copy(update={"content": told, "provider_data": rest})


def _edited(
    given: dict[str, Any], shown: dict[str, Any], edit: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`edit` with what the model wrote for the parts that it left as shown, and those parts.

    A changed list is taken whole, as the edit or a validator may have moved its items.
    """
    merged: dict[str, Any] = {}
    kept: dict[str, Any] = {}
    for key, new in edit.items():
        written, seen = given.get(key, _ABSENT), shown.get(key, _ABSENT)
        if _is_same(new, seen):
            kept[key] = seen
            if key in given:
                merged[key] = written
        elif type(written) is type(seen) is type(new) is dict and written.keys() <= seen.keys():
            merged[key], kept[key] = _edited(written, seen, new)
        else:
            merged[key] = new
    return merged, kept


def _fixed(given: Any, made: Any, wanted: Any) -> Any:
    """`given`, with the parts of `wanted` in which `made`, its validated form, differs."""
    if _is_same(made, wanted):
        return given
    if type(given) is type(wanted) is dict:  # `wanted` lacks the keys that an edit has changed.
        made = made if type(made) is dict else {}
        parts = {k: _fixed(given.get(k, _ABSENT), made.get(k, _ABSENT), wanted[k]) for k in wanted}
        return given | {key: part for key, part in parts.items() if part is not _ABSENT}
    if type(given) is type(made) is type(wanted) is list and len(given) == len(made) == len(wanted):
        return list(map(_fixed, given, made, wanted))
    return wanted


def _validated(tool: Tool, arguments: str) -> Any:
    values = tool._parse(arguments, by_name=True)  # `_dumped` may show a field by its own name.
    for name, value in values if isinstance(values, BaseModel) else ():
        if isinstance(value, Iterator):  # Showing an `Iterable` would use it up.
            vars(values)[name] = list(value)
    return values


def _dumped(tool: Tool, values: Any) -> dict[str, Any]:
    """The arguments as JSON values, under the names by which an edit can set them."""
    dump = partial(
        tool._validator.dump_python,
        values,
        mode="json",
        round_trip=True,
        warnings=False,
        fallback=lambda value: f"<{type(value).__name__}>",
    )
    # pydantic cannot dump by the aliases that it reads, and an edit under any other would be
    # ignored. Only two dumps tell which key is the alias of which field.
    names, *nested = field_names(tool._validator)
    known = {pair for fields in nested for pair in fields.items()}
    written = zip(dump(by_alias=False).items(), dump(by_alias=True).items(), strict=True)
    return {
        names.get(field, alias): _readable(own, aliased, known)
        for (field, own), (alias, aliased) in written
    }


def _readable(own: Any, aliased: Any, known: set[tuple[str, str]]) -> Any:
    """`aliased`, with the names of `own` in place of the aliases that validation does not know."""
    if type(own) is type(aliased) is dict and len(own) == len(aliased):
        return {
            alias if (key, alias) in known else key: _readable(own[key], aliased[alias], known)
            for key, alias in zip(own, aliased, strict=True)
        }
    if type(own) is type(aliased) is list and len(own) == len(aliased):
        return [_readable(*pair, known) for pair in zip(own, aliased, strict=True)]
    return aliased


def _loaded(arguments: str) -> dict[str, Any]:
    try:
        value = json.loads(arguments)
    except ValueError:  # Validating it says what is wrong.
        return {}
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_same(one: object, other: object) -> bool:
    # Compared as text, in which NaN equals itself and 1 is not True.
    return _ABSENT not in (one, other) and _text(one) == _text(other)


def _unordered(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}: {_unordered(part)}" for key, part in value.items()]
    return _text(sorted(map(_unordered, value)) if isinstance(value, list) else value)


def _check_answer(call: ToolCall, shown: ToolCall, answer: object) -> None:
    """Refuse an answer that would do something other than what its author meant."""
    if isinstance(answer, ToolCall) and _MASK in shown.arguments and _MASK not in call.arguments:
        given = _loaded(answer.arguments)
        if answer.name == call.name:
            given, _ = _edited(_loaded(call.arguments), _loaded(shown.arguments), given)
        if _MASK in _text(given):
            raise ValueError(
                f"this edit would give the tool {_MASK} in place of a secret, as the secret is in "
                "a part that was changed or moved. Write the secret out, or decline the call"
            )
    if isinstance(answer, str) and _AGREEMENT.fullmatch(answer):
        raise ValueError(
            f"the text {answer!r} would decline this tool call, with that as the reason. "
            "True approves it (true in JSON), and False declines it"
        )
