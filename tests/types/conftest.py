import pytest

from edgewise.compose import END, START, Graph


def annotated(fn, **annotations):
    fn.__annotations__ = annotations
    return fn


@pytest.fixture
def line():
    """Makes a graph of nodes in a row, named n0, n1 and so on."""

    def make(*nodes):
        g = Graph()
        names = [f"n{i}" for i in range(len(nodes))]
        for name, node in zip(names, nodes, strict=True):
            g.add_node(name, node)
        g.add_edges(START, *names, END)
        return g

    return make


@pytest.fixture
def gives():
    """Makes a node that declares a type and returns a value."""

    def make(declared, value=None):
        async def give(_):
            return value

        return annotated(give, **{"return": declared})

    return make


@pytest.fixture
def takes():
    """Makes a node that takes a type and passes its input on."""

    def make(declared):
        async def take(value):
            return value

        return annotated(take, value=declared)

    return make


@pytest.fixture
def codes():
    return lambda graph: [diagnostic.code for diagnostic in graph.check()]
