"""The manual is held against the code. samples.py says how a page's samples are run."""
