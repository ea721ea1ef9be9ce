"""What to tell someone who writes a name that another library has, or calls a builder."""

from collections.abc import Iterable, Mapping
from typing import NoReturn

from .errors import suggest

RESUME = "to go on with a stored run, write invoke(Resume(), thread_id=...)"
_RUNS = "a builder does not run: call app = builder.compile() first"
_OF_BUILDERS = {
    **dict.fromkeys(("invoke", "ainvoke", "stream", "astream", "batch", "events", "sync"), _RUNS),
    "add_conditional_edges": "write add_branch(source, router, targets)",
    "add_sequence": 'write add_edges(START, g.add_node("a", a), g.add_node("b", b), END), '
    "or Chain().then(a).then(b)",
    "set_conditional_entry_point": "write add_branch(START, router, targets)",
    "set_entry_point": "write add_edge(START, name)",
    "set_finish_point": "write add_edge(name, END)",
    "add_edge": "a Workflow takes input= in add_node, and a Chain takes then()",
}
_OF_THREADS = {
    "get_state": "threads.get(thread_id)",
    "get_state_history": "threads.history(thread_id)",
    "update_state": "threads.update(thread_id, changes)",
}
_OF_RUNNABLES = {
    **{f"a{call}": f"{call} is async already" for call in ("invoke", "stream", "batch")},
    **{
        prefix + name: f"write await app.{call}, or app.sync.{call}"
        for name, call in _OF_THREADS.items()
        for prefix in ("", "a")
    },
    "astream_events": "write events(value)",
    "bind_tools": "write model.with_tools(tools)",
    "with_structured_output": "write model.structured(cls)",
    "get_graph": "write edgewise.visualize.to_mermaid(app)",
}
_OF_CALLS = {
    "config": "write thread_id=, max_steps= or options= in its place",
    "context": "write options=[...], and read it with ctx.option(cls)",
    "interrupt_before": "write pause_before=[...]",
    "interrupt_after": "write add_node(..., interrupt_after=True)",
    "recursion_limit": "write max_steps=",
    "stream_mode": "stream gives the output's chunks; for anything else, use events",
    **{name: f"write options=[ChatOptions({name}=...)]" for name in ("max_tokens", "temperature")},
}
_OF_COMPILE = {
    "interrupt_before": "write add_node(..., interrupt_before=True), "
    "or for one call, invoke(value, pause_before=[...])",
    "interrupt_after": _OF_CALLS["interrupt_after"],
    "name": "give it to the builder, as in StateGraph[S](name=...)",
}
_OF_COMMANDS = {
    "resume": "to answer an interrupt, write invoke(Resume(answer), thread_id=...)",
    "graph": "a subgraph cannot steer its parent; write a field, and branch on it in the parent",
}
_CONFIG_KEYS = {"configurable", "recursion_limit", "max_concurrency"}
_OPTIONS = {"a call": _OF_CALLS, "compile()": _OF_COMPILE, "Command": _OF_COMMANDS}


def no_attribute(owner: object, name: str, *, is_builder: bool) -> NoReturn:
    """Raise Python's own `AttributeError`, with a hint if the name is a known slip."""
    hint = (_OF_BUILDERS if is_builder else _OF_RUNNABLES).get(name)
    problem = f"{type(owner).__name__!r} object has no attribute {name!r}"
    raise AttributeError(f"{problem}; {hint}" if hint else problem, name=name, obj=owner)


def no_option(name: str, known: Iterable[str], taker: str = "a call") -> NoReturn:
    """Refuse a keyword that `taker` lacks, and say what to write in its place."""
    hint = _OPTIONS[taker].get(name) or suggest(name, known)
    raise TypeError(f"{taker} has no option {name!r}; {hint}")


def is_config(argument: object) -> bool:
    """Whether an argument, or the first of a list of them, is a `config` of LangGraph's."""
    first = argument[0] if isinstance(argument, list) and argument else argument
    return isinstance(first, Mapping) and not _CONFIG_KEYS.isdisjoint(first)


def no_config_in_batch() -> NoReturn:
    """Refuse a `config` after a batch's inputs. Unlike other calls, it takes no `thread_id`."""
    hint = "write limit=, max_steps= or options= in its place, or for threads, call invoke for each"
    raise TypeError(f"batch takes a list of inputs, and no config after it; {hint}")


def no_config(argument: object) -> NoReturn:
    """Refuse an argument after a call's input, and show its settings as keywords."""
    config = argument if isinstance(argument, Mapping) else {}
    inner = config.get("configurable")
    keywords = []
    if isinstance(inner, Mapping) and "thread_id" in inner:
        keywords.append(f"thread_id={str(inner['thread_id'])!r:.80}")
    if "recursion_limit" in config:
        keywords.append(f"max_steps={config['recursion_limit']!r:.20}")
    hint = f"write {', '.join(keywords)} in its place" if keywords else _OF_CALLS["config"]
    raise TypeError(f"a call takes one input, and no config after it; {hint}")
