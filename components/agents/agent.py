"""A model and its tools in a loop."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, ClassVar, overload

from typing_extensions import TypedDict, TypeForm, TypeVar

from ...compose import END, START, Cache, Retry, Runnable, StateGraph
from ...compose.internal import (
    Caller,
    Replacements,
    Wrapper,
    keep_private,
    narrow_input,
    read_only,
    remake_with,
)
from ..chat import ChatModel, check_model
from ..messages import Message
from ..replies import Reply
from ..tools import Tool, ToolLike, by_name
from .additions import Additions
from .authors import UNNAMED
from .conclusion import Conclusion, Conversion
from .dispatch import AroundTool, Dispatcher
from .endings import Endings
from .history import Remove, add_messages
from .replacing import replaced_tool
from .review import Draft, Review
from .rounds import Rounds
from .turn import Turn
from .view import System, View

O = TypeVar("O", default=Reply)

_RECOVERY_HINT = (
    "move it to ReActAgent(retry=, fallback=), which applies it to each model call, "
    "and takes another model as the fallback"
)


@read_only
def _remember(
    old: list[Message], new: Sequence[Message | Remove] | Remove | str | Reply
) -> list[Message]:
    return add_messages(old, Message.user(new) if isinstance(new, str) else new)


class AgentState(TypedDict):
    messages: Annotated[list[Message], _remember]


class OutcomeState(AgentState):
    added: Annotated[list[Message], operator.add]


# For a tool, the state is that of the user's graph around the agent.
keep_private(AgentState)
keep_private(OutcomeState)


@dataclass(frozen=True)
class _Design:
    """All that an agent's graph is made from."""

    model: ChatModel
    tools: list[Tool]
    view: View
    output: Any
    recovery: Mapping[str, Any]
    review: object
    around_tool: AroundTool | None
    name: str | None
    max_steps: int
    nodes: Mapping[str, object] = field(default_factory=dict)  # in place of `tools` and `output`

    @property
    def has_endings(self) -> bool:
        return self.output is not None and self.output is not Reply

    def graph(self) -> StateGraph[Any, Any]:
        model, view, output, recovery = self.model, self.view, self.output, self.recovery
        endings = Endings(output) if self.has_endings else None
        hand_offs = endings.tools_for(model, recovery["fallback"] or model) if endings else []
        dispatcher = Dispatcher([*self.tools, *hand_offs], self.around_tool)
        additions = Additions(bool(endings and endings.needs_messages))
        reviewer = None if self.review is None else Review(self.review, view, additions)
        rounds = Rounds(dispatcher, endings, additions)

        state: Any = OutcomeState if additions.are_kept else AgentState
        gives: Any = output if endings else Reply
        g = StateGraph[state, gives](
            name=self.name or UNNAMED,
            into="messages",
            concat_output=not endings,
            max_steps=self.max_steps,
        )
        narrow_input(g, Sequence[Message] | str | Reply)  # A `Remove` is for `threads.update`.
        parts: dict[str, Any] = {"view": view, "dispatcher": dispatcher, "additions": additions}
        call = Wrapper(model, partial(Draft if reviewer else Turn, recovery=recovery, **parts))
        g.add_edge(START, g.add_node("model", call, into=None if reviewer else "messages"))
        if reviewer:
            g.add_node("review", reviewer, into="messages")
        answering = "review" if reviewer else "model"
        callees = {called: tool._source or tool for called, tool in dispatcher.tools.items()}
        g.add_node("tools", self.nodes.get("tools", Caller(rounds.act, callees)), into="messages")
        g.add_branch(answering, rounds.after_model, ["tools", *rounds.last])
        g.add_branch("tools", rounds.after_tools, ["model", *rounds.last])
        if endings:
            conversion = Conversion(model, endings.type, recovery, reviewer)
            conclusion = self.nodes.get("output", Conclusion(output, endings, view, conversion))
            g.add_edge(g.add_node("output", conclusion), END)
        else:
            g.add_edge(answering, END)
            g.add_edge("tools", END)
        remake_with(g, self._remade)
        return g

    def _remade(self, wanted: Replacements) -> StateGraph[Any, Any]:
        """A new graph, as more than one node holds the model, the tools and the review."""
        has = {"review": self.review is not None, "output": self.has_endings}
        wanted.expect(["model", "tools", *(name for name in has if has[name])])
        model, fallback = self._models(wanted.of("model"))
        review = wanted.of("review").apply(self.review) if has["review"] else None
        tools, nodes = self.tools, dict(self.nodes)
        for name in "tools", "output":
            if wanted.of(name).is_whole:
                nodes[name] = wanted.of(name).apply(None)
            elif name == "output":
                wanted.of(name).expect(())
            else:
                wanted.of(name).expect([each.name for each in tools])
                tools = [replaced_tool(each, wanted.of(name).of(each.name)) for each in tools]
        cache = None if wanted.of("model") else self.recovery["cache"]
        recovery = {**self.recovery, "fallback": fallback, "cache": cache}
        return replace(
            self, model=model, tools=tools, recovery=recovery, review=review, nodes=nodes
        ).graph()

    def _models(self, wanted: Replacements) -> tuple[Any, Any]:
        real = self.model, self.recovery["fallback"]
        models = wanted.apply_with_fallback(*real)
        for model in models if wanted else ():
            check_model(model)
            if self.tools and model is not None and not hasattr(model, "with_tools"):
                message = f"the agent has tools, and {model!r:.60} has no with_tools to take them"
                wanted.refuse("BAD_NODE", message, "give a chat model, such as ScriptedChat(...)")
                return real
        return models


class ReActAgent(Runnable[Sequence[Message] | str, O]):
    """Calls `model`, runs the tools that it asks for, and repeats until it asks for none.

    It gives a `Reply`, or one of the types in `output`, whose classes the model may call as tools.
    `system` is a text or a function of a `Context`, and `prepare` is a node from messages to
    messages; they change only what the model sees. `review` is a node from `Message` to `Message`
    that each answer passes first, and `around_tool(call, run)` gives the result of each tool call.
    `retry`, `timeout`, `cache` and `fallback`, which is another model, apply to each model call.

    It signs its messages with `name`, or else with its path. As a tool, it has `description`.
    A model's turn is one of `max_steps`, and so is a review and a round of tools. A forced
    `tool_choice` holds for the first model call of a run.
    """

    # Left out of a cache's key, in which `_node` says the same.
    _unkeyed: ClassVar[tuple[str, ...]] = ("_graph",)

    @overload
    def __init__(
        self: "ReActAgent[Reply]",
        model: ChatModel,
        tools: Iterable[ToolLike] = (),
        system: System = None,
        prepare: object = None,
        output: None = None,
        *,
        max_steps: int = 50,
        name: str | None = None,
        description: str = "",
        retry: Retry | None = None,
        timeout: float | None = None,
        fallback: ChatModel | None = None,
        cache: Cache | None = None,
        review: object = None,
        around_tool: AroundTool | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self,
        model: ChatModel,
        tools: Iterable[ToolLike] = (),
        system: System = None,
        prepare: object = None,
        *,
        output: TypeForm[O],
        max_steps: int = 50,
        name: str | None = None,
        description: str = "",
        retry: Retry | None = None,
        timeout: float | None = None,
        fallback: ChatModel | None = None,
        cache: Cache | None = None,
        review: object = None,
        around_tool: AroundTool | None = None,
    ) -> None: ...
    def __init__(
        self,
        model: ChatModel,
        tools: Iterable[ToolLike] = (),
        system: System = None,
        prepare: object = None,
        output: Any = None,
        *,
        max_steps: int = 50,
        name: str | None = None,
        description: str = "",
        retry: Retry | None = None,
        timeout: float | None = None,
        fallback: ChatModel | None = None,
        cache: Cache | None = None,
        review: object = None,
        around_tool: AroundTool | None = None,
    ) -> None:
        check_model(model)
        check_model(fallback)
        for setting, text in ("name", name or ""), ("description", description):
            if not isinstance(text, str):
                raise TypeError(f"{setting} is {text!r:.60}: give a str")
        own_tools = list(by_name(tools).values())
        recovery = {"retry": retry, "timeout": timeout, "fallback": fallback, "cache": cache}
        view = View(name, system, prepare)
        design = _Design(
            model, own_tools, view, output, recovery, review, around_tool, name, max_steps
        )
        self._graph: StateGraph[Any, O] = design.graph()
        super().__init__(self._graph, name=name or UNNAMED)
        self.description = description
        self._recovery_hint = _RECOVERY_HINT if own_tools else ""

    def compile(self, **options: Any) -> Runnable[Sequence[Message] | str, O]:
        """This agent under a builder's compile options. A `checkpointer` gives it memory.

        The paths for `replace` are "model", ("tools", name), and those inside a sub-agent.
        """
        app: Runnable[Any, O] = self._graph.compile(**options)
        vars(app).update(
            _is_agent=True, description=self.description, _recovery_hint=self._recovery_hint
        )
        return app


def is_agent(node: object) -> bool:
    """Whether this is a `ReActAgent`, or what its `compile` gave."""
    return isinstance(node, ReActAgent) or "_is_agent" in getattr(node, "__dict__", ())
