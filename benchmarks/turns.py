"""The workloads of an agent, which calls one tool and then streams its answer to the caller.

A `turn(messages)` yields the text of each token. An entrant has these functions:

- `messages(pairs)` makes its own messages from roles and texts.
- `agent(tokens)` gives a `turn`.
- `openai_agent()` gives a context manager of a URL, which gives a `turn`.
- `stored_agent(tokens)` gives one of a path, whose `turn` also takes a thread's id.
- `chats(tokens)` is the same, for the ways in which many turns can run at once.
"""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from time import perf_counter, process_time
from types import ModuleType

import script
from harness import Trials, check, folder_on_disk, size_of, ways
from openai_server import serving

TOKENS, LONG_HISTORY, THREADS, CHATS = 200, 200, 24, 200
LAPS = 4  # the timed turns of each stored thread, which follow one that is not timed
ADDED = 4  # the messages of a turn: the question, the call, its result and the answer
OPENAI_TURNS = 5


async def gathered(tokens: AsyncIterator[str]) -> list[str]:
    return [token async for token in tokens]


async def one_turn(library: ModuleType, turn, earlier: list, tokens: int) -> float:
    asked = script.question(0, 0)
    expected = script.answer(asked, len(earlier), tokens)
    messages = earlier + library.messages([("user", asked)])
    started = process_time()
    said = await gathered(turn(messages))
    seconds = process_time() - started
    check(said, expected)
    return seconds


def in_memory(library: ModuleType, tokens: int = TOKENS, exchanges: int = 0) -> Trials:
    """The caller keeps the conversation, and passes all of it."""
    for name, turn in ways(library, "agent", tokens):
        earlier = library.messages(script.history(0, exchanges))
        yield name, partial(one_turn, library, turn, earlier, tokens)


def through_openai(library: ModuleType, tokens: int = TOKENS) -> Trials:
    """The first turn is not timed, as it makes the client and connects."""

    async def trial(connect):
        with serving(tokens) as url:
            async with connect(url) as turn:
                seconds = [await one_turn(library, turn, [], tokens) for _ in range(OPENAI_TURNS)]
        return min(seconds[1:])

    return ((name, partial(trial, connect)) for name, connect in ways(library, "openai_agent"))


def nested(library: ModuleType, depth: int, *, on_disk: bool = False) -> Trials:
    """The agent is `depth` graphs down. The first turn is not timed, as it makes the tables."""

    async def trial():
        with folder_on_disk() as folder:
            path = folder / "chats.db" if on_disk else None
            async with library.nested_agent(TOKENS, depth, path) as turn:
                threads = [partial(turn, thread=name if on_disk else None) for name in "abc"]
                return [await one_turn(library, each, [], TOKENS) for each in threads][1:]

    yield "", trial


def stored(
    library: ModuleType,
    threads: int = THREADS,
    exchanges: int = 0,
    tokens: int = TOKENS,
    *,
    laps: int = LAPS,
    at_once: bool = False,
    size: bool = False,
) -> Trials:
    """In each lap, every thread takes a turn. The first lap brings the history, and is not timed.

    The figures are for a lap: its CPU time, or with `at_once` its time on the clock, or with `size`
    its share of the files.
    """
    clock = perf_counter if at_once else process_time

    async def lap(turn, number):
        questions = [script.question(thread, number) for thread in range(threads)]
        earlier = 2 * exchanges + ADDED * number
        expected = [script.answer(asked, earlier, tokens) for asked in questions]
        turns = []
        for thread, asked in enumerate(questions):
            brought = [] if number else script.history(thread, exchanges)
            turns.append(turn(library.messages([*brought, ("user", asked)]), str(thread)))
        started = clock()
        if at_once:
            said = await asyncio.gather(*map(gathered, turns))
        else:
            said = [await gathered(each) for each in turns]
        seconds = clock() - started
        check(said, expected)
        return seconds

    async def trial(open_store):
        with folder_on_disk() as folder:
            async with open_store(folder / "chats.db") as turn:
                seconds = [await lap(turn, number) for number in range(1 + laps)]
            if size:
                return size_of(folder) / (1 + laps)
        return seconds[1:]

    found = ways(library, "chats" if at_once else "stored_agent", tokens)
    return ((name, partial(trial, open_store)) for name, open_store in found)
