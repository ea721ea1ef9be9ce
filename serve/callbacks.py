"""Calling the application's own functions, such as `auth`, while a request waits."""

from collections.abc import Callable
from inspect import isawaitable, iscoroutinefunction

import anyio

THREADS = 40


class Callback:
    """A function that is plain or async. A plain one may block, so it runs in a thread."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function, self._is_async = function, iscoroutinefunction(function)
        # A limiter of its own keeps slow plain functions elsewhere from holding up every request.
        self._threads = anyio.CapacityLimiter(THREADS)

    async def __call__(self, *arguments: object) -> object:
        if self._is_async:
            result = self._function(*arguments)
        else:
            result = await anyio.to_thread.run_sync(
                self._function, *arguments, limiter=self._threads
            )
        return await result if isawaitable(result) else result
