"""A setting that is a plain function may give a coroutine, on either event loop."""

from edgewise.components import ReActAgent, ScriptedChat, tool


async def test_a_lambda_that_gives_a_coroutine_is_awaited():
    asked = []

    async def is_allowed(name):
        asked.append(name)
        return True

    def echo(text: str) -> str:
        """Say it again."""
        return text

    offered = tool(echo, when=lambda ctx: is_allowed("echo"))
    await ReActAgent(ScriptedChat(["done"]), [offered]).compile().invoke("hi")
    assert asked == ["echo"]
