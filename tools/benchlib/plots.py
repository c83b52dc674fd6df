"""Plots, as SVG that is the same for the same figures."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

COLOURS = ("#0072b2", "#e69f00", "#cc79a7", "#999999", "#009e73", "#d55e00")


@contextlib.contextmanager
def drawing(path: Path, height: float) -> Iterator[Any]:
    # Imported late: it is slow to load, and measuring does not need it.
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "strongbox",
                                "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(8, height), layout="constrained")
        axes = figure.subplots()
        yield axes
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def bars(path: Path, axis: str, groups: Sequence[str], series: Mapping[str, Sequence[float]],
         line: float = 0, digits: int = 2) -> None:
    """A group of horizontal bars for each of `groups`, with one bar from each series."""
    step = 0.8 / len(series)
    with drawing(path, 0.8 + len(groups) * (0.12 + 0.15 * len(series))) as axes:
        for i, (name, values) in enumerate(series.items()):
            drawn = axes.barh([g - 0.4 + (i + 0.5) * step for g in range(len(groups))], values,
                              step, label=name, color=COLOURS[i % len(COLOURS)])
            axes.bar_label(drawn, fmt=f"%.{digits}f", padding=2, fontsize=8)
        axes.axvline(line, color="black", linewidth=0.6)
        axes.set_yticks(range(len(groups)), groups)
        axes.set_xlabel(axis)
        axes.margins(x=0.08, y=0.01)
        axes.invert_yaxis()


def ratios(path: Path, axis: str, groups: Sequence[str],
           series: Mapping[str, Sequence[float]]) -> None:
    """Bars that grow from 1 on a logarithmic axis, so that a loss looks as large as a win."""
    step = 0.8 / len(series)
    everything = [1, *(value for values in series.values() for value in values)]
    low, high = min(everything) / 2, max(everything) * 2
    with drawing(path, 1.1 + len(groups) * (0.15 + 0.15 * len(series))) as axes:
        axes.axvspan(low, 1, color="#d55e00", alpha=0.08, linewidth=0)
        for i, (name, values) in enumerate(series.items()):
            drawn = axes.barh([g - 0.4 + (i + 0.5) * step for g in range(len(groups))],
                              [value - 1 for value in values], step, left=1, label=name,
                              color=COLOURS[i % len(COLOURS)])
            axes.bar_label(drawn, [f"{value:.2f}" for value in values], padding=2, fontsize=8)
        for words, offset, side in (("StrongBox loses", -4, "right"), ("wins", 4, "left")):
            axes.annotate(words, (1, 1), xycoords=("data", "axes fraction"), xytext=(offset, 3),
                          textcoords="offset points", ha=side, fontsize=9)
        axes.axvline(1, color="black", linewidth=0.6)
        axes.set(xscale="log", xlim=(low, high))
        ticks = [2.0 ** n for n in range(-8, 9) if low <= 2.0 ** n <= high]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.set_yticks(range(len(groups)), groups, fontsize=9)
        axes.figure.supxlabel(axis, fontsize=10)
        axes.margins(y=0.02)
        axes.invert_yaxis()


def scatter(path: Path, x_axis: str, y_axis: str,
            series: Mapping[str, Mapping[str, tuple[float, float]]]) -> None:
    """Named points on a logarithmic y axis."""
    with drawing(path, 6) as axes:
        for colour, (name, points) in zip(COLOURS, series.items()):
            axes.scatter(*zip(*points.values()), label=name, color=colour)
        everything = [(p, name) for points in series.values() for name, p in points.items()]
        for point, name in everything:  # down each column, names go to alternate sides
            left = sum(x == point[0] and y > point[1] for (x, y), _ in everything) % 2
            axes.annotate(name, point, xytext=(-6 if left else 6, 0), textcoords="offset points",
                          ha="right" if left else "left", va="center", fontsize=8)
        axes.set(xlabel=x_axis, ylabel=y_axis, yscale="log")
        axes.margins(x=0.2)
