"""The examples of agents. Each command loads the support desk afresh, so each is a restart."""

import json
import re
import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from edgewise.components import (
    ChatOptions,
    Message,
    OpenAIChat,
    ReActAgent,
    ScriptedChat,
    SqliteIndex,
    ToolCall,
)
from edgewise.compose import Interrupted, concat
from edgewise.compose.checkpoint import MemoryCheckpointer
from scripts import run_script

EXAMPLE = Path(__file__).parents[2] / "examples" / "support.py"


@pytest.fixture
def support(tmp_path):
    def run(*arguments, status=0, new_process=False):
        if new_process:
            command = [sys.executable, "-W", "error", EXAMPLE, *arguments]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        else:
            done = run_script(EXAMPLE, *arguments, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stdout, done.stderr

    return run


def refunds(folder):
    with closing(sqlite3.connect(folder / "out/support/ledger.db")) as ledger:
        return ledger.execute("SELECT order_id, euros FROM refunds").fetchall()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_refund_is_paid_once_across_an_approval_and_a_restart(support, tmp_path):
    out, log = support("ada", "Please refund 25 euros of order A17.")
    assert '[refund{"order":"A17","euros":25}awaitsapproval]' in out.replace(" ", "")
    assert (log, refunds(tmp_path)) == ("", [])
    out, log = support("ada", "--approve", new_process=True)
    assert out.endswith("Refunded 25 euros of order A17.\n") and log == "[paying 25 euros]\n"
    assert support("ada", "--approve", status=1)[1].startswith("error: no refund is waiting")
    assert refunds(tmp_path) == [("A17", 25)]
    # Only her earlier message says which order.
    assert "Order A17 has 5 euros left" in support("ada", "What is left of my order?")[0]
    assert support("bob", "What is left of my order?")[0] == "Which order is it?\n"


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_question_is_answered_from_the_documents_in_one_trace(support, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/hours.md").write_text("The shop opens at nine.")
    out, log = support("ada", "When does the shop open?", "--docs", "docs", "--trace")
    assert out == "The shop opens at nine.\n"
    spans = [json.loads(span) for span in re.findall(r"(?ms)^\{$.*?^\}$", log)]
    assert "execute_tool search" in {span["name"] for span in spans}
    assert len({span["context"]["trace_id"] for span in spans}) == 1


def test_a_folder_without_documents_is_an_error(support, tmp_path):
    (tmp_path / "docs").mkdir()
    assert "error: no documents in docs" in support("ada", "Hi", "--docs", "docs", status=1)[1]


def test_small_refunds_need_no_approval_until_they_add_up(support, tmp_path):
    assert "Refunded 20 euros" in support("ada", "Refund 20 euros of order A17.")[0]
    assert "awaits approval" in support("ada", "Refund 1 euros of order A17.")[0]
    assert "declined: Enough." in support("ada", "--decline", "Enough.")[0]
    assert refunds(tmp_path) == [("A17", 20)]


async def test_small_refunds_in_one_message_add_up_too():
    desk = runpy.run_path(str(EXAMPLE))
    arguments = '{"order": "A17", "euros": 15}'
    halves = [ToolCall(id=number, name="refund", arguments=arguments) for number in "12"]
    hand_off = ToolCall(id="0", name="Order", arguments="{}")
    turns = [Message.assistant(tool_calls=calls) for calls in ([hand_off], halves)]
    with SqliteIndex() as index, closing(sqlite3.connect(":memory:")) as ledger:
        ledger.execute("CREATE TABLE refunds (key, order_id, euros)")
        graph = desk["build"](ScriptedChat([*turns, "Both are paid."]), index)
        app = graph.compile(checkpointer=MemoryCheckpointer())
        call = {"thread_id": "ada", "options": [desk["Account"]("ada", ledger)]}
        with pytest.raises(Interrupted):
            await app.invoke({"messages": Message.user("Refund it all.")}, **call)
        assert ledger.execute("SELECT euros FROM refunds").fetchall() == [(15,)]


def test_a_card_number_is_withheld(support):
    out, _ = support("ada", "My card is 4111 1111 1111 1111.")
    assert out == "You wrote: My card is [withheld]. How can I help?\n"


def test_a_turn_stops_at_its_budget_and_goes_on_without_paying_again(support, tmp_path):
    _, log = support("ada", "Refund 5 euros of order A17.", "--max-calls", "2", status=1)
    assert log.startswith("[paying 5 euros]\nerror: the budget is used up")
    out, log = support("ada", "--resume", "--max-calls", "1")
    assert out.endswith("Refunded 5 euros of order A17.\n") and not log
    assert refunds(tmp_path) == [("A17", 5)]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_200_turns_never_send_the_model_more_than_its_window(anyio_backend):
    desk = runpy.run_path(str(EXAMPLE))
    model = ScriptedChat(desk["script"])
    questions = "What is left of my order?", "How long does shipping take?", "Thanks a lot. " * 40
    with SqliteIndex() as index, closing(sqlite3.connect(":memory:")) as ledger:
        ledger.execute("CREATE TABLE refunds (key, order_id, euros)")
        await index.add(desk["POLICIES"])
        app = desk["build"](model, index).compile(checkpointer=MemoryCheckpointer())
        call = {"thread_id": "ada", "options": [desk["Account"]("ada", ledger)]}
        for said in ["It is about order A17.", *(questions[n % 3] for n in range(199))]:
            reply = await app.invoke({"messages": Message.user(said)}, **call)
    assert reply.text == "Order A17 has 30 euros left to refund."
    assert max(sum(map(tokens, seen)) for seen in model.calls) <= desk["WINDOW"]
    stored = (await app.threads.get("ada")).state["messages"]
    assert sum(map(tokens, stored)) > 5 * desk["WINDOW"]
    assert sum(message.text in questions for message in stored) == 199
    assert any(message.metadata.get("sources") == ["shipping"] for message in stored)


def tokens(message):
    return 4 + len(message.text + "".join(call.arguments for call in message.tool_calls)) // 3


def test_the_planner_keeps_its_list_and_files_in_the_state(tmp_path):
    done = run_script(EXAMPLE.with_name("planner.py"), cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "[x] Research owls",
        "[x] Write the report",
        "notes.md: Owls hunt at night.",
        "report.md: Report: Owls hunt at night.",
    ]


def test_a_real_model_routes_and_answers(support, llama_url):
    model = "--model", "smollm2", "--base-url", llama_url, "--max-tokens", "110"
    out, log = support("ada", "How long does shipping take?", *model)
    assert out.strip() and not log


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_real_server_takes_an_agents_tools_and_history(llama_url, anyio_backend):
    def look_up(order: str) -> str:
        """Find an order."""
        return "shipped"

    model = OpenAIChat("smollm2", base_url=llama_url, options=ChatOptions(max_tokens=8, seed=1))
    unanswered = ToolCall(id="1", name="look_up", arguments='{"order": "A17"}')
    history = [Message.user("A17?"), Message.assistant(tool_calls=[unanswered]), Message.user("Hi")]
    reply = concat([chunk async for chunk in ReActAgent(model, [look_up]).stream(history)])
    await model.aclose()
    assert reply.final.finish_reason and 0 < reply.final.usage.output_tokens <= 8
