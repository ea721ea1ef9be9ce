"""Runs the blocks of a page in order, in one empty folder, as a reader would.

- A block with a title, as in `python title="shop.py"`, is saved under that name.
- A `python` block is run as a file of its own, by default main.py. A `mermaid` block right after
  it, or a `text` block that is the next in its section, is its stdout and stderr together.
- A `console` block has commands after `$ `, each followed by what it must print.
- A `py` block must only compile. An `sh` block is not run.

A program may fail only if the page shows its output, and a traceback only if that shows it too.

The page docs/PART/PAGE.md may have a script in replies/PART/PAGE.yaml, with these keys:

- `replies`: what the models say, in the form that models.py describes.
- `background`: commands of `sh` blocks that do not end by themselves. Each is started where the
  page gives it. A server replaces the one before it, and the rest end with the page.
- `env`: more environment variables.
- `llama`: if true, a real llama.cpp is the local model server, in place of the stand-in.

Only addresses and the names of local models are changed in a sample: see `Reader.localize`.
"""

import ast
import re
import shlex
import shutil
import socket
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from servers import INSTALLED, free_port, need_onnxruntime, require

from .models import Models
from .pages import blocks_in, matches, name_of
from .processes import shell

REPLIES = Path(__file__).with_name("replies")
HOST = r"(?:localhost|127\.0\.0\.1)"
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SERVER = re.compile(r"\b(edgewise (serve|dev)|uvicorn)\b")
# A command that needs no shell, and so can be forked.
PLAIN_PYTHON = re.compile(r"""(python(?! -)|edgewise)(?: (?:[\w./:=,-]+|"[^"$`\\]*"|'[^']*'))+""")
EDGEWISE = Path(sys.executable).with_name("edgewise")
TRACEBACK = "Traceback (most recent call last)"


def script_of(page):
    file = REPLIES / f"{name_of(page)}.yaml"
    return (YAML(typ="safe").load(file) or {}) if file.exists() else {}


def check_page(page, request):
    check(page.read_text("utf-8"), script_of(page), request)


def check(markdown, script, request):
    """Fail with all that is wrong with the samples of a page."""
    with ExitStack() as stack:
        reader = Reader(markdown, request, stack, **script)
        faults = [
            f"line {block.line}: {fault}"
            for block in blocks_in(markdown)
            for fault in [*reader.follow(block), *reader.refusals()]
        ]
    faults += [f"this reply was never asked for: {reply}" for reply in reader.models.left]
    faults += [f"no sh block has the command {command}" for command in reader.background]
    if faults:
        pytest.fail("\n\n".join(faults), pytrace=False)


class Reader:
    """Someone who follows a page. The methods that take a step yield what went wrong in it."""

    def __init__(self, markdown, request, stack, replies=(), background=(), env=(), llama=False):
        self.markdown, self.fixture, self.stack = markdown, request.getfixturevalue, stack
        self.background, self.llama = list(background), llama
        self.models = stack.enter_context(Models(replies))
        self.server = stack.enter_context(ExitStack())
        self.port, self.shown_port = free_port(), "8000"
        self.scratch = self.fixture("tmp_path")
        self.folder, self.hosts = self.scratch / "page", self.scratch / "hosts"
        self.folder.mkdir()
        self.hosts.touch()
        self.environment = {
            "HOME": str(self.scratch),
            "REFUSED_HOSTS": str(self.hosts),
            "OPENAI_BASE_URL": f"{self.models.url}/v1",
            "OPENAI_API_KEY": "sk-test",
            "ANTHROPIC_BASE_URL": self.models.url,
            "ANTHROPIC_API_KEY": "sk-test",
        } | {name: self.localize(str(value)) for name, value in dict(env).items()}
        if "edgewise worker" in markdown:
            # Nothing listens on the page's own port, unless the page starts a server.
            is_started = any("edgewise worker" in command for command in background)
            address = self.fixture("temporal") if is_started else f"127.0.0.1:{self.port}"
            self.environment.setdefault("TEMPORAL_ADDRESS", address)

    def follow(self, block):
        if name := block.title or (block.language == "python" and "main.py"):
            file = self.folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(self.localize(block.text), "utf-8")
            # Python would miss a change of the same size that is made within a second.
            shutil.rmtree(file.with_name("__pycache__"), ignore_errors=True)
        if block.language == "python":
            yield from self.run(f"python {name}", block.output)
        elif block.language == "py":
            try:
                compile(block.text, "sketch", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            except SyntaxError as error:
                yield f"it does not compile: {error}"
        elif block.language == "console":
            if not block.text.startswith("$ "):
                yield "a console block must begin with `$ `"
            for command, shown in COMMAND.findall(block.text):
                yield from self.run(self.localize(command), shown)
        elif block.language == "sh":
            for line in block.text.replace("\\\n", " ").splitlines():
                if (command := " ".join(line.partition(" #")[0].split())) in self.background:
                    self.background.remove(command)
                    yield from self.start(command)

    def run(self, command, shown):
        if re.search(
            rf"\b(curl|wget)\b.*https?://(?!127\.0\.0\.1:{self.port})", command, re.DOTALL
        ):
            yield f"`{command}` would reach a server that is not the test's"
            return
        if exported := re.fullmatch(r"export (\w+)=([^$`]+)", command):
            self.environment[exported[1]] = shlex.split(exported[2])[0]
            return
        log = self.scratch / "output"
        place = {"folder": self.folder, "environment": self.environment, "log": log}
        if PLAIN_PYTHON.fullmatch(command):
            program, *arguments = shlex.split(command)
            arguments = arguments if program == "python" else [EDGEWISE, *arguments]
            status = self.fixture("launcher").run(arguments, page=self.markdown, **place)
        else:
            with shell(command, **place) as process:
                status = process.wait()
        printed = re.sub(rf"\b{self.port}\b", self.shown_port, log.read_text("utf-8"))
        is_hidden = TRACEBACK in printed and "Traceback" not in (shown or "")
        if is_hidden or (status and not (shown or "").strip(". \n")):
            yield f"`{command}` failed with status {status}:\n{printed}"
        elif shown is not None and not matches(shown, printed):
            yield f"`{command}` printed\n{printed}\nbut the page shows\n{shown}"

    def start(self, command):
        log = self.scratch / f"background-{len(self.background)}"
        place = {"folder": self.folder, "environment": self.environment, "log": log}
        if not SERVER.search(command):
            self.stack.enter_context(shell(self.localize(command), **place))
            return
        self.server.close()
        self.port = free_port()
        is_debugger = "edgewise dev" in command
        given = re.search(r"--port[ =](\d+)", command)
        self.shown_port = given[1] if given else "8100" if is_debugger else "8000"
        options = f"--port {self.port}" + " --no-open" * is_debugger
        process = self.server.enter_context(shell(f"{self.localize(command)} {options}", **place))
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.05)
        yield f"`{command}` ended:\n{log.read_text('utf-8')}"

    def refusals(self):
        while self.models.refusals:
            yield f"the model's server refused a request: {self.models.refusals.pop(0)}"
        for host in set(self.hosts.read_text().split()):
            yield f"it tried to reach {host}"
        self.hosts.write_text("")

    def localize(self, text):
        """Point the text at the servers and models of this test, in place of the reader's."""
        places = {
            rf"http://{HOST}:(8080|11434)/v1": self._local_model,
            rf"{HOST}:7233": lambda: self.fixture("temporal"),
            r"postgres(ql)?://[^\s\"']*": lambda: self.fixture("dsn"),
            rf"{HOST}:{self.shown_port}": lambda: f"127.0.0.1:{self.port}",
            r'(?<=LocalEmbedder\(")[^"]+': lambda: _installed("minilm"),
            r'(?<=LocalReranker\(")[^"]+': lambda: _installed("reranker"),
        }
        for pattern, place in places.items():
            text = re.sub(pattern, lambda _, place=place: place(), text)
        return text

    def _local_model(self):
        return self.fixture("llama_url") if self.llama else f"{self.models.url}/local/v1"


def _installed(model):
    need_onnxruntime()
    require(f"The model {model}", (INSTALLED / model / "installed").exists())
    return str(INSTALLED / model)
