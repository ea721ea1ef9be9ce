"""The rules of the format. Those of parallel groups are in `groups`, and `compose` has its own."""

from collections.abc import Collection

from ..compose.errors import listing, suggest
from .format import FINALIZE, WEB_SEARCH, Edge, Node, Spec, tool_key, variables
from .groups import check_groups
from .layout import Layout
from .placeholders import check_placeholders
from .reading import Keys, Source
from .spelling import near_miss
from .state import ADDS, ARTIFACT, LEDGER, RESERVED

_ASKS = ("prompt", "system_append", "reads_state", "writes_state")
_KEYS_OF = {  # beside those of every node; a kind needs the first of its own, `llm` aside
    "llm": (*_ASKS, "guardrails", "artifacts"),
    "judge": ("judge", *_ASKS),
    "python": ("uses", "reads_state", "writes_state"),
    "graph": ("file", "graph", "reads_state", "writes_state"),
    "finalize": (),
}
_KIND_FOR = {"judge": "judge", "uses": "python", "file": "graph", "graph": "graph"}


def check(source: Source, layout: Layout) -> None:
    spec = source.spec
    for name, key in spec.state_schema.items():
        if name in (*RESERVED, LEDGER, ARTIFACT):
            message = f"the state key {name!r} is reserved"
            source.report("INVALID_FIELD", ("state_schema", name), message, "rename it")
        if ADDS.get(key.merge, key.type) != key.type:
            source.report(
                "STATE_SCHEMA_MERGE_TYPE_MISMATCH",
                ("state_schema", name, "merge"),
                f"{key.merge} cannot merge {name!r}, whose type is {key.type}",
                f"make its type {ADDS[key.merge]}, or choose another merge",
            )
    for index, node in enumerate(spec.nodes):
        _check_kind(source, node, ("nodes", index))
        _check_state_use(source, node, ("nodes", index))
        check_placeholders(source, node, ("nodes", index))
        if child := source.children.get(node.id):
            _check_subgraph(source, node, child.spec, ("nodes", index))
        if node.kind == "judge" and node.judge and node.id in layout.nodes:
            _check_routes(source, node.id, node.judge.route_values, index)
    for index, edge in enumerate(spec.edges):
        _check_edge(source, layout, edge, ("edges", index))
    if spec.defaults.pass_threshold is not None and not layout.thresholds:
        message, hint = "no node of this file is a judge", "set it in the file that has the judge"
        source.report("INVALID_FIELD", ("defaults", "pass_threshold"), message, hint)
    check_groups(source, layout)
    if not layout.stray:  # or one misspelled name would be reported as several faults
        _check_shape(source, layout)


def check_tool_names(source: Source, supplied: Collection[str]) -> None:
    """Refuse a guard that just misses a tool. One may still name a tool that is not supplied."""
    guards: list[dict[Keys, str]] = []
    if source.spec.defaults.max_web_search_calls is not None:
        guards.append({("defaults", "max_web_search_calls"): WEB_SEARCH})
    for index, node in enumerate(source.spec.nodes):
        runner: Keys = ("nodes", index, "runner")
        budget: Keys = ("nodes", index, "guardrails", "tool_call_budget")
        excluded = enumerate(node.runner.exclude_tools)
        guards.append({(*runner, "exclude_tools", i): name for i, name in excluded})
        guards.append({(*budget, name): name for name in node.guardrails.tool_call_budget})
        if node.runner.force_tool:
            guards.append({(*runner, "force_tool"): node.runner.force_tool})
    known = set(map(tool_key, supplied))
    for guard in guards:
        named = set(map(tool_key, guard.values()))
        unguarded = [name for name in supplied if tool_key(name) not in named]
        for at, name in guard.items():
            if tool_key(name) not in known and (close := near_miss(name, unguarded)):
                message = f"there is no tool {name!r}, and this does not apply to {close!r}"
                hint = "give the tool the same name in the file and in Python"
                source.report("INVALID_FIELD", at, message, hint)


def _check_kind(source: Source, node: Node, at: Keys) -> None:
    kind = FINALIZE if node.id == FINALIZE else node.kind
    own = _KEYS_OF[kind]
    if node.kind == FINALIZE and node.id != FINALIZE:
        message = f"only the node {FINALIZE!r} can be of that kind"
        source.report("INVALID_FIELD", (*at, "kind"), message, f"write id: {FINALIZE}")
    if kind in ("judge", "python", "graph") and not (getattr(node, own[0]) or node.graph):
        source.report("INVALID_FIELD", at, f"a {kind} node needs the key {own[0]!r}", "add it")
    others = {key for keys in _KEYS_OF.values() for key in keys}.difference(own)
    for key in sorted(others & node.model_fields_set):
        message = f"{key!r} has no effect on a {kind} node"
        if kind == "llm" and getattr(node, key):  # A model would run in place of what was meant.
            hint = f"add kind: {_KIND_FOR[key]}, or remove it"
            source.report("INVALID_FIELD", (*at, key), message, hint, of_key=True)
        elif key != "guardrails" or kind not in ("python", "graph"):
            source.report("IGNORED_FIELD", (*at, key), message, "remove it", warning=True)
    if kind in ("python", "graph") and (
        node.runner.exclude_tools or node.guardrails.tool_call_budget
    ):
        message = f"exclude_tools and tool_call_budget do not reach inside a {kind} node"
        key = "runner" if node.runner.exclude_tools else "guardrails"
        source.report("INVALID_FIELD", (*at, key), message, "put them on the llm nodes")
    if kind == "llm" and node.artifacts.primary:
        _check_artifact(source, node.artifacts.primary, (*at, "artifacts"))
    if kind != "llm" and (node.runner.mode == "plan" or node.runner.force_tool):
        message = f"a {kind} node calls no tools"
        source.report("INVALID_FIELD", (*at, "runner"), message, "remove mode and force_tool")
    elif node.runner.force_tool and node.runner.mode != "plan":
        message = f"{node.id!r} forces a tool call that nobody approves"
        hint = "add mode: plan to its runner"
        source.report("HITL_GATING_VIOLATION", (*at, "runner", "force_tool"), message, hint)


def _check_artifact(source: Source, name: str, at: Keys) -> None:
    written = source.spec.finalize.artifact
    if name == written:
        return
    message = f"the artifact {name!r} is never written"
    is_taken = any(node.artifacts.primary == written for node in source.spec.nodes)
    if written and not is_taken and near_miss(name, [written]):  # It would get the last draft.
        source.report("INVALID_FIELD", at, message, f"did you mean {written!r}?")
    else:
        hint = "only the one that finalize.artifact names is"
        source.report("IGNORED_FIELD", at, message, hint, warning=True)


def _check_state_use(source: Source, node: Node, at: Keys) -> None:
    declared = source.spec.state_schema
    readable = [*RESERVED, *declared]
    reads: list[tuple[str, Keys]] = [(name, ("prompt",)) for name in variables(node.prompt)]
    reads += [(name, ("reads_state", i)) for i, name in enumerate(node.reads_state)]
    for name, keys in dict.fromkeys(reads):
        if name not in readable:
            message = f"{node.id!r} reads {name!r}, but the state has no such key"
            source.report("UNKNOWN_FIELD", (*at, *keys), message, suggest(name, readable))
    for index, name in enumerate(node.writes_state):
        if name in (*RESERVED, LEDGER, ARTIFACT) and node.kind != "python":
            message, hint = f"the state key {name!r} is reserved", "write a key of state_schema"
            source.report("INVALID_FIELD", (*at, "writes_state", index), message, hint)


def _check_subgraph(source: Source, node: Node, child: Spec, at: Keys) -> None:
    for key in ("reads_state", "writes_state"):
        for index, name in enumerate(getattr(node, key)):
            ours, theirs = source.spec.state_schema.get(name), child.state_schema.get(name)
            if ours and (not theirs or theirs.type != ours.type):
                message = f"the subgraph {node.id!r} has no {ours.type} named {name!r}"
                hint = "declare it in the state_schema of both"
                source.report("TYPE_MISMATCH", (*at, key, index), message, hint)
            elif ours and ours.merge in ADDS and key == "writes_state" and name in node.reads_state:
                message = f"the subgraph {node.id!r} would add {name!r} to itself"
                hint = "let it read one key and write another"
                source.report("INVALID_FIELD", (*at, key, index), message, hint)


def _check_routes(source: Source, name: str, routes: list[str], at: int) -> None:
    edges = {i: edge.condition for i, edge in enumerate(source.spec.edges) if edge.source == name}
    named = {i: c.value for i, c in edges.items() if c and (c.scope, c.key) == ("judge", "route")}
    code = "JUDGE_ROUTE_COVERAGE_ERROR"
    for index, route in named.items():
        if route not in routes:
            message = f"{route!r} is none of the route_values of {name!r}"
            source.report(code, ("edges", index, "when"), message, suggest(route, routes))
    for index, route in enumerate(routes):
        if route not in named.values() and len(named) == len(edges):
            source.report(
                code,
                ("nodes", at, "judge", "route_values", index),
                f"no edge leaves {name!r} on the route {route!r}",
                f'add one with when: "judge.route == {route}"',
            )


def _check_edge(source: Source, layout: Layout, edge: Edge, at: Keys) -> None:
    if edge.source == FINALIZE:
        message = "finalize is the end, so no edge leaves it"
        source.report("INVALID_FIELD", (*at, "from"), message, "remove this edge")
    if not (condition := edge.condition):
        return
    types = {"task": "string", "draft": "string"}
    types |= {name: key.type for name, key in source.spec.state_schema.items()}
    fitting = ("string",) if isinstance(condition.value, str) else ("integer", "float")
    at = (*at, "when")
    if condition.scope == "judge":
        judges = [name for name, node in layout.nodes.items() if node.kind in ("judge", "python")]
        if not layout.stray and not any(edge.source in {j, *layout.after[j]} for j in judges):
            message = f"no judge has run by the end of {edge.source!r}"
            source.report("MISSING_INPUT", at, message, "start this edge at a judge node")
    elif condition.key not in types:
        message = f"the state has no key {condition.key!r}"
        source.report("UNKNOWN_FIELD", at, message, suggest(condition.key, types))
    elif types[condition.key] not in fitting:
        message = f"the {types[condition.key]} {condition.key!r} is compared to {condition.value!r}"
        source.report("TYPE_MISMATCH", at, message, "compare numbers, or text with quoted text")


def _check_shape(source: Source, layout: Layout) -> None:
    index = {node.id: i for i, node in enumerate(source.spec.nodes)}
    if not layout.nodes:
        hint = "add one to nodes, and an edge from it to finalize"
        source.report("NO_ENTRY_NODE", ("nodes",), "the graph has no nodes", hint)
    elif len(layout.roots) > 1:
        source.report(
            "MULTIPLE_ENTRY_NODES",
            ("nodes", index[layout.roots[1]]),
            f"no edge leads to {listing(layout.roots)}, and only one can be the entry",
            "add an edge to each of the others",
        )
    elif FINALIZE not in layout.after[layout.entry]:
        message = f"no path leads from {layout.entry!r} to finalize"
        source.report("FINALIZE_UNREACHABLE", ("edges",), message, "add an edge with to: finalize")
    free = layout.nodes.keys() - layout.limits.keys()
    for name in layout.nodes:
        if name in free and name in layout.after[name] and name in layout.reached(name, free):
            message = f"{name!r} is in a loop that has no limit"
            hint = "set defaults.max_iterations, or its runner.max_loops"
            source.report("UNBOUNDED_CYCLE", ("nodes", index[name]), message, hint)
            return
