"""A run from a shell: its output, and how it goes on after a pause or a failure."""

import errno
import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, TextIO

from ..components import Message
from ..compose import Interrupted, Resume, RunError, Runnable, Snapshot, concat
from ..compose.control import NO_ANSWER, JsonAnswer
from .messages import FAILED, INTERRUPTED, PAUSED, UsageError, explain, printable, say
from .progress import showing_progress
from .questions import ask, is_interactive, question, takes_bool
from .targets import Target
from .values import as_json

# The library's hints for these name Python calls.
_HINTS = {
    "THREAD_PAUSED": "this thread is paused; resume it, or choose another --thread-id",
    "ALREADY_FINISHED": "this thread has finished, so there is nothing to resume",
    "INTERRUPT_REQUIRES_CHECKPOINTER": "the run paused, but is not stored; run it with --store",
}


class _ReaderLeft(Exception):
    """Standard output was closed, as by `| head`. A node's own broken pipe is a failure."""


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
        if answers := ask(now.interrupts):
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
            except _ReaderLeft:
                raise BrokenPipeError(errno.EPIPE, "") from None  # on which typer exits quietly
            except Exception as error:
                code = error.code if isinstance(error, RunError) else ""
                problem = f"{code}: {_HINTS[code]}" if code in _HINTS else explain(error)
                say(f"error: {problem}")
                if code == "NOT_SERIALIZABLE":
                    say("to run without storing anything, add --no-store")
                    return FAILED
                if code != "BAD_ANSWER" or not is_interactive():
                    self.show_how_to_resume()
                    return FAILED
                waiting = self.app.sync.threads.get(self.thread_id or "").interrupts
            if not (answers := ask(waiting)):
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
                answer = "true" if takes_bool(asked.expect) else "JSON"
                say(f"resume with an answer ({asked.expect or 'any JSON'}):")
                say(f"  {command}{which} --answer {answer}")
        if not now.interrupts or not all(asked.takes_answer for asked in now.interrupts):
            say(f"resume with:\n  {command}")

    def _stream(self, given: object) -> None:
        out, values, last = sys.stdout, list[Any](), "\n"
        try:
            with showing_progress() as progress, redirect_stdout(sys.stderr):  # what nodes print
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
        raise _ReaderLeft from None
