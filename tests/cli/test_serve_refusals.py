"""What keeps `edgewise serve` from starting. tests/serve/test_command.py runs it."""

import errno
import socket
import sys
from pathlib import Path

import pytest

import edgewise.cli as cli

TARGET = "examples/review.py:graph"


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("EDGEWISE_TOKEN", raising=False)


@pytest.fixture
def binds(monkeypatch):
    """The addresses that the command tried. None is bound, even if a check is broken."""
    tried = []

    def refuse(self, address):
        tried.append(address[0])
        raise OSError(errno.EACCES, "not in a test")

    monkeypatch.setattr(socket.socket, "bind", refuse)
    return tried


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "192.0.2.1"])
@pytest.mark.parametrize("blank", [[], ["--token", ""], ["--token", " "]])
def test_only_loopback_goes_without_a_token(edgewise, binds, monkeypatch, host, blank):
    monkeypatch.setenv("EDGEWISE_TOKEN", "")
    done = edgewise("serve", TARGET, "--host", host, *blank)
    assert (done.status, binds) == (2, [])
    assert "EDGEWISE_TOKEN" in done.err and "--no-auth" in done.err


@pytest.mark.parametrize("leave", [["--token", "s3cret"], ["--no-auth"]])
def test_a_token_or_no_auth_allows_another_address(edgewise, binds, leave):
    done = edgewise("serve", TARGET, "--host", "192.0.2.1", *leave)
    assert binds == ["192.0.2.1"] and "s3cret" not in done.err + done.out


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--token", "s3cret", "--no-auth"], "contradicts"),
        (["--token", "s3cret é"], "ASCII"),
        (["--grace", "nan"], "--grace"),
        (["--with", "examples/parts.py"], "is for graph files"),
        ([TARGET], "two graphs are named"),
    ],
)
def test_wrong_usage(edgewise, binds, arguments, problem):
    done = edgewise("serve", TARGET, *arguments)
    assert (done.status, binds) == (2, [])
    assert problem in done.err and "s3cret" not in done.err


def test_a_graph_that_cannot_be_stored_goes_without_threads(edgewise, binds):
    Path("unstorable.py").write_text(
        "import socket\n"
        "from edgewise.compose import Chain\n"
        "def connect(name: str) -> socket.socket: ...\n"
        "def count(link: socket.socket) -> int: ...\n"
        "graph = Chain[str](name='links').then(connect).then(count)\n"
    )
    assert "served without threads" in edgewise("serve", "unstorable.py:graph").err


def test_a_file_with_two_graphs_is_imported_once(edgewise, binds):
    Path("two.py").write_text(
        "from edgewise.compose import Chain\n"
        "print('importing')\n"
        "a, b = (Chain[str](name=name).then(str.upper) for name in 'ab')\n"
    )
    assert edgewise("serve", "two.py:a", "two.py:b").err.count("importing") == 1
    assert binds == ["127.0.0.1"]


def test_a_busy_port(edgewise):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = edgewise("serve", TARGET, "--port", port := taken.getsockname()[1])
    assert done.status == 2 and f"port {port} " in done.err and "--port" in done.err


def test_a_missing_extra(edgewise, binds, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    monkeypatch.delitem(sys.modules, "edgewise.cli.serving", raising=False)
    monkeypatch.delattr(cli, "serving", raising=False)
    done = edgewise("serve", TARGET)
    assert done.status == 1 and 'pip install ".[serve]"' in done.err
