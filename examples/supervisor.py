"""A supervisor hands a ticket to a nested team with `Command`, and takes it back.

python examples/supervisor.py
"""

import operator
from typing import Annotated, Literal, NotRequired, TypedDict

from edgewise.compose import END, START, Command, StateGraph

Log = Annotated[list[str], operator.add]
PRICES = {"A17": 30, "B52": 12}


class Ticket(TypedDict):
    request: str
    log: Log
    answer: NotRequired[str]


class Refund(TypedDict):
    """The team's state. It shares three fields with `Ticket`, and keeps `amount` to itself."""

    request: str
    log: Log
    answer: NotRequired[str]
    amount: NotRequired[int]


class Logged(TypedDict):
    log: list[str]


class Priced(Logged):
    amount: int


class Answered(Logged):
    answer: str


def look_up(request: str) -> Priced:
    amount = sum(price for order, price in PRICES.items() if order in request)
    return {"amount": amount, "log": [f"billing: the order cost {amount}"]}


def pay(amount: int) -> Answered:
    return {"answer": f"We have refunded {amount} euros.", "log": ["billing: paid"]}


billing = StateGraph[Refund](name="billing")
billing.add_node("look_up", look_up)
billing.add_node("pay", pay)
billing.add_edges(START, "look_up", "pay", END)


def supervise(ticket: Ticket) -> Command[Literal["billing", "help", "__end__"], Logged]:
    """A keyword stands in for a model here. The `Literal` declares where the ticket may go."""
    if "answer" in ticket:
        return Command(update={"log": ["supervisor: closed"]}, goto=END)
    if "refund" in ticket["request"].lower():
        return Command(update={"log": ["supervisor: over to billing"]}, goto="billing")
    return Command(update={"log": ["supervisor: over to help"]}, goto="help")


def point_to_manual() -> Answered:
    return {"answer": "The manual covers that.", "log": ["help: sent the manual"]}


graph = StateGraph[Ticket](name="helpdesk")
graph.add_node("supervisor", supervise)
graph.add_node("billing", billing)
graph.add_node("help", point_to_manual)
graph.add_edge(START, "supervisor")
graph.add_edge("billing", "supervisor")
graph.add_edge("help", "supervisor")
app = graph.compile()

if __name__ == "__main__":
    for request in "Please refund order A17.", "How do I log in?":
        ticket = app.sync.invoke({"request": request})
        print(request, *ticket["log"], ticket.get("answer"), sep="\n  ")
