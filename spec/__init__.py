"""Graphs written in YAML. A file lowers to a `StateGraph`, and never runs code of its own.

syntax, format, reading     from a file to a `Spec` whose values know their places
layout, checks, groups      its shape, and the rules of the format
lowering, exits, state      from that to a builder
steps, budgets, results     what its nodes do in a run
loading, summary            the public calls, and those of the command
"""

from .loading import load, validate

__all__ = ["load", "validate"]
