"""The bodies of OpenAI's Chat Completions, as far as a graph reads or fills them."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, field_validator

from ..components import Usage
from .conversation import FinishReason


class ChatRequest(BaseModel):
    """A whole conversation. Other fields, such as `tools` and `temperature`, are ignored."""

    model: str
    messages: list[dict[str, Any]] = Field(min_length=1)
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    n: int | None = None

    @field_validator("n")
    @classmethod
    def _is_one(cls, n: int | None) -> int | None:
        if n not in (None, 1):
            raise ValueError("a graph gives one answer; send one request for each")
        return n


class ChatUsage(BaseModel):
    """The tokens that all model calls of the run have reported."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: dict[str, int]
    completion_tokens_details: dict[str, int]

    @classmethod
    def of(cls, usage: Usage) -> Self:
        """The same counts under OpenAI's names."""
        return cls(
            prompt_tokens=usage.input_tokens,
            completion_tokens=usage.output_tokens,
            total_tokens=usage.total_tokens,
            prompt_tokens_details={"cached_tokens": usage.cached_tokens},
            completion_tokens_details={"reasoning_tokens": usage.reasoning_tokens},
        )


class ChatAnswer(BaseModel):
    """All that the assistant said, without its tool calls."""

    role: Literal["assistant"]
    content: str


class ChatChoice(BaseModel):
    """The one answer."""

    index: int
    message: ChatAnswer
    finish_reason: FinishReason


class ChatCompletion(BaseModel):
    """The reply to a request that is not streamed."""

    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[ChatChoice]
    usage: ChatUsage | None


class ChatModelCard(BaseModel):
    """A graph that can stand for a chat model."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ChatModelList(BaseModel):
    """The graphs that can stand for chat models."""

    object: Literal["list"]
    data: list[ChatModelCard]
