"""A run's progress on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..compose import Event, NodeFinished, NodeStarted
from .messages import printable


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
def showing_progress() -> Iterator[_Progress | None]:
    """The hook that shows it, or None where standard error is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    progress = _Progress()
    with progress.bar:
        yield progress
