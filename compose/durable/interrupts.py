"""Interrupts: pausing a node, matching a `Resume` to the open interrupts, and replaying answers."""

import json
import operator
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import reduce
from typing import Any, Literal

from ..checkpoint.codec import Codec, Json
from ..checkpoint.delta import diff
from ..checkpoint.fingerprints import fingerprint
from ..control import NO_ANSWER, ParsedJson, Resume
from ..errors import RunError, listing, show_path
from ..plan.model import Function, PlanNode
from ..runtime.context import Check, NodeRun, digest
from ..runtime.group import Paused
from ..types import (
    ANY,
    Type,
    annotation,
    checker,
    class_of,
    explain,
    generic,
    labels,
    members,
    parse,
)
from . import records
from .migrating import read_answer, stamped
from .records import Expected, Record
from .streams import InnerStreams
from .thread import Thread
from .thread_state import ThreadState

_SIMPLE = {cls.__name__: cls for cls in (bool, int, float, str, type(None))}


class Interrupts:
    """Gives each interrupt of one run its recorded answer, or records it and pauses the node."""

    def __init__(self, thread: Thread, streams: InnerStreams) -> None:
        self.thread, self.stored, self.streams = thread, thread.state, streams
        self.payloads: dict[str, Any] = {}  # of the interrupts that were met, by id
        self.blocked: set[str] = set()  # node runs that did not start, as they await an answer
        self.passed: set[str] = set()  # functions that ran again, and node runs that finished
        self.refusal: RunError | None = None  # why an answer was refused
        self.must_pause = False  # `threads.pause` has made every node a breakpoint

    def pause_soon(self) -> None:
        self.must_pause = True

    def admit(self, node_run: NodeRun) -> None:
        """Raise `Paused` if this node is still waiting for the answer to an interrupt.

        Running the node again would only repeat its side effects and pause again.
        """
        if self.stored.interrupts:
            if node_run.key in self.stored.waiting:
                self.blocked.add(node_run.key)
                raise Paused
            self.passed.add(node_run.key)

    def finished(self, node_run: NodeRun) -> None:
        if self.stored.interrupts:
            self.passed.add(node_run.key)

    def is_breakpoint(self, node_run: NodeRun, node: PlanNode) -> bool:
        """Whether the call, or a request from outside, has the run pause before this node."""
        run, stored = node_run.run, self.stored
        if stored.interrupts and f"{node_run.key}:before" in stored.interrupts:
            return True  # That pause lasts until a resume answers it, whatever this call asks.
        # To pause a call inside a node would cut that node short, and repeat its side effects.
        is_asked = run.pause_before is True or (self.must_pause and not run.nesting)
        if not (is_asked or run.pause_before) or not run.call:
            return False
        if node_run is run.call:
            is_asked = False  # A call pauses only for the breakpoint of a callee, an empty path.
        is_entered = not isinstance(node.body, Function) and node_run.address in stored.begun
        if is_entered or node_run.key in stored.last_interrupt:
            return False  # The run is going on from a place inside this node.
        paths = () if run.pause_before is True else run.pause_before
        return is_asked or node_run.path[len(run.call.path) :] in paths

    def pause_at(self, node_run: NodeRun, side: str, payload: Any) -> None:
        """Pause `"before"` or `"after"` a node, unless a resume has gone past that point."""
        if (at := f"{node_run.key}:{side}") not in self.stored.answers:
            assert node_run.run.codec
            [tree] = node_run.run.codec.encode_if_storable(payload) or [None]
            record = records.interrupt(node_run, at, self._id(node_run, at), tree, {}, side, "")
            self._pause(node_run, record, payload)
            raise Paused

    def answer_to(
        self, node_run: NodeRun, payload: Any, expect: Type | None, check: Check[Any]
    ) -> Any:
        """Return the recorded answer to a `ctx.interrupt`, or else pause."""
        codec, tree = _encoded(node_run, payload, expect)
        at, reason = self._locate(node_run, codec, payload, tree)
        if answer := self.stored.answers.get(at):
            try:
                return checked(accepted(codec, answer, expect), check)
            except RunError as refusal:
                self.refusal = RunError("BAD_ANSWER", refusal.args[1], node_run.path)
        known_as, expected = self._id(node_run, at), described(expect)
        record = records.interrupt(node_run, at, known_as, tree, expected, "", reason)
        self._pause(node_run, record, payload)
        raise Paused

    def relay(
        self, node_run: NodeRun, remote: list[Record], payloads: list[Any], refusal: str | None
    ) -> list[Record]:
        """Return the answers to a remote graph's interrupts. With none yet, pause on them here."""
        here, answers = [records.relayed(node_run, each) for each in remote], self.stored.answers
        pairs = [] if refusal else zip(here, remote, strict=True)
        if found := [answers[a["at"]] | {"at": b["at"]} for a, b in pairs if a["at"] in answers]:
            return found
        if refusal:
            self.refusal = RunError("BAD_ANSWER", refusal, node_run.path)
        for record, payload in zip(here, payloads, strict=True):
            self._pause(node_run, record, payload)
        raise Paused

    def lapsed(self) -> list[str]:
        """Return the ids of the open interrupts whose node has run again without raising them."""
        return [
            record["id"]
            for record in self.stored.unanswered.values()
            if record["id"] not in self.payloads
            and self.blocked.isdisjoint(record["under"])
            and not self.passed.isdisjoint(record["under"])
        ]

    def _id(self, node_run: NodeRun, at: str) -> str:
        earlier = self.stored.interrupts.get(at)
        return earlier["id"] if earlier else digest((node_run.run.seed, self.thread.id, at))

    def _pause(self, node_run: NodeRun, record: Record, payload: Any) -> None:
        left = self.streams.pause(node_run)
        starts = [records.result(call, "start", encoded.chunks.tree()) for call, encoded in left]
        is_known = self.stored.unanswered.get(record["id"]) == record
        if starts or not is_known or not self.stored.waiting.issuperset(record["under"]):
            self.thread.add(*starts, record)
        self.payloads[record["id"]] = payload

    def _locate(self, node_run: NodeRun, codec: Codec, payload: Any, tree: Json) -> tuple[str, str]:
        """Return an interrupt's address, and the reason if it replaces one that was answered.

        An answer counts only for the payload that was shown, so an interrupt takes the first
        address of its node that has the same payload, or else a new one.
        """
        taken = node_run.raised = node_run.raised or set()
        number, replaced, stored = node_run.interrupts_in_order + 1, None, self.stored
        while earlier := stored.interrupts.get(at := f"{node_run.key}:{node_run.role}#{number}"):
            if number not in taken:
                answer = stored.answers.get(at)
                if _shows(earlier, codec, payload, tree) or _is_edit(earlier, answer, tree):
                    break
                replaced = earlier if answer else replaced
            number += 1
        taken.add(number)
        while node_run.interrupts_in_order + 1 in taken:
            node_run.interrupts_in_order += 1
        if earlier or not replaced:
            return at, earlier.get("reason", "") if earlier else ""
        shown = codec.decode(replaced["value"], lenient=True)
        return at, (
            f"the earlier answer was to {shown!r:.200}, and the node now asks something else; "
            "if a payload differs each time that the node runs, make it in a @task"
        )


def _encoded(node_run: NodeRun, payload: Any, expect: Type | None) -> tuple[Codec, Json]:
    assert node_run.run.codec
    codec = node_run.run.codec.extended([expect] if expect else [])
    return codec, codec.encode(payload, f"the question of {show_path(node_run.path)}")


def _shows(interrupt: Record, codec: Codec, payload: Any, tree: Json) -> bool:
    """Whether a recorded interrupt has the same payload as this one."""
    if diff(interrupt["value"], tree) == {}:
        return True
    try:  # A class may have gained a field, or a dict may be in another order.
        return fingerprint(codec.decode(interrupt["value"])) == fingerprint(payload)
    except RunError:
        return False


def _is_edit(interrupt: Record, answer: Record | None, tree: Json) -> bool:
    """Whether all that is new in a payload came from an update in the answer's own `Resume`."""
    if not answer or "edits" not in answer:
        return False
    new = set(texts_in(tree)).difference(texts_in(interrupt["value"]), answer["edits"])
    return all(any(edit and edit in text for edit in answer["edits"]) for text in new)


def described(expect: Type | None) -> Expected:
    """Return what can be stored of the type of answer that an interrupt expects.

    With simple classes and literals, that is enough to refuse a wrong answer at once. Any other
    type is checked when the node runs again.
    """
    if expect is None:
        return {}
    classes: list[str] = []
    values: list[object] = []
    for member in members(expect):
        cls = class_of(member)
        if cls not in _SIMPLE.values():
            return {"expect": str(expect), "schema": _json_schema(annotation(expect))}
        if cls and member != generic(cls) and (literal := labels(member)):
            values += literal
        elif cls:
            classes.append(cls.__name__)
    return {"expect": str(expect), "classes": classes, "values": values}


def schema_of(interrupt: Record) -> dict[str, Any] | None:
    """Return the JSON Schema of the answer that a recorded interrupt takes, if there is one."""
    if "classes" in interrupt:
        options = [_SIMPLE[name] for name in interrupt["classes"]]
        literal: Any = Literal
        options += [literal[*interrupt["values"]]] if interrupt["values"] else []
        return _json_schema(reduce(operator.or_, options))
    takes_anything = "expect" not in interrupt and "stop" not in interrupt
    return {} if takes_anything else deepcopy(interrupt.get("schema"))


def _json_schema(hint: Any) -> dict[str, Any] | None:
    from pydantic import PydanticUserError, TypeAdapter  # It is slow to import.

    try:
        return TypeAdapter(hint).json_schema()
    except PydanticUserError:
        return None


def answer_records(stored: ThreadState, resume: Resume, codec: Codec) -> list[Record]:
    """Check a `Resume` against the open interrupts, and return the records of its answers."""
    found, update = [], list(resume.update.values()) if isinstance(resume.update, Mapping) else []
    edits = sorted(set(texts_in(codec.encode(update, "the update")))) if update else None
    for interrupt, value in _matched(stored, resume):
        is_json, place = isinstance(value, ParsedJson), show_path(interrupt["path"])
        value = value.value if is_json else value
        if "stop" in interrupt and value is not None:
            raise _refused(f"the pause {interrupt['stop']} {place} takes no answer")
        if "classes" in interrupt and not _is_accepted(interrupt, value):
            problem = f"the answer is {type(value).__name__} {value!r:.40}"
            raise _refused(f"{problem}, but {place} takes {interrupt['expect']}")
        # Its class may be declared only by `expect=`, which is known once the node runs again.
        tree = codec.extended([parse(type(value))]).encode(value, "the answer")
        answer = records.answer(interrupt["at"], tree, is_json=is_json, edits=edits)
        found.append(stamped(answer, codec))
    return found


def accepted(codec: Codec, answer: Record, expect: Type | None) -> Any:
    """Decode a recorded answer, and raise `BAD_ANSWER` unless it has the expected type."""
    value = read_answer(answer, codec, expect or ANY)
    if not expect:
        return value
    detail = ""
    if answer.get("json"):
        from pydantic import PydanticUserError, TypeAdapter, ValidationError

        from ..types.json_values import validate_json

        try:
            return validate_json(TypeAdapter(annotation(expect)), json.dumps(value), strict=True)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "value"
            raise _wrong_type(value, expect, f" ({place}: {fault['msg']})") from None
        except PydanticUserError:  # The answer may still fit a member of a union.
            detail = ", which JSON cannot give"
    if not checker(expect)(value):
        raise _wrong_type(value, expect, detail)
    return value


def _wrong_type(value: object, expect: Type, detail: str) -> RunError:
    problem = f"the answer is {explain(value, expect)}, but the question takes {expect}{detail}"
    return RunError("BAD_ANSWER", f"{problem}; it is still open")


def checked(value: Any, check: Callable[[Any], None] | None) -> Any:
    """Return the answer, or raise `BAD_ANSWER` if the node's own `check` refuses it."""
    try:
        if check:
            check(value)
    except ValueError as error:
        raise RunError("BAD_ANSWER", f"{error}; the question is still open") from error
    return value


def _matched(stored: ThreadState, resume: Resume) -> list[tuple[Record, Any]]:
    """Pair each value in a `Resume` with the open interrupt that it answers."""
    by_id = {interrupt["id"]: interrupt for interrupt in stored.open}
    answerable = [interrupt for interrupt in by_id.values() if "stop" not in interrupt]
    ids = listing(interrupt["id"] for interrupt in answerable)
    if resume.answers is not None:
        if resume.value is not NO_ANSWER:
            raise _refused("give either one value or answers=, not both")
        if unknown := [key for key in resume.answers if key not in by_id]:
            raise _refused(f"{listing(unknown)} is not open; the open ids are [{listing(by_id)}]")
        if resume.answers:
            return [(by_id[key], value) for key, value in resume.answers.items()]
    if resume.value is NO_ANSWER:
        if stored.status == "paused" and answerable and len(answerable) == len(by_id):
            raise _refused(f"an answer is needed: Resume(value), or answers= for the ids {ids}")
        return [(interrupt, None) for interrupt in by_id.values() if "stop" in interrupt]
    if not answerable:
        raise _refused("no question is open, so go on with Resume() alone")
    if len(answerable) > 1:
        hint = f"use Resume(answers={{id: value}}) with {ids}"
        raise _refused(f"{len(answerable)} questions are open: {hint}")
    return [(answerable[0], resume.value)]


def _is_accepted(interrupt: Record, value: object) -> bool:
    if any(checker(generic(_SIMPLE[name]))(value) for name in interrupt["classes"]):
        return True
    return any(type(value) is type(literal) and value == literal for literal in interrupt["values"])


def _refused(problem: str) -> RunError:
    return RunError("BAD_ANSWER", f"{problem}. The thread is as it was")


def texts_in(tree: Json) -> Iterator[str]:
    """Yield each plain value inside a stored value, as text."""
    if isinstance(tree, dict):
        tree = [part for key, part in tree.items() if key != "$"]
    if isinstance(tree, list):
        for part in tree:
            yield from texts_in(part)
    else:
        yield str(tree)
