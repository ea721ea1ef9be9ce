"""The figures as verdicts, as the tables of docs/reference/benchmarks.md, and as its chart."""

import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from entrants import MODULES, OURS, is_peer
from jobs import AGENT_JOBS, GRAPH_JOBS, JOBS, Job

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "reference" / "benchmarks.md"
CLOSE = 1.15  # A ratio within this factor of its must could be on the wrong side by noise alone.


@dataclass(frozen=True)
class Row:
    job: Job
    figures: Mapping[tuple[str, str], float]  # as the trials give them, by library and way

    def cost(self, library: str) -> float | None:
        """Our slowest way counts, and a peer's fastest."""
        costs = [cost for (name, _), cost in self.figures.items() if name == library]
        return (max if library == OURS else min)(costs, default=None)

    def shown(self, cost: float | None) -> float | None:
        """A cost in the job's unit."""
        if cost is None:
            return None
        return 1 / (cost * self.job.scale) if self.job.rate else cost * self.job.scale

    @property
    def rival(self) -> str:
        return min((name for name, _ in self.figures if is_peer(name)), key=self.cost)

    @property
    def ratio(self) -> float:
        return self.cost(self.rival) / self.cost(OURS)

    @property
    def met(self) -> bool:
        return self.ratio >= self.job.must

    @property
    def is_close(self) -> bool:
        return 1 / CLOSE < self.ratio / self.job.must < CLOSE

    def __str__(self) -> str:
        aim = f", aim {self.job.aim:g}" if self.job.aim else ""
        verdict = "met" if self.met else "MISSED"
        return (
            f"{verdict}: {self.rival} over ours is {self.ratio:.2f} (must {self.job.must:g}{aim})"
        )


def versions() -> str:
    lines = (HERE / "peers.txt").read_text("utf-8").splitlines()
    pinned = [line.partition("==")[0] for line in lines if "==" in line]
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    libraries = ", ".join(f"{name} {version(name)}" for name in ["anyio", *pinned])
    return f"Python {platform.python_version()} with asyncio on {machine}; {libraries}."


def number(figure: float | None) -> str:
    return "–" if figure is None else f"{figure:,.0f}" if figure >= 9.95 else f"{figure:.2g}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]], align: str = "--:") -> str:
    lines = [head, ["---", *[align] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def side_by_side(rows: Sequence[Row]) -> str:
    """A table with a column for each library that has entered any of these rows."""
    names = [name for name in MODULES if any(row.cost(name) for row in rows)]
    cells = (
        [
            f"{row.job.title} ({row.job.unit})",
            *(number(row.shown(row.cost(name))) for name in names),
            f"**{number(row.ratio)}**",
        ]
        for row in rows
    )
    return table(["", *names, "Ratio"], cells)


def publish(rows: Mapping[str, Row], tables: dict[str, str]) -> None:
    """Rewrite each table of which every row was measured, and the chart if all were."""
    for name, jobs in ("agents", AGENT_JOBS), ("graphs", GRAPH_JOBS):
        if rows.keys() >= jobs.keys():
            tables[name] = side_by_side([rows[job] for job in jobs])
            tables["versions"] = versions()
    if rows.keys() >= JOBS.keys():
        draw([rows[job] for job in JOBS], PAGE.with_suffix(".svg"))
    text = PAGE.read_text("utf-8")
    for name, content in tables.items():
        before, start, rest = text.partition(f"<!-- {name} -->")
        text = f"{before}{start}\n\n{content}\n\n{rest[rest.index('<!-- end -->') :]}"
    PAGE.write_text(text, "utf-8")


def draw(rows: Sequence[Row], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "edgewise"})
    axes = Figure(figsize=(8.5, 7), layout="constrained").subplots()
    bars = axes.barh(
        [row.job.title.replace("`", "") for row in rows],
        [row.ratio - 1 for row in rows],
        left=1,
        color=["#2a7f62" if row.ratio >= 1 else "#c0392b" for row in rows],
    )
    axes.bar_label(bars, [f"{row.ratio:.3g}× {row.rival}" for row in rows], padding=4, fontsize=9)
    ticks = [0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32]
    axes.set(xscale="log", xlim=(0.1, 64), xlabel="The fastest peer's cost over edgewise's")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(path, metadata={"Date": None, "Creator": None})
