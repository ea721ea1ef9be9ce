"""Running one of the project's scripts without the cost of a new interpreter."""

import io
import runpy
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch


def run_script(path, *arguments, cwd="."):
    """Like `subprocess.run`, with fresh globals. An exception that escapes fails the test."""
    argv, out, err, status = [*map(str, [path, *arguments])], io.StringIO(), io.StringIO(), 0
    with chdir(cwd), patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
        try:
            runpy.run_path(argv[0], run_name="__main__")
        except SystemExit as stop:
            status = stop.code or 0
    if isinstance(status, str):
        err.write(f"{status}\n")
        status = 1
    return CompletedProcess(argv, status, out.getvalue(), err.getvalue())
