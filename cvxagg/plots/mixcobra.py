"""Pictures of a fitted MixCobra or COBRA rule: its leave-one-out loss, and what each column counts for."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cvxagg.plots import style

_FACTORS = 2.0 ** np.linspace(-3, 3, 11)
_PAIRS_PER_POINT = 10_000_000  # On large tables fewer rows are scored, so that the map takes seconds.


def plot_mixcobra(fit: Any) -> Figure:
    """The loss over (α, β), beside the relevance of each column."""
    figure, (left, right) = style.panels(2)
    plot_loss(fit, left)
    plot_relevance(fit, right)
    return figure


def plot_loss(fit: Any, ax: Axes | None = None) -> Axes:
    """The leave-one-out loss around the fit: over (α, β) for MixCobra, over ε and `agree` for COBRA."""
    ax = style.axes(ax)
    label = "leave-one-out " + ("mean squared error" if fit.task == "regression" else "Brier score")
    if not hasattr(fit, "epsilon"):
        _map_bandwidths(fit, ax, label)
    else:
        _draw_consensus(fit, ax, label)
    return ax


def plot_relevance(fit: Any, ax: Axes | None = None, most: int = 15) -> Axes:
    """The shares of the distance that the `most` relevant inputs and machines have."""
    ax, table = style.axes(ax), fit.relevance()
    kinds, shares = np.array(table["kind"][:most]), np.array(table["relevance"][:most])
    for kind, color in (("machine", style.MAIN), ("input", style.ACCENT)):
        if len(positions := np.flatnonzero(kinds == kind)):
            ax.barh(positions, shares[positions], color=color, label=kind)
    ax.set_yticks(range(len(kinds)), style.literal(name[:30] for name in table["column"][:most]))
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    shown = f" (top {most} of {len(table.rows):,})" if len(table.rows) > most else ""
    ax.set(xlabel="share of the squared distance between rows", title=f"Relevance{shown}")
    ax.legend(frameon=False, loc="lower right")
    return ax


def _map_bandwidths(fit: Any, ax: Axes, label: str) -> None:
    scored = int(np.clip(_PAIRS_PER_POINT // len(fit.y), 200, 2_000))
    losses = np.maximum(fit.loss_surface(_FACTORS, _FACTORS, scored), np.finfo(float).tiny)
    centres, labels = [], []
    for value, symbol, what in ((fit.alpha, "α", "inputs"), (fit.beta, "β", "machines")):
        single = np.ndim(value) == 0 and np.isfinite(value)
        centres.append(float(value) if single else 1.0)
        labels.append(
            f"{symbol}, bandwidth of the {what}" if single else f"factor on every {symbol} ({what})"
        )
    # Levels that crowd toward the minimum show the valley, which even spacing would paint in one colour.
    low, high = np.log(losses.min() * 0.999), np.log(losses.max() * 1.001)
    levels = np.exp(low + (high - low) * np.linspace(0, 1, 13) ** 2)
    colors = colormaps[style.COLORMAP](np.linspace(0, 1, 12))
    filled = ax.contourf(centres[0] * _FACTORS, centres[1] * _FACTORS, losses.T, levels, colors=colors)
    ax.figure.colorbar(filled, ax=ax, label=label, format="%.3g")
    ax.plot(*centres, "o", color="white", markeredgecolor="black", label="this fit")
    ax.set(xscale="log", yscale="log", xlabel=labels[0], ylabel=labels[1], title="Loss around the fit")
    for axis, centre in zip((ax.xaxis, ax.yaxis), centres, strict=True):
        ticks = centre * 2.0 ** np.arange(-2, 3)
        axis.set_ticks(ticks, [f"{tick:.3g}" for tick in ticks])
    ax.minorticks_off()
    ax.grid(False)
    ax.legend(loc="upper left")


def _draw_consensus(fit: Any, ax: Axes, label: str) -> None:
    epsilons, losses = fit.loss_surface()
    counts = np.arange(1, len(losses) + 1)
    if fit.labels is not None:
        ax.plot(counts, losses[:, 0], "o-", color=style.MAIN)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("machines that must agree")
    else:
        spaced = np.linspace(1, len(counts), 5).round().astype(int)
        for count in np.union1d(spaced, [fit.agree]):
            ax.plot(epsilons, losses[count - 1], label=f"agree = {count}")
        ax.set(xscale="log", xlabel="ε, in the units of the predictions")
    place = fit.epsilon if fit.labels is None else fit.agree
    ax.plot(place, fit.loss, "o", color="white", markeredgecolor="black", label="this fit")
    ax.set(ylabel=label, title="Loss around the fit")
    ax.legend(frameon=False)
