"""Typed graphs: build, compile, run.

The layers, each importing only those below it:

    build      builders record calls; lowering turns the record into a plan
    check      from a plan to its diagnostics, and to the runtime's decisions
    durable    the journal of a run that has a checkpointer, and `app.threads`
    checkpoint stores, and the format of what they hold
    runtime    one async driver, streams, turns and their context
    plan       nodes, links, source expressions, and the schedulers
    types      everything that asks `typing` or pydantic
"""

from .app import Runnable, runnable
from .build.chain import Chain
from .build.each import each
from .build.functions import passthrough
from .build.graph import Graph
from .build.handles import Node, const, first_of
from .build.stategraph import StateGraph
from .build.workflow import Workflow
from .control import Command, Overwrite, Resume, Retry, Send, at
from .durable.snapshot import Snapshot
from .errors import (
    CompileError,
    Diagnostic,
    EdgewiseError,
    GraphWarning,
    Interrupt,
    Interrupted,
    MissingExtraError,
    RunError,
)
from .events import Chunk, Emitted, Event, NodeFailed, NodeFinished, NodeStarted, NodeStopped
from .plan.sources import END, START
from .runtime.context import Context
from .runtime.tasks import task
from .types import concat, register_concat

__all__ = [
    "END",
    "START",
    "Chain",
    "Chunk",
    "Command",
    "CompileError",
    "Context",
    "Diagnostic",
    "EdgewiseError",
    "Emitted",
    "Event",
    "Graph",
    "GraphWarning",
    "Interrupt",
    "Interrupted",
    "MissingExtraError",
    "Node",
    "NodeFailed",
    "NodeFinished",
    "NodeStarted",
    "NodeStopped",
    "Overwrite",
    "Resume",
    "Retry",
    "RunError",
    "Runnable",
    "Send",
    "Snapshot",
    "StateGraph",
    "Workflow",
    "at",
    "concat",
    "const",
    "each",
    "first_of",
    "passthrough",
    "register_concat",
    "runnable",
    "task",
]
