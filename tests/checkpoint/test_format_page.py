"""The page on stored formats agrees with the records that the source writes."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# A kind is a literal in a record, or the argument after the node run in a call that makes one.
WRITTEN = re.compile(r'(?:"kind": |\b(?:record|result)\([\w.]+, )"([a-z ]+)"')


def test_the_page_lists_the_kinds_of_record_that_the_source_writes():
    page = (ROOT / "docs/reference/stored-formats.md").read_text("utf-8")
    table = page.partition("### Records")[2].partition("### Values")[0]
    first_cells = re.findall(r"^\| (`[^|]+) \|", table, re.MULTILINE)
    listed = {kind for cell in first_cells for kind in re.findall("`(.+?)`", cell)}
    sources = (file.read_text("utf-8") for file in ROOT.glob("compose/**/*.py"))
    written = {kind for source in sources for kind in WRITTEN.findall(source)}
    assert {"run", "task"} <= written <= listed
