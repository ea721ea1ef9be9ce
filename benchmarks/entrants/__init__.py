"""One module for each library, with a function for each kind of graph that it can express.

A function gives a way to run the graph, or a dict of such ways by name. jobs.py and turns.py say
what each must do. Building is not timed, except by `build`.
"""

from importlib import import_module

import parts  # noqa: F401  (it turns the peers' telemetry off)

OURS, LIMIT, BARE_SDK = "edgewise", "Plain Python", "Bare SDK"
MODULES = {
    LIMIT: "plain_python",
    OURS: "with_edgewise",
    "LangGraph": "with_langgraph",
    "LCEL": "with_lcel",
    "pydantic-graph": "with_pydantic_graph",
    "Burr": "with_burr",
    "Haystack": "with_haystack",
    "Pydantic AI": "with_pydantic_ai",
    BARE_SDK: "bare_sdk",
}


def library(name):
    return import_module(f"entrants.{MODULES[name]}")


def is_peer(name):
    return name not in (OURS, LIMIT, BARE_SDK)
