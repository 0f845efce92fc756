"""Draws the results of `./dev bench` as bars, with one panel for each size."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench_report import CONTENDERS, Report

COLOURS = dict(
    zip(CONTENDERS, ("#b3470a", "#f0a04b", "#a9b4bf", "#3b6ea5", "#4c9a78", "#3a3a3a"), strict=True)
)
GROUP_HEIGHT = 0.84


def write_chart(report: Report, path: Path) -> None:
    """Bars give bandwidth, so that workloads of any size share an axis."""
    groups = report.by_size()
    heights = [0.8 + 0.62 * len(results) for results in groups.values()]
    figure = Figure(figsize=(9, 0.8 + sum(heights)), layout="constrained")
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (size, results) in zip(panels, groups.items(), strict=True):
        names = list(results[0].seconds)
        height = GROUP_HEIGHT / len(names)
        for index, name in enumerate(names):
            offset = (index + 0.5) * height - GROUP_HEIGHT / 2
            panel.barh(
                [row + offset for row in range(len(results))],
                [result.bytes / result.seconds[name] / 1e9 for result in results],
                height,
                color=COLOURS[name],
                label=CONTENDERS[name],
            )
        panel.set_yticks(range(len(results)), [f"{each.name}\n{each.shape}" for each in results])
        panel.set(title=f"Size: {size}", xlabel="GB/s (more is better)")
        panel.set_ylim(len(results) - 0.5, -0.5)
        panel.set_axisbelow(True)
        panel.grid(axis="x", color="#dddddd")
        panel.spines[["top", "right"]].set_visible(False)
    figure.suptitle(report.machine)
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(CONTENDERS), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "braze"}):
        figure.savefig(path, metadata={"Date": None})
