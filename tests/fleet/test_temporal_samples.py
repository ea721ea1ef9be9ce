"""What Temporal holds of an earlier release still runs, and what is sent to it stays the same."""

import json
from functools import partial

import anyio
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from edgewise.fleet import remote, worker
from edgewise.fleet.workflow import RunWorkflow

from .samples.recording import FOLDER, doubling

ORDER = json.loads((FOLDER / "order-v1.json").read_text())


async def test_a_recorded_history_replays():
    history = WorkflowHistory.from_json("sample", (FOLDER / "history-v1.json").read_text())
    await Replayer(workflows=[RunWorkflow]).replay_workflow(history)


async def test_a_caller_sends_the_same_message(client, queue, store):
    app = doubling(store)
    async with worker(client, {"doubling": app}, queue=queue):
        assert await remote(client, app, queue=queue).invoke(21, thread_id="chat/é") == 42
    ticket = ticket_of(store, "chat/é")
    history = await client.get_workflow_handle(ticket).fetch_history()
    started = history.events[0].workflow_execution_started_event_attributes
    assert started.workflow_type.name == "edgewise.run"
    [sent] = started.input.payloads
    assert json.loads(sent.data) == ORDER | {"ticket": ticket}


async def test_a_worker_serves_the_stored_message_and_refuses_a_newer_one(client, queue, store):
    app = doubling(store)
    async with anyio.create_task_group() as tasks:
        # No worker serves that queue, so only the stored message can bring the run to one.
        tasks.start_soon(lambda: remote(client, app, queue="none").invoke(21, thread_id="chat/é"))
        while not await app.threads.list():
            await anyio.sleep(0.02)
        order = ORDER | {"ticket": ticket_of(store, "chat/é")}
        send = partial(client.execute_workflow, "edgewise.run", id=queue, task_queue=queue)
        async with worker(client, {"doubling": app}, queue=queue):
            code, message = await send(order | {"version": 2})
            assert code == "GRAPH_CHANGED" and "older edgewise" in message
            assert (await app.threads.get("chat/é")).status == "running"
            assert await send(order) == []
        assert (await app.threads.get("chat/é")).output == 42
        tasks.cancel_scope.cancel()


def ticket_of(store, thread_id):
    records = [record for entry in store.read(thread_id) for record in json.loads(entry)["records"]]
    return next(record["id"] for record in records if record.get("kind") == "ticket")
