"""Small nodes, and short ways to build a graph and to judge it."""

from typing import Literal

import pytest

from edgewise.compose import END, START, CompileError, Graph, RunError

PREGEL, DAG = "any_predecessor", "all_predecessor"
both_modes = pytest.mark.parametrize("trigger", [PREGEL, DAG], ids=["pregel", "dag"])


def upper(text: str) -> str:
    return text.upper()


def length(text: str) -> int:
    return len(text)


def double(number: int) -> int:
    return 2 * number


def glue(parts: list[str]) -> str:
    return "+".join(parts)


def a_or_b(text: str) -> Literal["a", "b"]:
    return "a" if text.startswith("a") else "b"


def tag(name, ran=None):
    """A node that appends its name to the text, and to the list `ran`."""

    async def node(text: str) -> str:
        if ran is not None:
            ran.append(name)
        return f"{text}.{name}"

    return node


def graph(*runs, of=(str, str), trigger=PREGEL, ran=None, **nodes):
    """A graph from runs of edges such as "START a b END". A name not in `nodes` is a `tag`."""
    g = Graph[of](trigger=trigger)
    runs = [[{"START": START, "END": END}.get(name, name) for name in run.split()] for run in runs]
    tags = {name: tag(name, ran) for run in runs for name in run if name not in (START, END)}
    for name, node in (tags | nodes).items():
        if node is not ...:  # the test adds this one itself
            g.add_node(name, node)
    for run in runs:
        g.add_edges(*run)
    return g


def accepted(builder, **options):
    """The `Runnable` of a builder that has neither an error nor a warning."""
    faults = builder.check()
    assert not faults, "\n".join(map(str, faults))
    return builder.compile(**options)


def refused(builder, code):
    """The first error of a builder whose errors all have this code."""
    with pytest.raises(CompileError) as caught:
        builder.compile()
    assert caught.value.codes == {code}, str(caught.value)
    return caught.value.diagnostics[0]


async def chunks(stream):
    return [chunk async for chunk in stream]


async def failure(app, value, code):
    """The error with which both `invoke` and `stream` fail."""
    with pytest.raises(RunError) as invoked:
        await app.invoke(value)
    with pytest.raises(RunError) as streamed:
        await chunks(app.stream(value))
    assert (invoked.value.code, streamed.value.code) == (code, code), str(invoked.value)
    assert invoked.value.path == streamed.value.path
    return invoked.value
