"""Pictures of a path: the weights along it, and the held-out deviance."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from cvxagg.inputs import Array
from cvxagg.plots.style import ACCENT, COLORS, MAIN, MUTED, axes, legend_below, literal

_MOST_LINES = 1_000  # More than this would only be a grey band.


def _parameter_axis(ax: Axes, name: str, values: Array) -> None:
    """A logarithmic axis, if the values are spread more evenly on one."""
    ax.set_xlabel(literal([name])[0])
    values = values[np.isfinite(values)]
    if len(values) > 2 and 0 < 10 * values.min() <= values.max() and np.median(values) < values.max() / 3:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if values.max() < 2e3 * values.min() else (1,)))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())


def plot_path(path: Any, ax: Axes | None = None) -> Axes:
    """The columns with most weight along the path are named, and the rest are grey."""
    ax, order = axes(ax, 6.4), np.argsort(path.values)
    values, weights = path.values[order], path.weights[order]
    sizes = np.abs(weights).sum(axis=0)
    used = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), _MOST_LINES)]
    named, rest = used[: len(COLORS)], used[len(COLORS) :]
    labels = path[0].labels
    names = literal(labels[j] if path[0].names else f"column {j}" for j in named)
    lines = [ax.plot(values, weights[:, j], color=color)[0] for j, color in zip(named, COLORS, strict=False)]
    if len(rest):
        lines += ax.plot(values, weights[:, rest], color=MUTED, linewidth=0.6, alpha=0.5, zorder=1)[:1]
        names.append(f"{np.count_nonzero(sizes) - len(named):,} more")
    if lines:
        ax.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small", frameon=False)
    ax.set_ylabel("weight")
    _parameter_axis(ax, path.parameter, values)
    return ax


def plot_curve(curve: Any, ax: Axes | None = None) -> Axes:
    ax, order = axes(ax), np.argsort(curve.values)
    order = order[np.isfinite(curve.deviance[order])]
    values, deviance, error = curve.values[order], curve.deviance[order], curve.error[order]
    ax.fill_between(values, deviance - error, deviance + error, color=MAIN, alpha=0.18, linewidth=0)
    ax.plot(values, deviance, ".-", color=MAIN, label="mean ± one standard error")
    ax.axvline(curve.best, color=ACCENT, label=f"best: {curve.best:.4g}")
    ax.axvline(curve.cautious, color=MUTED, linestyle="--", label=f"within one error: {curve.cautious:.4g}")
    legend_below(ax, 3)
    ax.set_ylabel("held-out deviance")
    _parameter_axis(ax, curve.parameter, values)
    return ax
