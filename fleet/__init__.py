"""Whole runs on many machines. Temporal queues and reschedules them; the checkpointer holds them.

A caller writes the run's input to its thread, with a ticket. Temporal carries only that ticket to a
worker, which takes the run to its next pause or its end. The caller reads the result from the log.

    calling    `remote`: the caller's side
    serving    `worker`: the worker's side
    queue      what the caller asks of Temporal
    tickets    what the two write to the log, and read from it
    workflow   what Temporal runs
"""

from ..compose.errors import needs_extra

with needs_extra("temporal", "edgewise.fleet"):
    from .calling import RemoteError, remote
    from .serving import worker

__all__ = ["RemoteError", "remote", "worker"]
