"""edgewise. Building ends with `compile()`."""

from edgewise.components import ChatTemplate, Message
from edgewise.compose import END, START, Graph

from . import steps


def run(app, text):
    return app.sync.invoke(text)


def graph(takes=str, /, **nodes):
    g = Graph[takes, str]()
    for name, node in nodes.items():
        g.add_node(name, node)
    return g


def row(takes=str, /, **nodes):
    g = graph(takes, **nodes)
    g.add_edges(START, *nodes, END)
    return g.compile()


def with_tone(mended, **nodes):
    g = graph(tone=steps.pick_tone, **nodes) if mended else graph(**nodes)
    if mended:
        g.add_edge(START, "tone")
    g.add_edge({"text": START, "tone": "tone"} if mended else {"text": START}, "write")
    g.add_edges(*nodes, END)
    return g.compile()


def str_into_int(mended):
    return row(first=steps.length if mended else steps.upper, last=steps.successor)


def strs_into_ints(mended):
    return row(first=steps.codes if mended else steps.letters, last=steps.total)


def optional_into_str(mended):
    return row(first=steps.look_up_or_default if mended else steps.look_up, last=steps.upper)


def missing_field(mended):
    return with_tone(mended, write=steps.write)


def unknown_node(mended):
    g = graph(first=steps.upper, last=steps.exclaim)
    g.add_edges(START, "first", "last" if mended else "lsat")
    g.add_edge("last", END)
    return g.compile()


def unreachable_node(mended):
    g = graph(a=steps.upper, b=steps.exclaim, last=steps.glue)
    g.add_edge(START, "a")
    if mended:
        g.add_edge(START, "b")
    g.add_edge(["a", "b"], "last")
    g.add_edge("last", END)
    return g.compile()


def dead_end(mended):
    g = graph(short=steps.same, long=steps.upper, last=steps.exclaim)
    g.add_branch(START, steps.size)
    g.add_edges("short", "last", END)
    if mended:
        g.add_edge("long", "last")
    return g.compile()


def label_without_target(mended):
    g = graph(short=steps.same, last=steps.exclaim)
    g.add_branch(START, steps.size)
    g.add_edges("short", "last", END)
    if mended:
        g.add_node("long", steps.upper)
        g.add_edge("long", "last")
    return g.compile()


def parallel_writers(mended):
    g = graph(a=steps.upper, b=steps.exclaim, last=steps.glue if mended else steps.same)
    g.add_edge(START, "a")
    g.add_edge(START, "b")
    if mended:
        g.add_edge(["a", "b"], "last")
    else:
        g.add_edge("a", "last")
        g.add_edge("b", "last")
    g.add_edge("last", END)
    return g.compile()


def endless_cycle(mended):
    g = graph(a=steps.upper, b=steps.exclaim)
    g.add_edges(START, "a", "b")
    if mended:
        g.add_branch("b", steps.loud_enough, {True: END, False: "a"})
    else:
        g.add_edge("b", "a")
    return g.compile()


def subgraph_input(mended):
    inner = row(int, only=steps.successor)
    return row(first=steps.length if mended else steps.upper, last=inner)


def prompt_variable(mended):
    def read(messages: list[Message]) -> str:
        return messages[0].text

    return with_tone(mended, write=ChatTemplate("{text}, {tone}"), last=read)
