"""Asking the application for the options of a run."""

from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable, iscoroutinefunction
from typing import Any

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request

from .errors import Refusal, log

Options = Callable[[Request, Any], Sequence[object] | Awaitable[Sequence[object]]]

_THREADS = 40


class RunOptions:
    """The application's `options(request, user)`. A plain function may block, so gets a thread."""

    def __init__(self, options: Options) -> None:
        self._options, self._is_async = options, iscoroutinefunction(options)
        self._threads = anyio.CapacityLimiter(_THREADS)  # Busy nodes must not hold up a request.

    async def of(self, request: Request, user: str | None) -> list[object]:
        """Return the options of this request's run, or raise a `Refusal`."""
        try:
            if self._is_async:
                given = self._options(request, user)
            else:
                given = await anyio.to_thread.run_sync(
                    self._options, request, user, limiter=self._threads
                )
            return _listed(await given if isawaitable(given) else given)
        except HTTPException as error:
            raise Refusal(error.status_code, "REFUSED", str(error.detail)) from None
        except Exception:
            log.exception("options(request, user) failed, so the run was refused")
            problem = "the server could not prepare the run; its log says why"
            raise Refusal(500, "SERVER_ERROR", problem) from None


def _listed(given: object) -> list[object]:
    # A forgotten `return` must not run the graph without a tenant's filter.
    if not isinstance(given, list | tuple):
        raise TypeError(f"options returned a {type(given).__name__}; return a list, such as []")
    return list(given)
