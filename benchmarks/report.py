"""The figures as verdicts, as the tables of docs/benchmarks.md, and as its chart."""

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from entrants import LIMIT, MODULES, OURS
from jobs import Job

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"


@dataclass(frozen=True)
class Row:
    job: Job
    figures: Mapping[tuple[str, str], float]  # by library and way

    def cost(self, library: str) -> float | None:
        """Our slowest way counts, and a peer's fastest."""
        costs = [cost for (name, _), cost in self.figures.items() if name == library]
        return (max if library == OURS else min)(costs, default=None)

    @property
    def rival(self) -> str:
        return min({name for name, _ in self.figures} - {OURS, LIMIT}, key=self.cost)

    @property
    def ratio(self) -> float:
        return self.cost(self.rival) / self.cost(OURS)

    @property
    def met(self) -> bool:
        return self.ratio >= self.job.must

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
    return "–" if figure is None else f"{figure:,.0f}" if figure >= 10 else f"{figure:.2g}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]], align: str = "--:") -> str:
    lines = [head, ["---", *[align] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(rows: Sequence[Row], tables: dict[str, str]) -> None:
    if rows:
        cells = (
            [
                f"{row.job.title} ({row.job.unit})",
                *(number(row.cost(name)) for name in MODULES),
                f"**{row.ratio:.2g}**" if row.ratio < 10 else f"**{row.ratio:.0f}**",
                f"{row.job.must:g}",
                f"{row.job.aim:g}" if row.job.aim else "",
            ]
            for row in rows
        )
        tables["peers"] = table(["", *MODULES, "Ratio", "Must", "Aim"], cells)
        tables["versions"] = versions()
        draw(rows, PAGE.with_suffix(".svg"))
    text = PAGE.read_text("utf-8")
    for name, content in tables.items():
        between = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
        text = re.sub(between, f"\n{content}\n\n", text, count=1)
    PAGE.write_text(text, "utf-8")


def draw(rows: Sequence[Row], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "edgewise"})
    axes = Figure(figsize=(8.5, 5), layout="constrained").subplots()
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
