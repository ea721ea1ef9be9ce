"""The examples run as scripts, and print what they should. rag.py is with the components."""

import re
import subprocess
import sys
from pathlib import Path

from servers import INSTALLED, require

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, *arguments):
    command = [sys.executable, "-W", "error", name, *arguments]
    return subprocess.run(command, cwd=EXAMPLES, capture_output=True, text=True, timeout=120)


def output_of(name, *arguments):
    done = run(name, *arguments)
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
        "Done: thank help.desk@my-shop.example.net (1 hidden)",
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


def test_the_map_reduce_adds_up_the_files_of_a_folder(tmp_path):
    assert output_of("map_reduce.py", tmp_path) == ["Files read: 0"]
    (tmp_path / "deep").mkdir()
    (tmp_path / "a.md").write_text("Herons eat frogs. Herons wade.", encoding="utf-8-sig")
    (tmp_path / "deep" / "B.TXT").write_text("herons\r\nfrogs and newts", encoding="utf-16")
    (tmp_path / "c.csv").write_text("newts,newts,newts")
    assert output_of("map_reduce.py", tmp_path) == [
        "Files read: 2",
        "     3 herons",
        "     2 frogs",
        "     1 newts",
    ]


def test_the_map_reduce_refuses_a_folder_that_is_not_there(tmp_path):
    done = run("map_reduce.py", tmp_path / "missing")
    assert done.returncode == 1 and done.stderr.startswith("usage: map_reduce.py FOLDER")


def test_the_supervisor_hands_each_ticket_to_its_team_and_closes_it():
    assert output_of("supervisor.py") == [
        "Please refund order A17.",
        "  supervisor: over to billing",
        "  billing: the order cost 30",
        "  billing: paid",
        "  supervisor: closed",
        "  We have refunded 30 euros.",
        "How do I log in?",
        "  supervisor: over to help",
        "  help: sent the manual",
        "  supervisor: closed",
        "  The manual covers that.",
    ]


def test_the_rag_loop_answers_at_once_or_after_a_rewrite_or_gives_up():
    assert output_of("corrective_rag.py") == [
        "When do parcels ship?",
        "  Parcels ship within two days. (query: When do parcels ship?)",
        "How do I get my money back?",
        "  A refund reaches your card within five days. (query: refund)",
        "Where is Oslo?",
        "  Nothing was found. (query: oslo)",
    ]


def test_the_rag_graph_runs_on_two_workers(tmp_path):
    for server in "postgres", "temporal":
        require(server, (INSTALLED / server / "installed").exists())
    (tmp_path / "owls.md").write_text("Owls hunt at night.")
    (tmp_path / "herons.md").write_text("Herons wade in rivers.")
    done = run("rag_fleet.py", tmp_path, "When do owls hunt?", "Who wades?")
    sources = re.findall(r"Sources: .*?(\w+\.md)$", done.stdout, re.MULTILINE)
    assert (done.returncode, sources) == (0, ["owls.md", "herons.md"]), done.stderr
    assert "[1] Owls hunt at night." in done.stdout
