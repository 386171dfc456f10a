"""A width or a power against the size of a study."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from seulab.formatting import Z90
from seulab.reporting.plots.style import (
    COLORS,
    MARKERS,
    REFERENCE_LINE_STYLE,
    add_legend,
    create_panels,
    get_line_style,
    set_log_axis,
)

#: A tick within this fraction of the axis from the answer would overlap its label.
_MIN_TICK_DISTANCE = 0.17


class SizeCurve(NamedTuple):
    """One plan's simulations, with the columns of its `curve.csv`."""

    table: pd.DataFrame
    y_label: str
    x_label: str
    goal: float
    answer: int | None


def plot_size_curves(curves: Sequence[SizeCurve]) -> Figure:
    """Plot each of `curves` in a panel of its own."""
    figure, axes = create_panels(len(curves), 3, row_height=3)
    for ax, (table, y_label, x_label, goal, answer) in zip(axes, curves, strict=True):
        for i, (role, rows) in enumerate(table.groupby("role", sort=False)):
            style = {"color": COLORS[i], "marker": MARKERS[i], "linestyle": "none"}
            is_offset = role == "independent"  # It has the size of the confirmation.
            ax.errorbar(
                rows["size"] * 1.02**is_offset,
                rows["value"],
                Z90 * rows["value_se"],
                label=str(role).capitalize(),
                **style,  # type: ignore[arg-type]
            )
        ax.axhline(goal, label="Target", **REFERENCE_LINE_STYLE)
        size_limits = table["size"].min() / 1.5, table["size"].max() * 1.5
        ax.set(xlabel=x_label, ylabel=y_label, xlim=size_limits, ylim=(0, 1.1 * ax.get_ylim()[1]))
        set_log_axis(ax.xaxis)
        if answer:
            _mark_answer(ax, answer)
    add_legend(figure)
    return figure


def plot_trade_off(
    table: pd.DataFrame, y_label: str, x_label: str, goal: float, answer: tuple[int, float] | None
) -> Figure:
    """Plot `value` against `subjects`, with a line for each number of `problems`."""
    figure, (ax,) = create_panels(1, row_height=3.6)
    for i, (count, rows) in enumerate(table.groupby("problems")):
        ax.plot(rows["subjects"], rows["value"], label=f"{count:,} problems", **get_line_style(i))
    ax.axhline(goal, label="Target", **REFERENCE_LINE_STYLE)
    ax.set(xlabel=x_label, ylabel=y_label)
    set_log_axis(ax.xaxis)
    ticks = np.unique(table["subjects"])
    ax.set_xticks(ticks)
    if answer:
        ax.plot(*answer, "o", color="black")
        _mark_answer(ax, answer[0])
    add_legend(figure)
    return figure


def _mark_answer(ax: Axes, size: int) -> None:
    """Give `size` a vertical line and a bold tick label."""
    low, high = ax.get_xlim()
    ticks = np.asarray(ax.get_xticks())
    min_ratio = (high / low) ** _MIN_TICK_DISTANCE
    is_clear = (ticks >= low) & (ticks <= high) & (np.abs(np.log(ticks / size)) > np.log(min_ratio))
    ax.set_xticks([size, *ticks[is_clear & (ticks == ticks.round())]])
    ax.get_xticklabels()[0].set_fontweight("bold")
    ax.axvline(size, color="black", linestyle=":", linewidth=1, label="Answer")
