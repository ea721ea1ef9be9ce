"""A run from a shell: its input, its progress, its output and its questions."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any, TextIO

from pydantic import PydanticUserError, TypeAdapter, ValidationError, with_config
from pydantic_core import to_json

from ..components import Message, ToolCall
from ..compose import (
    Event,
    Interrupt,
    Interrupted,
    NodeFinished,
    NodeStarted,
    Resume,
    RunError,
    Runnable,
    Snapshot,
    concat,
)
from ..compose.control import NO_ANSWER, JsonAnswer
from .messages import FAILED, INTERRUPTED, PAUSED, UsageError, explain, printable, say
from .targets import Target

_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}

# The library's hints for these name Python calls.
_HINTS = {
    "THREAD_PAUSED": "this thread is paused; resume it, or choose another --thread-id",
    "ALREADY_FINISHED": "this thread has finished, so there is nothing to resume",
    "INTERRUPT_REQUIRES_CHECKPOINTER": "the run paused, but is not stored; run it with --store",
}


def parse_input(target: Target, app: Runnable[Any, Any], text: str) -> object:
    """Text as it is, or JSON validated into the graph's input type."""
    if target.is_file:
        return {"task": text}
    try:
        adapter = TypeAdapter[Any](_input_type(app))
    except PydanticUserError as error:
        raise UsageError(f"{app!r} takes a value that JSON cannot give") from error
    try:
        return text if app.input_type is str else adapter.validate_json(text)
    except ValidationError as error:
        faults = error.errors()
    if faults[0]["type"] == "json_invalid" or not faults[0]["loc"]:
        try:  # a path, a date, or a union with text in it
            return adapter.validate_python(text)
        except ValidationError:
            pass
    lines = (f"{'.'.join(map(str, ['INPUT', *each['loc']]))}: {each['msg']}" for each in faults[:8])
    raise UsageError("\n  ".join([f"INPUT must be JSON for {app._node.intake.type}", *lines]))


def _input_type(app: Runnable[Any, Any]) -> Any:
    """A misspelt field of a state must not vanish."""
    schema, wanted = app._node.intake.schema, app.input_type
    return with_config({"extra": "forbid"})(wanted) if schema and schema.is_dict else wanted


def as_json(value: object, indent: int | None = None) -> str:
    return to_json(value, indent=indent, fallback=repr, bytes_mode="base64").decode()


def question(asked: Interrupt) -> str:
    if isinstance(call := asked.payload, ToolCall) and asked.path and asked.takes_answer:
        return f"{asked.path[0]} asks to call {call.name} with {call.arguments}"
    place = "/".join(asked.path) or "the graph"
    payload = asked.payload if isinstance(asked.payload, str) else as_json(asked.payload)
    verb = "asks" if asked.takes_answer else "is paused"
    return f"{place} {verb}" + ("" if asked.payload is None else f": {payload}")


@dataclass
class Run:
    """One run of `app`. It has a `thread_id` if it is stored."""

    target: Target
    app: Runnable[Any, Any]
    thread_id: str | None
    max_steps: int | None = None

    def resume(
        self, now: Snapshot, which: str | None, value: object, update: dict[str, Any]
    ) -> int:
        """Answer the question `which`, or the only one. Without a value, ask for what is needed."""
        questions = [asked.id for asked in now.interrupts if asked.takes_answer]
        if value is not NO_ANSWER and now.status != "finished":
            if not questions:
                raise UsageError("no question is open, so leave out --answer")
            if not which and len(questions) > 1:
                raise UsageError(
                    f"several questions are open: add --question {' or '.join(questions)}"
                )
            answers: dict[str, Any] = {which or questions[0]: JsonAnswer(value)}
            return self.finish(Resume(answers=answers, update=update))
        if now.status != "paused" or len(questions) < max(len(now.interrupts), 1):
            return self.finish(Resume(update=update))
        if answers := _ask(now.interrupts):
            return self.finish(Resume(answers=answers, update=update))
        self.show_how_to_resume()
        return PAUSED

    def finish(self, given: object) -> int:
        """Run as far as possible, asking on a terminal, and give the exit status."""
        while True:
            try:
                self._stream(given)
                return 0
            except Interrupted as paused:
                waiting = paused.interrupts
            except KeyboardInterrupt:
                say("\nstopped")
                self.show_how_to_resume()
                return INTERRUPTED
            except Exception as error:
                code = error.code if isinstance(error, RunError) else ""
                say(
                    f"error: {code}: {_HINTS[code]}"
                    if code in _HINTS
                    else f"error: {explain(error)}"
                )
                if code == "NOT_SERIALIZABLE":
                    say("to run without storing anything, add --no-store")
                    return FAILED
                if code != "BAD_ANSWER" or not _is_interactive():
                    self.show_how_to_resume()
                    return FAILED
                waiting = self.app.sync.threads.get(self.thread_id or "").interrupts
            if not (answers := _ask(waiting)):
                self.show_how_to_resume()
                return PAUSED
            given = Resume(answers=answers)

    def show_how_to_resume(self) -> None:
        if not self.thread_id or self.thread_id not in self.app.sync.threads.list():
            return
        now = self.app.sync.threads.get(self.thread_id)
        words = ["edgewise", "resume", self.target.text, *self.target.options()]
        words += ["--max-steps", str(self.max_steps)] if self.max_steps else []
        command = shlex.join([*words, "--thread-id", self.thread_id])
        if now.status in ("finished", "running"):
            return
        say(f"thread {self.thread_id} {'is paused' if now.status == 'paused' else 'can go on'}")
        several = sum(asked.takes_answer for asked in now.interrupts) > 1
        for asked in now.interrupts:
            say(question(asked))
            if asked.takes_answer:
                which = f" --question {asked.id}" if several else ""
                answer = "true" if _takes_bool(asked.expect) else "JSON"
                say(f"resume with an answer ({asked.expect or 'any JSON'}):")
                say(f"  {command}{which} --answer {answer}")
        if not now.interrupts or not all(asked.takes_answer for asked in now.interrupts):
            say(f"resume with:\n  {command}")

    def _stream(self, given: object) -> None:
        out, values, last = sys.stdout, list[Any](), "\n"
        try:
            with _progress() as progress, redirect_stdout(sys.stderr):  # what nodes print
                call: dict[str, Any] = {"thread_id": self.thread_id, "max_steps": self.max_steps}
                hooks = [progress] if progress else []
                with self.app.sync.stream(given, hooks=hooks, **call) as chunks:
                    for chunk in chunks:
                        if not isinstance(chunk, str | Message):
                            values.append(chunk)
                        elif text := chunk if isinstance(chunk, str) else chunk.text:
                            if progress and out.isatty():
                                progress.stop()
                            _write(out, last := text)
        finally:
            _write(out, "" if last.endswith("\n") else "\n")
        if values:
            self._show(values, out)

    def _show(self, chunks: list[Any], out: TextIO) -> None:
        try:
            value = concat(chunks)
        except TypeError:
            value = chunks
        if not self.target.is_file:
            _write(out, as_json(value, indent=2) + "\n")
            return
        from ..spec.summary import result_text

        text, notes = result_text(value)
        _write(out, text.removesuffix("\n") + "\n")
        for note in notes:
            say(note)


def _write(out: TextIO, text: str) -> None:
    out.write(printable(text) if out.isatty() else text)
    out.flush()


class _Progress:
    """A hook: a line for each node of the root graph that finishes, and a spinner for the rest."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        columns = (
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
        )
        self.bar = Progress(*columns, console=Console(stderr=True), transient=True)
        self.tasks: dict[int, Any] = {}

    def __call__(self, event: Event) -> None:
        if len(event.path) != 1 or not self.bar.live.is_started:
            return
        name = printable(event.path[0])
        if isinstance(event, NodeStarted):
            self.tasks[event.turn] = self.bar.add_task(name, total=None)
        elif isinstance(event, NodeFinished) and event.turn in self.tasks:
            self.bar.remove_task(self.tasks.pop(event.turn))
            self.bar.console.out(
                f"done {name} ({event.seconds:.1f} s)", style="dim", highlight=False
            )

    def stop(self) -> None:
        if self.bar.live.is_started:
            self.bar.stop()


@contextmanager
def _progress() -> Iterator[_Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    progress = _Progress()
    with progress.bar:
        yield progress


def _is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _ask(waiting: list[Interrupt]) -> dict[str, Any]:
    """The answers typed on a terminal. With none, the run stays paused."""
    answers: dict[str, Any] = {}
    try:
        for asked in waiting if _is_interactive() else ():
            say(question(asked))
            if asked.takes_answer:
                answers[asked.id] = JsonAnswer(_answer(asked.expect))
            elif _confirm("Go on?"):
                answers[asked.id] = None
    except (EOFError, KeyboardInterrupt):
        say("")
        return {}
    return answers


def _takes_bool(expect: str | None) -> bool:
    return "bool" in (expect or "").split(" | ")


def _answer(expect: str | None) -> object:
    if expect == "bool":
        return _confirm("Answer")
    kinds = f"y/n, or {expect}" if _takes_bool(expect) else expect or "text or JSON"
    text = _line(f"Answer ({kinds}): ")
    if _takes_bool(expect) and text.strip().lower() in _YES_OR_NO:
        return _YES_OR_NO[text.strip().lower()]
    try:
        return text if expect == "str" else json.loads(text)
    except ValueError:
        return text


def _confirm(prompt: str) -> bool:
    while (word := _line(f"{prompt} [y/n]: ").strip().lower()) not in _YES_OR_NO:
        say("type y or n; Ctrl-C leaves the run paused")
    return _YES_OR_NO[word]


def _line(prompt: str) -> str:
    say(prompt, end="")
    return input()
