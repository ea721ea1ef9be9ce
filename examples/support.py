"""A support desk. Triage hands each message to one of two specialists, within a budget.

    python examples/support.py ada "How long does shipping take?"
    python examples/support.py ada "Please refund 25 euros of order A17."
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
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, TypedDict
from uuid import uuid4

import anyio
from pydantic import BaseModel, Field

from edgewise.components import (
    ChatModel,
    ChatOptions,
    Document,
    LoadError,
    Message,
    Meter,
    OpenAIChat,
    Outcome,
    ReActAgent,
    Reply,
    ScriptedChat,
    Splitter,
    SqliteIndex,
    ToolCall,
    ToolError,
    ToolResult,
    add_messages,
    keep_tokens,
    load_documents,
    otel_hook,
    summarize,
    text,
    tool,
)
from edgewise.compose import (
    END,
    START,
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

WINDOW = 4000  # the most tokens that the model may be sent
LONGEST_MESSAGE = 2000  # characters; trimming never drops the current question
APPROVAL_OVER = 20  # euros
CARD_NUMBER = re.compile(r"\d(?:[ -]?\d){12,}")

TRIAGE = "Hand the customer to the right specialist. Answer only small talk yourself."
ON_POLICIES = "Search the shop's policies, and answer from what you find alone."
ON_ORDERS = "You help with orders."
ADVICE = {
    "THREAD_PAUSED": "a refund is waiting: run again with --approve or --decline REASON",
    "ALREADY_FINISHED": "no refund is waiting for this customer",
    "UNKNOWN_THREAD": "this customer has no conversation yet",
    "BUDGET_EXCEEDED": "the budget is used up: go on with --resume, or raise --max-calls",
}


class Policy(BaseModel):
    """A general question, such as one about shipping or returns."""


class Order(BaseModel):
    """Anything about one of the customer's orders, such as a refund."""


class Conversation(TypedDict):
    messages: Annotated[list[Message], add_messages]


@dataclass
class Account:
    """An option of the run, so the model has no say in whose orders a tool touches."""

    customer: str
    ledger: sqlite3.Connection
    claimed: dict[str, int] = field(default_factory=dict[str, int])  # paid or asked for, by order

    def paid(self, order: str, but_for: str = "") -> int:
        query = "SELECT total(euros) FROM refunds WHERE order_id = ? AND key != ?"
        return int(self.ledger.execute(query, (order, but_for)).fetchone()[0])

    def refundable(self, order: str, but_for: str = "") -> int:
        if (self.customer, order) not in PRICES:
            raise ToolError(f"This customer has no order {order}.")
        return PRICES[self.customer, order] - self.paid(order, but_for)


async def look_up(order: str, ctx: Context) -> str:
    """Find out how much of an order can still be refunded."""
    return f"Order {order} has {ctx.option(Account).refundable(order)} euros left to refund."


async def needs_approval(order: str, euros: int, ctx: Context) -> bool:
    """Earlier refunds count, so that a large one cannot pass as several small ones."""
    account = ctx.option(Account)
    # The calls of one message are checked side by side, before the ledger has any of them.
    account.claimed[order] = max(account.claimed.get(order, 0), account.paid(order)) + euros
    return account.claimed[order] > APPROVAL_OVER


@tool(approve=needs_approval)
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


def withhold_cards(answer: Message) -> Message:
    """A guardrail: it sees each answer before the customer gets any of it."""
    return answer.model_copy(update={"content": CARD_NUMBER.sub("[withheld]", answer.text)})


def build(model: ChatModel, index: SqliteIndex) -> StateGraph[Conversation, Reply]:
    retriever = index.retriever(top_k=3)

    async def search(query: str) -> ToolResult:
        """Find passages of the shop's policies."""
        found = await retriever.invoke(query)
        passages = "\n\n".join(each.text for each in found) or "There is nothing on that."
        return ToolResult(passages, metadata={"sources": [d.metadata["source"] for d in found]})

    recent = keep_tokens(WINDOW - 1000)  # The rest is for the system message and the tools.
    ways_out = Outcome[Policy] | Outcome[Order] | Reply
    triage = ReActAgent(model, [], TRIAGE, recent, output=ways_out, review=withhold_cards)
    policies = ReActAgent(model, [search], ON_POLICIES, recent, review=withhold_cards)
    orders = ReActAgent(model, [look_up, refund], ON_ORDERS, recent, review=withhold_cards)

    g = StateGraph[Conversation, Reply](name="support")
    nodes = {
        "summarize": summarize(model, over=WINDOW // 2, keep=8),
        "triage": triage,
        "policies": policies,
        "orders": orders,
    }
    for name, node in nodes.items():
        g.add_node(name, node, input=g.state["messages"], into="messages")
    g.add_edges(START, "summarize", "triage")
    g.add_switch("triage", {Outcome[Policy]: "policies", Outcome[Order]: "orders", Reply: END})
    g.add_edge("policies", END)
    g.add_edge("orders", END)
    return g


def script(messages: list[Message]) -> Message | str:
    """Rules in place of a model. They know only the order numbers and sums that are spelled out."""

    def call(name: str, said: str = "", **arguments: object) -> Message:
        asked = ToolCall(id=uuid4().hex, name=name, arguments=json.dumps(arguments))
        return Message.assistant(said, tool_calls=[asked])

    system, last = messages[0].text, messages[-1]
    orders = re.findall(r"\b[A-Z]\d+\b", " ".join(message.text for message in messages))
    if system not in (TRIAGE, ON_POLICIES, ON_ORDERS):
        return f"The customer asked about order {orders[-1]}." if orders else "Nothing is open."
    if last.role == "tool":
        return last.text
    # What other agents did comes from the user's side too, under a label in brackets.
    question = next(m.text for m in reversed(messages) if m.role == "user" and m.text[:1] != "[")
    if system == TRIAGE:
        if re.search(r"\b(order|refund)\b", question, re.IGNORECASE):
            return call("Order")
        return call("Policy") if "?" in question else f"You wrote: {question} How can I help?"
    if system == ON_POLICIES:
        return call("search", query=question)
    if not orders:
        return "Which order is it?"
    if amount := re.search(r"(\d+) euros", question):
        return call("refund", "One moment.", order=orders[-1], euros=int(amount[1]))
    return call("look_up", order=orders[-1])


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
        settings = ChatOptions(temperature=0, max_tokens=args.max_tokens)
        model = OpenAIChat(args.model, base_url=args.base_url, options=settings)
    args.data.mkdir(parents=True, exist_ok=True)
    with (
        SqliteIndex() as index,
        SqliteCheckpointer(args.data / "threads.db") as threads,
        closing(sqlite3.connect(args.data / "ledger.db", isolation_level=None)) as ledger,
    ):
        ledger.execute("CREATE TABLE IF NOT EXISTS refunds (key PRIMARY KEY, order_id, euros)")
        if args.docs:
            documents = load_documents(args.docs)
            if not documents:
                raise LoadError(f"no documents in {args.docs}; it needs files such as .md or .pdf")
            await index.add(await Splitter(800, 100).invoke(documents))
        else:
            await index.add(POLICIES)
        hooks = [tracer()] if args.trace else []
        app = build(model, index).compile(checkpointer=threads, hooks=hooks)
        turn: dict[str, Message] | Resume = {"messages": Message.user(args.message or "")}
        if args.resume:
            turn = Resume()
        elif args.message is None:
            waiting = (await app.threads.get(args.customer)).interrupts
            turn = Resume(answers={each.id: args.approve or args.decline for each in waiting})
        budget = Meter(max_tokens=10 * WINDOW, max_calls=args.max_calls)
        options = [Account(args.customer, ledger), budget]
        chunks = app.stream(turn, thread_id=args.customer, options=options)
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
    turn.add_argument("--resume", action="store_true", help="go on with a turn that has failed")
    parser.add_argument(
        "--data", type=Path, default=Path("out/support"), help="where state is kept"
    )
    parser.add_argument("--docs", help="a folder of documents, in place of two sample policies")
    parser.add_argument("--model", help="a chat model, in place of the script")
    parser.add_argument("--base-url", help="its OpenAI-compatible server, if not OpenAI's own")
    parser.add_argument("--max-tokens", type=int, default=500, help="where an answer is cut off")
    parser.add_argument("--max-calls", type=int, default=10, help="the budget of model calls")
    parser.add_argument("--trace", action="store_true", help="write OpenTelemetry spans to stderr")
    args = parser.parse_args()
    if args.base_url and not args.model:
        parser.error("--base-url needs --model")
    if len(args.message or "") > LONGEST_MESSAGE:
        parser.error(f"a message may have {LONGEST_MESSAGE} characters")
    try:
        anyio.run(serve, args)
    except RunError as error:
        sys.exit(f"error: {ADVICE.get(error.code, error)}")
    except (EdgewiseError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
