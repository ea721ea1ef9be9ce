"""The one runtime. It runs a checked plan, and never inspects a signature or an annotation.

Its stages share one shape, `(turn, value, out)`. The value is a plain value or a `Stream`. With a
`Pipe` for `out` a stage writes its chunks there; without one it returns its whole value.
"""
