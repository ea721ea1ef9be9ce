"""Graphs written in YAML. A file lowers to a `StateGraph`, and never runs code of its own."""

from .loading import load, validate

__all__ = ["load", "validate"]
