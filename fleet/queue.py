"""A Temporal task queue, as a caller uses it. Each ticket has one workflow, of the same id."""

import asyncio
import logging
import re
from contextlib import suppress
from datetime import timedelta

import anyio
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.exceptions import ActivityError, RetryState
from temporalio.service import RPCError, RPCStatusCode

from ..compose import RunError
from .workflow import ATTEMPTS, Order, Refusal, RunWorkflow

_UNANSWERED = RPCError, RuntimeError  # the second, from a lazy client that cannot connect
_RPC_TIMEOUT = timedelta(seconds=10)
_WARN_SECONDS = 10


class Queue:
    def __init__(self, client: Client, name: str) -> None:
        self.client, self.name = client, name

    async def start(self, order: Order) -> Refusal:
        try:
            await self.client.start_workflow(
                RunWorkflow.run,
                order,
                id=order.ticket,
                task_queue=self.name,
                task_timeout=timedelta(seconds=5),
                rpc_timeout=_RPC_TIMEOUT,
            )
        except _UNANSWERED as error:
            return list(self._unavailable(error).args)
        return []

    async def wait(self, order: Order) -> Refusal:
        watching = asyncio.create_task(self._warn_if_unserved(order.graph))
        try:
            return await self.client.get_workflow_handle_for(RunWorkflow.run, order.ticket).result()
        except _UNANSWERED as error:
            raise self._unavailable(error) from None
        except WorkflowFailureError as error:
            cause = error.cause
            if not isinstance(cause, ActivityError):
                return ["RUN_STOPPED", "the run was cancelled or terminated in Temporal"]
            if cause.retry_state != RetryState.MAXIMUM_ATTEMPTS_REACHED:
                return ["RUN_STOPPED", f"the run was stopped in Temporal ({cause.cause})"]
            return ["RUN_STOPPED", f"workers lost this run {ATTEMPTS} times; last: {cause.cause}"]
        finally:
            watching.cancel()

    async def cancel(self, ticket: str) -> None:
        with anyio.CancelScope(shield=True), suppress(*_UNANSWERED):
            await self.client.get_workflow_handle(ticket).cancel(rpc_timeout=_RPC_TIMEOUT)

    async def is_running(self, ticket: str) -> bool:
        try:
            found = await self.client.get_workflow_handle(ticket).describe(rpc_timeout=_RPC_TIMEOUT)
        except _UNANSWERED as error:
            if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
                return False
            raise self._unavailable(error) from None
        return found.status == WorkflowExecutionStatus.RUNNING

    async def _warn_if_unserved(self, graph: str) -> None:
        """Workers may yet come, so that is no error. But the queue's name may be misspelt."""
        await asyncio.sleep(_WARN_SECONDS)
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace,
            task_queue=TaskQueue(name=self.name),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        with suppress(*_UNANSWERED):
            if not (await self.client.workflow_service.describe_task_queue(request)).pollers:
                text = "%r is waiting, and no worker serves the queue %r"
                logging.getLogger("edgewise").warning(text, graph, self.name)

    def _unavailable(self, error: Exception) -> RunError:
        return unavailable(self.client.service_client.config.target_host, error)


def unavailable(address: str, error: Exception) -> RunError:
    if "@" in address:  # the cause may quote it
        return RunError("FLEET_UNAVAILABLE", "Temporal's address is host:port, with no password")
    cause = error.message if isinstance(error, RPCError) else _reason(str(error))
    hint = "check the address and namespace, and that the server is up"
    return RunError("FLEET_UNAVAILABLE", f"Temporal at {address}: {cause}; {hint}")


def _reason(text: str) -> str:
    """The client's own message is a dump of nested errors, of which the last tells most."""
    return (text, *re.findall(r'"([^"]+)"', text))[-1]
