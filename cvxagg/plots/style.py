"""The one style of every picture. It is applied to our axes only, never to matplotlib's global settings."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from cvxagg.tables import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MAIN, ACCENT, MUTED = COLORS[0], COLORS[1], "#8C8C8C"
COLORMAP = "viridis"


def panels(count: int = 1, width: float = 5.5, height: float = 3.8) -> tuple[Figure, list[Axes]]:
    """A new figure with `count` styled axes side by side, each `width` by `height` inches."""
    figure, grid = plt.subplots(
        1, count, figsize=(count * width, height), layout="constrained", squeeze=False
    )
    for ax in grid[0]:
        ax.set_prop_cycle(color=COLORS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(color="#E6E6E6", linewidth=0.8)
        ax.set_axisbelow(True)
    return figure, list(grid[0])


def axes(ax: Axes | None, width: float = 5.5, height: float = 3.8) -> Axes:
    """The user's axes, or new styled ones."""
    return panels(1, width, height)[1][0] if ax is None else ax


def literal(labels: Iterable[object]) -> list[str]:
    """Users' names as labels that matplotlib will not read as mathematics."""
    return [printable(str(label)).replace("$", r"\$") for label in labels]


def legend_below(ax: Axes, columns: int = 2) -> None:
    """A legend under the axis labels, where it covers nothing."""
    under = offset_copy(ax.transAxes, ax.figure, y=-34 if ax.axison else -4, units="points")  # type: ignore[arg-type]
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": under}
    ax.legend(**place, ncols=columns, frameon=False, fontsize="small", borderaxespad=0, columnspacing=1.2)
