"""Types along every edge, `input=`, branch and handler. Fills in the plan's feeds."""

from collections import Counter

from ..errors import Diagnostic
from ..plan.model import Call, Feed, Function, Intake, Link, Node, Plan
from ..plan.sources import START, Adapted, Ref, Source, show_name
from ..types import (
    ANY,
    NEVER,
    OBJECT,
    Bindings,
    Field,
    Type,
    fields,
    fits,
    has_variables,
    is_keyed,
    labels,
    members,
    split,
    substitute,
    union,
)
from .connect import Connector
from .hints import class_code, code, uncovered
from .report import Report
from .routes import Routes
from .topology import Shape

_ROUNDS = 6  # after which a type that still grows around a loop counts as Any


def entry_feed(node: Node, taker: str) -> Feed:
    """The check of a call's own input."""
    connector = Connector(lambda _: ANY, taker, giver="the caller")
    source = connector.into(Ref(START), node.intake)
    return Feed(Ref(START), source or Ref(START), node.intake.type, carries=source is not None)


def merge_fields(intake: Intake) -> dict[str, Field] | None:
    """The fields that several mappings may supply between them."""
    known = fields(intake.type) if is_keyed(intake.type) else None
    return None if known is None else dict(known)


class Wiring:
    def __init__(self, shape: Shape, report: Report) -> None:
        self.shape = shape
        self.plan = plan = shape.plan
        self.routes: Routes | None = None
        # Faults of a mapping that is too little alone, but may always arrive with others.
        self.if_alone: dict[Feed, list[Diagnostic]] = {}
        self.shared = self._fan_outs() if plan.copy else set()
        nodes = [plan.nodes[name] for name in shape.order if name != START]
        plan.start.output = plan.intake.type
        generic = []
        for node in nodes:
            node.output = (node.post or node.body).output
            if has_variables(node.output):
                node.output = NEVER
                generic.append(node)
        branches = [link for link in plan.links if link.kind != "edge"]
        if branches:
            for node in nodes:  # the routes depend on which fields are required
                self._wire(node, Report())
            self.routes = Routes(shape)
        self._infer(generic)
        self.if_alone.clear()
        for node in nodes:
            self._wire(node, report)
            _check_state(plan, node, report)
        for link in branches:
            self._wire_question(link, report)
        if plan.infers_output:
            plan.output = plan.end.output

    def _fan_outs(self) -> set[str]:
        uses = Counter(
            n for node in self.plan.nodes.values() if node.input for n in node.input.nodes
        )
        for link in self.plan.links:
            takers = sum(not self.plan.nodes[target].input for target in link.targets)
            uses.update(dict.fromkeys(link.source.nodes, min(takers, 1) if link.single else takers))
        return {name for name, count in uses.items() if count > 1}

    def _infer(self, generic: list[Node]) -> None:
        """Bind type variables from upstream, going round until the loops add nothing."""
        unsettled = generic
        for _ in range(_ROUNDS):
            unsettled = []
            for node in generic:
                output = self._wire(node, Report())
                if set(members(output)) != set(members(node.output)):
                    node.output = output
                    unsettled.append(node)
            if not unsettled or not self.plan.looping:
                unsettled = []
                break
        for node in [*unsettled, *(node for node in generic if node.output is NEVER)]:
            node.output = ANY

    def _connector(self, taker: str, bindings: Bindings | None = None) -> Connector:
        plan = self.plan
        return Connector(
            self._output_of,
            taker,
            kind=plan.kind,
            skips=plan.mode == "dag",
            copy=plan.copy,
            shared=self.shared,
            bindings={} if bindings is None else bindings,
        )

    def _output_of(self, name: str) -> Type:
        return self.plan.nodes[name].output

    def _wire(self, node: Node, report: Report) -> Type:
        """Connect all that leads into a node, and return the type that it then gives."""
        name, links = node.name, self.shape.incoming[node.name]
        taker = f"the pre handler of {name!r}" if node.pre else show_name(name)
        bindings: Bindings = {}
        takes = node.input is None
        may_merge = takes and len(links) > 1
        if may_merge:
            whole = Connector(lambda _: ANY, taker, giver="its merged sources")
            merged = whole.into(Ref(name), node.intake)
            node.merged = getattr(merged, "adapt", None)
        node.feeds = []
        for link in links:
            connector = self._connector(taker, bindings)
            connector.target, connector.narrow = name, link.narrow
            if link.kind == "switch":
                connector.narrowed = self._narrowed({link: frozenset([name])})
            elif len(links) == 1:
                self._behind_switches(connector, node, link.source)
            feed = _feed(connector, link.source, node.intake if takes else None, link)
            if may_merge and connector.faults and is_keyed(feed.type) and merge_fields(node.intake):
                self._defer(node, feed, connector, report)
            _flush(connector, report, name, link.location)
            node.feeds.append(feed)
            link.feeds[name] = feed
        if bindings and may_merge and _are_distinct_mappings(node.feeds):
            bindings.update(dict.fromkeys(bindings, ANY))  # they may come alone, or merged
        if node.input:
            connector = self._connector(taker, bindings)
            self._behind_switches(connector, node, node.input)
            node.reading = _feed(connector, node.input, node.intake)
            _flush(connector, report, name, node.location)
        return self._through_stages(node, bindings, report)

    def _defer(self, node: Node, feed: Feed, connector: Connector, report: Report) -> None:
        assert feed.link and node.merged
        later = Report(report.path)
        for fault in connector.faults:
            if fault[0] != "UNKNOWN_FIELD":
                later.add(node.name, feed.link.location, *fault)
        connector.faults = [fault for fault in connector.faults if fault[0] == "UNKNOWN_FIELD"]
        self.if_alone[feed] = list(later.found)
        feed.rewrite(Adapted(feed.written, node.merged))

    def _narrowed(self, choices: dict[Link, frozenset[str]]) -> dict[str, Type]:
        narrowed = {}
        for link, targets in choices.items():
            if link.kind == "switch":
                arms, _ = self._split(link)
                narrowed[str(link.source)] = union(t for target, t in arms if target in targets)
        return narrowed

    def _split(self, link: Link) -> tuple[list[tuple[str, Type]], Type]:
        """What each arm of a switch gets, and what none does."""
        rest, arms = self._connector("").type_of(link.source), []
        for cls, target in link.arms.items():
            taken, rest = split(rest, cls)
            arms.append((target, taken))
        return arms, rest

    def _through_stages(self, node: Node, bindings: Bindings, report: Report) -> Type:
        name = node.name
        output = substitute((node.pre or node.body).output, bindings)
        if node.pre:
            giver = f"the pre handler of {name!r}"
            node.into_body, output = self._stage(node, output, giver, node.body, repr(name), report)
        if node.post:
            taker = f"the post handler of {name!r}"
            node.into_post, output = self._stage(node, output, repr(name), node.post, taker, report)
        return output

    def _stage(
        self, node: Node, given: Type, giver: str, stage: Call | Function | Plan, taker: str,
        report: Report,
    ) -> tuple[Feed, Type]:  # fmt: skip
        connector = Connector(lambda _: given, taker, giver=giver)
        feed = _feed(connector, Ref(node.name), stage.intake)
        _flush(connector, report, node.name, node.location)
        return feed, substitute(stage.output, connector.bindings)

    def _wire_question(self, link: Link, report: Report) -> None:
        name = link.triggers[0] if link.triggers else START
        taker = f"the router after {link.source}"
        connector = self._connector(taker)
        connector.copy = None
        link.question = _feed(connector, link.source, link.router.intake if link.router else _ANY)
        _flush(connector, report, name, link.location)
        if link.router and has_variables(link.router.output):
            known = labels(substitute(link.router.output, connector.bindings))
            if fault := uncovered(taker, known or (), link.arms):
                report.add(name, link.location, *fault)
        if link.router:
            _check_states(self.plan, link.router, taker, report, name, link.location)
        else:
            self._check_switch(link, name, report)

    def _check_switch(self, link: Link, name: str, report: Report) -> None:
        arms, rest = self._split(link)
        given = union([*(taken for _, taken in arms), rest])
        for cls, (target, taken) in zip(link.arms, arms, strict=True):
            if taken is NEVER and cls is not object:
                message = f"{link.source} gives {given}, so its {cls.__name__} arm is never taken"
                hint = f"remove the arm to {show_name(target)}, or list it before a wider class"
                report.add(name, link.location, "UNUSED_ROUTE", message, hint)
        link.unused = frozenset(link.targets) - {t for t, taken in arms if taken is not NEVER}
        if left := [member for member in members(rest) if member is not ANY]:
            message = f"{link.source} may give {union(left)}, and its switch has no arm for that"
            hint = f"add one: add_switch({code(link.source)}, {{..., {class_code(left[0])}: ...}})"
            report.add(name, link.location, "BRANCH_NOT_COVERED", message, hint)

    def _behind_switches(self, connector: Connector, node: Node, source: Source) -> None:
        if self.routes:
            connector.narrowed = self._narrowed(
                {
                    link: targets
                    for link, targets in self.routes.choices(node.name).items()
                    if link.source.nodes and link.source.nodes[0] in source.nodes
                }
            )


_ANY = Intake(ANY)


def _feed(
    connector: Connector, source: Source, intake: Intake | None, link: Link | None = None
) -> Feed:
    given = connector.type_of(source)
    bound = connector.into(source, intake) if intake else None
    return Feed(source, bound or source, given, link, carries=bound is not None)


def _are_distinct_mappings(feeds: list[Feed]) -> bool:
    keys = [key for feed in feeds for key in fields(feed.type) or ()]
    return all(is_keyed(feed.type) for feed in feeds) and 0 < len(keys) == len(set(keys))


def _flush(connector: Connector, report: Report, name: str, location: str) -> None:
    for fault in connector.faults:
        report.add(name, location, *fault)


def _check_state(plan: Plan, node: Node, report: Report) -> None:
    name, body = node.name, node.body
    for role, handler in ("pre", node.pre), ("post", node.post):
        if handler:
            who = f"the {role} handler of {name!r}"
            _check_states(plan, handler, who, report, name, node.location)
    if isinstance(body, Function):
        for call in {call for pair in body.calls for call in pair if call.states}:
            _check_states(plan, call, repr(name), report, name, node.location)
    elif node.share_state:
        _demand(plan, body.state or ANY, f"subgraph {name!r}", report, name, node.location)


def _check_states(
    plan: Plan, call: Call, who: str, report: Report, name: str, location: str
) -> None:
    for wanted in call.states:
        _demand(plan, wanted, who, report, name, location)


def _demand(plan: Plan, wanted: Type, who: str, report: Report, name: str, location: str) -> None:
    if plan.state is None:
        shown = "S" if wanted in (ANY, OBJECT) else wanted
        message = f"{who} wants a state, but graph {plan.name!r} has none"
        hint = f"declare it as Graph[I, O, {shown}], or give a state_factory="
        report.add(name, location, "STATE_MISMATCH", message, hint)
    elif not fits(plan.state, wanted):
        message = f"{who} wants the state {wanted}, but graph {plan.name!r} has {plan.state}"
        report.add(name, location, "STATE_MISMATCH", message, f"annotate it with {plan.state}")
