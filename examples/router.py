"""Route a message by its intent, where each intent is a class that a model fills in.

    python examples/router.py
    python examples/router.py "Refund order A17" --model NAME --base-url http://localhost:8080/v1

Without a model, a script that looks for keywords stands in for one.
"""

import argparse
import json
import sys
from collections.abc import Iterator

from pydantic import BaseModel, Field

from edgewise.components import ChatOptions, ChatTemplate, Message, OpenAIChat, ScriptedChat
from edgewise.compose import END, START, EdgewiseError, Graph

PROMPT = ChatTemplate(
    ("system", "Classify the message as Weather (city), Refund (order) or Chat (text), in JSON."),
    ("user", "{message}"),
)


class Weather(BaseModel):
    """A question about the weather."""

    city: str = Field(max_length=40)


class Refund(BaseModel):
    """A request to get money back for an order."""

    order: str = Field(max_length=20)


class Chat(BaseModel):
    """Anything else."""

    text: str = Field(max_length=80, description="The gist of the message")


def forecast(ask: Weather) -> str:
    return f"Take an umbrella to {ask.city}."


def refund(ask: Refund) -> str:
    return f"Billing will look at order {ask.order}."


def reply(ask: Chat) -> Iterator[str]:
    """A node that yields is a stream."""
    yield "You said: "
    yield ask.text


def build(model: OpenAIChat | ScriptedChat) -> Graph[str, str]:
    graph = Graph[str, str](name="router")
    graph.add_node("prompt", PROMPT, input={"message": START})
    graph.add_node("classify", model.structured(Weather | Refund | Chat), input="prompt")
    graph.add_node("forecast", forecast)
    graph.add_node("refund", refund)
    graph.add_node("reply", reply)
    # Each arm gets its own class. Leave one out, or swap two, and compile() refuses.
    graph.add_switch("classify", {Weather: "forecast", Refund: "refund", Chat: "reply"})
    for arm in ("forecast", "refund", "reply"):
        graph.add_edge(arm, END)
    return graph


def script(messages: list[Message]) -> str:
    said = messages[1].text
    for keyword, field in (("weather in ", "city"), ("order ", "order")):
        if rest := said.partition(keyword)[2].split():
            return json.dumps({field: rest[0].rstrip("?.!,")[:20]})
    return json.dumps({"text": said[:80]})


def main() -> None:
    parser = argparse.ArgumentParser(description="Route a message by its intent.")
    parser.add_argument("message", nargs="?", help="without one, a few samples are routed")
    parser.add_argument("--model", help="the chat model that classifies")
    parser.add_argument("--base-url", help="its OpenAI-compatible server, if not OpenAI's own")
    args = parser.parse_args()
    if args.base_url and not args.model:
        parser.error("--base-url needs --model")
    model: OpenAIChat | ScriptedChat = ScriptedChat(script)
    if args.model:
        options = ChatOptions(max_tokens=200, seed=1)
        model = OpenAIChat(args.model, base_url=args.base_url, options=options)
    app = build(model).compile()
    if args.message is not None:
        print(app.sync.invoke(args.message))
    else:
        print(app.sync.invoke("How is the weather in Oslo?"))
        print(app.sync.invoke("Hello"))
        print(list(app.sync.stream("Hello")))


if __name__ == "__main__":
    try:
        main()
    except EdgewiseError as error:
        sys.exit(f"error: {error}")
