"""A RAG loop: search, grade every passage with `each`, and rewrite the query if none will do.

python examples/corrective_rag.py

The search is real. Word lists stand in for the models that would grade and rewrite.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from edgewise.components import Document, SqliteIndex
from edgewise.compose import END, START, Context, StateGraph, each

PASSAGES = [
    "A refund reaches your card within five days.",
    "The back door is for deliveries.",
    "Parcels ship within two days.",
]
SYNONYMS = {"money": "refund", "package": "parcels"}
FILLERS = {"a", "back", "do", "get", "how", "i", "is", "my", "the", "when", "where"}
MOST_SEARCHES = 2


@dataclass
class Search:
    question: str
    query: str = ""
    found: list[Document] = field(default_factory=list[Document])
    grades: list[bool] = field(default_factory=list[bool])
    reply: str = ""


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def begin(question: str) -> str:
    return question


def grade(query: str, found: Document) -> bool:
    """Judges one passage: under `over="found"`, that parameter gets one item of the field."""
    return bool(set(words(query)) & set(words(found.text)) - FILLERS)


def decide(grades: list[bool], ctx: Context) -> Literal["answer", "rewrite"]:
    return "answer" if any(grades) or ctx.visit == MOST_SEARCHES else "rewrite"


def rewrite(query: str) -> str:
    return " ".join(SYNONYMS.get(word, word) for word in words(query) if word not in FILLERS)


def answer(search: Search) -> str:
    good = [doc.text for doc, ok in zip(search.found, search.grades, strict=True) if ok]
    return f"{' '.join(good) or 'Nothing was found.'} (query: {search.query})"


def build(index: SqliteIndex) -> StateGraph[Search, str]:
    graph = StateGraph[Search, str](name="corrective_rag")
    graph.add_node("begin", begin, into="query")
    graph.add_node("retrieve", index.retriever(top_k=3), input=graph.state["query"], into="found")
    graph.add_node("grade", each(grade, over="found"), into="grades")
    graph.add_node("rewrite", rewrite, into="query")
    graph.add_node("answer", answer, into="reply")
    graph.add_edges(START, "begin", "retrieve", "grade")
    graph.add_branch("grade", decide)
    graph.add_edge("rewrite", "retrieve")
    graph.add_edge("answer", END)  # the second type argument makes this node's text the output
    return graph


if __name__ == "__main__":
    with SqliteIndex() as index:
        index.sync.add(Document(text=text) for text in PASSAGES)
        app = build(index).compile()
        for question in "When do parcels ship?", "How do I get my money back?", "Where is Oslo?":
            print(question, app.sync.invoke(Search(question)), sep="\n  ")
