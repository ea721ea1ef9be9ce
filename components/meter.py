"""Counting a run's model calls and tokens, and stopping it at a budget."""

import threading
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from ..compose import RunError
from ..compose.internal import Intercepted, Interceptor, PerProcess, Proceed, check_count
from .agents.trimming import estimate
from .messages import Message, Usage, join_usage, sum_usage
from .model_calls import chat_model_name

# One lock serves all meters, so that a call is admitted by all of its meters or by none.
_LOCK = PerProcess(threading.Lock)


class Meter(Interceptor):
    """An option that counts the chat model calls of a run, at any depth, and may limit them.

    Once `max_calls` or `max_tokens` is reached, the next call is not made, and the run fails with
    `BUDGET_EXCEEDED`. It counts the calls made while it is among the options, in any number of
    runs and threads. So on a resume a new meter starts from zero, and the same one counts on.
    """

    _rank = 1  # inside a `RateLimit`, as the budget may run out while a call waits

    def __init__(self, max_tokens: int | None = None, max_calls: int | None = None) -> None:
        self.max_tokens, self.max_calls = max_tokens, max_calls
        self._calls = self._estimated = 0
        self._by_model: dict[str, Usage] = {}

    @property
    def max_tokens(self) -> int | None:
        """The limit on `usage.total_tokens` and `estimated_tokens` together. It may be changed."""
        return self._max_tokens

    @max_tokens.setter
    def max_tokens(self, limit: int | None) -> None:
        self._max_tokens = None if limit is None else check_count("max_tokens", limit, 0)

    @property
    def max_calls(self) -> int | None:
        """The limit on `calls`. It may be changed."""
        return self._max_calls

    @max_calls.setter
    def max_calls(self, limit: int | None) -> None:
        self._max_calls = None if limit is None else check_count("max_calls", limit, 0)

    @property
    def calls(self) -> int:
        """The calls that have begun, including those that failed or were cancelled."""
        return self._calls

    @property
    def usage(self) -> Usage:
        """The sum of the tokens that the models have reported."""
        return sum_usage(*self._by_model.values())

    @property
    def by_model(self) -> dict[str, Usage]:
        """`usage`, by the name of the model."""
        return dict(self._by_model)

    @property
    def estimated_tokens(self) -> int:
        """An estimate of the tokens that went unreported, as in a stream that was left."""
        return self._estimated

    def __repr__(self) -> str:
        limits = f"max_tokens={self.max_tokens}, max_calls={self.max_calls}"
        return f"<Meter({limits}): {self.calls} calls, {self.usage.total_tokens} tokens>"

    def _check(self, model: str) -> None:
        tokens = self.usage.total_tokens + self._estimated
        if self.max_calls is not None and self._calls >= self.max_calls:
            used = f"{self._calls} of max_calls={self.max_calls}"
        elif self.max_tokens is not None and tokens >= self.max_tokens:
            used = f"{tokens} of max_tokens={self.max_tokens}"
            used += f" ({self._estimated} by estimate)" if self._estimated else ""
        else:
            return
        problem = f"the Meter has counted {used}, so the model {model!r} was not called"
        raise RunError("BUDGET_EXCEEDED", f"{problem}; run or resume with a larger budget")

    @staticmethod
    async def _intercept(call: Intercepted, proceed: Proceed) -> Any:
        if (model := chat_model_name(call.component)) is None:
            return await proceed()
        asked = await call.input()
        counted = _Counted(list(dict.fromkeys(call.ctx.options(Meter))), model)
        counted.begin()
        call.watch(counted.see)
        token, failed = _ENCLOSING.set(counted), False
        try:
            counted.see(answer := await proceed())
            counted.is_complete = True
            return answer
        except Exception:
            failed = True
            raise
        finally:
            counted.end(asked, failed)
            _ENCLOSING.reset(token)


class _Counted:
    """One call, on all the meters that are aimed at it."""

    def __init__(self, meters: list[Meter], model: str) -> None:
        self._meters, self._model = meters, model
        self._pieces: list[Message] = []
        self._has_ended = self.is_complete = False

    def begin(self) -> None:
        outer = _ENCLOSING.get()
        with _LOCK.get():
            if outer and not outer._has_ended:  # A model that calls others counts as their calls.
                for meter in outer._meters:
                    meter._calls -= 1
                outer._has_ended = True
            for meter in self._meters:
                meter._check(self._model)
            for meter in self._meters:
                meter._calls += 1

    def see(self, piece: object) -> None:
        if isinstance(piece, Message) and not self._has_ended:
            self._pieces.append(piece)

    def end(self, asked: Any, failed: bool) -> None:
        reported = join_usage([piece.usage for piece in self._pieces if piece.usage])
        usage, unreported = reported or Usage(), 0
        # A request that failed before any answer costs nothing. One that was cut short does.
        is_finished = self.is_complete or any(piece.finish_reason for piece in self._pieces)
        if not (reported and is_finished) and (self._pieces or not failed):
            unreported = max(0, _tokens_in(asked, self._pieces) - usage.total_tokens)
        with _LOCK.get():
            for meter in () if self._has_ended else self._meters:
                total = sum_usage(usage, meter._by_model.get(self._model, Usage()))
                # A new dict, because readers take no lock.
                meter._by_model = meter._by_model | {self._model: total}
                meter._estimated += unreported
            self._has_ended = True


_ENCLOSING: ContextVar[_Counted | None] = ContextVar("edgewise.counted", default=None)


def _tokens_in(asked: Any, pieces: list[Message]) -> int:
    written = [p.text + p.reasoning + "".join(c.arguments for c in p.tool_calls) for p in pieces]
    # A model of the user's own may take anything, and counting must not fail its call.
    given = [Message.user(asked)] if isinstance(asked, str) else asked
    messages = [
        *(given if isinstance(given, Sequence) else ()),
        Message.assistant("".join(written)),
    ]
    return sum(estimate(message) for message in messages if isinstance(message, Message))
