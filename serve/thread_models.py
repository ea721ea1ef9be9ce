"""The bodies and replies of the thread routes, as the OpenAPI document gives them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from .openapi import OpenQuestion

Status = Literal["running", "paused", "failed", "cancelled", "finished"]


class ListedThread(BaseModel):
    """A thread as a list shows it. Times are in UTC."""

    id: str
    status: Status
    metadata: dict[str, Any]
    created_at: datetime
    updated_at: datetime


class ThreadList(BaseModel):
    """A page of threads, newest created first. For the next, pass the last `id` as `after`."""

    threads: list[ListedThread]
    has_more: bool


class Moment(BaseModel):
    """A thread at one moment. `output` is null unless its run has finished."""

    status: Status
    state: Any
    interrupts: list[OpenQuestion]
    next: list[str]
    output: Any
    updated_at: datetime


class Thread(ListedThread, Moment):
    """A thread as it is now."""


class PastMoment(Moment):
    """An item of a history. A fork takes its `index` as `at`."""

    index: int


class History(BaseModel):
    """A page of a history, oldest first. For the next, pass the last `index` as `after`."""

    history: list[PastMoment]
    has_more: bool


class Fork(BaseModel):
    """By default the whole thread is copied, to an id that the server makes."""

    model_config = ConfigDict(extra="forbid", strict=True)

    at: int | None = Field(default=None, description="An index into the thread's history.")
    to: str | None = Field(default=None, description="The id of the copy.")


class Forked(BaseModel):
    """The id of the copy."""

    thread_id: str


class Stopping(BaseModel):
    """Whether a run was asked to stop. It is false if the thread was not running."""

    requested: bool
