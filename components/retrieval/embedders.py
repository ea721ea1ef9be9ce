"""What an index needs of an embedding model."""

from collections.abc import Sequence
from typing import Protocol


class Embedder(Protocol):
    """Turns texts into vectors that point the same way when the texts mean the same.

    It may also have the attributes `query_prefix` and `passage_prefix`: texts that an index puts
    before each query and each passage, for a model that was trained with them.
    """

    @property
    def model(self) -> str:
        """The model's name. An index stores it, and refuses an embedder with another."""

    async def invoke(self, texts: Sequence[str], /) -> Sequence[Sequence[float]]:
        """One vector for each text, in order, all of one width."""


def check_prefix(name: str, prefix: object) -> str:
    """Accept a text as the prefix called `name`."""
    if not isinstance(prefix, str):
        raise ValueError(f'{name} must be a text, or "" for none, not {prefix!r:.60}')
    return prefix


def listed(texts: Sequence[str] | str) -> Sequence[str]:
    """A lone text is one input, and not one for each character."""
    return [texts] if isinstance(texts, str) else texts
