"""Scripts that use the packages of package.json, each in one Node.js process."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

from . import INSTALLED, require, running


@contextmanager
def node_program(what, script):
    """Give a function that sends a value to the script as JSON, and gives what that answers."""
    folder = INSTALLED / "node"
    require(what, (folder / "installed").exists())
    require("Node.js", shutil.which("node"))
    command = ["node", Path(__file__).with_name(script)]
    with running(command, cwd=folder, stdin=PIPE, stdout=PIPE, encoding="utf-8") as node:

        def ask(value):
            print(json.dumps(value), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        yield ask
