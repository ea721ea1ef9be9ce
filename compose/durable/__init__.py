"""Runs that are kept in a checkpointer.

Resuming is replay. A journal maps each turn's address to its result, and a resumed run starts a
fresh scheduler on the recorded input, so no scheduler, join or subgraph is ever stored. A pause is
a turn that does not report.

    thread     one thread's log, owned and written
    story      what its records amount to
    journal    recording and replaying turns, and asking questions
    state      recording and restoring a graph's state
    shapes     whether the graph is still the one that was paused
    storage    starting, resuming and ending a run
    threads    `app.threads`
"""
