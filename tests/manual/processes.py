"""The processes in which samples run."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

STARTUP = Path(__file__).with_name("startup")
# Nothing else is inherited, so that no key or proxy of the developer's reaches a sample.
ENVIRONMENT = {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    "PYTHONPATH": str(STARTUP),
    "PYTHONUNBUFFERED": "1",
    "PYTHONUTF8": "1",
    "HF_HUB_OFFLINE": "1",
    "OPENBLAS_NUM_THREADS": "1",  # A process with threads cannot fork safely.
    "COLUMNS": "100",
}
# Each library is imported ahead once a page has one of these words.
SLOW = {
    "edgewise.compose": ["edgewise"],
    "edgewise.components": ["edgewise.components"],
    "edgewise.cli.commands": ["$ edgewise"],
    "openai.resources": ["OpenAI"],
    "anthropic.resources": ["Anthropic"],
    "trio": ["OpenAI", "Anthropic"],  # Their HTTP client imports it.
    "fastapi": ["edgewise.serve"],
    "langgraph.graph": ["from langgraph"],
}


class Launcher(subprocess.Popen):
    """Runs Python files as `python FILE` would, without the wait for their imports."""

    def __init__(self):
        command = [sys.executable, STARTUP / "launcher.py"]
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, env=ENVIRONMENT)

    def run(self, arguments, *, folder, environment, log, page):
        libraries = [name for name, words in SLOW.items() if any(word in page for word in words)]
        job = {"arguments": arguments, "folder": folder, "environment": environment, "log": log}
        print(json.dumps(job | {"libraries": libraries}, default=str), file=self.stdin, flush=True)
        pid = int(self.stdout.readline())
        try:
            status = self.stdout.readline()
        except BaseException:  # The test has timed out, and the next must not read this status.
            _end_group(pid)
            self.stdout.readline()
            raise
        _end_group(pid)
        return int(status)


@contextmanager
def shell(command, *, folder, environment, log):
    """Start a command, and at the end of the block end it with all that it has started."""
    with log.open("wb") as file:
        process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=folder,
            env=ENVIRONMENT | environment,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        _end_group(process.pid)
        process.wait()


def _end_group(pid):
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
