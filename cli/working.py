"""`edgewise worker`: serve graphs until told to stop."""

import asyncio
import os
import signal
from collections.abc import Mapping
from typing import Any

from ..compose import Runnable
from ..fleet import worker
from ..fleet.calling import unavailable
from .messages import UsageError, say
from .targets import Target, opened_by_name


def work(targets: list[Target], address: str | None, queue: str, limit: int) -> None:
    dsn = os.environ.get("EDGEWISE_POSTGRES")
    for target in targets:
        if not (dsn or target.has_own_store):
            problem = f"{target.text} has no checkpointer that its callers can share"
            raise UsageError(f"{problem}; set EDGEWISE_POSTGRES to a PostgreSQL DSN")
    with opened_by_name(targets, lambda target: target.stored(dsn)) as graphs:
        asyncio.run(_serve(graphs, address, queue, limit))


async def _serve(
    graphs: Mapping[str, Runnable[Any, Any]], address: str | None, queue: str, limit: int
) -> None:
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig

    settings = ClientConfig.load_client_connect_config()
    settings["target_host"] = address = address or settings.get("target_host", "localhost:7233")
    try:
        client = await Client.connect(**settings)
    except (RuntimeError, ValueError) as error:
        raise unavailable(address, error) from None
    stop = asyncio.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with worker(client, graphs, queue=queue, limit=limit):
        say(f"serving {', '.join(graphs)} on queue {queue} at {address.rpartition('@')[2]}")
        await stop.wait()
