"""A run's result on standard output."""

from collections.abc import Callable, Iterator
from typing import Any, TextIO

from ..components import Message, ModelError, Reply
from ..components.internal import Speech, check_complete
from ..compose import concat
from .messages import printable, say
from .values import as_json


class ReaderLeft(Exception):
    """Standard output was closed, as by `| head`. A node's own broken pipe is a failure."""


def print_text(
    chunks: Iterator[object], out: TextIO, clear_terminal: Callable[[], None] | None
) -> list[object]:
    """Print text, messages and replies as they come, and return the chunks still to print.

    Raises `ModelError` for a message that was cut off or filtered.
    """
    values, last = list[object](), "\n"
    try:
        for text in _texts(chunks, values):
            if text:
                if clear_terminal and out.isatty():
                    clear_terminal()
                _write(out, last := text)
    except ModelError:
        list(chunks)  # Let the run finish: to resume it would only replay this message.
        raise
    finally:
        _write(out, "" if last.endswith("\n") else "\n")
    return values


def _texts(chunks: Iterator[object], values: list[object]) -> Iterator[str]:
    """The text of the chunks. What it does not show is added to `values`."""
    speech, messages, results = Speech(), list[Message](), list[str]()
    gap = ""
    for chunk in chunks:
        if isinstance(chunk, Reply):
            for text in speech.text_of(chunk):
                gap = "\n\n"
                yield text
            for message in chunk.messages:
                results = [*results, message.text] if message.role == "tool" else []
        elif isinstance(chunk, Message):
            check_complete(chunk)
            messages.append(chunk)
            yield chunk.text
        elif isinstance(chunk, str):
            yield chunk
        else:
            values.append(chunk)
    if results and not values:  # Tools with `return_direct` had the last word.
        yield gap + "\n\n".join(results)
    if any(message.tool_calls for message in messages):
        values += messages


def print_value(chunks: list[object], out: TextIO, *, is_file: bool) -> None:
    """Print the joined chunks as JSON, or as the result of a graph file."""
    try:
        value: Any = concat(chunks)
    except TypeError:
        value = chunks
    if not is_file:
        _write(out, as_json(value, indent=2) + "\n")
        return
    from ..spec.results import result_text

    text, notes = result_text(value)
    _write(out, text.removesuffix("\n") + "\n")
    for note in notes:
        say(note)


def _write(out: TextIO, text: str) -> None:
    try:
        out.write(printable(text) if out.isatty() else text)
        out.flush()
    except BrokenPipeError:
        raise ReaderLeft from None
