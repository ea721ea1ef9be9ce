"""The `edgewise` command.

commands      its arguments and its commands
targets       from a TARGET to a graph and its store
reports       what `validate` prints
running       a run, and how it goes on after a pause or a failure
storing       where it is kept
output        its result, on standard output
values        its input and answers, from text
questions     its pauses, on a terminal
fields        what a structured answer to one holds
progress      its progress, on a terminal
evaluating    a graph on a file of cases
doctor        what is installed
serving       graphs over HTTP
listening     the address and the token of that server
developing    the debugger, served by a new child process after each save
saves         the files that it watches
children      the start and the end of those processes
debugging     what one of them does
dev_messages  what passes between it and the command
working       a worker of the fleet
messages      what goes to standard error
"""

from .commands import main

__all__ = ["main"]
