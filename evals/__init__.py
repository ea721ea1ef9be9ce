"""Evaluate a graph on cases, and compare two evaluations."""
