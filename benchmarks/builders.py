"""A straight line of nodes from `int` to `int`, written with each of our builders and modes."""

from functools import partial

from edgewise.compose import END, START, Chain, Graph, Workflow


async def add_one(n: int) -> int:
    return n + 1


def as_chain(nodes):
    chain = Chain[int]()
    for node in nodes:
        chain = chain.then(node)
    return chain.compile()


def as_graph(nodes, trigger):
    graph = Graph[int, int](trigger=trigger)
    handles = [graph.add_node(f"n{i}", node) for i, node in enumerate(nodes)]
    graph.add_edges(START, *handles, END)
    return graph.compile()


def as_workflow(nodes):
    workflow = Workflow[int, int]()
    last = workflow.start
    for i, node in enumerate(nodes):
        last = workflow.add_node(f"n{i}", node, input=last)
    workflow.set_output(last)
    return workflow.compile()


BUILDERS = {
    "Chain": as_chain,
    "Graph, Pregel": partial(as_graph, trigger="any_predecessor"),
    "Graph, DAG": partial(as_graph, trigger="all_predecessor"),
    "Workflow": as_workflow,
}
