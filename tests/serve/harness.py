"""A real server for tests, and a reader of its streams."""

import json
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn


@contextmanager
def serving(api, **config):
    """Run `api` under uvicorn, in a thread and on a free loopback port, and give its URL."""
    defaults = {"log_config": None, "access_log": False, "timeout_graceful_shutdown": 2}
    server = uvicorn.Server(uvicorn.Config(api, **defaults | config))
    # asyncio turns off Nagle's algorithm only on sockets that name their protocol.
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not server.started:
                assert thread.is_alive(), "the server did not start"
                time.sleep(0.005)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def events_in(text):
    """The name and the data of each server-sent event in a whole reply."""
    found = []
    for block in text.split("\n\n"):
        fields = dict(line.split(": ", 1) for line in block.split("\n") if ": " in line)
        if "data" in fields:
            found.append((fields.get("event"), json.loads(fields["data"])))
    return found
