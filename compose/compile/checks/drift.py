"""Compares a replacement with the real node, for what its neighbours are too loose to show."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...errors import Diagnostic, Path, show_path
from ...plan.model import Each, InputSpec, Plan, PlanNode
from ...plan.sources import START, Ref
from ...types import ANY, Type, fits, is_vague, substitute
from .connect import Connector
from .report import Report


def check_drift(
    real: PlanNode, fake: PlanNode, paths: Iterable[Path], location: str
) -> dict[Diagnostic, None]:
    """`real` and `fake` are the root without and with the replacements at `paths`."""
    report = Report()
    for path in paths:
        old, new = _along(real, path), _along(fake, path)
        if old and new:
            report.path = path
            for message in _differences(old[-1], new):
                message = f"the replacement of {show_path(path)} {message}"
                report.add(None, location, "TYPE_MISMATCH", message, "give it the real one's types")
    return report.found


def _along(root: PlanNode, path: Path) -> list[PlanNode] | None:
    """The nodes from `root` to the end of `path`. None for a callee, which its caller checks."""
    nodes = [root]
    for depth, name in enumerate(path, 1):
        node = nodes[-1].wraps or nodes[-1]
        inside = {"fallback": node.options.fallback} if node.options.fallback else {}
        if isinstance(node.body, Plan):
            inside |= node.body.nodes
        elif isinstance(node.body, Each):
            inside[node.body.inner.name] = node.body.inner
        elif depth < len(path):
            inside |= {callee.name: callee for callee in node.callees}
        if name not in inside:
            return None
        nodes.append(inside[name])
    return nodes


def _differences(real: PlanNode, nodes: list[PlanNode]) -> Iterator[str]:
    outer, fake = nodes[-2].body, nodes[-1]
    # A state's schema checks changes field by field, whatever mapping they come in.
    gives_changes = isinstance(outer, Plan) and outer.schema is not None
    if fake is nodes[-2].options.fallback:
        return  # It is checked against the node that it stands in for.
    if fake.wraps or fake.options.into or fake.options.post:
        gives_changes = False
    old, new = (real.wraps or real).body, (fake.wraps or fake).body
    if not gives_changes and not fits(new.output, old.output):
        yield f"gives {new.output}, but the real one gives {old.output}"
    takes = old.input_spec
    if not fake.wraps and _is_loosely_fed(nodes) and not _takes_all(new.input_spec, takes):
        yield f"takes {new.input_spec.type}, but the real one takes {takes.type}"


def _is_loosely_fed(nodes: list[PlanNode]) -> bool:
    """Whether the graph leaves open what the last node gets. If not, it may take only that."""
    node = nodes[-1]
    if isinstance(nodes[-2].body, Each):
        return len(nodes) == 2 or _is_loosely_fed(nodes[:-1])
    bindings = [node.into_body] if node.into_body else node.inputs
    wanted = node.body.input_spec.type
    return any(
        each.type is ANY or is_vague(each.type, wanted) or bool(each.link and each.link.narrow)
        for each in bindings
    )


def _takes_all(fake: InputSpec, real: InputSpec) -> bool:
    if real.how in ("nothing", "changes") or fake.how == "nothing":
        return True
    given: Type = substitute(real.type, {})
    if real.how != "whole" and fake.how == "whole" and fake.parameters.keys() & real.parameters:
        fake = replace(fake, how="parameters")
    connector = Connector(lambda _: given, "the replacement")
    connector.into(Ref(START), fake)
    return not connector.faults
