"""Graphs over HTTP: typed routes, stored threads, and the protocols that clients already speak.

app             `create_app`, which puts the rest together, and `openapi`, which describes it
graph_routes    listing, `invoke` and `stream`; `thread_routes` has the threads
openai_chat     OpenAI's chat protocol; `mcp_server` and `ag_ui` are the other two adapters
runs            the one run code under all of those
access          who may call; `owners` keeps each user's threads apart
graphs          a graph's schemas, and its values as JSON; `inputs` checks what a client sends
errors          what a client may be told of a failure
"""

from ..compose.errors import needs_extra

with needs_extra("serve", "edgewise.serve"):
    from .app import create_app, shut_down

__all__ = ["create_app", "shut_down"]
