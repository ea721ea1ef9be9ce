"""The parts of a plan that count in a key: what the user wrote, without where it was written."""

from dataclasses import fields

from ..control import Cache
from ..plan.model import Call, Each, Function, Link, NodeOptions, Plan, PlanNode
from ..plan.schema import Schema
from ..types import Type, mentioned


class Unkeyable(Exception):
    """A value holds something that cannot be told from others of its class."""


def parts_of_plan(part: object) -> list[object] | None:
    """What a node, link or type is made of, or None for any other value."""
    match part:
        case PlanNode():
            return [part.name, part.body, part.user_object, part.options, part.input, part.wraps]
        case Function(remote_storage=None):
            return [part.calls]
        case Call():
            return [part.fn, part.input_spec.type, part.output]
        case Each():
            return [part.inner, part.limit, part.over]
        case Plan():
            state = part.state, part.state_factory, part.schema, part.into
            rules = part.mode, part.max_steps, part.concat_output, part.paths_may_end
            return [
                part.name,
                part.input_spec.type,
                part.output,
                state,
                rules,
                part.nodes,
                part.links,
            ]
        case Link():
            choice = part.arms, part.router, part.narrow, part.reads
            return [part.kind, part.source, part.targets, choice]
        case NodeOptions(checkpointer=None):
            return [getattr(part, field.name) for field in fields(part) if field.name != "hooks"]
        case Function() | NodeOptions():
            raise Unkeyable("a graph with threads of its own cannot be keyed")
        case Cache():
            return [part.key, part.version]
        case Schema():
            return [part.type, {name: field.reducer for name, field in part.fields.items()}]
        case Type():
            return [str(part), mentioned([part])]
    return None
