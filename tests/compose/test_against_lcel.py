"""A `Chain` against LangChain's runnables: the differences that the manual states."""

from collections.abc import Iterator

import langsmith
import pytest
from langchain_core.runnables import RunnableLambda

from edgewise.compose import Chain, CompileError, Retry, runnable


@pytest.fixture(autouse=True)
def no_tracing():
    with langsmith.tracing_context(enabled=False):
        yield


def test_a_function_of_several_parameters():
    def add(a, b):
        return a + b

    assert runnable(add).sync.invoke({"a": 1, "b": 2}) == 3
    with pytest.raises(TypeError):
        RunnableLambda(add).invoke({"a": 1, "b": 2})


def test_a_runnable_that_a_function_returns():
    ours, theirs = runnable(lambda text: text + "!"), RunnableLambda(lambda text: text + "!")
    assert runnable(lambda _: ours).sync.invoke("hi") is ours
    assert RunnableLambda(lambda _: theirs).invoke("hi") == "hi!"


@pytest.mark.parametrize(
    ("kind", "chunks", "ours", "theirs"),
    [(dict[str, str], [{"a": "x"}, {"a": "y"}], {"a": "xy"}, {"a": "y"}), (str, [], "", None)],
)
def test_chunks_that_are_joined(kind, chunks, ours, theirs):
    def give(text: str) -> Iterator[kind]:
        yield from chunks

    assert runnable(give).sync.invoke("hi") == ours
    assert RunnableLambda(give).invoke("hi") == theirs


def test_numbers_are_not_summed():
    def count(text: str) -> Iterator[int]:
        yield from (1, 2)

    def show(number: int) -> str:
        return str(number)

    assert (RunnableLambda(count) | show).invoke("hi") == "3"
    with pytest.raises(CompileError, match="NO_CONCAT"):
        Chain[str]().then(count).then(show).compile()


def test_a_retry_of_a_stream():
    def flaky(failures: list) -> Iterator[str]:
        if failures:
            raise failures.pop()
        yield "ok"

    ours = Chain[list]().then(flaky, retry=Retry(delay=0)).compile()
    assert list(ours.sync.stream([OSError()])) == ["ok"]
    with pytest.raises(OSError, match="down"):
        list(RunnableLambda(flaky).with_retry().stream([OSError("down")]))


def test_the_error_when_a_fallback_fails_too():
    def first(text):
        raise KeyError(text)

    def second(text):
        raise IndexError(text)

    with pytest.raises(IndexError):
        Chain[str]().then(first, fallback=second).compile().sync.invoke("hi")
    with pytest.raises(KeyError):
        RunnableLambda(first).with_fallbacks([RunnableLambda(second)]).invoke("hi")
