"""Pictures of a solver study. A contestant keeps its colour and marker in all of them."""

import colorsys
import math
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator, PercentFormatter

from cvxagg.plots.style import COLORS, literal, panels

# After the house colours come five of Paul Tol's, and then hues a golden angle apart, which never repeat.
_COLORS = [*COLORS, "#882255", "#999933", "#888888", "#332288", "#8C510A"]
_GOLDEN_ANGLE = (3 - math.sqrt(5)) / 2
_MARKERS = "os^Dv<>PX*h"
_DASHES = ("-", "--", "-.")
_ERROR_RANGE = 1e-13, 1e1  # Errors beyond these are drawn at them.
_MOST_TICKS = 5  # So many labels fit side by side under the narrowest panel.
_WIDTH, _ACROSS = 10.5, 3  # Inches, and panels in a row.


def _style(position: int) -> dict[str, Any]:
    further = colorsys.hsv_to_rgb(position * _GOLDEN_ANGLE % 1, 0.8, 0.85)
    return {
        "color": _COLORS[position] if position < len(_COLORS) else further,
        "marker": _MARKERS[position % len(_MARKERS)],
        "linestyle": _DASHES[position % len(_DASHES)],
        "markersize": 4.5,
        "linewidth": 1.3,
    }


def _label(name: str, width: int) -> str:
    """A user's name, cut to two lines. Draw it with ``usetex=False``, whatever matplotlib's settings say."""
    return "\n".join(literal(textwrap.wrap(name, width, max_lines=2, placeholder="…")))


def _figure(scores: Any, count: int, shown: Iterable[int]) -> tuple[Figure, list[Axes]]:
    """`count` panels in rows, over one legend of the contestants `shown`."""
    positions, count = sorted(set(shown)), max(count, 1)
    labels = [_label(scores.contestants[position], 45) for position in positions]
    lines = [line for label in labels for line in label.split("\n")]
    across = max(1, 115 // (max(map(len, lines), default=0) + 9))
    columns = 2 if count in (2, 4) else min(count, _ACROSS)
    rows = math.ceil(count / columns)
    height = (3.6 if rows == 1 else 2.7 * rows) + 0.25 * math.ceil(len(lines) / across)
    figure, axes = panels(count, _WIDTH / count, height)
    grid = figure.add_gridspec(rows, columns, hspace=0.08)
    for place, ax in enumerate(axes):
        ax.set_subplotspec(grid[place])
    if labels:
        handles = [Line2D([], [], **_style(position)) for position in positions]
        legend = figure.legend(
            handles, labels, loc="outside lower center", ncols=across, frameon=False, handlelength=3
        )
        for text in legend.get_texts():
            text.set_usetex(False)
    return figure, axes


def _class_figure(scores: Any) -> tuple[Figure, Iterable[tuple[Axes, Any]]]:
    """A panel for each class of cones."""
    figure, axes = _figure(scores, len(scores.groups), (j for g in scores.groups for j in g.contestants))
    for ax, group in zip(axes, scores.groups, strict=False):
        count = len(group.problems)
        ax.set_title(
            _label(f"{group.name}: {count} problem{'s' * (count != 1)}", 36), fontsize="medium", usetex=False
        )
    return figure, zip(axes, scores.groups, strict=False)


def _logarithmic(axis: Axis, start: float | None = None) -> None:
    """Put an axis on a log scale around its data, with a few round ticks whose labels cannot collide."""
    low, high = axis.get_minpos(), axis.get_data_interval()[1]
    low, high = (low, high) if low <= high < math.inf else (1.0, 10.0)
    margin = 1.1 * (high / low) ** 0.04
    low, high = start or low / margin, high * margin
    high = max(high, 2.6 * low)  # Any span this wide holds one of the ticks 1, 2 and 5.
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits, stride in [((1, 2, 5), 1), ((1, 3), 1), *(((1,), k) for k in range(1, len(decades) + 1))]:
        ticks = [digit * 10.0**k for k in decades if k % stride == 0 for digit in digits]
        if len(ticks := [tick for tick in ticks if low <= tick <= high]) <= _MOST_TICKS:
            break
    name = axis.axis_name  # type: ignore[attr-defined]
    axis.axes.set(**{f"{name}scale": "log", f"{name}lim": (low, high)})
    plain = all(1e-4 <= tick <= 1e4 for tick in ticks)
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,g}" if plain else f"{x:.0e}"))
    axis.set_minor_locator(NullLocator())


def plot_profiles(scores: Any, tolerance: float) -> Figure:
    """Dolan and Moré's performance profiles. In a panel, every curve is a share of the same problems."""
    figure, classes = _class_figure(scores)
    for ax, group in classes:
        times = scores.group_times(group, tolerance)
        ratios = np.sort(times / np.min(times, axis=1, keepdims=True, initial=np.finfo(float).max), axis=0)
        end = max(3.0, 1.5 * float(np.max(ratios, where=ratios < np.inf, initial=1)))
        for position, ratio in zip(group.contestants, ratios.T, strict=True):
            factors = np.r_[1, ratio[ratio < np.inf], end]
            shares = np.searchsorted(ratio, factors, side="right") / len(ratio)
            ax.step(factors, shares, where="post", markevery=[-2], **_style(position))
        _logarithmic(ax.xaxis, start=1)
        ax.set(ylim=(-0.05, 1.05), yticks=[0, 0.5, 1])
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.set_xlabel("factor over the fastest")
    figure.suptitle(f"Share of problems solved to {tolerance:.0e}, by {scores.time_name}")
    return figure


def plot_precision(scores: Any) -> Figure:
    """A point for each tolerance of a contestant: its median time and median error over a class."""
    figure, classes = _class_figure(scores)
    for ax, group in classes:
        for position in group.contestants:
            seconds, error = scores.precision(group, position).T
            finished = seconds < np.inf
            ax.plot(1e3 * seconds[finished], np.clip(error[finished], *_ERROR_RANGE), **_style(position))
        _logarithmic(ax.xaxis)
        _logarithmic(ax.yaxis)
        ax.set(xlabel="milliseconds", ylabel="error")
    figure.suptitle(f"Median error against median {scores.time_name}, at each tolerance asked for")
    return figure


def plot_traces(scores: Any, problem: str, points: Sequence[Mapping[str, Any]]) -> Figure:
    """Each contestant's error on one problem, against its iterations and against its time."""
    curves: dict[int, list[Any]] = defaultdict(list)
    for point in points:
        # A log scale has no place for the start, which is iteration 0.
        if point["iteration"] and point["seconds"] > 0:
            curve = curves[scores.contestants.index(point["contestant"])]
            curve.append((point["iteration"], 1e3 * point["seconds"], np.clip(point["error"], *_ERROR_RANGE)))
    figure, axes = _figure(scores, 2, curves)
    for side, (ax, label) in enumerate(zip(axes, ["iterations", f"ms of {scores.time_name}"], strict=True)):
        for position, curve in curves.items():
            ax.plot(*np.array(curve)[:, [side, 2]].T, **_style(position))
        _logarithmic(ax.xaxis)
        _logarithmic(ax.yaxis)
        ax.set(xlabel=label, ylabel="error")
    figure.suptitle(_label(problem, 90) if curves else "No contestant showed its iterates", usetex=False)
    return figure


def plot_scaling(scores: Any, tolerance: float) -> Figure:
    """Time against n and against M: along the longest series in which only that size varies, if any."""
    figure, axes = _figure(scores, 2, range(len(scores.contestants)))
    sides = ("n", "rows n", "columns", "M"), ("columns", "columns M", "n", "n")
    for ax, (size, label, other, symbol) in zip(axes, sides, strict=True):
        sizes, series = np.array([row[size] for row in scores.problems]), defaultdict(list)
        for position, row in enumerate(scores.problems):
            series[row["family"], row["constraint"], row[other]].append(position)
        line: dict[str, Any]
        lengths = {key: len(set(sizes[members])) for key, members in series.items()}
        longest = max(lengths, key=lengths.__getitem__, default=None)
        if longest is not None and lengths[longest] >= 3:
            chosen, line = np.array(series[longest]), {}
            title = f"{longest[0][:22]}, {longest[1][:28]}, {symbol} = {longest[2]:,}"
        else:
            chosen, line, title = np.arange(len(sizes)), {"linestyle": ""}, "All problems"
        chosen = chosen[np.argsort(sizes[chosen])]
        for position, seconds in enumerate(scores.times(tolerance)[chosen].T):
            solved = seconds < np.inf
            ax.plot(sizes[chosen][solved], 1e3 * seconds[solved], **_style(position) | line)
        _logarithmic(ax.xaxis)
        _logarithmic(ax.yaxis)
        ax.set(xlabel=label, ylabel="milliseconds")
        ax.set_title(_label(title, 55), fontsize="medium", usetex=False)
    figure.suptitle(f"Reaching an error of {tolerance:.0e}: {scores.time_name}")
    return figure
