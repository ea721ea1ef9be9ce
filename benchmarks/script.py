"""What every entrant's model and tool say in an agent's turn, so that the turn can be checked.

The model calls the tool with the question and the number of messages that it was shown, and then
answers with words that depend on the tool's result. So the caller gets the right words only if the
whole conversation reached the model, and the tool ran.
"""

import random
from functools import cache
from string import ascii_lowercase

TOOL = "look_up"
_letters = random.Random(0)
_WORDS = ["".join(_letters.choices(ascii_lowercase, k=2 + n % 5)) + " " for n in range(5_000)]


def notes(topic: str) -> str:
    return f"Notes on {topic}"


async def look_up(topic: str) -> str:
    """Find the notes on a topic."""
    return notes(topic)


def topic(question: str, messages: int) -> str:
    return f"{question} ({messages})"


def call_id(question: str) -> str:
    return f"call_{question.split()[-1]}"


@cache
def words(result: str, count: int) -> list[str]:
    """No two answers are alike, as edgewise stores a repeated text only once."""
    return random.Random(result).choices(_WORDS, k=count)


def question(thread: int, turn: int) -> str:
    return f"Please tell me what you know about item {thread}_{turn}"


def answer(asked: str, earlier_messages: int, count: int) -> list[str]:
    """The tokens that a turn must give."""
    return words(notes(topic(asked, earlier_messages + 1)), count)


def history(thread: int, exchanges: int) -> list[tuple[str, str]]:
    """Earlier messages, by role and text. Each answer has 200 tokens, which is about 1 KB."""
    messages = []
    for turn in range(-exchanges, 0):
        asked = question(thread, turn)
        messages += [("user", asked), ("assistant", "".join(words.__wrapped__(asked, 200)))]
    return messages
