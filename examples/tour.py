"""Graphs to try in the debugger (needs the extra `debugger`). `make dev` opens these and others.

    edgewise dev examples/tour.py:assistant examples/tour.py:rag examples/tour.py:corrective

Ask the assistant "How long does shipping take?", or "Please refund 25 euros of order A17.", which
waits for your approval. Rules stand in for the model, so no key is needed.
"""

import json
import re
from typing import Annotated, TypedDict
from uuid import uuid4

from pydantic import Field

import corrective_rag
from edgewise.components import (
    ChatTemplate,
    Document,
    Message,
    ReActAgent,
    Reply,
    ScriptedChat,
    SqliteIndex,
    ToolCall,
    add_messages,
    text,
    tool,
)
from edgewise.compose import END, START, StateGraph, Workflow

POLICIES = {
    "shipping.md": "Shipping takes two working days. Parcels ship from Monday to Friday.",
    "returns.md": "You may return a parcel within 30 days. Shipping it back is free.",
    "refunds.md": "A refund reaches your card within five days.",
    "doors.md": "The back door is for deliveries.",
}
HELP = 'Try "How long does shipping take?" or "Please refund 25 euros of order A17."'

index = SqliteIndex()
index.sync.add(Document(text=words, metadata={"source": file}) for file, words in POLICIES.items())
retriever = index.retriever(top_k=2)


# A chat agent, one of whose tools needs a person's approval.
class Conversation(TypedDict):
    messages: Annotated[list[Message], add_messages]


async def search(query: str) -> str:
    """Find the shop's policy on something."""
    found = await retriever.invoke(query)
    return found[0].text if found else f"There is no policy on that. {HELP}"


@tool(approve=True)
def refund(order: str, euros: Annotated[int, Field(gt=0)]) -> str:
    """Pay part or all of an order back."""
    return f"Refunded {euros} euros of order {order}."


def act(messages: list[Message]) -> Message | str:
    def call(name: str, **arguments: object) -> Message:
        asked = ToolCall(id=uuid4().hex, name=name, arguments=json.dumps(arguments))
        return Message.assistant("", tool_calls=[asked])

    last = messages[-1]
    if last.role == "tool":
        return last.text
    if asked := re.search(r"(\d+) euros.*\b([A-Z]\d+)\b", last.text):
        return call("refund", order=asked[2], euros=int(asked[1]))
    return call("search", query=last.text) if "?" in last.text else f"Hello! {HELP}"


agent = ReActAgent(ScriptedChat(act), [search, refund], "You help a shop's customers.")
assistant = StateGraph[Conversation, Reply](name="assistant")  # Its output is streamed.
assistant.add_node("agent", agent, input=assistant.state["messages"], into="messages")
assistant.add_edges(START, "agent", END)


# Retrieval, a prompt and a model that streams.
class Answer(TypedDict, total=False):
    sources: list[Document]
    text: str


def cite(messages: list[Message]) -> str:
    passages = messages[0].text.partition("\n\n")[2]
    return f"The policies say: {passages}" if passages.strip() else "No policy covers that."


template = ChatTemplate(("system", "Answer from these passages.\n\n{docs}"), ("user", "{question}"))
rag = Workflow[str, Answer](name="rag")
docs = rag.add_node("retrieve", retriever, input=rag.start)
prompt = rag.add_node("prompt", template, input={"docs": docs, "question": rag.start})
reply = rag.add_node("model", ScriptedChat(cite), input=prompt)
rag.set_output({"sources": docs, "text": rag.add_node("answer", text, input=reply)})

# A loop that grades every passage with `each`. "How do I get my money back?" takes two laps.
corrective = corrective_rag.build(index)
