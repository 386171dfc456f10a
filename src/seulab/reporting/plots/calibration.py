"""Simulation-based calibration. Each table has a row per parameter and a column per rank."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special
lazy from scipy.stats import binom

from seulab.arrays import FloatArray
from seulab.diagnostics import calibration
from seulab.reporting.labels import get_label
from seulab.reporting.plots.style import (
    BLUE,
    LIGHT_GREY,
    REFERENCE_LINE_STYLE,
    add_legend,
    create_panels,
    get_line_style,
)

#: The number of uniform samples that calibrate the pointwise level of a simultaneous band.
_SIMULATION_COUNT = 20_000


def plot_rank_histograms(counts: Mapping[str, pd.DataFrame]) -> Figure:
    """Plot a row of histograms per table, with the central 99% interval of a uniform bin."""
    parameter_count = len(next(iter(counts.values())))
    figure, axes = create_panels(
        len(counts) * parameter_count, min(parameter_count, 4), row_height=1.7, sharex=True
    )
    panels = [
        (name, parameter, row)
        for name, table in counts.items()
        for parameter, row in table.iterrows()
    ]
    for i, (ax, (name, parameter, row)) in enumerate(zip(axes, panels, strict=True)):
        bins, replicate_count = calibration.bin_ranks(row.to_numpy()), int(row.sum())
        cdf = special.bdtr(np.arange(replicate_count + 1), replicate_count, 1 / len(bins))
        ax.axhspan(*np.searchsorted(cdf, [0.005, 0.995]), color=LIGHT_GREY)
        ax.stairs(bins, np.linspace(0, 1, len(bins) + 1), color=BLUE, fill=True, alpha=0.75)
        p_value = float(calibration.compute_uniformity_tests(row.to_numpy())["p_value"])
        ax.set_title(f"{get_label(str(parameter))}, p = {p_value:.2g}", fontsize=9)
        ax.set(
            xticks=[0, 0.5, 1], ylabel="" if i % min(parameter_count, 4) else name or "Replicates"
        )
        ax.locator_params(axis="y", nbins=3)
    figure.supxlabel("Rank of the truth among the draws, as a fraction")
    return figure


def plot_ecdf_differences(counts: Mapping[str, pd.DataFrame]) -> Figure:
    """Plot each parameter's rank ECDF minus the uniform CDF, in a simultaneous 95% band."""
    column_count = 2 if len(counts) == 4 else 3
    figure, axes = create_panels(len(counts), column_count, row_height=2.7)
    parameters = list(dict.fromkeys(name for table in counts.values() for name in table.index))
    for ax, (name, table) in zip(axes, counts.items(), strict=True):
        replicate_count, grid = int(table.iloc[0].sum()), np.linspace(0, 1, table.shape[1] + 1)
        low, high = compute_simultaneous_band(replicate_count, table.shape[1])
        ax.fill_between(grid, low - grid, high - grid, color=LIGHT_GREY, linewidth=0)
        for parameter, row in table.iterrows():
            i = parameters.index(parameter)
            ecdf = np.append(0, np.cumsum(row.to_numpy())) / replicate_count
            ax.plot(grid, ecdf - grid, label=get_label(str(parameter)), **get_line_style(i))
        ax.axhline(0, **REFERENCE_LINE_STYLE)
        ax.set(title=name, xlabel="Fractional rank")
    for ax in axes[::column_count]:
        ax.set_ylabel("ECDF difference")
    add_legend(figure)
    return figure


@cache
def compute_simultaneous_band(
    replicate_count: int, rank_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper limits of a simultaneous 95% band for a uniform rank ECDF.

    Each has `rank_count + 1` values. The limits are pointwise binomial intervals whose level is
    calibrated by simulation, as in Säilynoja, Bürkner and Vehtari (2022).
    """
    counts = np.random.default_rng(0).multinomial(
        replicate_count, [1 / rank_count] * rank_count, _SIMULATION_COUNT
    )
    cumulative_counts = counts.cumsum(axis=1)[:, :-1]
    points = np.arange(1, rank_count) / rank_count
    support, pointwise = np.arange(replicate_count + 1)[:, None], binom(replicate_count, points)
    tails = np.minimum(pointwise.cdf(support), pointwise.sf(support - 1))
    is_inside = tails >= np.quantile(
        np.take_along_axis(tails, cumulative_counts, 0).min(axis=1), 0.05
    )
    low, high = is_inside.argmax(axis=0), replicate_count - is_inside[::-1].argmax(axis=0)
    return np.r_[0, low / replicate_count, 1], np.r_[0, high / replicate_count, 1]


def plot_agreement(rows: pd.DataFrame) -> Figure:
    """Plot the jax engine's posterior means and SDs against Stan's, with a point per fit."""
    groups = list(rows.groupby("parameter", sort=False))
    figure, axes = create_panels(2 * len(groups), len(groups), row_height=2.2)
    panels = [(statistic, group) for statistic in ("mean", "sd") for group in groups]
    for ax, (statistic, (parameter, table)) in zip(axes, panels, strict=True):
        x, y = table[f"{statistic}_stan"], table[f"{statistic}_jax"]
        ax.plot([x.min(), x.max()], [x.min(), x.max()], **REFERENCE_LINE_STYLE)
        ax.scatter(x, y, s=7, alpha=0.5, linewidths=0)
        ax.set_title(
            f"{get_label(str(parameter))}: {'SD' if statistic == 'sd' else 'mean'}", fontsize=9
        )
    figure.supxlabel("stan engine")
    figure.supylabel("jax engine")
    return figure
