"""Route a message by its intent, where each intent is a class.

python examples/router.py
"""

from collections.abc import Iterator
from dataclasses import dataclass

from edgewise.compose import END, START, Graph


@dataclass
class Weather:
    city: str


@dataclass
class Chat:
    text: str


def classify(text: str) -> Weather | Chat:
    """A keyword stands in for a model here."""
    _, found, city = text.partition("weather in ")
    return Weather(city.rstrip("?")) if found else Chat(text)


def forecast(ask: Weather) -> str:
    return f"Take an umbrella to {ask.city}."


def reply(ask: Chat) -> Iterator[str]:
    """A node that yields is a stream."""
    yield "You said: "
    yield ask.text


graph = Graph[str, str](name="router")
graph.add_node("classify", classify)
graph.add_node("forecast", forecast)
graph.add_node("reply", reply)
graph.add_edge(START, "classify")
# Each arm gets its own class. Leave one out, or swap the two, and compile() refuses.
graph.add_switch("classify", {Weather: "forecast", Chat: "reply"})
graph.add_edge("forecast", END)
graph.add_edge("reply", END)
app = graph.compile()

if __name__ == "__main__":
    print(app.sync.invoke("How is the weather in Oslo?"))
    print(app.sync.invoke("Hello"))
    print(list(app.sync.stream("Hello")))
