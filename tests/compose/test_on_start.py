"""`on_start=` tells a caller that its run was accepted."""

import pytest

from edgewise.compose import Chain, Context, Interrupted, Resume, RunError, runnable
from edgewise.compose.checkpoint import MemoryCheckpointer


@pytest.mark.parametrize("shape", ["chain", "function"])
@pytest.mark.parametrize("is_stored", [False, True])
async def test_it_is_called_once_before_any_node(shape, is_stored):
    seen, store = [], MemoryCheckpointer() if is_stored else None
    inner = Chain[str]().then(str.upper).compile()

    async def work(text: str) -> str:
        seen.append("node")
        return await inner.invoke(text)

    def on_start():
        seen.append(store.threads() if is_stored else "start")

    graph = Chain[str]().then(work) if shape == "chain" else work
    app, thread_id = runnable(graph, checkpointer=store), "t" if is_stored else None
    assert await app.invoke("a", thread_id=thread_id, on_start=on_start) == "A"
    assert [c async for c in app.stream("a", thread_id=thread_id, on_start=on_start)] == ["A"]
    assert seen == [["t"] if is_stored else "start", "node"] * 2


async def test_it_is_not_called_for_a_refused_run():
    def ask(text: str, ctx: Context) -> str:
        return text * ctx.interrupt("How often?", expect=int)

    app, started = Chain[str]().then(ask).compile(checkpointer=MemoryCheckpointer()), []
    call = {"thread_id": "t", "on_start": lambda: started.append(True)}
    with pytest.raises(Interrupted):
        await app.invoke("a", thread_id="t")
    for value, code in ("b", "THREAD_PAUSED"), (Resume("two"), "BAD_ANSWER"):
        with pytest.raises(RunError, match=code):
            await app.invoke(value, **call)
    assert not started
    assert await app.invoke(Resume(2), **call) == "aa"
    assert started == [True]


async def test_it_must_be_a_plain_function():
    async def later():
        pass

    with pytest.raises(RunError, match="BAD_OPTION: on_start"):
        await runnable(str.upper).invoke("a", on_start=later)
