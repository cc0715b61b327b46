"""A suite's rows as a section of docs/performance.md, and the chart of all sections."""

import os
import platform
import re
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Figure, Timing

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
TARGET = 2.0
HEADER = ["| Job | Through | qdiff | Fastest peer | Lead | Also |", "|---|---|--:|---|--:|---|"]


def run_suite(name: str) -> str:
    """Run a suite, printing its rows as they come. Returns its section, or "" if it has none."""
    suite = import_module(f"benchmarks.suites.{name}")
    print(f"\n{name}", flush=True)
    timings, figures = list(HEADER), ["| Figure | Value |", "|---|---|"]
    for row in suite.run():
        table = timings if isinstance(row, Timing) else figures
        table.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells(row)) + " |")
        print(table[-1], flush=True)
    tables = ["\n".join(table) for table in (timings, figures) if len(table) > 2]
    method = f"{suite.__doc__.strip()}\n\n`scripts/benchmark {name}`, on {hardware()}."
    return "\n\n".join([method, *tables]) if tables else ""


def cells(row: Timing | Figure) -> list[str]:
    if isinstance(row, Figure):
        return [row.name, str(row.value)]
    peers = sorted(row.peers.items(), key=lambda peer: peer[1])
    others = [f"{name} {duration(time)}" for name, time in [*peers[1:], *row.references.items()]]
    fastest = lead = ""
    if peers:
        name, time = peers[0]
        ratio = time / row.ours
        fastest, lead = f"{name} {duration(time)}", f"{significant(ratio)}×"
        lead = lead if ratio >= TARGET else f"**{lead}**"
    also = "; ".join(filter(None, [*others, row.note]))
    return [row.job, row.interface, duration(row.ours), fastest, lead, also]


def significant(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:#.2g}".rstrip(".")


def duration(seconds: float) -> str:
    return f"{significant(seconds * 1e3)} ms" if seconds < 1 else f"{significant(seconds)} s"


def hardware() -> str:
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return f"one {torch.cuda.get_device_name()}"
    from llvmlite.binding import get_host_cpu_name

    return f"{os.cpu_count()} {platform.machine()} cores ({get_host_cpu_name()})"


def update_page(name: str, section: str) -> None:
    """Replace the text between a suite's two markers, and redraw the chart."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    page = PAGE.read_text(encoding="utf-8")
    if start not in page:
        page += f"\n### {name.capitalize()}\n\n{start}\n{end}\n"
    page = f"{page[: page.index(start)]}{start}\n{section}\n{page[page.index(end) :]}"
    PAGE.write_text(page, encoding="utf-8")
    draw_chart(page)


def draw_chart(page: str) -> None:
    """A dot for each raced row of the page, by section."""
    from matplotlib.figure import Figure as Canvas
    from matplotlib.ticker import FuncFormatter

    leads = {}
    for section in re.split(r"^### ", page, flags=re.MULTILINE)[1:]:
        if found := re.findall(r"\| \**([\d,.]+)×\** \|", section):
            leads[section.splitlines()[0]] = [float(lead.replace(",", "")) for lead in found]

    canvas = Canvas(figsize=(8, 1.4 + 0.36 * len(leads)), layout="constrained")
    axes = canvas.subplots()
    for label, colour, is_ahead in (("2× or more", "C0", True), ("under 2×", "C3", False)):
        dots = [
            (lead, line)
            for line, section in enumerate(leads.values())
            for lead in section
            if (lead >= TARGET) == is_ahead
        ]
        if dots:
            axes.scatter(*zip(*dots, strict=True), color=colour, alpha=0.7, label=label, zorder=2)
    axes.axvline(1, color="0.2", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda lead, _: f"{lead:,g}×"))
    axes.set_yticks(range(len(leads)), list(leads))
    axes.set(
        xlabel="The fastest peer's time over qdiff's, one dot a job", ylim=(len(leads) - 0.5, -0.5)
    )
    axes.grid(color="0.9")
    canvas.legend(loc="outside upper right", ncols=2, frameon=False)
    canvas.savefig(PAGE.with_suffix(".png"), dpi=130)
