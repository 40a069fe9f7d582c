"""Pictures of a set, and of sets compared."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cvxagg.plots.style import ACCENT, COLORS, MAIN, MUTED, axes, legend_below, literal, panels


def plot_slice(picture: Any, ax: Axes | None = None) -> Axes:
    ax, labels, spans = axes(ax, 4.8, 4.8), literal(picture.labels), np.ptp(picture.window, axis=0)
    ax.fill(*picture.outline.T, facecolor=(MAIN, 0.22), edgecolor=MAIN, linewidth=1.8, label="the set")
    if np.all(np.ptp(picture.outline, axis=0) < 0.02 * spans):
        ax.plot(*picture.outline[0], "o", color=MAIN, alpha=0.5, markersize=20)
        ax.annotate("a single point", picture.outline[0], (0, 14), textcoords="offset points", ha="center")
    if picture.objective is not None:
        _contours(ax, *picture.objective)
    for (label, path), color in zip(picture.iterates.items(), cycle(COLORS[2:]), strict=False):
        ax.plot(*path.T, "o-", color=color, markersize=3.5, linewidth=1.1, label=literal([label])[0])
    if picture.optimum is not None:
        ax.plot(*picture.optimum, "*", color=ACCENT, markersize=14, markeredgecolor="white", label="optimum")
    if picture.corners is None:
        ax.set(xlabel=labels[0], ylabel=labels[1])
        ax.locator_params(nbins=6)
    else:
        ax.fill(*picture.corners.T, fill=False, edgecolor="black", linewidth=0.7, linestyle=":")
        for corner, label, shift in zip(picture.corners, labels, (-16, -16, 9), strict=True):
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.annotate(label, corner, (0, shift), textcoords="offset points", ha="center", bbox=backing)
        ax.set_axis_off()
    if picture.optimum is not None or picture.iterates:
        legend_below(ax)
    aspect = "equal" if spans.max() < 4 * spans.min() else spans[0] / spans[1]
    ax.set(xlim=picture.window[:, 0], ylim=picture.window[:, 1], aspect=aspect)
    ax.set_title("\n".join(literal(picture.title.splitlines())), fontsize="medium")
    return ax


def _contours(ax: Axes, x: np.ndarray, y: np.ndarray, rise: np.ndarray) -> None:
    """The orange contour is at the optimum's level. It touches the set there, unless that is inside."""
    rise = np.ma.masked_invalid(rise)
    if rise.count() < 4 or not rise.max() > rise.min():
        return
    # Levels at quantiles spread the lines evenly, however steep the objective is.
    levels = np.unique(np.quantile(rise.compressed(), np.linspace(0.12, 0.95, 8) ** 2))
    ax.contour(x, y, rise, levels, colors=MUTED, linewidths=0.7, linestyles="solid")
    if rise.min() < 0 < rise.max():
        ax.contour(x, y, rise, [0], colors=ACCENT, linewidths=1.1)
    ax.plot([], [], color=MUTED, linewidth=0.7, label="objective")


def plot_comparison(comparison: Any) -> Figure:
    count, values = len(comparison.names), np.array([bound.value for bound in comparison.bounds])
    figure, (left, right) = panels(2, 4.6, 1.4 + 0.38 * count)
    rows = np.arange(count)
    left.errorbar(comparison.deviance, rows, xerr=comparison.error, fmt="o", color=MAIN, capsize=3)
    left.axvline(comparison.deviance.min(), color=MUTED, linewidth=0.8, linestyle=":")
    left.set_yticks(rows, literal(comparison.names))
    left.set_xlabel("held-out deviance\n(± one standard error of the gap to the best)")
    bars = right.barh(rows, np.where(values < np.inf, values, 0), height=0.5, color=MAIN)
    right.bar_label(bars, [bound.source for bound in comparison.bounds], padding=4, fontsize="small")
    right.set_yticks(rows, [""] * count)
    right.set(
        xlabel="bound on the excess KL\nover each set's own oracle",
        xlim=(0, 1.45 * max(values[values < np.inf], default=1) or 1),
    )
    for ax in left, right:
        ax.set_ylim(count - 0.5, -0.5)
    return figure
