"""Kills real processes in the middle of stored runs, resumes the runs, and checks them.

`__main__` forks one process for each trial. A trial forks one worker after another, and kills them.
The workers report each piece of work as it begins, and the judge sets that against the store.
"""
