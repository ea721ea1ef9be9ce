"""The nodes' work, which is the same in every library."""

from typing import Literal

Size = Literal["short", "long"]


def same(text: str) -> str:
    return text


def upper(text: str) -> str:
    return text.upper()


def exclaim(text: str) -> str:
    return f"{text}!"


def glue(texts: list[str]) -> str:
    return "".join(texts)


def length(text: str) -> int:
    return len(text)


def successor(number: int) -> str:
    return str(number + 1)


def letters(text: str) -> list[str]:
    return list(text)


def codes(text: str) -> list[int]:
    return list(text.encode())


def total(numbers: list[int]) -> str:
    return str(sum(numbers))


def look_up(text: str) -> str | None:
    return {"larks": "by day"}.get(text)


def look_up_or_default(text: str) -> str:
    return look_up(text) or "unknown"


def pick_tone(text: str) -> str:
    return "briefly"


def write(text: str, tone: str) -> str:
    return f"{text}, {tone}"


def size(text: str) -> Size:
    return "short" if len(text) < 4 else "long"


def loud_enough(text: str) -> bool:
    return text.endswith("!!!")
