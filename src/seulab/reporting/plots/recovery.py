"""Per-replicate plots: truths against estimates, intervals, and errors.

Each table of rows has a row per replicate, with `truth`, `mean`, `q05` and `q95`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from seulab.reporting.labels import get_label
from seulab.reporting.plots.style import (
    BLUE,
    ORANGE,
    RED,
    REFERENCE_LINE_STYLE,
    SCATTER_STYLE,
    add_legend,
    create_panels,
    set_log_axis,
)

_MAX_POINTS = 3000
_SPARSE_SCATTER_STYLE: dict[str, Any] = SCATTER_STYLE | {"s": 10, "alpha": 0.65}


def plot_truth_and_estimate(
    rows: Mapping[str, pd.DataFrame], column_count: int = 4, *, share_axes: bool = False
) -> Figure:
    """Plot posterior means against truths, in a panel per table."""
    row_height = min(3.2, 8.6 / min(column_count, len(rows)) + 0.2)
    figure, axes = create_panels(
        len(rows), column_count, row_height=row_height, sharex=share_axes, sharey=share_axes
    )
    for ax, (name, table) in zip(axes, rows.items(), strict=True):
        subset = table.iloc[:: 1 + len(table) // _MAX_POINTS]
        ax.scatter(
            subset["truth"],
            subset["mean"],
            **(SCATTER_STYLE if len(subset) > 300 else _SPARSE_SCATTER_STYLE),
        )
        limits = np.nanmin(subset[["truth", "mean"]]), np.nanmax(subset[["truth", "mean"]])
        ax.plot(limits, limits, **REFERENCE_LINE_STYLE)
        ax.set(title=get_label(name), xlabel="Truth")
    for ax in axes[::column_count]:
        ax.set_ylabel("Posterior mean")
    return figure


def plot_intervals(rows: Mapping[str, pd.DataFrame], max_replicates: int = 100) -> Figure:
    """Plot the 90% intervals of the first `max_replicates`, sorted by truth, marking misses."""
    figure, axes = create_panels(len(rows), 2, row_height=3)
    for ax, (name, table) in zip(axes, rows.items(), strict=True):
        subset = table.head(max_replicates).sort_values("truth")
        positions = np.arange(1, len(subset) + 1)
        is_covered = subset["truth"].between(subset["q05"], subset["q95"]).to_numpy()
        for mask, color, line_width, label in (
            (is_covered, BLUE, 0.7, "Covers"),
            (~is_covered, RED, 1.8, "Misses"),
        ):
            low, high = subset["q05"][mask], subset["q95"][mask]
            ax.vlines(positions[mask], low, high, color, linewidth=line_width, label=label)
        ax.plot(positions, subset["truth"], ".", color="black", markersize=3, label="Truth")
        ax.set(title=get_label(name), xlabel="Intervals, in order of truth")
    add_legend(figure)
    return figure


def plot_binned_scatter(
    x: pd.Series, quantities: Mapping[str, pd.Series], xlabel: str, column_count: int = 4
) -> Figure:
    """Plot each of `quantities` against the positive `x`, with its mean in each octile of `x`."""
    figure, axes = create_panels(len(quantities), column_count, row_height=2.9)
    octile = (x.rank(method="first") - 1) * 8 // len(x)
    for ax, (name, y) in zip(axes, quantities.items(), strict=True):
        ax.scatter(x, y, **SCATTER_STYLE)
        groups = y.groupby(octile)
        medians = x.groupby(octile).median()
        label = "Mean ± SE of each eighth of the points"
        ax.errorbar(medians, groups.mean(), groups.sem(), fmt="o-", color=ORANGE, label=label)
        ax.set(title=name, xlabel=xlabel)
        set_log_axis(ax.xaxis)
    add_legend(figure)
    return figure


def plot_pairs(
    tables: Mapping[str, pd.DataFrame],
    *,
    truths: Mapping[str, pd.Series] = {},
    color_values: pd.Series | None = None,
    column_count: int = 4,
    share_axes: bool = False,
) -> Figure:
    """Plot each table's second column against its first, with their correlation.

    `truths` marks the true point of a panel. `color_values` is a named series to colour by.
    """
    figure, axes = create_panels(
        len(tables), column_count, row_height=2.9, sharex=share_axes, sharey=share_axes
    )
    for i, (ax, (name, table)) in enumerate(zip(axes, tables.items(), strict=True)):
        x, y = table.columns
        style = (
            SCATTER_STYLE
            if color_values is None
            else SCATTER_STYLE | {"c": color_values, "cmap": "viridis_r", "alpha": 0.9}
        )
        points = ax.scatter(table[x], table[y], **style)
        if name in truths:
            ax.plot(*truths[name][[x, y]], "X", color=RED, markersize=9, label="Truth")
        title = f"r = {table[x].corr(table[y]):.2f}".replace("-0.00", "0.00").replace("-", "−")
        ax.set(title=f"{name}: {title}" if name else title, xlabel=get_label(x))
        ax.set_ylabel("" if share_axes and i % column_count else get_label(y))
    if color_values is not None:
        figure.colorbar(points, ax=axes, label=get_label(str(color_values.name)))
    add_legend(figure)
    return figure


def plot_heatmaps(tables: Mapping[str, pd.DataFrame], expected: Mapping[str, float] = {}) -> Figure:
    """Plot small tables as annotated heatmaps, shaded by distance from `expected`, or from zero."""
    figure, axes = create_panels(len(tables), 2, row_height=2.6)
    for ax, (name, table) in zip(axes, tables.items(), strict=True):
        values = table.to_numpy(float)
        distances = np.abs(values - expected.get(name, 0))
        max_distance = max(np.nanmax(distances), 0.3)  # The minimum keeps Monte Carlo error pale.
        ax.imshow(distances, cmap="Blues", vmin=0, vmax=1.9 * max_distance, aspect="auto")
        for (row, column), value in np.ndenumerate(values):
            ax.text(column, row, f"{round(value, 3) + 0:.3f}", ha="center", va="center")
        ax.set_xticks(range(table.shape[1]), table.columns)
        ax.set_yticks(range(len(table)), table.index)
        ax.set(title=name, xlabel=table.columns.name, ylabel=table.index.name)
        ax.spines[:].set_visible(False)
    return figure
