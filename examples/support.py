"""A support assistant. It routes by intent, answers from documents, and refunds once approved.

    python examples/support.py ada "How long does shipping take?"
    python examples/support.py ada "Please refund 10 euros of order A17."
    python examples/support.py ada --approve

Each command is a new process: conversations, pauses and refunds are kept in --data. Without
--model, a few rules stand in for the model.
"""

import argparse
import json
import re
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import anyio
from pydantic import BaseModel, Field

from edgewise.components import (
    ChatOptions,
    ChatTemplate,
    Document,
    History,
    Message,
    OpenAIChat,
    ReActAgent,
    Reply,
    ScriptedChat,
    Splitter,
    SqliteIndex,
    ToolCall,
    ToolError,
    add_messages,
    keep_last,
    load_documents,
    otel_hook,
    text,
    tool,
)
from edgewise.compose import (
    END,
    START,
    Chain,
    Context,
    EdgewiseError,
    Event,
    Interrupted,
    Resume,
    RunError,
    StateGraph,
)
from edgewise.compose.checkpoint import SqliteCheckpointer

POLICIES = [
    Document(text="Shipping takes two working days.", metadata={"source": "shipping"}),
    Document(text="You may return a parcel within 30 days.", metadata={"source": "returns"}),
]
PRICES = {("ada", "A17"): 30, ("bob", "B42"): 55}

CLASSIFY = "Say what the customer wants now: a policy, help with an order, or a person."
ANSWER = "Answer from these passages alone.\n\n"
ADVICE = {
    "THREAD_PAUSED": "a refund is waiting: run again with --approve or --decline REASON",
    "ALREADY_FINISHED": "no refund is waiting for this customer",
    "UNKNOWN_THREAD": "this customer has no conversation yet",
}


class Policy(BaseModel):
    """A general question. `query` holds the words to search the documents for."""

    kind: Literal["policy"]
    query: str = Field(max_length=60)


class Order(BaseModel):
    """Anything about one of the customer's orders, such as a refund."""

    kind: Literal["order"]


class Person(BaseModel):
    """The customer asks for a person."""

    kind: Literal["person"]


class Conversation(TypedDict):
    messages: Annotated[list[Message], add_messages]
    intent: Policy | Order | Person
    docs: list[Document]


@dataclass
class Account:
    """An option of the run, so the model has no say in whose orders a tool touches."""

    customer: str
    ledger: sqlite3.Connection

    def refundable(self, order: str, but_for: str = "") -> int:
        if (self.customer, order) not in PRICES:
            raise ToolError(f"This customer has no order {order}.")
        query = "SELECT total(euros) FROM refunds WHERE order_id = ? AND key != ?"
        [paid] = self.ledger.execute(query, (order, but_for)).fetchone()
        return PRICES[self.customer, order] - int(paid)


async def look_up(order: str, ctx: Context) -> str:
    """Find out how much of an order can still be refunded."""
    return f"Order {order} has {ctx.option(Account).refundable(order)} euros left to refund."


@tool(approve=True)
async def refund(order: str, euros: Annotated[int, Field(gt=0)], ctx: Context) -> str:
    """Pay part or all of an order back."""
    account = ctx.option(Account)
    if euros > (left := account.refundable(order, but_for=ctx.key)):
        raise ToolError(f"Only {left} euros of order {order} can be refunded.")
    print(f"[paying {euros} euros]", file=sys.stderr)
    # After a crash between the payment and its checkpoint, this runs again with the same key.
    account.ledger.execute(
        "INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (ctx.key, order, euros)
    )
    return f"Refunded {euros} euros of order {order}."


def hand_over() -> Message:
    return Message.assistant("Please call our help line, where a person will take over.")


def build(
    model: OpenAIChat | ScriptedChat, index: SqliteIndex
) -> StateGraph[Conversation, Message | Reply]:
    recent = Chain[list[Message]]().parallel({"history": keep_last(20)})
    classify = recent.then(ChatTemplate(("system", CLASSIFY), History("history"))).then(
        model.structured(Policy | Order | Person)
    )
    prompt = ChatTemplate(("system", ANSWER + "{docs}"), History("messages"))
    agent = ReActAgent(model, [look_up, refund], "You help with orders.", keep_last(20))

    g = StateGraph[Conversation, Message | Reply](name="support")
    messages = g.state["messages"]
    g.add_node("classify", classify, input=messages, into="intent")
    g.add_node("search", index.retriever(top_k=3), input=g.state["intent"]["query"], into="docs")
    g.add_node("answer", Chain[Conversation]().then(prompt).then(model), into="messages")
    g.add_node("agent", agent, input=messages, into="messages")
    g.add_node("hand_over", hand_over, into="messages")
    g.add_edge(START, "classify")
    g.add_switch("classify", {Policy: "search", Order: "agent", Person: "hand_over"})
    g.add_edges("search", "answer", END)
    g.add_edge("agent", END)
    g.add_edge("hand_over", END)
    return g


def script(messages: list[Message]) -> Message | str:
    """Rules in place of a model. They know only the order numbers and sums that are spelled out."""
    system = "\n".join(message.text for message in messages if message.role == "system")
    asked = [message.text for message in messages if message.role == "user"]
    orders = re.findall(r"\b[A-Z]\d+\b", " ".join(asked))
    if CLASSIFY in system:
        if re.search(r"\b(order|refund)\b", asked[-1], re.IGNORECASE):
            return '{"kind": "order"}'
        if "person" in asked[-1]:
            return '{"kind": "person"}'
        return json.dumps({"kind": "policy", "query": asked[-1][:60]})
    if ANSWER in system:
        return system.removeprefix(ANSWER).partition("\n\n[2]")[0] or "I found nothing on that."
    if messages[-1].role == "tool":
        return messages[-1].text
    if not orders:
        return "Which order is it?"
    name, arguments = "look_up", {"order": orders[-1]}
    if amount := re.search(r"(\d+) euros", asked[-1]):
        name, arguments["euros"] = "refund", int(amount[1])
    call = ToolCall(id=f"call{len(messages)}", name=name, arguments=json.dumps(arguments))
    return Message.assistant("One moment.", tool_calls=[call])


def tracer() -> Callable[[Event], object]:
    """A hook that writes each span to standard error (needs opentelemetry-sdk)."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=sys.stderr)))
    trace.set_tracer_provider(provider)
    return otel_hook()


async def serve(args: argparse.Namespace) -> None:
    model: OpenAIChat | ScriptedChat = ScriptedChat(script)
    if args.model:
        options = ChatOptions(temperature=0, max_tokens=args.max_tokens)
        model = OpenAIChat(args.model, base_url=args.base_url, options=options)
    args.data.mkdir(parents=True, exist_ok=True)
    with (
        SqliteIndex() as index,
        SqliteCheckpointer(args.data / "threads.db") as threads,
        closing(sqlite3.connect(args.data / "ledger.db", isolation_level=None)) as ledger,
    ):
        ledger.execute("CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, order_id, euros)")
        if args.docs:
            await index.add(await Splitter(800, 100).invoke(load_documents(args.docs)))
        else:
            await index.add(POLICIES)
        hooks = [tracer()] if args.trace else []
        app = build(model, index).compile(checkpointer=threads, hooks=hooks)
        turn: dict[str, Message] | Resume = {"messages": Message.user(args.message or "")}
        if args.message is None:
            waiting = (await app.threads.get(args.customer)).interrupts
            # With nothing waiting, this goes on with a run that has crashed.
            turn = Resume(answers={each.id: args.approve or args.decline for each in waiting})
        chunks = app.stream(turn, thread_id=args.customer, options=[Account(args.customer, ledger)])
        try:
            async for piece in text.transform(chunks):
                print(piece, end="", flush=True)
            print()
        except Interrupted as paused:
            for question in paused.interrupts:
                print(f"\n[{question.payload.name} {question.payload.arguments} awaits approval]")
        finally:
            await model.aclose()


def main() -> None:
    parser = argparse.ArgumentParser(description="One turn of a customer's conversation.")
    parser.add_argument("customer", help="ada has order A17, and bob has B42")
    turn = parser.add_mutually_exclusive_group(required=True)
    turn.add_argument("message", nargs="?")
    turn.add_argument("--approve", action="store_true", help="let the waiting refunds be paid")
    turn.add_argument("--decline", metavar="REASON", help="refuse them")
    parser.add_argument(
        "--data", type=Path, default=Path("out/support"), help="where state is kept"
    )
    parser.add_argument("--docs", help="a folder of documents, in place of two sample policies")
    parser.add_argument("--model", help="a chat model, in place of the script")
    parser.add_argument("--base-url", help="its OpenAI-compatible server, if not OpenAI's own")
    parser.add_argument("--max-tokens", type=int, default=500, help="where an answer is cut off")
    parser.add_argument("--trace", action="store_true", help="write OpenTelemetry spans to stderr")
    args = parser.parse_args()
    if args.base_url and not args.model:
        parser.error("--base-url needs --model")
    try:
        anyio.run(serve, args)
    except RunError as error:
        sys.exit(f"error: {ADVICE.get(error.code, error)}")
    except (EdgewiseError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
