"""LangGraph. Building ends with `compile()`.

The state is a `TypedDict`, and each node declares the types that it reads and writes. A router
has no path map, as only then does `compile()` check the labels of its `Literal`.
"""

import operator
from itertools import pairwise
from typing import Annotated, TypedDict, get_type_hints

from langchain_core.prompts import ChatPromptTemplate
from langgraph.graph import END, START, StateGraph

from . import steps


def run(app, text):
    return app.invoke({"text": text}).get("answer")


def node(step, into):
    """Reads the fields that are named like the step's parameters, and writes the field `into`."""
    fields = get_type_hints(step)
    writes = TypedDict("Writes", {into: fields.pop("return")})
    reads = TypedDict("Reads", fields)

    def call(state: reads) -> writes:
        return {into: step(*(state[field] for field in fields))}

    return call


def graph(fields=None, /, **nodes):
    g = StateGraph(TypedDict("State", {"text": str, "answer": str, **(fields or {})}))
    for name, action in nodes.items():
        g.add_node(name, action)
    return g


def row(fields=None, /, **nodes):
    g = graph(fields, **nodes)
    for source, target in pairwise([START, *nodes, END]):
        g.add_edge(source, target)
    return g.compile()


def through(field, first, last):
    return row({field: get_type_hints(first)["return"]}, first=node(first, field), last=last)


def with_tone(mended, last):
    first = {"first": node(steps.pick_tone, "tone")} if mended else {}
    return row({"tone": str}, **first, last=last)


def side_by_side(answer, started):
    g = graph({"answer": answer}, a=node(steps.upper, "answer"), b=node(steps.exclaim, "answer"))
    for name in started:
        g.add_edge(START, name)
    return g.add_edge("a", END).add_edge("b", END).compile()


def branching():
    g = graph(short=node(steps.same, "text"), last=node(steps.exclaim, "answer"))

    def route(state) -> steps.Size:
        return steps.size(state["text"])

    return g.add_conditional_edges(START, route).add_edge("short", "last").add_edge("last", END)


def str_into_int(mended):
    first = steps.length if mended else steps.upper
    return through("number", first, node(steps.successor, "answer"))


def strs_into_ints(mended):
    return through("numbers", steps.codes if mended else steps.letters, node(steps.total, "answer"))


def optional_into_str(mended):
    first = steps.look_up_or_default if mended else steps.look_up
    return through("text", first, node(steps.upper, "answer"))


def missing_field(mended):
    return with_tone(mended, node(steps.write, "answer"))


def unknown_node(mended):
    g = graph(first=node(steps.upper, "text"), last=node(steps.exclaim, "answer"))
    g.add_edge(START, "first").add_edge("first", "last" if mended else "lsat")
    return g.add_edge("last", END).compile()


def unreachable_node(mended):
    return side_by_side(Annotated[str, operator.add], ["a", "b"] if mended else ["a"])


def dead_end(mended):
    g = branching().add_node("long", node(steps.upper, "text"))
    if mended:
        g.add_edge("long", "last")
    return g.compile()


def label_without_target(mended):
    g = branching()
    if mended:
        g.add_node("long", node(steps.upper, "text")).add_edge("long", "last")
    return g.compile()


def parallel_writers(mended):
    return side_by_side(Annotated[str, operator.add] if mended else str, ["a", "b"])


def endless_cycle(mended):
    def exclaim(state):
        return dict.fromkeys(["text", "answer"], steps.exclaim(state["text"]))

    g = graph(a=node(steps.upper, "text"), b=exclaim).add_edge(START, "a").add_edge("a", "b")
    if mended:
        g.add_conditional_edges("b", lambda state: END if steps.loud_enough(state["text"]) else "a")
    else:
        g.add_edge("b", "a")
    return g.compile()


def subgraph_input(mended):
    inner = row({"number": int}, only=node(steps.successor, "answer"))
    return through("number", steps.length if mended else steps.upper, inner)


def prompt_variable(mended):
    prompt = ChatPromptTemplate([("user", "{text}, {tone}")])
    return with_tone(mended, prompt | (lambda value: {"answer": value.messages[0].content}))
