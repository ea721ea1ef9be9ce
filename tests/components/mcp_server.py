"""An MCP server over stdio, made with the official SDK. It lists one tool on each page."""

import os

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

NAMES = ["math.add", "environment", "picture", "closed"]


async def list_tools(ctx, params):
    page = int(params.cursor) if params and params.cursor else 0
    tool = types.Tool(name=NAMES[page], description="A tool.", input_schema={"type": "object"})
    return types.ListToolsResult(tools=[tool], next_cursor=str(page + 1) if page < 3 else None)


async def call_tool(ctx, params):
    if params.name == "math.add":
        total = {"sum": sum(params.arguments["numbers"])}
        return types.CallToolResult(content=[], structured_content=total)
    if params.name == "picture":
        return types.CallToolResult(content=[types.ImageContent(data="", mime_type="image/png")])
    text = os.environ["GREETING"] if params.name == "environment" else "We are closed."
    return types.CallToolResult(
        content=[types.TextContent(text=text)], is_error=params.name == "closed"
    )


async def main():
    server = Server("sample", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
