"""Find the commonest long words in a folder: one `Send` for each file, then one sum.

python examples/map_reduce.py docs
"""

import operator
import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypedDict

from edgewise.components import load_documents
from edgewise.compose import END, START, EdgewiseError, Send, StateGraph


@dataclass
class Survey:
    folder: Path
    # The reducer lets many nodes write this field in one step, in the order that they were sent.
    counts: Annotated[list[Counter[str]], operator.add] = field(default_factory=list[Counter[str]])
    commonest: list[tuple[str, int]] = field(default_factory=list[tuple[str, int]])


class Counted(TypedDict):
    """With a return type such as this, compile() checks a node's changes against the state."""

    counts: list[Counter[str]]


def spread(folder: Path) -> list[Send[Path]]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [Send("count", path) for path in files if path.suffix.lower() in (".md", ".txt")]


def count(file: Path) -> Counted:
    """Takes the value that was sent, in place of the state. Each file gets a worker thread."""
    text = " ".join(document.text for document in load_documents(file))
    return {"counts": [Counter(re.findall(r"\w{5,}", text.casefold()))]}


def add_up(counts: list[Counter[str]]) -> list[tuple[str, int]]:
    total = Counter[str]()
    for words in counts:
        total.update(words)
    return total.most_common(5)


graph = StateGraph[Survey](name="survey")
graph.add_node("count", count)
graph.add_node("add_up", add_up, into="commonest")
graph.add_branch(START, spread, ["count"])
graph.add_edges("count", "add_up", END)  # add_up runs once, in the step after all the counts
app = graph.compile()

if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit("usage: map_reduce.py FOLDER, where FOLDER holds .md or .txt files")
    try:
        survey = app.sync.invoke(Survey(Path(sys.argv[1])))
    except (EdgewiseError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"Files read: {len(survey.counts)}")
    for word, times in survey.commonest:
        print(f"{times:6} {word}")
