"""A graph on the fleet, served over HTTP."""

import asyncio
import socket

import httpx
import uvicorn

from edgewise.compose import Chain, Context
from edgewise.fleet import remote, worker
from edgewise.serve import create_app


def ask(text: str, ctx: Context) -> str:
    return text * ctx.interrupt("How often?", expect=int)


async def test_a_served_run_pauses_and_resumes_on_a_worker(client, queue, store):
    app = Chain[str](name="echo").then(str.upper).then(ask).compile(checkpointer=store)
    api = create_app({"echo": remote(client, app, queue=queue)})
    server = uvicorn.Server(uvicorn.Config(api, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/graphs/echo"
        serving = asyncio.create_task(server.serve([listener]))
        try:
            async with (
                worker(client, {"echo": app}, queue=queue),
                httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as http,
            ):
                paused = await http.post("/invoke", json={"input": "ab", "thread_id": "t"})
                assert paused.json()["interrupts"][0]["payload"] == "How often?"
                assert (await http.get("/threads/t")).json()["status"] == "paused"
                listed = (await http.get("/threads")).json()["threads"]
                assert [thread["id"] for thread in listed] == ["t"]
                again = await http.post("/stream", json={"input": "cd", "thread_id": "t"})
                assert again.status_code == 409
                done = await http.post("/stream", json={"thread_id": "t", "resume": {"value": 2}})
                assert "event: finished" in done.text and '"ABAB"' in done.text
        finally:
            server.should_exit = True
            await serving
    assert [run async for run in client.list_workflows(f"TaskQueue = '{queue}'")]
