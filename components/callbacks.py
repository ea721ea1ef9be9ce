"""Checking and calling the functions that users give as settings, such as `system=` and `when=`."""

import inspect
from collections.abc import Callable
from typing import Any

from anyio import to_thread

from ..compose import Context
from ..compose.internal import enclosing, lenient_signature


def takes(fn: Any, count: int) -> bool:
    """Whether `fn` can be called with that many positional arguments."""
    try:
        lenient_signature(fn).bind(*[None] * count)
    except TypeError:
        return False
    return True


async def evaluate(
    fn: Callable[..., object], ask: Callable[[Context], object], ctx: Context, who: str
) -> object:
    """What `ask`, which calls `fn`, gives for the enclosing state. A plain `fn` gets a thread."""
    own = enclosing(ctx, who)
    if inspect.iscoroutinefunction(fn):
        result = ask(own)
    else:  # The result comes in a list, as trio refuses a thread that returns a coroutine.
        [result] = await to_thread.run_sync(lambda: [ask(own)])
    if inspect.isawaitable(result):  # A lambda may give a coroutine.
        result = await result
    own.check_unchanged()
    return result
