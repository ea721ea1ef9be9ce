"""Translate, check, wait for a person, publish. Each command is a process of its own.

python examples/review.py start note1 "good morning dear world"
python examples/review.py approve note1 "guten Morgen, liebe Welt"

The text after `approve` replaces the draft; leave it out to keep the draft. The runs are kept in
.edgewise/review.db, under the current folder.
"""

import argparse
import sys
from typing import TypedDict

from edgewise.compose import END, START, Context, Interrupted, Resume, RunError, StateGraph
from edgewise.compose.checkpoint import SqliteCheckpointer

GERMAN = {"good": "guten", "morning": "Morgen", "world": "Welt"}


class Article(TypedDict, total=False):
    source: str
    draft: str
    doubts: list[str]
    approved: bool


def translate(source: str) -> str:
    """A word list stands in for a model here."""
    print("translating")
    return " ".join(GERMAN.get(word, word) for word in source.split())


def check(source: str, draft: str) -> list[str]:
    print("checking")
    return [word for word in draft.split() if word in source.split()]


def review(draft: str, doubts: list[str], ctx: Context) -> bool:
    return ctx.interrupt({"draft": draft, "untranslated": doubts}, expect=bool)


def publish(draft: str, approved: bool) -> None:
    print(f"published: {draft}" if approved else "not published")


graph = StateGraph[Article](name="review")
graph.add_node("translate", translate, into="draft")
graph.add_node("check", check, into="doubts")
graph.add_node("review", review, into="approved")
graph.add_node("publish", publish)
graph.add_edges(START, "translate", "check", "review", "publish", END)


def main() -> None:
    parser = argparse.ArgumentParser(description="Translate a text, and publish it after review.")
    parser.add_argument("command", choices=["start", "approve", "reject"])
    parser.add_argument("thread", help="a name for this article")
    parser.add_argument("text", nargs="?", help="the source, or the edited draft")
    args = parser.parse_args()
    given: Article | Resume
    if args.command != "start":
        edit = {"draft": args.text} if args.text else None
        given = Resume(args.command == "approve", update=edit)
    elif args.text:
        given = {"source": args.text}
    else:
        parser.error("start needs a text to translate")

    try:
        with SqliteCheckpointer(".edgewise/review.db") as store:
            graph.compile(checkpointer=store).sync.invoke(given, thread_id=args.thread)
    except Interrupted as paused:
        print(f"waiting for review: {paused.interrupts[0].payload}")
    except RunError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
