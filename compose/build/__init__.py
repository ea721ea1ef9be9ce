"""Builders, which only record what they are told, and the lowering of that record to a plan."""
