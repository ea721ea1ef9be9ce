"""Asking the application for the options of a run."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from .callbacks import Callback
from .errors import Refusal, log

Options = Callable[[Request, Any], Sequence[object] | Awaitable[Sequence[object]]]


class RunOptions:
    """The application's `options(request, user)`."""

    def __init__(self, options: Options) -> None:
        self._options = Callback(options)

    async def of(self, request: Request, user: str | None) -> list[object]:
        """Return the options of this request's run, or raise a `Refusal`."""
        try:
            return _listed(await self._options(request, user))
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
