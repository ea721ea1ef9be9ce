"""The examples run as scripts, and print what they should. rag.py is with the components."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def output_of(name):
    command = [sys.executable, "-W", "error", name]
    done = subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_the_router_takes_each_route_and_streams():
    assert output_of("router.py") == [
        "Take an umbrella to Oslo.",
        "You said: Hello",
        "['You said: ', 'Hello']",
    ]


def test_the_nested_graph_reports_from_three_levels():
    assert output_of("nested.py") == [
        "digest/parse: Article(title='Night watch', body='Owls see owls')",
        "digest/summarize/find_topic/split: ['owls', 'see', 'owls']",
        "digest/summarize/find_topic/commonest: owls",
        "digest/summarize/find_topic: owls",
        "digest/summarize: Summary(title='Night watch', topic='owls')",
        "digest/render: 'Night watch' is about owls.",
        "digest: 'Night watch' is about owls.",
    ]


def test_the_handlers_hide_and_restore_with_a_fresh_state_for_each_run():
    assert output_of("state_handlers.py") == [
        "The model sees: introduce <address 1> to <address 2>",
        "Done: introduce sales@example.com to help@example.org (2 hidden)",
        "The model sees: thank <address 1>",
        "Done: thank info@example.net (1 hidden)",
    ]


def test_the_miswired_graph_prints_each_mistake_with_its_line():
    head, *lines = output_of("miswired.py")
    source = (EXAMPLES / "miswired.py").read_text().splitlines()
    faults = re.findall(r"miswired\.py:(\d+)  (\w+)", "\n".join(lines))
    assert head == "graph 'helpdesk' has 4 errors"
    assert [(code, source[int(line) - 1].partition("# ")[2]) for line, code in faults] == [
        ("TYPE_MISMATCH", "lookup may find nothing"),
        ("MISSING_INPUT", "answer needs the question too"),
        ("BRANCH_NOT_COVERED", "a weak draft has nowhere to go"),
        ("UNKNOWN_NODE", "a typo"),
    ]
    assert lines[-1].strip() == "did you mean 'publish'?"
