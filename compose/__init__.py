"""Typed graphs: build, compile, run.

The layers, each importing only those below it:

    wrapping    nodes that stand for others
    builders    `Graph`, `Chain`, `Workflow` and `StateGraph`, which record the user's calls
    app         `Runnable`, which is what `compile()` returns
    describe    the public description of a graph
    compile     the passes that turn those calls into a checked plan
    durable     recording and resuming a run that has a checkpointer, and `app.threads`
    runtime     running a plan: the driver, nodes, streams and `Context`
    caching     the keys, entries and stores of cached nodes
    checkpoint  the stores, and the format of what they hold
    plan        nodes, links, source expressions, and the schedulers
    types       everything that inspects `typing` or pydantic
"""

from .app import Runnable
from .builders.base import runnable
from .builders.chain import Chain
from .builders.each import each
from .builders.graph import Graph
from .builders.stategraph import StateGraph
from .builders.workflow import Workflow
from .compile.handles import Node, const, first_of
from .compile.lower.functions import passthrough
from .control import Cache, Command, Overwrite, Resume, Retry, Send, at
from .describe import EdgeDescription, GraphDescription, JoinDescription, NodeDescription
from .durable.snapshot import Snapshot, ThreadInfo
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
from .events import (
    Chunk,
    Emitted,
    Event,
    NodeFailed,
    NodeFinished,
    NodeStarted,
    NodeStopped,
    Routed,
    StateChanged,
)
from .plan.sources import END, START
from .runtime.context import Context
from .runtime.tasks import task
from .types import concat, register_codec, register_concat

__all__ = [
    "END",
    "START",
    "Cache",
    "Chain",
    "Chunk",
    "Command",
    "CompileError",
    "Context",
    "Diagnostic",
    "EdgeDescription",
    "EdgewiseError",
    "Emitted",
    "Event",
    "Graph",
    "GraphDescription",
    "GraphWarning",
    "Interrupt",
    "Interrupted",
    "JoinDescription",
    "MissingExtraError",
    "Node",
    "NodeDescription",
    "NodeFailed",
    "NodeFinished",
    "NodeStarted",
    "NodeStopped",
    "Overwrite",
    "Resume",
    "Retry",
    "Routed",
    "RunError",
    "Runnable",
    "Send",
    "Snapshot",
    "StateChanged",
    "StateGraph",
    "ThreadInfo",
    "Workflow",
    "at",
    "concat",
    "const",
    "each",
    "first_of",
    "passthrough",
    "register_codec",
    "register_concat",
    "runnable",
    "task",
]
