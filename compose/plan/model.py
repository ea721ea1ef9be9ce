"""The plan: nodes and links, as the checks, the runtime and the diagrams read them.

The passes in `compile/pipeline.py` fill it in: first with what the user wrote, even if faulty,
and then with the fields marked "decided". The last pass freezes it, so that runs can share it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from operator import attrgetter, itemgetter
from typing import Any, Literal

from ..control import Cache, Command, Retry
from ..errors import Diagnostic, Path, RunError
from ..events import Hook
from ..types import ANY, Field, Type, generic
from .schema import Change, Changes, Schema
from .sources import END, START, STATE, Adapter, Outputs, Ref, Source

Kind = Literal["Graph", "Chain", "Workflow", "StateGraph"]

MAX_DEPTH = 64
DEFAULT_MAX_STEPS = 100


class Arguments(dict[str, Any]):
    """Fields that bind a function's parameters, as opposed to one dict for one parameter."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class InputSpec:
    """What something takes: a whole value, fields (as parameters or in a dict), or nothing."""

    type: Type
    how: Literal["whole", "parameters", "dict", "changes", "nothing"] = "whole"
    parameters: Mapping[str, Field] = field(default_factory=dict)
    rest: Type | None = None  # of **kwargs
    schema: Schema | None = None  # that the changes are to
    defaulted: tuple[str, ...] = ()  # if it takes nothing: the parameters that could take a value
    text_field: str | None = None  # the field that plain text stands for
    expected: tuple[str, ...] = ()  # optional fields that a slip must not leave empty


@dataclass(slots=True, eq=False)
class Call:
    """One callable, and how to call it. Types are those of a chunk where it deals in chunks."""

    fn: Callable[..., Any]
    style: str
    input_spec: InputSpec
    output: Type
    takes_chunks: bool = False
    gives_chunks: bool = False
    value_name: str | None = None
    context_name: str | None = None
    state_name: str | None = None  # a handler's second parameter
    positional: tuple[str, ...] = ()
    states: tuple[Type, ...] = ()  # what its annotations say that the state is
    direct: bool = False  # `fn(value)` is all it takes

    @property
    def streams(self) -> bool:
        return self.takes_chunks or self.gives_chunks


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A function or component. `calls[stream_in][stream_out]` is the method to call."""

    calls: tuple[tuple[Call, Call], tuple[Call, Call]]
    input_spec: InputSpec
    output: Type
    remote_storage: Any = None  # the `Storage` of the graph that it runs on the fleet, if any

    def takes_chunks(self, stream_out: bool) -> bool:
        return self.calls[True][stream_out].takes_chunks

    def gives_chunks(self, stream_in: bool, stream_out: bool) -> bool:
        return self.calls[stream_in][stream_out].gives_chunks


@dataclass(frozen=True, slots=True, eq=False)
class Each:
    """Runs `inner` on every item of a sequence, or of its field `over`, with `bind(fields)`."""

    inner: PlanNode
    limit: int
    over: str | None
    input_spec: InputSpec
    output: Type
    bind: Adapter

    def takes_chunks(self, stream_out: bool) -> bool:
        return False

    def gives_chunks(self, stream_in: bool, stream_out: bool) -> bool:
        return False


@dataclass(slots=True, eq=False)
class InputBinding:
    """How one source becomes the input of one node, handler or router."""

    written: Source  # as the user wrote it
    source: Source  # with the checks and conversions that this input needs
    type: Type
    link: Link | None = None
    carries: bool = True  # False if it only triggers the node, and passes no value
    fallback_input: InputBinding | None = None  # the same source, bound for the node's fallback
    get: Callable[[Outputs], Any] = field(init=False)

    def __post_init__(self) -> None:
        self.rewrite(self.source)

    def rewrite(self, source: Source) -> None:
        self.source = source
        # An edge fires only after its source has produced an output, so the output can be read
        # without checking that it exists.
        exists = source is STATE or (self.link is not None and type(source) is Ref)
        self.get = itemgetter(source.nodes[0]) if exists else source.value
        if not self.carries:
            self.get = _nothing


def _nothing(outputs: Outputs) -> None:
    return None


@dataclass(slots=True, eq=False)
class Link:
    """An edge to one target, or a choice among `arms`: by a router, a class or a `Command`."""

    kind: Literal["edge", "branch", "switch", "goto"]
    source: Source
    targets: tuple[str, ...]
    location: str
    arms: dict[Any, str] = field(default_factory=dict)  # label or class -> target
    router: Call | None = None
    narrow: bool = False
    single: bool = True  # it never picks more than one arm
    unused: frozenset[str] = frozenset()  # targets that it never picks
    reads: Source | None = None  # what its router gets, if not its source
    sends: Type | None = None  # the values of its `Send`s, if it may give any
    by_label: frozenset[str] | None = None  # if it gives `Send`s: its other targets, if known
    anywhere: Mapping[str, str] | None = None  # every node, for a `goto` that declares none
    implied: bool = False  # an edge to END from a last node, which the user did not write
    position: int = 0  # among the links, as they were added
    index: int = 0
    # Decided:
    triggers: tuple[str, ...] = ()  # the nodes that it waits for in Pregel mode
    origin: str = START  # the first of those, or else START
    bindings: dict[str, InputBinding] = field(default_factory=dict)  # by target
    route_input: InputBinding | None = None  # what the router or switch looks at
    ints_are_floats: bool = False  # of a switch's arms, only that of float can take an int
    is_direct: bool = False  # its targets can be chosen without awaiting
    call_id: str = ""  # tells the runs of its router from those of its node
    followers: tuple[PlanNode | Link, ...] = ()


# Marks an option that the fast paths in `runtime/direct.py` are known to honour.
_DIRECT = {"direct": True}


@dataclass(frozen=True, slots=True, eq=False)
class NodeOptions:
    """What the user asked of a node. Any option without `_DIRECT` keeps it on the full path."""

    after: tuple[str, ...] = field(default=(), metadata=_DIRECT)
    into: str | None = field(default=None, metadata=_DIRECT)
    writes: tuple[str, ...] | None = field(default=None, metadata=_DIRECT)
    inline: bool = field(default=False, metadata=_DIRECT)
    copy: Adapter | None = field(default=None, metadata=_DIRECT)  # clones each attempt's input
    types: tuple[Type, ...] = field(default=(), metadata=_DIRECT)  # more classes to store
    migrate: tuple[tuple[type, Any], ...] = field(default=(), metadata=_DIRECT)  # with functions
    pre: Call | None = None
    post: Call | None = None
    retry: Retry | None = None
    timeout: float | None = None
    limit: int | None = None  # of the `Send`s to it that run at once
    fallback: PlanNode | None = None
    cache: Cache | None = None
    interrupt_before: bool = False
    interrupt_after: bool = False
    share_state: bool = False
    hooks: tuple[Hook, ...] = ()
    check_values: bool = False
    checkpointer: object = None

    def allows_direct_call(self) -> bool:
        """Whether every option that is set is one that the fast paths honour."""
        return self is NO_OPTIONS or _full_path_options(self) == _full_path_options(NO_OPTIONS)


NO_OPTIONS = NodeOptions()
_full_path_options = attrgetter(*(f.name for f in fields(NodeOptions) if f.metadata != _DIRECT))


@dataclass(slots=True, eq=False)
class PlanNode:
    """A node of a plan. START and END are nodes too, whose bodies never run."""

    name: str
    body: Body
    location: str = ""
    user_object: object = None  # the function, component or `Runnable` that the user added
    options: NodeOptions = NO_OPTIONS
    input: Source | None = None  # None if its edges say what it gets
    gives_result: bool = False  # only END takes its output, which need be no change to the state
    may_give_state: bool = False  # it may return a whole model or dataclass as its changes
    borrows_state: bool = False  # it gets a `Loan` of that state
    reads_state: bool = False  # its `input` was made from its parameters
    parent_schema: Schema | None = None  # of a nested StateGraph that outputs changes to it
    shared_fields: InputSpec | None = None  # the fields that such a graph takes from its parent
    wraps: PlanNode | None = None  # the node that listeners and `describe()` see in its place
    callees: tuple[PlanNode, ...] = ()  # what it may call, which `describe()` shows inside it
    file: str = ""  # the name of the graph file that a root was read from, without its suffix
    index: int = 0
    # Decided:
    output: Type = ANY
    links: list[Link] = field(default_factory=list)  # those that it triggers
    only_link: Link | None = None  # the one of those, if nothing else takes its output
    bindings: list[InputBinding] = field(default_factory=list)  # one for each link that leads to it
    input_binding: InputBinding | None = None  # its `input`
    send_binding: InputBinding | None = None  # its `input`, when a `Send` stands in for the state
    merge_binding: InputBinding | None = None  # takes mappings that arrived together
    accept: Callable[[PlanNode, Any], None] | None = None  # checks its changes to the state
    dict_is_changes: bool = False  # a dict that it returns is its changes, just as it is
    may_goto: bool = False  # it may return a `Command` with a `goto`
    from_fallback: InputBinding | None = None
    joins_output: bool = False  # its output is delivered whole, even if it comes as chunks
    into_body: InputBinding | None = None  # from `pre`
    into_post: InputBinding | None = None
    followers: tuple[PlanNode | Link, ...] = ()  # what waits for it in DAG mode
    readers: float = 0  # how often its stream may be opened
    is_read: bool = False  # some node reads it by `input=` or waits for it by `after=`
    label: str = ""  # its name, as a message gives it
    direct_call: Call | None = None  # its one call, if that is a coroutine and it has no options
    thread_call: Call | None = None  # the same, for a plain `def`

    @property
    def input_spec(self) -> InputSpec:
        pre = self.options.pre
        return pre.input_spec if pre else self.shared_fields or self.body.input_spec

    @property
    def inputs(self) -> list[InputBinding]:
        """The bindings whose values it takes."""
        bindings = [self.input_binding] if self.input_binding else self.bindings
        return [binding for binding in bindings if binding.carries]

    def body_streams_out(self, stream_out: bool) -> bool:
        return self.options.post.takes_chunks if self.options.post else stream_out

    def takes_chunks(self, stream_out: bool) -> bool:
        """Whether it would rather have chunks, given whether its own are wanted."""
        if self.options.pre:
            return self.options.pre.takes_chunks
        return self.body.takes_chunks(self.body_streams_out(stream_out))

    def gives_chunks(self, stream_in: bool, stream_out: bool) -> bool:
        pre, post = self.options.pre, self.options.post
        if post:
            return post.gives_chunks
        return self.body_gives_chunks(pre.gives_chunks if pre else stream_in, stream_out)

    def body_gives_chunks(self, stream_in: bool, stream_out: bool) -> bool:
        if self.options.fallback and self.options.fallback.gives_chunks(stream_in, stream_out):
            return True
        return not self.parent_schema and self.body.gives_chunks(stream_in, stream_out)

    def changes_in(self, schema: Schema, output: Any) -> Iterable[Change]:
        """The changes to the state that its output stands for."""
        update = output.update if type(output) is Command else output
        if type(update) is dict and self.dict_is_changes:
            return update.items()
        if self.options.into:
            return ((self.options.into, output),)
        output = update
        if isinstance(output, Mapping):
            output = schema.named(output) if schema.named else output
            is_result = self.gives_result and not output.keys() <= schema.fields.keys()
            return () if is_result else output.items()
        if type(output) is Changes:
            return output.marked()
        if output is None or self.gives_result:
            return ()
        problem = f"{self.name!r} gave {type(output).__name__} {output!r:.40}, which is no mapping"
        hint = "to store it in a field, add the node with into="
        raise RunError("TYPE_MISMATCH", f"{problem} of changes; {hint}")


@dataclass(frozen=True, slots=True, eq=False)
class Early:
    """The nodes that may start before their step, so that a stream can flow."""

    free: set[str]  # the nodes for which it makes no difference when they start
    readers: tuple[set[str], set[str]]  # those that take chunks, by whether the graph's are wanted
    edges: set[Link]  # from one node, and the only way to their target
    joins: dict[Link, set[str]]  # dict joins that fire once, with the members that may stream
    members: set[str]  # of those joins, if they run only once


@dataclass(slots=True, eq=False)
class Plan:
    """A whole graph. `nodes` is in the order added, with START first and END last."""

    name: str
    mode: Literal["pregel", "dag"]
    input_spec: InputSpec
    output: Type
    location: str
    kind: Kind = "Graph"  # of its builder, whose calls the hints must name
    nodes: dict[str, PlanNode] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    broken: list[Link] = field(default_factory=list)  # those that name an unknown node
    excused: set[str] = field(default_factory=set)  # nodes cut off by a fault already reported
    state: Type | None = None
    state_factory: Callable[[], Any] | None = None
    schema: Schema | None = None  # of a StateGraph
    max_steps: int | None = None
    copy: Adapter | None = None
    concat_output: bool = False  # END may receive many times
    into: str | None = None  # the field of the state that the input is a change to
    paths_may_end: bool = False  # short of END, with a warning
    infers_output: bool = False
    depth: int = 1
    # Decided:
    looping: frozenset[str] = frozenset()  # the nodes on a cycle
    waiting: list[int] = field(default_factory=list)  # DAG: prerequisites, by index
    # The nodes whose output is wanted as chunks, by whether the graph's own is.
    wanted: tuple[set[str], set[str]] = field(default_factory=lambda: (set(), set()))
    streams: set[tuple[bool, bool]] = field(default_factory=set)  # the cases of `gives_chunks`
    # Its reads of optional keys, which are faults unless an outer graph writes those keys first.
    doubts: Mapping[Diagnostic, frozenset[str]] = field(default_factory=dict)
    early: Early | None = None
    pauses_after: bool = False  # some node has `interrupt_after`
    joins_input: bool = False  # something needs the input whole

    @property
    def start(self) -> PlanNode:
        return self.nodes[START]

    @property
    def end(self) -> PlanNode:
        return self.nodes[END]

    def takes_chunks(self, stream_out: bool) -> bool:
        return not self.schema and START in self.wanted[stream_out]

    def gives_chunks(self, stream_in: bool, stream_out: bool) -> bool:
        return (stream_in, stream_out) in self.streams


Body = Function | Each | Plan


def every_node(root: PlanNode) -> Iterator[tuple[Path, PlanNode]]:
    """Yield the nodes at every depth, with their paths. A subgraph used twice is entered once."""
    seen: set[Plan] = set()
    found: list[tuple[Path, PlanNode]] = [((), root)]
    for path, node in found:
        yield path, node
        if node.options.fallback:
            found.append((path, node.options.fallback))
        if isinstance(node.body, Each):
            found.append(((*path, node.body.inner.name), node.body.inner))
        elif isinstance(node.body, Plan) and node.body not in seen:
            seen.add(node.body)
            found += (((*path, name), inner) for name, inner in node.body.nodes.items())


def keeps_state(node: PlanNode) -> bool:
    """Whether a thread of this node's own would carry a state from one run to the next."""
    return isinstance(node.body, Plan) and node.body.schema is not None


def declared_types(root: PlanNode) -> list[Type]:
    found: dict[Type, None] = {}
    for _, node in every_node(root):
        routers = [link.router for link in node.links]
        stages = node.options.pre, node.body, node.options.post, *routers
        types = [t for stage in stages if stage for t in (stage.input_spec.type, stage.output)]
        if isinstance(body := node.body, Plan):
            changes = [field.change for field in body.schema.fields.values()] if body.schema else []
            types += [body.state or ANY, *changes]
        types += (generic(cls) for cls, _ in node.options.migrate)
        found |= dict.fromkeys([*types, *node.options.types])
    return list(found)
