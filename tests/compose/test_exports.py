"""The public names of `edgewise.compose`."""

import subprocess
import sys

import pytest

from edgewise import compose

PUBLIC = {
    *("Graph", "Chain", "Workflow", "Runnable", "runnable", "Node", "passthrough"),
    *("START", "END", "const", "first_of", "Context", "at", "concat", "register_concat"),
    *("StateGraph", "Command", "Send", "Overwrite", "Retry", "each"),
    *("Resume", "Interrupt", "Interrupted", "Snapshot", "task"),
    *("Event", "NodeStarted", "NodeFinished", "NodeFailed", "NodeStopped", "Chunk", "Emitted"),
    *("EdgewiseError", "CompileError", "RunError", "Diagnostic", "GraphWarning", "MissingExtraError"),
}


def test_exactly_the_public_names_are_exported():
    assert sorted(compose.__all__) == sorted(PUBLIC)
    assert (compose.START, compose.END) == ("__start__", "__end__")


@pytest.mark.parametrize("name", sorted(PUBLIC - {"START", "END", "Event"}))
def test_a_public_name_and_its_methods_have_docstrings(name):
    value = getattr(compose, name)
    assert value.__doc__ and not value.__doc__.startswith(f"{name}(")
    members = {key: getattr(value, key) for key in dir(value) if not key.startswith("_")}
    methods = {key: m for key, m in members.items() if callable(m) or isinstance(m, property)}
    assert [key for key, method in methods.items() if not method.__doc__] == []


def test_importing_compose_loads_no_other_layer():
    script = "import sys, edgewise.compose; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    others = {"edgewise.components", "edgewise.visualize", "mermaid", "openai"}
    assert others.isdisjoint(done.stdout.split())
