import sys
from pathlib import Path

import anyio
import pytest
from mcp.server import MCPServer

from edgewise.components import Message, ToolCall, Tools, mcp_tools
from edgewise.compose import EdgewiseError, MissingExtraError

COMMAND = [sys.executable, Path(__file__).with_name("mcp_server.py")]


def in_process():
    server = MCPServer("sample")

    @server.tool()
    def double(n: int) -> int:
        """Twice as much."""
        return 2 * n

    return server


async def test_a_server_over_stdio_gives_all_its_tools_and_an_exception_stays_itself():
    calls = [ToolCall(name="math.add", arguments='{"numbers": [1, 2]}')]
    calls += [ToolCall(name=name) for name in ("environment", "picture", "closed")]
    with pytest.raises(KeyError, match="mine"):
        async with mcp_tools(COMMAND, env={"GREETING": "Hei"}) as tools:
            results = await Tools(tools).invoke(Message.assistant(tool_calls=calls))
            raise KeyError("mine")
    assert [(result.text, result.is_error) for result in results] == [
        ('{"sum":3}', False),
        ("Hei", False),
        ("[image: not text]", False),
        ("We are closed.", True),
    ]


async def test_approval_goes_by_name_and_a_typo_is_refused():
    async with mcp_tools(in_process(), approve=["double"]) as [double]:
        assert (double.approve, double.description) == (True, "Twice as much.")
        assert double.parameters["required"] == ["n"]
        assert await double.invoke('{"n": 2}') == "4"
    with pytest.raises(ValueError, match="names 'duble'"):
        async with mcp_tools(in_process(), approve=["duble"]):
            pass


async def test_the_block_can_be_cancelled():
    with anyio.CancelScope() as scope:
        async with mcp_tools(in_process()):
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught


async def test_a_server_that_does_not_start_is_explained(tmp_path):
    for command in [tmp_path / "missing"], [sys.executable, "-c", "pass"]:
        with pytest.raises(EdgewiseError, match="check its command"):
            async with mcp_tools(command):
                pass
    with pytest.raises(ValueError, match="list of words"):
        async with mcp_tools("python server.py"):
            pass


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(MissingExtraError, match=r"\[mcp\]"):
        async with mcp_tools(COMMAND):
            pass
