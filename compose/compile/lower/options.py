"""The options of a graph and of its nodes, validated and written into the plan."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

from ...control import Cache, Retry
from ...errors import RunError
from ...files import local_path
from ...plan.model import Call, Each, InputSpec, Plan, PlanNode
from ...plan.sources import END
from ...settings import MAX_NATIVE, check_count, check_seconds
from ...types import ANY, Type, class_of, fits, signature
from ..blueprint import Blueprint, NodeSpec
from ..checks.caches import check_cache
from ..checks.report import Report, ReportError
from .functions import read_call, stand_in


@contextmanager
def reporting_bad_number(report_error: ReportError) -> Iterator[None]:
    """Turn the refusal of a numeric setting in the block into a diagnostic."""
    try:
        yield
    except ValueError as error:
        report_error("BAD_OPTION", str(error), "change it, or leave it out for the default")


def lower_graph(b: Blueprint, inherited: Type | None, report: Report) -> Plan:
    plan = Plan(b.name, b.mode, InputSpec(b.input), b.output or ANY, b.location, b.kind)
    plan.infers_output, plan.paths_may_end = b.output is None, b.paths_may_end
    for location, *fault in b.faults:
        report.add(None, location, *fault)
        plan.excused.add(END)
    report_error = report.at(None, b.location)
    if b.max_steps is not None and b.mode == "dag":
        report_error("BAD_OPTION", "max_steps is set, but DAG mode has no steps", "remove it")
    elif b.max_steps is not None:
        with reporting_bad_number(report_error):
            plan.max_steps = check_count("max_steps", b.max_steps)
    for option, value in ("copy", b.copy), ("state_factory", b.state_factory):
        if value is not None and not callable(value):
            report_error("BAD_OPTION", f"{option} is {value!r:.60}", "give a function or a class")
    plan.concat_output, plan.into = bool(b.concat_output), b.into
    if b.concat_output and (b.mode == "dag" or b.output is None):
        message = "concat_output needs steps, and an output that is not the state"
        hint = "use Pregel mode, and for a state write StateGraph[S, O]"
        report_error("BAD_OPTION", message, hint)
    plan.copy = b.copy if callable(b.copy) else None
    plan.state = b.state or inherited
    if callable(b.state_factory):
        made = signature(b.state_factory).returns
        plan.state, plan.state_factory = b.state or made, b.state_factory
        if not fits(made, plan.state):
            message = f"state_factory gives {made}, but the state is {plan.state}"
            report_error("STATE_MISMATCH", message, "change one of them")
    elif b.state:
        plan.state_factory = partial(_fresh_state, b.state, b.name)
    return plan


def lower_options(plan: Plan, node: PlanNode, spec: NodeSpec, report_error: ReportError) -> None:
    asked = spec.options
    pre, post = _handler("pre", spec, report_error), _handler("post", spec, report_error)
    into, writes = asked.get("into"), asked.get("writes")
    writes = [writes] if isinstance(writes, str) else writes
    if into is not None and not isinstance(into, str):
        report_error("BAD_OPTION", f"into is {into!r:.60}", "give the name of one field")
        node.body, into = stand_in(), None
    if isinstance(writes, Collection) and all(isinstance(key, str) for key in writes):
        writes = tuple(writes)
    elif writes is not None:
        hint = "give a list of the names of fields"
        report_error("BAD_OPTION", f"writes is {writes!r:.60}", hint)
        writes = None
    options = node.options = replace(
        node.options,
        pre=pre,
        post=post,
        into=into,
        writes=writes,
        copy=plan.copy,
        inline=bool(asked.get("inline", node.options.inline)),
        interrupt_before=bool(asked.get("interrupt_before")),
        interrupt_after=bool(asked.get("interrupt_after")),
        share_state=bool(asked.get("share_state")),
        retry=_retry(asked.get("retry"), report_error),
        timeout=_timeout(asked.get("timeout"), report_error),
        limit=_limit(asked.get("limit"), report_error),
        cache=_cache(asked.get("cache"), report_error),
    )
    if options.cache:
        check_cache(node, report_error)
    plan.pauses_after |= options.interrupt_after
    if options.inline and isinstance(node.body, Each):
        inner = replace(node.body.inner, options=replace(node.body.inner.options, inline=True))
        node.body = replace(node.body, inner=inner)
    if fallback := options.fallback:
        fallback.location = node.location
        if options.inline:
            fallback.options = replace(fallback.options, inline=True)
    if options.share_state and isinstance(node.body, Plan) and node.body.schema:
        message = "a StateGraph keeps its own state, and shares fields by their names"
        report_error("BAD_OPTION", message, "remove share_state")
    elif options.share_state and not isinstance(node.body, Plan):
        message = f"share_state is for subgraphs, and {node.name!r} is none"
        report_error("BAD_OPTION", message, "remove it: every node can read ctx.state")
    if "after" in asked and plan.kind != "Workflow":
        message = "after= is an option of Workflow nodes"
        report_error("BAD_OPTION", message, "add an edge, and say what the node gets with input=")


def _retry(retry: object, report_error: ReportError) -> Retry | None:
    if isinstance(retry, Retry) and _are_exception_classes(retry.on):
        with reporting_bad_number(report_error):
            attempts = check_count("retry's attempts", retry.attempts)
            return Retry(attempts, retry.on, check_seconds("retry's delay", retry.delay, zero=True))
    elif retry is not None:
        hint = "write Retry(attempts=3, on=(SomeError,), delay=0.5)"
        report_error("BAD_OPTION", f"retry is {retry!r:.100}", hint)
    return None


def _cache(cache: object, report_error: ReportError) -> Cache | None:
    if not isinstance(cache, Cache):
        if cache is not None:
            report_error("BAD_OPTION", f"cache is {cache!r:.60}", "write Cache(), or Cache(ttl=60)")
        return None
    with reporting_bad_number(report_error):
        check_count("the cache's size", cache.size, most=MAX_NATIVE)
        if cache.ttl is not None:
            check_seconds("the cache's ttl", cache.ttl, forever=True)
    if cache.path is not None and (problem := _path_problem(cache.path)):
        hint = "give a file's path, or leave it out for a cache in memory"
        report_error("BAD_OPTION", problem, hint)
    key, version = cache.key, cache.version
    if key is not None and (not callable(key) or iscoroutinefunction(key)):
        hint = "give a plain function of the node's input"
        report_error("BAD_OPTION", f"the cache's key is {key!r:.60}", hint)
    if not isinstance(version, str | int | None):
        hint = "give a text or a whole number"
        report_error("BAD_OPTION", f"the cache's version is {version!r:.60}", hint)
    return cache


def _path_problem(path: object) -> str | None:
    if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:"):
        return f"the cache's path is {path!r:.60}"
    try:
        local_path(path, "Cache", None)
    except ValueError as error:
        return str(error)
    return None


def _timeout(timeout: object, report_error: ReportError) -> float | None:
    if timeout is not None:
        with reporting_bad_number(report_error):
            return check_seconds("timeout", timeout, forever=True)
    return None


def _limit(limit: object, report_error: ReportError) -> int | None:
    if limit is not None:
        with reporting_bad_number(report_error):
            return check_count("limit", limit)
    return None


def _handler(role: str, spec: NodeSpec, report_error: ReportError) -> Call | None:
    fn, who = spec.options.get(role), f"the {role} handler of {spec.name!r}"
    if fn is not None and not callable(fn):
        report_error("BAD_OPTION", f"{who} is {fn!r:.60}", "give a function of (value, state)")
    return read_call(fn, who, spec.site.scope, report_error, "handler") if callable(fn) else None


def _are_exception_classes(on: object) -> bool:
    classes = on if isinstance(on, tuple) else (on,)
    return all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes)


def _fresh_state(state: Type, graph: str) -> Any:
    try:
        return (class_of(state) or dict)()
    except (TypeError, ValueError) as error:
        problem = f"graph {graph!r} cannot make its state with {state}()"
        hint = "give its fields defaults, give a state_factory=, or pass state= to the call"
        raise RunError("STATE_MISMATCH", f"{problem}; {hint}") from error
