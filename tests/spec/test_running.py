"""What a file means when it runs. Every model here is scripted."""

import json
import runpy
from pathlib import Path
from typing import TypedDict

import pytest

from edgewise.components import Message, ModelError, ScriptedChat, ToolCall
from edgewise.compose import (
    END,
    START,
    Command,
    CompileError,
    Interrupted,
    Resume,
    RunError,
    StateGraph,
)
from edgewise.compose.checkpoint import MemoryCheckpointer, SqliteCheckpointer
from edgewise.spec import load
from edgewise.spec.results import result_text
from edgewise.spec.summary import summarize

EXAMPLES = Path(__file__).parents[2] / "examples"
TASK = {"task": "Owls"}


def example(name, **options):
    parts = runpy.run_path(str(EXAMPLES / "parts.py"))
    options = {"model": parts["model"], "tools": parts["tools"], **options}
    return load(EXAMPLES / f"{name}.yaml", **options)


def verdict(route, score=0.5):
    return json.dumps({"route": route, "score": score, "reason": "", "suggestions": ["Say more."]})


def calling(*names):
    calls = [ToolCall(id=f"c{n}", name=name, arguments="{}") for n, name in enumerate(names)]
    return Message.assistant("", tool_calls=calls)


def single(node, top=""):
    return f"id: g\n{top}\nnodes: [{{id: a, {node}}}]\nedges: [{{from: a, to: finalize}}]"


def step_of(messages):
    return messages[0].text.split("'")[1]


async def test_the_examples_run():
    assert "silently" in result_text(await example("linear").compile().invoke(TASK))[0]
    state = await example("parallel").compile().invoke(TASK)
    assert (state["count"], state["findings"][-1]) == (3, "Owls may not move in.")
    text, notes = result_text(await example("judge", out_dir="out").compile().invoke(TASK))
    assert "prey" in text == Path("out/answer.md").read_text()
    assert notes == [f"wrote {Path('out/answer.md')}"]


@pytest.mark.parametrize(("answer", "said"), [(True, "mice"), (False, "could not")])
async def test_an_approval_is_resumed_from_the_files_own_store(answer, said):
    with pytest.raises(Interrupted) as paused:
        await example("approval").compile().invoke(TASK, thread_id="t")
    assert paused.value.interrupts[0].payload.name == "web_search"
    with SqliteCheckpointer(".edgewise/graph.approval.db") as store:
        app = example("approval").compile(checkpointer=store)
        assert said in (await app.invoke(Resume(answer), thread_id="t"))["draft"]


async def test_a_loop_ends_at_its_limit_in_each_run_of_a_thread():
    model = ScriptedChat(lambda m: verdict("revise") if step_of(m) == "check" else "Hoot.")
    app = example("judge", model=model).compile(checkpointer=MemoryCheckpointer())
    for _ in range(2):
        model.calls.clear()
        notes = result_text(await app.invoke(TASK, thread_id="t"))[1]
        assert list(map(step_of, model.calls)) == ["draft", *["check", "revise"] * 3]
        assert notes == ["loop limit reached: 'check' has had its 3 turn(s)", "wrote answer.md"]
    assert "Say more." in model.calls[2][1].text


async def test_the_first_condition_that_holds_wins_and_a_plain_edge_is_the_rest(write):
    text = """
    id: g
    nodes:
      - {id: write, runner: {max_loops: 5}}
      - {id: check, kind: judge, judge: {route_values: [ok]}}
      - {id: finalize}
    edges:
      - {from: write, to: check}
      - {from: check, to: write}
      - {from: check, to: finalize, when: judge.score >= 0.8}
      - {from: check, to: write, when: judge.score >= 0.1}
    """
    model = ScriptedChat(["1", verdict("ok", 0), "2", verdict("ok", 0.8)])
    assert result_text(await load(write(text), model=model).compile().invoke(TASK)) == ("2", [])


GROUP = """
id: g
defaults: {max_iterations: 2}
state_schema:
  all: {type: string, merge: concat_str}
  first: {type: integer, merge: first_write}
parallel_groups: [{id: both, branches: [b, a], join: join}]
nodes:
  - {id: fork}
  - {id: a, writes_state: [all, first]}
  - {id: b, writes_state: [all, first], runner: {mode: plan}}
  - {id: a2, writes_state: [all]}
  - {id: join}
edges:
  - {from: fork, to: a}
  - {from: fork, to: b}
  - {from: a, to: a2}
  - {from: a2, to: join}
  - {from: b, to: join, when: approvals_resolved}
  - {from: join, to: fork, when: state.first == 0}
  - {from: join, to: finalize}
"""


async def test_a_group_in_a_loop_merges_in_the_order_of_its_branches(write):
    model = ScriptedChat(lambda m: json.dumps({"all": step_of(m), "first": step_of(m).count("a")}))
    state = await load(write(GROUP), model=model).compile().invoke(TASK)
    assert (state["all"], state["first"]) == ("baa2baa2", 0)
    assert "'fork'" in result_text(state)[1][0]


async def test_a_branch_pauses_for_approval_and_no_model_call_is_repeated(write):
    def respond(messages):
        if step_of(messages) == "b" and len(messages) == 2:
            return calling("look")
        return '{"all": "x", "first": 1}'

    def look():
        return "seen"

    model = ScriptedChat(respond)
    app = load(write(GROUP), model=model, tools=[look]).compile(checkpointer=MemoryCheckpointer())
    with pytest.raises(Interrupted):
        await app.invoke(TASK, thread_id="t")
    assert (await app.invoke(Resume(True), thread_id="t"))["all"] == "xxx"
    assert [step_of(call) for call in model.calls].count("b") == 3  # call, text, state


@pytest.mark.parametrize(
    ("node", "top"),
    [
        ("kind: llm", "defaults: {max_total_tool_calls: 1}"),
        ("kind: llm", "defaults: {max_web_search_calls: 1}"),
        ("guardrails: {tool_call_budget: {web.search: 1}}", ""),
    ],
)
async def test_a_call_past_a_budget_fails_the_run_and_is_not_made(write, node, top):
    made = []

    def web_search():
        made.append(1)

    model = ScriptedChat(lambda messages: calling("web_search"))
    app = load(write(single(node, top)), model=model, tools=[web_search]).compile()
    with pytest.raises(RunError, match="TOOL_BUDGET_EXCEEDED"):
        await app.invoke(TASK)
    assert made == [1]


async def test_an_excluded_tool_does_not_run(write):
    def file_write():
        raise AssertionError

    model = ScriptedChat([calling("file_write"), "Done."])
    path = write(single("runner: {exclude_tools: [file.write]}"))
    await load(path, model=model, tools=[file_write]).compile().invoke(TASK)
    assert model.calls[1][-1].is_error


async def test_what_is_not_supplied_is_named(write):
    with pytest.raises(RunError, match="needs a model"):
        await example("linear", model=None).compile().invoke(TASK)
    with pytest.raises(RunError, match=r"needs the tool 'web\.search'"):
        await example("approval", tools=()).compile(checkpointer=None).invoke(TASK)
    with pytest.raises(RunError, match="needs the function 'f'"):
        await load(write(single("kind: python, uses: f"))).compile().invoke(TASK)
    with pytest.raises(CompileError, match="no function named 'f'"):
        load(write(single("kind: python, uses: f")), nodes={})
    with pytest.raises(ModelError, match="asked 3 times"):
        await example("approval", model=ScriptedChat(["a", "b", "c"])).compile().invoke(TASK)


async def test_a_prompt_keeps_other_braces_and_those_of_values(write):
    model = ScriptedChat("ok")
    path = write(single("""prompt: '{task} {{task}} {"a": 1}', system_append: Be brief."""))
    await load(path, model=model).compile().invoke({"task": "{draft}"})
    system, user = model.calls[0]
    assert system.text.endswith("Be brief.")
    assert user.text == '{draft} {task} {"a": 1}'


class Counted(TypedDict):
    n: int


class Worded(TypedDict):
    n: str


COUNTER = """
id: g
state_schema: {n: {type: integer, merge: sum_int}}
nodes: [{id: a, kind: python, uses: f, runner: {max_loops: 200}}]
edges: [{from: a, to: a, when: state.n < 600}, {from: a, to: finalize}]
"""


async def test_a_python_node_is_checked_against_the_state(write):
    def count(task: str) -> Counted:
        return {"n": len(task)}

    def misfit(task: str) -> Worded:
        return {"n": task}

    path = write(COUNTER)
    state = await load(path, nodes={"f": count}).compile().invoke(TASK)
    assert json.loads(result_text(state)[0]) == {"task": "Owls", "n": 600}
    with pytest.raises(CompileError, match=r"g\.yaml:4:9  TYPE_MISMATCH"):
        load(path, nodes={"f": misfit})


async def test_a_subgraph_reads_and_writes_what_it_lists_and_compiles_into_its_parent(write):
    keys = "state_schema: {topic: {type: string}, found: {type: list, merge: append_list}}"
    inner = write(single("prompt: '{task} {topic}', writes_state: [found]", keys), "inner.yaml")
    node = "kind: graph, file: inner.yaml, reads_state: [topic], writes_state: [found]"
    compiled = write(json.dumps(summarize(write(single(node, keys)))), "g.json")
    inner.unlink()
    model = ScriptedChat(["Hoot.", '{"found": [2]}'])
    state = await load(compiled, model=model).compile().invoke({**TASK, "topic": "x", "found": [1]})
    assert (state["draft"], state["found"], model.calls[0][1].text) == ("Hoot.", [1, 2], "Owls x")


async def test_a_loaded_graph_nests_in_a_python_one():
    class Outer(TypedDict, total=False):
        task: str
        draft: str

    g = StateGraph[Outer]()
    g.add_edges(START, g.add_node("file", example("linear")), END)
    assert "silently" in (await g.compile().invoke(TASK))["draft"]


async def test_the_artifact_is_the_text_of_the_node_that_names_it(write):
    text = (EXAMPLES / "linear.yaml").read_text() + "finalize: {artifact: a/b.md}"
    path = write(text.replace("id: outline", "id: outline\n    artifacts: {primary: a/b.md}"))
    state = await load(path, model=ScriptedChat(["1", "2"])).compile().invoke(TASK)
    assert result_text(state)[0] == Path("a/b.md").read_text() == "1"


async def test_an_artifact_follows_no_link_out_of_the_folder(tmp_path):
    Path("out").mkdir()
    Path("out/answer.md").symlink_to(tmp_path / "outside.md")
    with pytest.raises(RunError, match="leaves the output folder"):
        await example("judge", out_dir="out").compile().invoke(TASK)
    assert not Path("outside.md").exists()


async def test_a_python_node_that_returns_a_command_keeps_to_its_limit(write):
    def count(task: str) -> Command:
        return Command(update={"n": 1})

    path = write(COUNTER.replace("max_loops: 200", "max_loops: 3"))
    assert (await load(path, nodes={"f": count}).compile().invoke(TASK))["n"] == 3


async def test_a_condition_keeps_the_spaces_of_quoted_text(write):
    path = write(
        single("kind: llm").replace("finalize", """finalize, when: 'state.task  ==  "a  b"'""")
    )
    app = load(path, model=ScriptedChat("ok")).compile()
    assert (await app.invoke({"task": "a  b"}))["draft"] == "ok"


async def test_a_model_of_ones_own_can_judge():
    script = ScriptedChat(["Hoot.", verdict("finalize", 0.9)])

    class Plain:
        async def invoke(self, messages: list[Message]) -> Message:
            return await script.invoke(messages)

    state = await example("judge", model=Plain(), tools=()).compile().invoke(TASK)
    assert (state["draft"], state["judge"]["score"]) == ("Hoot.", 0.9)


def test_parts_that_cannot_work_are_refused_on_loading():
    def look(): ...

    with pytest.raises(TypeError, match="give a chat model"):
        example("linear", model="gpt")
    with pytest.raises(TypeError, match="tools go in a list"):
        example("linear", tools=look)
    with pytest.raises(ValueError, match="two tools are named 'look'"):
        example("linear", tools=[look, look])
