"""What reaches END, on its way to the graph's own reader."""

from functools import partial
from typing import Any

import anyio

from ..plan.model import Plan
from ..plan.scheduler import Job
from .group import Halted
from .inputs import give, origin_of
from .pipe import Pipe, hand_out, join


class Ending:
    __slots__ = ("broken", "count", "out", "plan", "turns", "values")

    def __init__(self, plan: Plan, out: Pipe | None) -> None:
        self.plan = plan
        self.out = out
        self.count = 0
        self.values: list[Any] = []
        self.turns: dict[int, anyio.Event] = {}  # by visit, set once that delivery has gone out
        self.broken = False

    async def receive(self, job: Job) -> None:
        self.count += 1
        if not self.plan.concat_output:
            await self._hand_out(job)
            return
        # Deliveries go out in the order of their steps, whichever task runs first.
        try:
            if job.visit > 1:
                await self.turns.setdefault(job.visit - 1, anyio.Event()).wait()
                del self.turns[job.visit - 1]
            if self.broken:
                raise Halted
            for arrival in job.arrivals:
                await self._hand_out(Job(job.node, [arrival], job.outputs, job.visit))
        except BaseException:
            self.broken = True
            raise
        finally:
            self.turns.setdefault(job.visit, anyio.Event()).set()

    async def _hand_out(self, job: Job) -> None:
        feed, outputs = await origin_of(job)
        value = await give(feed, outputs, bool(self.out), partial(hand_out, self.out), self.out)
        self.values += [] if self.out else [value]

    def result(self) -> Any:
        if len(self.values) < 2:
            return self.values[0] if self.values else None
        return join(self.values, f"graph {self.plan.name!r}", self.plan.output)
