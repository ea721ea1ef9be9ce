"""The support assistant. Each command loads it afresh, so each is a restart."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from edgewise.components import ChatOptions, Message, OpenAIChat, ReActAgent, ToolCall
from edgewise.compose import concat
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
    out, log = support("ada", "Please refund 10 euros of order A17.")
    assert '[refund {"order": "A17", "euros": 10} awaits approval]' in out
    assert (log, refunds(tmp_path)) == ("", [])
    out, log = support("ada", "--approve", new_process=True)
    assert out.endswith("Refunded 10 euros of order A17.\n") and log == "[paying 10 euros]\n"
    assert support("ada", "--approve", status=1)[1].startswith("error: no refund is waiting")
    assert refunds(tmp_path) == [("A17", 10)]
    # Only her earlier message says which order.
    assert "Order A17 has 20 euros left" in support("ada", "What is left of my order?")[0]
    assert support("bob", "What is left of my order?")[0] == "Which order is it?\n"


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_question_is_answered_from_the_documents_in_one_trace(support, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/hours.md").write_text("The shop opens at nine.")
    out, log = support("ada", "When does the shop open?", "--docs", "docs", "--trace")
    assert out == "[1] docs/hours.md\nThe shop opens at nine.\n"
    spans = [json.loads(span) for span in re.findall(r"(?ms)^\{$.*?^\}$", log)]
    assert {"classify", "search", "answer"} <= {span["name"] for span in spans}
    assert len({span["context"]["trace_id"] for span in spans}) == 1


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
