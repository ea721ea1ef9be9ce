"""A run from a shell: its output, and how it goes on after a pause or a failure."""

import errno
import json
import os
import shlex
import sys
from contextlib import ExitStack, redirect_stdout
from typing import Any

from ..compose import (
    CompileError,
    Interrupted,
    Resume,
    RunError,
    Runnable,
    Snapshot,
    runnable,
)
from ..compose.internal import NO_ANSWER, keep_recording
from .messages import FAILED, INTERRUPTED, PAUSED, UsageError, explain, say
from .output import ReaderLeft, print_text, print_value
from .progress import showing_progress
from .questions import ask, is_interactive, question, question_with_fields, takes_bool
from .storing import find_thread, in_memory
from .targets import Target

# The library's hints for these name Python calls.
_HINTS = {
    "THREAD_PAUSED": "this thread is paused; resume it, or choose another --thread-id",
    "ALREADY_FINISHED": "this thread has finished, so there is nothing to resume",
}


class Run:
    """One run of a target. Call one of the `keep_` methods first, which gives it its `app`."""

    app: Runnable[Any, Any]

    def __init__(self, target: Target, thread_id: str | None, max_steps: int | None) -> None:
        self.target, self.thread_id, self.max_steps = target, thread_id, max_steps
        self._is_in_memory = False
        self._why_unstored = ""
        self._stores = ExitStack()

    def keep_nothing(self, why: str = "it was run with --no-store; leave that out") -> None:
        self.app, self._why_unstored = runnable(self.target.graph), why

    def keep_on_disk(self) -> Runnable[Any, Any]:
        self.app = self._stores.enter_context(self.target.stored())
        self.thread_id = self.thread_id or _new_id()
        return self.app

    def keep_in_memory(self) -> None:
        """Record the run, and write it to disk only if it stops before its end."""
        try:
            self.app = in_memory(self.target.graph)
        except CompileError as unstorable:
            try:
                self.keep_nothing(str(unstorable))
            except CompileError:  # it always pauses, so the first error is the one to mend
                raise unstorable from None
        else:
            self._is_in_memory, self.thread_id = True, _new_id()

    def close(self) -> None:
        self._stores.close()

    def _save(self) -> None:
        """Move a run that has stopped from memory to disk, or else note why that cannot be."""
        if not self._is_in_memory:
            return
        self._is_in_memory = False
        try:
            keep_recording(self.app, self.keep_on_disk)
        except (RunError, OSError) as error:
            self.thread_id, self._why_unstored = None, explain(error)

    def status(self) -> str | None:
        now = find_thread(self.app, self.thread_id)
        return now.status if now else None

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
            answers = {which or questions[0]: json.dumps(value)}
            return self.finish(Resume.from_json(answers=answers, update=update))
        if now.status != "paused" or len(questions) < max(len(now.interrupts), 1):
            return self.finish(Resume(update=update))
        if answers := ask(now.interrupts):
            return self.finish(Resume.from_json(answers=answers, update=update))
        self.show_how_to_resume()
        return PAUSED

    def finish(self, given: object) -> int:
        """Run as far as possible, asking on a terminal, and give the exit status."""
        while True:
            try:
                self._stream(given)
                return 0
            except Interrupted as paused:
                if self.status() != "paused":
                    say(f"error: {_inner_pause(paused)}")
                    self.show_how_to_resume()
                    return FAILED
                self._save()
                if not self.thread_id:
                    say(f"error: the run paused, but cannot be stored: {self._why_unstored}")
                    return FAILED
                waiting = paused.interrupts
            except KeyboardInterrupt:
                say("\nstopped")
                self.show_how_to_resume()
                return INTERRUPTED
            except ReaderLeft:
                raise BrokenPipeError(errno.EPIPE, "") from None  # on which typer exits quietly
            except Exception as error:
                code = error.code if isinstance(error, RunError) else ""
                if code == "INTERRUPT_REQUIRES_CHECKPOINTER" and not self.thread_id:
                    say(f"error: {explain(error)}")
                    say(f"the command keeps no record of this run: {self._why_unstored}")
                    return FAILED
                problem = f"{code}: {_HINTS[code]}" if code in _HINTS else explain(error)
                say(f"error: {problem}")
                if code != "BAD_ANSWER" or not is_interactive() or self.status() != "paused":
                    self.show_how_to_resume()
                    return FAILED
                waiting = self.app.sync.threads.get(self.thread_id or "").interrupts
            if not (answers := ask(waiting)):
                self.show_how_to_resume()
                return PAUSED
            given = Resume.from_json(answers=answers)

    def show_how_to_resume(self) -> None:
        if self.status() in (None, "finished", "running"):
            return
        self._save()
        if not self.thread_id:
            return
        now = self.app.sync.threads.get(self.thread_id)
        words = ["edgewise", "resume", self.target.text, *self.target.options()]
        words += ["--max-steps", str(self.max_steps)] if self.max_steps else []
        command = shlex.join([*words, "--thread-id", self.thread_id])
        say(f"thread {self.thread_id} {'is paused' if now.status == 'paused' else 'can go on'}")
        several = sum(asked.takes_answer for asked in now.interrupts) > 1
        for asked in now.interrupts:
            say(question_with_fields(asked))
            if asked.takes_answer:
                which = f" --question {asked.id}" if several else ""
                answer = "true" if takes_bool(asked.expect) else "JSON"
                say(f"resume with an answer ({asked.expect or 'any JSON'}):")
                say(f"  {command}{which} --answer {answer}")
        if not now.interrupts or not all(asked.takes_answer for asked in now.interrupts):
            say(f"resume with:\n  {command}")

    def _stream(self, given: object) -> None:
        out = sys.stdout
        with showing_progress() as progress, redirect_stdout(sys.stderr):  # what nodes print
            call: dict[str, Any] = {"thread_id": self.thread_id, "max_steps": self.max_steps}
            with self.app.sync.stream(
                given, hooks=[progress] if progress else [], **call
            ) as chunks:
                values = print_text(chunks, out, progress.stop if progress else None)
        if values:
            print_value(values, out, is_file=self.target.is_file)


def _new_id() -> str:
    return os.urandom(4).hex()


def _inner_pause(paused: Interrupted) -> str:
    problem = f"a call inside a node paused on a thread of its own, {paused.thread_id!r}"
    hint = "leave out that call's thread_id=, or catch Interrupted in the node"
    return "\n  ".join(
        [f"{problem}, which the command cannot answer; {hint}", *map(question, paused.interrupts)]
    )
