"""What `edgewise validate` says of a target."""

import json
from typing import Any

from ..compose import Diagnostic
from ..compose.errors import show_location
from .messages import UsageError, explain, printable
from .targets import Target


def print_report(target: Target, *, as_json: bool) -> bool:
    """Gives whether the graph is valid."""
    try:
        found = target.diagnostics()
    except UsageError:
        raise
    except Exception as error:  # from the user's Python file; the other targets still count
        found = [Diagnostic("IMPORT_FAILED", "error", explain(error), location=target.text)]
    report = _report(target, found)
    if as_json:
        print(json.dumps(report))
    else:
        print(printable("\n".join([*map(str, found), f"{target.text}: {_verdict(report)}"])))
    return not report["errors"]


def _verdict(report: dict[str, Any]) -> str:
    words = ["valid" if report["valid"] else "invalid"]
    for noun in ("error", "warning"):
        if count := len(report[f"{noun}s"]):
            words.append(f"{count} {noun}{'s' if count > 1 else ''}")
    return ", ".join(words)


def _report(target: Target, found: list[Diagnostic]) -> dict[str, Any]:
    listed: dict[str, list[object]] = {"errors": [], "warnings": []}
    for each in found:
        listed[f"{each.severity}s"].append(
            {"code": each.code, "severity": each.severity, "message": each.message}
            | {"node": "/".join(each.path) or None, "hint": each.hint}
            | {"location": show_location(each.location)}
        )
    summary = {} if listed["errors"] else target.summary
    groups = summary.get("parallel_groups", [])
    return {
        "target": target.text,
        "valid": not listed["errors"],
        **listed,
        "graph_type": summary.get("graph_type"),
        "parallel_groups_count": len(groups),
        "branch_count": sum(len(group["branches"]) for group in groups),
    }
