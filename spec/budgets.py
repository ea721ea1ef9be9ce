"""The limits on tool calls."""

from collections import Counter
from collections.abc import Mapping

from ..compose import RunError
from .format import Spec, tool_key


def check_calls(budgets: Mapping[str, int | None], called: list[str], setting: str) -> None:
    counts = Counter(called)
    for name, budget in budgets.items():
        count = counts[tool_key(name)] if name else len(called)
        if budget is not None and count > budget:
            problem = f"{count} calls of {name or 'tools'} pass {setting}, which is {budget}"
            raise RunError("TOOL_BUDGET_EXCEEDED", f"{problem}; raise it, or ask for less")


def check_budgets(spec: Spec, called: list[str]) -> None:
    check_calls({"": spec.defaults.max_total_tool_calls}, called, "max_total_tool_calls")
    check_calls({"web.search": spec.defaults.max_web_search_calls}, called, "max_web_search_calls")
