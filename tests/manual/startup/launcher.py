"""Imports the slow libraries once, then forks a process for each Python file that it is sent.

It reads a line of JSON for each file, and answers with the process's id and then its status.
"""

import gc
import json
import os
import runpy
import sys
from importlib import import_module


def serve():
    """Return only in a forked process, which then ends as any Python program does."""
    imported = set()
    for line in sys.stdin:
        job = json.loads(line)
        for name in set(job["libraries"]) - imported:
            import_module(name)
            imported.add(name)
        gc.freeze()  # Otherwise each fork copies and walks these objects as it ends.
        if not (pid := os.fork()):
            return job
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    sys.exit()


def run(job):
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(1, 2)
    os.chdir(job["folder"])
    os.environ.update(job["environment"])
    sys.argv, sys.path[0] = job["arguments"], os.path.dirname(os.path.abspath(job["arguments"][0]))
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")


if __name__ == "__main__":
    run(serve())
