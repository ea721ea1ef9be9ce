"""Haystack. It has no compile step, so building ends with the last `connect()`.

It has no start or end either: a run feeds "first", and the answer is what "last" gives. Its routers
have an output for each label, so a label without a target is an output that is not connected.
"""

from typing import get_type_hints

from haystack import Pipeline, SuperComponent, component
from haystack.components.builders import PromptBuilder
from haystack.components.joiners import BranchJoiner
from haystack.components.routers import ConditionalRouter

from . import steps


def run(built, text):
    outputs = built.run({"first": {"text": text}})
    return outputs.get("last", {}).get("value")


@component
class Step:
    """A function as a component, whose sockets have the types of its annotations."""

    def __init__(self, step):
        self.step = step
        types = get_type_hints(step)
        component.set_output_types(self, value=types.pop("return"))
        component.set_input_types(self, **types)

    def run(self, **inputs):
        return {"value": self.step(**inputs)}


def pipeline(*edges, **components):
    built = Pipeline().add_components(components)
    for edge in edges:
        built.connect(*edge.split(" -> "))
    return built


def pair(first, last):
    return pipeline("first -> last", first=Step(first), last=last)


def router(**conditions):
    return ConditionalRouter(
        [
            {"condition": test, "output": "{{ text }}", "output_name": label, "output_type": str}
            for label, test in conditions.items()
        ]
    )


def with_tone(mended, write):
    edges = "first -> write.text", "write -> last"
    built = pipeline(*edges, first=Step(steps.same), write=write, last=Step(steps.same))
    if mended:
        built.add_component("tone", Step(steps.pick_tone))
        built.connect("first", "tone").connect("tone", "write.tone")
    return built


def side_by_side(last, *edges):
    a, b = Step(steps.upper), Step(steps.exclaim)
    edges = *edges, "a -> last", "b -> last"
    return pipeline(*edges, first=Step(steps.same), a=a, b=b, last=Step(last))


def branching():
    return pipeline(
        "first.short -> short",
        "short -> either",
        "either -> last",
        first=router(short="{{ text | length < 4 }}", long="{{ text | length >= 4 }}"),
        short=Step(steps.same),
        either=BranchJoiner(str),
        last=Step(steps.exclaim),
    )


def str_into_int(mended):
    return pair(steps.length if mended else steps.upper, Step(steps.successor))


def strs_into_ints(mended):
    return pair(steps.codes if mended else steps.letters, Step(steps.total))


def optional_into_str(mended):
    return pair(steps.look_up_or_default if mended else steps.look_up, Step(steps.upper))


def missing_field(mended):
    return with_tone(mended, Step(steps.write))


def unknown_node(mended):
    edge = "first -> last" if mended else "first -> lsat"
    return pipeline(edge, first=Step(steps.upper), last=Step(steps.exclaim))


def unreachable_node(mended):
    built = side_by_side(steps.glue, "first -> a")
    return built.connect("first", "b") if mended else built


def dead_end(mended):
    built = branching().add_component("long", Step(steps.upper)).connect("first.long", "long")
    return built.connect("long", "either") if mended else built


def label_without_target(mended):
    built = branching()
    if mended:
        built.add_component("long", Step(steps.upper))
        built.connect("first.long", "long").connect("long", "either")
    return built


def parallel_writers(mended):
    """The merge rule is an input that takes a list."""
    return side_by_side(steps.glue if mended else steps.same, "first -> a", "first -> b")


def endless_cycle(mended):
    built = pipeline(
        "first -> either",
        "either -> a",
        "a -> b",
        first=Step(steps.same),
        either=BranchJoiner(str),
        a=Step(steps.upper),
        b=Step(steps.exclaim),
    )
    if not mended:
        return built.connect("b", "either")
    built.add_component("last", router(value="{{ text.endswith('!!!') }}", again="{{ True }}"))
    return built.connect("b", "last").connect("last.again", "either")


def subgraph_input(mended):
    inner = SuperComponent(pipeline(only=Step(steps.successor)))
    return pair(steps.length if mended else steps.upper, inner)


def prompt_variable(mended):
    return with_tone(mended, PromptBuilder("{{ text }}, {{ tone }}"))
