"""The latencies as a picture: a panel for each precision, a row for each model."""

import math
from pathlib import Path

from cases import Record
from figures import Figures, by_precision
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from report import number, setting

PEER_STYLES = {
    "eager": ("PyTorch eager", "x", "#8c8c8c"),
    "graph": ("one-stream graph", "s", "#b5b5b5"),
    "streams": ("multi-stream graph", "^", "#009e73"),
    "compile": ("torch.compile", "D", "#0072b2"),
    "fused": ("fused by hand", "*", "#cc79a7"),
}


def draw_panel(axes: Axes, cases: list[Figures], results: Record) -> None:
    rows = range(len(cases))

    def mark(times: list[float | None], label: str, marker: str, colour: str, size: int) -> None:
        if any(times):
            places = [time or math.nan for time in times]
            axes.scatter(places, rows, size, colour, marker=marker, label=label, zorder=2)

    for peer, style in PEER_STYLES.items():
        mark([case.peer_time(peer) for case in cases], *style, 40)
    mark([case.time(case.braid) for case in cases], "Braid", "o", "#d55e00", 70)
    mark([case.physical_floor for case in cases], "physical floor", "|", "grey", 130)
    mark([case.lower_bound(results) for case in cases], "lower bound", "|", "black", 130)

    if axes.has_data():
        axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("microseconds from call to idle device")
    axes.set_yticks(rows, [case.model for case in cases])
    axes.set_ylim(len(cases) - 0.5, -0.5)
    axes.grid(color="#e8e8e8")
    gains = axes.secondary_yaxis("right")
    gains.set_yticks(rows, [number(case.speed_up, ".2f") for case in cases], weight="bold")
    gains.set_ylabel("speed-up")


def draw(results: Record, path: Path) -> None:
    groups = by_precision(results)
    models = max(len(cases) for cases in groups.values())
    figure = Figure(figsize=(2 + 5.5 * len(groups), 2.2 + 0.36 * models), layout="constrained")
    legend = {}
    for index, (precision, cases) in enumerate(groups.items()):
        axes = figure.add_subplot(1, len(groups), index + 1, title=precision)
        draw_panel(axes, cases, results)
        handles, labels = axes.get_legend_handles_labels()
        legend.update(dict(zip(labels, handles, strict=True)))
    figure.suptitle(setting(results), fontsize="medium")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=130)
