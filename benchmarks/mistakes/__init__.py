"""Twelve wiring mistakes, and when each library catches them.

A library's module has a function for each mistake, which builds the faulty graph, or with `mended`
its twin, and `run`, which gives a built graph's answer to a text. All settings are the defaults.

Any exception is a catch, even one from a node that trips over a wrong value, and `TEXT` takes the
faulty path of every graph. "Never" is a run that ends without an exception and without the answer.
"""

from importlib import import_module
from types import ModuleType

import parts  # noqa: F401  (it turns the peers' telemetry off)
import report
from entrants import MODULES, OURS

LIBRARIES = [OURS, "LangGraph", "Haystack"]
AT_BUILD, AT_RUN, NEVER = "at build", "at run", "never"
TEXT = "owls"
MISTAKES = {  # by function: the title, and the twin's answer
    "str_into_int": ("`str` into `int`", "5"),
    "strs_into_ints": ("`list[str]` into `list[int]`", "453"),
    "optional_into_str": ("`str \\| None` into `str`", "UNKNOWN"),
    "missing_field": ("A field nobody supplies", "owls, briefly"),
    "unknown_node": ("An edge to an unknown node", "OWLS!"),
    "unreachable_node": ("An unreachable node", "OWLSowls!"),
    "dead_end": ("A dead end", "OWLS!"),
    "label_without_target": ("A `Literal` label without a target", "OWLS!"),
    "parallel_writers": ("Two parallel writers without a merge rule", "OWLSowls!"),
    "endless_cycle": ("A cycle without an exit", "OWLS!!!"),
    "subgraph_input": ("A subgraph whose input does not fit", "5"),
    "prompt_variable": ("A prompt variable nobody supplies", "owls, briefly"),
}


def verdict(library: ModuleType, mistake: str) -> str:
    """Raises if the twin fails, or if the mistake does no harm, as neither would be a fair test."""
    build, (_, right) = getattr(library, mistake), MISTAKES[mistake]
    where = f"{library.__name__}.{mistake}"
    if (answer := library.run(build(mended=True), TEXT)) != right:
        raise AssertionError(f"the twin of {where} gives {answer!r}, not {right!r}")
    try:
        graph = build(mended=False)
    except Exception:
        return AT_BUILD
    try:
        answer = library.run(graph, TEXT)
    except Exception:
        return AT_RUN
    if answer == right:
        raise AssertionError(f"{where} is no mistake: it gives the right answer, {right!r}")
    return NEVER


def measure() -> tuple[str, bool]:
    """The table of verdicts, and whether edgewise caught every mistake at build."""
    columns = {}
    for name in LIBRARIES:
        library = import_module(f"{__name__}.{MODULES[name]}")
        columns[name] = [verdict(library, mistake) for mistake in MISTAKES]
    titles = [title for title, _ in MISTAKES.values()]
    totals = [f"**{column.count(AT_BUILD)} of {len(column)}**" for column in columns.values()]
    rows = [*zip(titles, *columns.values(), strict=True), ["**Caught at build**", *totals]]
    table = report.table(["Mistake", *columns], rows, align="---")
    return table, set(columns[OURS]) == {AT_BUILD}
