"""The routes that start, resume and stop a run."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict

from ..compose import END, START, GraphDescription, NodeDescription, Resume
from ..compose.internal import Loop
from ..serve.errors import Refusal, refusing
from ..serve.execution import Call
from ..serve.inputs import bad_input, read_body
from ..serve.owners import new_thread_id
from ..serve.runs import Run
from .chat import chat_input, is_chat
from .graphs import Debugger, children
from .problems import problems_of, reply

_TITLE_LENGTH = 120


class _ResumeBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    answers: dict[str, Any] | None = None


class _RunBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    input: Any = None
    chat: str | None = None
    resume: _ResumeBody | None = None
    thread_id: str | None = None
    pause_before: bool | list[list[str]] | None = None


def add_routes(api: FastAPI, debugger: Debugger) -> None:
    """Add each graph's `runs`, and each thread's `verdict`, `cancel` and `pause`."""

    @api.post("/dev/graphs/{name}/runs")
    async def start(request: Request, name: str) -> Response:
        body = await read_body(request, _RunBody)
        given = "input" in body.model_fields_set, body.chat is not None, body.resume is not None
        if sum(given) != 1:
            raise bad_input("give exactly one of input, chat and resume")
        try:
            return reply({"thread_id": await _start(request, debugger, name, body)})
        except Refusal as refusal:
            return reply(_refused(refusal, body))

    @api.get("/dev/graphs/{name}/threads/{thread_id}/verdict")
    async def verdict(name: str, thread_id: str, question: str) -> Response:
        taken: dict[str, Any] = {"problems": []}
        if debugger.loaded(name).app is None:  # A save broke it while the page was polling.
            return reply(taken)
        key = debugger.stored_id(name, thread_id), question
        return reply(debugger.verdicts.get(key, taken) or {})

    @api.post("/dev/graphs/{name}/threads/{thread_id}/cancel")
    async def cancel(name: str, thread_id: str) -> Response:
        return await _stop(debugger, name, thread_id, "cancel")

    @api.post("/dev/graphs/{name}/threads/{thread_id}/pause")
    async def pause(name: str, thread_id: str) -> Response:
        return await _stop(debugger, name, thread_id, "pause")


async def _start(request: Request, debugger: Debugger, name: str, body: _RunBody) -> str:
    graph = debugger.served(name)
    if body.resume and body.thread_id is None:
        raise bad_input("thread_id: name the thread to resume")
    thread_id = new_thread_id() if body.thread_id is None else body.thread_id
    stored_id = debugger.stored_id(name, thread_id)
    value: Any
    if body.resume:
        answers = body.resume.answers or {}
        value = Resume.from_json(answers={key: json.dumps(each) for key, each in answers.items()})
    elif body.chat is None:
        value = graph.parse_input(body.input)
    elif is_chat(graph):
        value = await chat_input(graph, stored_id, body.chat)
    else:
        raise bad_input(f"chat: graph {name!r} takes no messages; give input")
    breakpoints = _breakpoints(debugger.loaded(name).description, body.pause_before)
    metadata = {"title": _title(body)} if body.thread_id is None else None
    call = Call(value, thread_id, metadata, detach=True, unread=True, pause_before=breakpoints)
    hook = await debugger.traces.hook(graph, stored_id)
    run = await debugger.runs.start(request, graph, call, hooks=[hook])
    if body.resume and body.resume.answers:
        keys = [(stored_id, question) for question in body.resume.answers]
        debugger.verdicts.update(dict.fromkeys(keys))
        Loop().spawn(partial(_await_verdict, debugger, run, body, keys))
    else:
        run.leave()
    return thread_id


async def _await_verdict(
    debugger: Debugger, run: Run, body: _RunBody, keys: list[tuple[str, str]]
) -> None:
    """Keep the refusal of an answer that comes after the request has had its reply."""
    ending = [event.value async for event in run.events()][-1]
    for key in keys:
        if isinstance(ending, Refusal) and ending.status == 422:
            debugger.verdicts[key] = _refused(ending, body)
        else:
            debugger.verdicts.pop(key, None)


def _title(body: _RunBody) -> str:
    """Return the text by which the list of threads shows a new one."""
    given = body.input if body.chat is None else body.chat
    text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return text[:_TITLE_LENGTH]


def _breakpoints(
    graph: GraphDescription | None, asked: bool | list[list[str]] | None
) -> bool | list[list[str]]:
    """The page keeps its breakpoints over a reload, which may have removed their nodes."""
    if not isinstance(asked, list):
        return bool(asked)
    # The description of a lone node draws it inside a graph, but its paths start within it.
    root = graph.nodes[1] if graph and graph.kind == "node" else graph
    return [path for path in asked if root and path and _has_node(root, path)]


def _has_node(parent: GraphDescription | NodeDescription, path: Sequence[str]) -> bool:
    for name in path:
        node = next((each for each in children(parent) if each.name == name), None)
        if node is None or name in (START, END):
            return False
        parent = node
    return True


def _refused(refusal: Refusal, body: _RunBody) -> dict[str, Any]:
    if body.resume and refusal.faults:
        answers = body.resume.answers or {}
        return problems_of(refusal, answers.get(str(refusal.faults[0].steps[0])))
    return problems_of(refusal, body.input)


async def _stop(
    debugger: Debugger, name: str, thread_id: str, how: Literal["cancel", "pause"]
) -> Response:
    try:
        with refusing(thread_id):
            threads = debugger.served(name).app.threads
            stop = threads.cancel if how == "cancel" else threads.pause
            return reply({"requested": await stop(debugger.stored_id(name, thread_id))})
    except Refusal as refusal:
        return reply(problems_of(refusal))
