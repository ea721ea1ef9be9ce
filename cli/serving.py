"""`edgewise serve`: serve graphs over HTTP until told to stop."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from typing import Any

from ..compose import CompileError, Runnable, runnable
from ..compose.errors import needs_extra
from .listening import Address, Token, url_of
from .messages import say
from .targets import Target, opened_by_name

with needs_extra("serve", "edgewise serve"):
    from fastapi import Request

    from ..serve import create_app
    from ..serve.server import serve_until_stopped


def serve(
    targets: list[Target],
    address: Address,
    *,
    token: Token | None,
    allowed_hosts: list[str] | None,
    grace: float,
    store: bool,
) -> None:
    async def auth(request: Request) -> str | None:
        assert token
        return token.user_for(request.headers.get("authorization", ""))

    with opened_by_name(targets, partial(_opened, store=store)) as graphs:
        api = create_app(graphs, auth=auth if token else None, allowed_hosts=allowed_hosts)
        with address.listen() as listener, redirect_stdout(sys.stderr):  # what nodes print
            say(f"serving {', '.join(graphs)} at {url_of(listener)}")
            if not (token or allowed_hosts or address.is_loopback):
                say("only requests for localhost are answered; name others with --allowed-host")
            serve_until_stopped(api, listener, grace)


@contextmanager
def _opened(target: Target, store: bool) -> Iterator[Runnable[Any, Any]]:
    """The graph with its store. As for `run`, one that cannot be stored goes without."""
    if not store:
        yield runnable(target.graph)
        return
    with ExitStack() as stack:
        try:
            app = stack.enter_context(target.stored())
        except CompileError as unstorable:
            try:
                app = runnable(target.graph)
            except CompileError:  # it always pauses, so the first error is the one to mend
                raise unstorable from None
            say(f"{target.text} is served without threads: {unstorable}")
        yield app
