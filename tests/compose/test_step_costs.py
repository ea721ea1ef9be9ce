"""What a step costs, counted in calls of Python functions, and what its shortcuts must keep."""

from typing import Annotated, Literal, TypedDict

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, create_model

from call_counts import counted_calls
from edgewise.compose import END, START, Command, RunError, StateChanged, StateGraph


class Count(TypedDict):
    n: int


class CountModel(BaseModel):
    n: int
    note: str = ""


async def count_on(state: Count) -> Count:
    return {"n": state["n"] + 1}


def chain(size):
    graph = StateGraph[Count]()
    graph.add_edges(START, *(graph.add_node(f"n{i}", count_on) for i in range(size)), END)
    return graph


def looping(cls, node, router=None):
    graph = StateGraph[cls](max_steps=1000)
    graph.add_edge(START, graph.add_node("lap", node))
    if router:
        graph.add_branch("lap", router)
    return graph


def routed_loop(size):
    def again(state: Count) -> Literal["lap", "__end__"]:
        return "lap" if state["n"] < size else END

    return looping(Count, count_on, again)


def steered_loop(size):
    async def lap(state: Count) -> Command[Literal["lap", "__end__"], Count]:
        return Command(update={"n": state["n"] + 1}, goto="lap" if state["n"] + 1 < size else END)

    return looping(Count, lap)


def model_loop(size):
    async def lap(state: CountModel) -> Count:
        return {"n": state.n + 1}

    def again(state: CountModel) -> Literal["lap", "__end__"]:
        return "lap" if state.n < size else END

    return looping(CountModel, lap, again)


async def calls_in(app):
    """How often one run calls a function of the library."""
    await app.invoke({"n": 0})
    with counted_calls() as calls:
        await app.invoke({"n": 0})
    return sum(count for (_, module), count in calls.items() if module.startswith("edgewise."))


@pytest.mark.parametrize(
    ("build", "hooks", "most"),
    [
        (chain, [], 19),
        (routed_loop, [], 26),
        (steered_loop, [], 21),
        (model_loop, [], 48),
        (chain, [lambda event: None], 95),
    ],
)
async def test_a_step_makes_few_calls(build, hooks, most):
    short, long = [await calls_in(build(size).compile(hooks=hooks)) for size in (20, 120)]
    assert 5 < (long - short) / 100 <= most


@pytest.mark.parametrize("build", [chain, routed_loop, steered_loop])
async def test_single_steps_count_towards_the_limit(build):
    app = build(5).compile()
    assert await app.invoke({"n": 0}, max_steps=5) == {"n": 5}
    with pytest.raises(RunError, match="MAX_STEPS"):
        await app.invoke({"n": 0}, max_steps=4)


async def test_a_listener_cannot_change_a_flat_state():
    def spoil(event):
        if isinstance(event, StateChanged):
            event.state["n"] = event.changes["n"] = -100

    assert await chain(3).compile().invoke({"n": 0}, hooks=[spoil]) == {"n": 3}


@pytest.mark.parametrize(
    ("hint", "config", "first", "value"),
    [
        (int, {}, 1, 2),
        (int, {}, 1, True),
        (int, {"strict": True}, 1, 2),
        (float, {}, 1.0, 2),
        (float, {}, 1.0, float("inf")),
        (float, {"allow_inf_nan": False}, 1.0, float("inf")),
        (str, {}, "a", " B\ud800"),
        (str, {"str_strip_whitespace": True}, "a", " B "),
        (str, {"str_max_length": 2}, "a", "long"),
        (Annotated[int, Field(lt=2)], {}, 1, 2),
        (Annotated[int, AfterValidator(abs)], {}, 1, -2),
    ],
)
async def test_a_plain_value_is_taken_as_the_model_would_take_it(hint, config, first, value):
    cls = create_model("Plain", __config__=ConfigDict(**config), a=(hint, ...), b=(hint, first))

    async def write(state) -> dict:
        return {"b": value}

    graph = StateGraph[cls]()
    graph.add_edges(START, graph.add_node(write), END)
    try:
        expected = cls(a=first, b=value)
    except ValidationError:
        with pytest.raises(ValidationError):
            await graph.compile().invoke({"a": first})
    else:
        state = await graph.compile().invoke({"a": first})
        assert (state, type(state.b)) == (expected, type(expected.b))
        assert state.model_fields_set == expected.model_fields_set
