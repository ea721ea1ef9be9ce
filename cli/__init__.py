"""The `edgewise` command.

commands   its arguments and its commands
targets    from a TARGET to a graph and its store
running    a run: input, progress, output and questions
serving    a worker of the fleet
outline    a Python graph as JSON
messages   what goes to standard error
"""

from .commands import main

__all__ = ["main"]
