"""The thread routes of a graph that runs on the fleet."""

import secrets

import httpx
import pytest
from temporalio.client import Client

from edgewise.compose import Chain, Context
from edgewise.compose.checkpoint import PostgresCheckpointer
from edgewise.fleet import remote, worker
from edgewise.serve import create_app


@pytest.fixture
def anyio_backend():
    return "asyncio"  # Temporal's client runs on no other


def ship(item: str, ctx: Context) -> str:
    if item == "broken":
        raise ValueError("the password is owl")
    return "shipped" if ctx.interrupt(f"Ship {item}?", expect=bool) else "held"


@pytest.mark.anyio
async def test_a_remote_graph_has_threads(temporal, dsn):
    client, queue = await Client.connect(temporal), secrets.token_hex(4)
    with PostgresCheckpointer(dsn) as store:
        app = Chain[str](name="orders").then(ship).compile(checkpointer=store)
        graphs = {"orders": remote(client, app, queue=queue)}
        api = create_app(graphs, auth=lambda request: request.headers["x-user"])
        web = httpx.AsyncClient(
            transport=httpx.ASGITransport(api),
            base_url="http://localhost/graphs/orders",
            headers={"x-user": "a"},
        )
        async with worker(client, {"orders": app}, queue=queue), web:
            paused = await web.post("/invoke", json={"input": "tea", "thread_id": "t"})
            now = (await web.get("/threads/t")).json()
            assert now["interrupts"] == paused.json()["interrupts"]
            assert (await web.get("/threads/t", headers={"x-user": "b"})).status_code == 404
            assert (await web.post("/threads/t/cancel")).json() == {"requested": False}
            assert (await web.post("/threads/t/fork", json={"to": "copy"})).is_success
            resumed = await web.post(
                "/invoke", json={"thread_id": "copy", "resume": {"value": True}}
            )
            assert resumed.json()["output"] == "shipped"
            assert (await web.delete("/threads/t")).status_code == 204

            await web.post("/invoke", json={"input": "broken", "thread_id": "bad"})
            listed = (await web.get("/threads")).json()["threads"]
            statuses = {each["id"]: each["status"] for each in listed}
            assert statuses == {"bad": "failed", "copy": "finished"}
            for route in "", "/history", "/stream":
                reply = await web.get(f"/threads/bad{route}")
                assert reply.is_success
                assert "owl" not in reply.text
