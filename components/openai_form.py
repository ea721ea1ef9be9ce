"""Messages in the form of OpenAI's Chat Completions, in both directions.

`Message` is built on this module, so a message, a part or a call is here a dict of its fields.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

Fields = Mapping[str, Any]
Turn = dict[str, Any]

_ROLES = {"developer": "system"} | {role: role for role in ("system", "user", "assistant", "tool")}


def write_conversation(messages: Iterable[Fields]) -> Iterator[Turn]:
    for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            yield from write_results((each["tool_call_id"], each["content"]) for each in run)
        else:
            yield from map(_write_turn, run)


def _write_turn(message: Fields) -> Turn:
    turn: Turn = {"role": message["role"], "content": write_content(message["content"])}
    if name := message.get("name"):
        turn["name"] = re.sub(r"[\s<|\\/>]", "_", name)  # OpenAI refuses these characters.
    if calls := message["tool_calls"]:
        turn["content"] = turn["content"] or None
        turn["tool_calls"] = [write_call(c["id"], c["name"], c["arguments"]) for c in calls]
    return turn


def write_content(content: str | Sequence[Fields]) -> str | list[Turn]:
    return content if isinstance(content, str) else list(map(_write_part, content)) or ""


def _write_part(part: Fields) -> Turn:
    if "text" in part:
        return {"type": "text", "text": part["text"]}
    if "filename" in part:
        return {"type": "file", "file": {"filename": part["filename"], "file_data": part["url"]}}
    return {"type": "image_url", "image_url": {"url": part["url"]}}


def write_call(id: str | None, name: str, arguments: str) -> Turn:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def write_results(
    results: Iterable[tuple[str | None, str | Sequence[Fields]]],
    is_left_out: Callable[[Fields], bool] = lambda _: False,
) -> Iterator[Turn]:
    """The turns for a run of results, each given as its call's id and its content.

    A result holds only text, so its images and files follow the last result as a user turn.
    """
    attached: list[Fields] = []
    for call_id, content in results:
        text = ""
        for part in [{"text": content}] if isinstance(content, str) else content:
            name = f"file {part['filename']}" if "filename" in part else "image"
            if "text" in part:
                text += part["text"]
            elif is_left_out(part):
                text += f"\n[The {name} is left out, because this model cannot read it.]\n"
            else:
                label = f"{name} (attachment {len(attached) // 2 + 1})"
                text += f"\n[The {label} follows the tool results.]\n"
                attached += [{"text": f"The {label} from tool call {call_id}:"}, part]
        yield {"role": "tool", "content": text, "tool_call_id": call_id}
    if attached:
        yield {"role": "user", "content": write_content(attached)}


def read_turn(turn: Any) -> dict[str, Any]:
    """The fields of a message. Raises `ValueError` for whatever a message cannot hold."""
    if hasattr(turn, "to_dict"):  # an object of OpenAI's SDK
        turn = turn.to_dict()
    if not isinstance(turn, Mapping):
        raise ValueError(f'it is a {type(turn).__name__}, not a dict with "role" and "content"')
    if not isinstance(role := turn.get("role"), str) or role not in _ROLES:
        raise ValueError(f"its role is {role!r:.40}, which is none of {', '.join(_ROLES)}")
    for key in ("function_call", "audio"):
        if turn.get(key):
            raise ValueError(f"it has {key!r}, and only content and tool_calls are supported")
    for key in {"assistant": [], "tool": ["content", "tool_call_id"]}.get(role, ["content"]):
        _entry(turn, key)
    if not isinstance(calls := turn.get("tool_calls") or (), Iterable):
        raise ValueError(f"its tool_calls is a {type(calls).__name__}, not a list")
    content = turn.get("content")
    if isinstance(content, list | tuple):
        content = list(map(_read_part, content))
    fields = {
        "role": _ROLES[role],
        "content": content or turn.get("refusal") or content,
        "name": turn.get("name"),
        "tool_calls": list(map(_read_call, calls)),
        "tool_call_id": turn.get("tool_call_id"),
        "reasoning": turn.get("reasoning_content"),
        "finish_reason": "refusal" if turn.get("refusal") else None,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _read_part(part: object) -> dict[str, Any]:
    match kind := _entry(part, "type"):
        case "text" | "refusal":
            return {"text": _entry(part, kind)}
        case "image_url":
            image = _entry(part, kind)
            return {"url": image if isinstance(image, str) else _entry(image, "url")}
        case "file":
            url = _entry(file := _entry(part, kind), "file_data")
            return {"url": url, "filename": file.get("filename") or "document.pdf"}
        case _:
            raise ValueError(f"it has a part of type {kind!r:.40}, not text, image_url or file")


def _read_call(call: Any) -> dict[str, Any]:
    name = _entry(function := _entry(call, "function"), "name")
    return {"id": call.get("id"), "name": name, "arguments": function.get("arguments", "")}


def _entry(holder: object, key: str) -> Any:
    if not isinstance(holder, Mapping):
        raise ValueError(f"it has a {type(holder).__name__} in place of a dict with {key!r}")
    if holder.get(key) is None:
        raise ValueError(f"{key!r} is missing from its dict with the keys {list(holder)}")
    return holder[key]
