"""Distributions of one quantity, compared across conditions."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from seulab.reporting.labels import get_label
from seulab.reporting.plots.style import (
    COLORS,
    MARKERS,
    REFERENCE_LINE_STYLE,
    add_legend,
    create_panels,
    get_line_style,
    set_log_axis,
)


def plot_histograms(
    quantities: Mapping[str, Mapping[str, pd.Series]],
    *,
    logarithmic: Collection[str] = (),
    references: Mapping[str, float] = {},
    share_axes: bool = False,
) -> Figure:
    """Plot a panel per quantity, with a step histogram per condition."""
    figure, axes = create_panels(
        len(quantities), 3, row_height=2.8, sharex=share_axes, sharey=share_axes
    )
    for ax, (name, conditions) in zip(axes, quantities.items(), strict=True):
        all_values = np.concatenate(list(conditions.values()))
        create_edges = np.geomspace if name in logarithmic else np.linspace
        low, high = np.nanmin(all_values), np.nanmax(all_values)
        unique_values = np.unique(all_values.round(3))
        edges = create_edges(low, high + 1e-9, 26)
        if 1 < len(unique_values) <= 30 and name not in logarithmic:  # Discrete: a bin per value.
            step = np.diff(unique_values).min()
            edges = np.linspace(low - step / 2, high + step / 2, round((high - low) / step) + 2)
        for i, (condition, values) in enumerate(conditions.items()):
            fractions = np.histogram(values.dropna(), edges)[0] / len(values)
            is_single_condition = len(conditions) == 1
            ax.stairs(
                fractions,
                edges,
                label=condition,
                fill=is_single_condition,
                alpha=0.6 if is_single_condition else 1,
                **get_line_style(i),
            )
        if name in references:
            ax.axvline(references[name], **REFERENCE_LINE_STYLE)
        if name in logarithmic:
            set_log_axis(ax.xaxis)
        if len(conditions) > 1:
            ax.legend()
        ax.set_xlabel(get_label(name))
    axes[0].set_ylabel("Fraction of replicates")
    return figure


def plot_densities(curves: Mapping[str, pd.DataFrame]) -> Figure:
    """Plot a panel per table, with a line per column against its index."""
    figure, axes = create_panels(len(curves), 3, row_height=2.8)
    for ax, (name, table) in zip(axes, curves.items(), strict=True):
        for i, (condition, density) in enumerate(table.items()):
            ax.plot(density, label=str(condition), **get_line_style(i))
        ax.set(xlabel=get_label(name), ylim=(0, None))
    axes[0].set_ylabel("Density")
    add_legend(figure)
    return figure


def plot_spectra(eigenvalues: Mapping[str, pd.DataFrame], min_value: float = 1e-6) -> Figure:
    """Plot the median and 90% range of each column of (replicate, eigenvalue) tables.

    Eigenvalues below `min_value` are drawn at `min_value`, which is labelled 0.
    """
    figure, (ax,) = create_panels(1, row_height=3.4)
    for i, (name, table) in enumerate(eigenvalues.items()):
        low, median, high = table.clip(lower=min_value).quantile([0.05, 0.5, 0.95]).to_numpy()
        positions = np.arange(1, len(median) + 1) + 0.2 * (i - (len(eigenvalues) - 1) / 2)
        error_bars = median - low, high - median
        ax.errorbar(
            positions, median, error_bars, fmt=MARKERS[i], color=COLORS[i], linewidth=1, label=name
        )
    ax.axhline(1, label="As informative as the prior", **REFERENCE_LINE_STYLE)
    ax.set(xlabel="Direction, best seen first", ylabel="Information / prior precision")
    ax.set_xticks(np.round(positions))
    set_log_axis(ax.yaxis)
    ax.yaxis.set_major_formatter(lambda y, _: f"{y:g}" if y > 2 * min_value else "0")
    add_legend(figure)
    return figure
