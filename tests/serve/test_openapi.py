"""Schemathesis finds no 500, and no reply that breaks the OpenAPI document."""

import operator
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import httpx
from fastapi import FastAPI
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from edgewise.components import Message, Reply
from edgewise.compose import END, START, Context, StateGraph, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer
from edgewise.serve import create_app
from serve.harness import serving

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)
# Random ids would seldom name a thread that exists.
CONFIG = """
[parameters]
"path.thread_id" = "known"
"body.model" = "chat"

[[operations]]
include-method = "DELETE"
parameters = { "path.thread_id" = "spare" }
"""


@dataclass
class Stop:
    day: date
    cost: float


class Trip(BaseModel):
    stops: list[Stop]
    first_name: str = Field(alias="firstName")


class Notes(TypedDict):
    lines: Annotated[list[str], operator.add]
    agreed: bool
    never_written: int


class Agreed(TypedDict):
    agreed: bool


async def same(trip: Trip) -> Trip:
    return trip


async def chat(said: str | Message | list[Message]) -> Reply:
    return Reply(messages=[Message.assistant("Hoot.")])


async def agree(lines: list[str], ctx: Context) -> Agreed:
    return {"agreed": len(lines) % 2 == 1 or ctx.interrupt(lines, expect=bool)}


def test_schemathesis_finds_nothing(tmp_path):
    notes = StateGraph[Notes](into="lines")
    notes.add_edges(START, notes.add_node("agree", agree), END)
    stored = notes.compile(checkpointer=MemoryCheckpointer())
    graphs = {"same": runnable(same), "chat": runnable(chat), "notes": stored}
    host = FastAPI()
    host.mount("/ai", create_app(graphs, allow_update=True))
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with serving(host) as url:
        for thread_id in "known", "spare":
            body = {"input": [], "thread_id": thread_id}
            assert "interrupts" in httpx.post(f"{url}/ai/graphs/notes/invoke", json=body).json()
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/ai/openapi.json"]
        command += ["--checks", CHECKS, "--seed", "1", "--max-examples", "10", "--mode", "all"]
        command += ["--phases", "fuzzing", "--suppress-health-check", "all", "--no-shrink"]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    print(ran.stdout)
    assert ran.returncode == 0, ran.stderr


def test_a_generated_client_can_detach_a_run_that_is_not_stored():
    schemas = create_app({"same": runnable(same)}).openapi()["components"]["schemas"]
    assert "detach" in schemas["SameStart"]["properties"]
