"""Answer a question from a folder of documents.

    python examples/rag.py docs "How do I route by type?"
    python examples/rag.py docs "..." --model NAME --base-url http://localhost:8080/v1
    python examples/rag.py docs "..." --embedder Xenova/all-MiniLM-L6-v2 --index docs.db

Without a model, the answer is the best passages themselves.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import TypedDict

from rich.console import Console
from rich.progress import track

from edgewise.components import (
    ChatOptions,
    ChatTemplate,
    Document,
    LocalEmbedder,
    OpenAIChat,
    PostgresIndex,
    Splitter,
    SqliteIndex,
    load_documents,
    text,
)
from edgewise.compose import EdgewiseError, Workflow
from edgewise.visualize import MermaidGenerator

PROMPT = ChatTemplate(
    ("system", "Answer from these passages alone, and cite them as [1], [2].\n\n{docs}"),
    ("user", "{question}"),
)


class Answer(TypedDict, total=False):
    """The graph's output. Each chunk of a stream holds one of the fields."""

    sources: list[Document]
    text: str


def quote(docs: list[Document]) -> Iterator[str]:
    if docs:
        yield "No model was given (--model), so these are the best passages, word for word."
    for number, doc in enumerate(docs, 1):
        yield f"\n\n[{number}] {doc.text}"


def build(index: SqliteIndex | PostgresIndex, model: OpenAIChat | None) -> Workflow[str, Answer]:
    rag = Workflow[str, Answer](name="rag")
    docs = rag.add_node("retrieve", index.retriever(top_k=3), input=rag.start)
    if model is None:
        rag.add_node("answer", quote, input=docs)
    else:
        prompt = rag.add_node("prompt", PROMPT, input={"docs": docs, "question": rag.start})
        reply = rag.add_node("model", model, input=prompt)
        rag.add_node("answer", text, input=reply)
    rag.set_output({"sources": docs, "text": "answer"})
    return rag


def fill(index: SqliteIndex | PostgresIndex, folder: str) -> None:
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    with console.status("Reading"):
        documents = load_documents(
            folder, on_skip=lambda source, why: console.print(f"Skipped {source}: {why}")
        )
    if not documents:
        # Stop before the index is pruned, in case this is the wrong folder.
        sys.exit(f"error: no documents in {folder}; it needs files such as .md, .pdf or .docx")
    splitter = Splitter(size=800, overlap=100)
    passages = [splitter.sync.invoke(document) for document in documents]
    # A document at a time shows progress, and an interrupted run keeps what it has embedded.
    changed = 0
    for document, some in track(
        zip(documents, passages, strict=True), "Indexing", len(documents), console=console
    ):
        # The index mirrors the folder, so a record may have moved here from another file.
        changed += index.sync.add(some, prune={"parent": document.id})
    index.sync.add([passage for some in passages for passage in some], prune=True)
    console.print(f"{changed:,} passages are new or changed")


def ask(index: SqliteIndex, folder: str, question: str, model: OpenAIChat | None) -> None:
    sources: list[Document] = []
    app = build(index, model).compile(on_compile=[MermaidGenerator("out")])
    fill(index, folder)
    for chunk in app.sync.stream(question):
        sources += chunk.get("sources", [])
        print(chunk.get("text", ""), end="", flush=True)
    print("\n\nSources:" if sources else "\n\nNo passage matches the question.")
    for number, doc in enumerate(sources, 1):
        page = f", page {doc.metadata['page']}" if "page" in doc.metadata else ""
        print(f"  [{number}] {doc.metadata['source']}{page}")
    print("Diagram: out/rag.mmd")


def main() -> None:
    parser = argparse.ArgumentParser(description="Answer a question from a folder of documents.")
    parser.add_argument("folder", help="text, Markdown, HTML, PDF, office or mail files")
    parser.add_argument("question")
    parser.add_argument("--model", help="the chat model that writes the answer")
    parser.add_argument("--base-url", help="its OpenAI-compatible server, if not OpenAI's own")
    parser.add_argument("--max-tokens", type=int, default=500, help="where its answer is cut off")
    parser.add_argument("--embedder", help="an ONNX model's folder or hub name, to match meaning")
    parser.add_argument("--index", default=":memory:", help="a file that mirrors this one folder")
    args = parser.parse_args()
    if args.base_url and not args.model:
        parser.error("--base-url needs --model")
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")  # not every terminal can show every script
    try:
        model = None
        if args.model:
            options = ChatOptions(max_tokens=args.max_tokens)
            model = OpenAIChat(args.model, base_url=args.base_url, options=options)
        embedder = LocalEmbedder(args.embedder) if args.embedder else None
        with SqliteIndex(args.index, embedder) as index:
            ask(index, args.folder, args.question, model)
    except (EdgewiseError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
