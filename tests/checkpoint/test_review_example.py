"""examples/review.py pauses in one process, and is resumed by another."""

import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "review.py"


def test_a_second_process_edits_the_draft_and_publishes_it_once(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-W", "error", EXAMPLE, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout.splitlines(), done.stderr

    question = "waiting for review: {'draft': 'guten Morgen dear Welt', 'untranslated': ['dear']}"
    started = run("start", "note1", "good morning dear world")
    assert started == (0, ["translating", "checking", question], "")
    approved = run("approve", "note1", "guten Morgen, liebe Welt")
    assert approved == (0, ["published: guten Morgen, liebe Welt"], "")
    code, printed, error = run("approve", "note1")
    assert (code, printed) == (1, []) and error.startswith("ALREADY_FINISHED")
