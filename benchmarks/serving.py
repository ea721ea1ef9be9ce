"""Many open streams on one server process, and its speed against a hand-written route.

    python benchmarks/serving.py

The client shares this machine with the servers, so it is a bare one that costs little. The servers
take turns. On a busy machine, their CPU time a request is the steadier figure.
"""

import asyncio
import json
import re
import resource
import socket
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator
from contextlib import contextmanager

import httpx
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from edgewise.compose import Chain
from edgewise.serve import create_app
from harness import check, show, timed
from parts import add_one

STREAMS, CHUNKS = 1_000, 20
ROUNDS, CONNECTIONS, REQUESTS = 15, 10, 40

quick = Chain[int]().then(add_one).then(add_one).then(add_one).compile()


def ours():
    all_open = asyncio.Barrier(STREAMS)

    async def count(stream: int) -> AsyncIterator[str]:
        for chunk in range(CHUNKS):
            yield f"{stream}:{chunk} "
            if chunk == 0:
                await all_open.wait()
            await asyncio.sleep(0)

    return create_app({"quick": quick, "count": Chain[int]().then(count).compile()})


class Question(BaseModel):
    input: int


class Answer(BaseModel):
    output: int


def by_hand():
    api = FastAPI()

    @api.post("/graphs/quick/invoke")
    async def invoke(question: Question) -> Answer:
        return Answer(output=await quick.invoke(question.input))

    return api


APPLICATIONS = {"edgewise": ours, "by hand": by_hand}


def be_server(name):
    """Print the port, and then the CPU time so far for each line of standard input."""

    def report():
        for _ in sys.stdin:
            print(time.process_time(), flush=True)

    config = uvicorn.Config(APPLICATIONS[name](), log_level="warning", timeout_keep_alive=600)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(listener.getsockname()[1], flush=True)
        threading.Thread(target=report, daemon=True).start()
        uvicorn.Server(config).run([listener])


class Server:
    def __init__(self, process):
        self.process, self.port = process, int(process.stdout.readline())

    def cpu_seconds(self):
        print(file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())


@contextmanager
def started(name):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__, name], **pipes) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


async def call_in_a_row(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for n in range(REQUESTS):
        body = json.dumps({"input": n})
        writer.write(
            "POST /graphs/quick/invoke HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        head = await reader.readuntil(b"\r\n\r\n")
        reply = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        check(json.loads(reply)["output"], n + 3)
    writer.close()


async def turn(server):
    """Requests a second, and the server's CPU microseconds a request."""
    before, requests = server.cpu_seconds(), CONNECTIONS * REQUESTS
    _, seconds = await timed(
        asyncio.gather, *(call_in_a_row(server.port) for _ in range(CONNECTIONS))
    )
    return requests / seconds, (server.cpu_seconds() - before) / requests * 1e6


async def compare(servers):
    rates, costs = {name: [] for name in servers}, {name: [] for name in servers}
    for server in servers.values():
        await turn(server)  # warms it up
    for number in range(ROUNDS):
        for name in sorted(servers, reverse=number % 2 == 1):
            rate, cost = await turn(servers[name])
            rates[name].append(rate)
            costs[name].append(cost)
    show({name: statistics.median(each) for name, each in rates.items()}, "requests a second")
    show({name: statistics.median(each) for name, each in costs.items()}, "CPU µs a request")
    pairs = {
        "by requests a second": zip(rates["edgewise"], rates["by hand"], strict=True),
        "by CPU time": zip(costs["by hand"], costs["edgewise"], strict=True),
    }
    ratios = {way: statistics.median(100 * a / b for a, b in each) for way, each in pairs.items()}
    show(ratios, "% of the hand-written route (goal: 80)")


async def follow(url, stream, tls):
    # One client each, since the cost of httpx's pool grows with the square of its connections.
    async with httpx.AsyncClient(timeout=300, trust_env=False, verify=tls) as client:
        text = (await client.post(url, json={"input": stream})).text
    expected = [f"{stream}:{chunk} " for chunk in range(CHUNKS)]
    *chunks, end = map(json.loads, re.findall("^data: (.*)", text, re.M))
    check(re.findall("^event: (.*)", text, re.M), ["chunk"] * CHUNKS + ["finished"])
    check((chunks, end["output"]), (expected, "".join(expected)))


async def hold_streams(server):
    """No stream gets its second chunk until all of them are open."""
    url, tls = f"http://127.0.0.1:{server.port}/graphs/count/stream", httpx.create_ssl_context()
    before = server.cpu_seconds()
    _, seconds = await timed(asyncio.gather, *(follow(url, n, tls) for n in range(STREAMS)))
    print(f"{STREAMS:,} streams of {CHUNKS} chunks were open at once, with none lost or mixed")
    show({"in all": seconds, "the server's CPU": server.cpu_seconds() - before}, "seconds")


async def main():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * STREAMS), hard))
    with started("edgewise") as served, started("by hand") as written:
        await compare({"edgewise": served, "by hand": written})
        await hold_streams(served)


if __name__ == "__main__":
    if sys.argv[1:]:
        be_server(sys.argv[1])
    else:
        asyncio.run(main())
