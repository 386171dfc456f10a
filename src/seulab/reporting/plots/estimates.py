"""Estimates from one fit. Each table has `q05`, `q50` and `q95`, and is indexed by name."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from seulab.intervals import DEFAULT_LEVEL, format_level, get_bounds
from seulab.reporting.plots.names import compute_rows_height, format_tick_labels, set_row_labels
from seulab.reporting.plots.style import (
    BLUE,
    GREY,
    LIGHT_GREY,
    MARKERS,
    RED,
    REFERENCE_LINE_STYLE,
    SKY,
    add_legend,
    create_panels,
    get_line_style,
    set_log_axis,
)


def plot_forest(
    tables: Mapping[str, pd.DataFrame],
    *,
    level: float = DEFAULT_LEVEL,
    logarithmic: Collection[str] = (),
    references: Mapping[str, float] = {},
    row_title: str = "",
    is_sorted: bool = False,
) -> Figure:
    """Plot a panel of medians and intervals per table, with a common y axis.

    `is_sorted` orders the rows by the first table's medians, the largest at the top.
    """
    first_table = next(iter(tables.values()))
    positions, is_tall = np.arange(len(first_table)), len(first_table) > 25
    order = np.argsort(-first_table["q50"].to_numpy(), kind="stable") if is_sorted else positions
    labels = format_tick_labels(map(str, first_table.index))
    figure, axes = create_panels(
        len(tables),
        3 if len(tables) > 4 else 4,
        row_height=0.9 + compute_rows_height(labels),
        sharey=True,
    )
    for ax, (title, table) in zip(axes, tables.items(), strict=True):
        lower, upper = get_bounds(table.iloc[order], level)
        ax.hlines(positions, lower, upper, BLUE, linewidth=1.2)
        ax.plot(table["q50"].iloc[order], positions, "o", markersize=3.5)
        if title in references:
            ax.axvline(references[title], **REFERENCE_LINE_STYLE)
        if title in logarithmic and not (lower <= 0).any():
            set_log_axis(ax.xaxis)
        ax.set_title(title, pad=22 if is_tall else None)
        ax.grid(axis="y", alpha=0.2)
        ax.tick_params(top=is_tall, labeltop=is_tall)
        set_row_labels(ax, [labels[index] for index in order])
    axes[0].set_ylabel(row_title)
    return figure


def plot_ranked_intervals(
    tables: Mapping[str, pd.DataFrame],
    *,
    level: float = DEFAULT_LEVEL,
    logarithmic: Collection[str] = (),
    references: Mapping[str, float] = {},
    max_count: int,
) -> Figure:
    """Plot a panel per table, with up to `max_count` evenly spaced rows, by rank of the median."""
    figure, axes = create_panels(len(tables), 4 if len(tables) == 4 else 3, row_height=2.3)
    for ax, (title, table) in zip(axes, tables.items(), strict=True):
        ranks = np.linspace(0, len(table) - 1, min(len(table), max_count)).round().astype(int)
        rows = table.sort_values("q50").iloc[ranks]
        lower, upper = get_bounds(rows, level)
        ax.vlines(ranks + 1, lower, upper, SKY, linewidth=min(1.5, 70 / len(ranks)))
        ax.plot(ranks + 1, rows["q50"], ".", markersize=3)
        if title in references:
            ax.axhline(references[title], **REFERENCE_LINE_STYLE)
        if title in logarithmic and (lower > 0).all():
            set_log_axis(ax.yaxis)
        ax.set(title=title, xticks=[1, len(table)])
        ax.set_xlabel("Rank", labelpad=-8)
    return figure


def plot_prior_and_posterior(draws: Mapping[str, np.ndarray], priors: pd.DataFrame) -> Figure:
    """Plot each parameter's posterior over its prior's central 90%."""
    figure, axes = create_panels(len(draws), 4, row_height=1.9)
    figure.set_figheight(figure.get_figheight() + 0.3)
    for ax, (name, values) in zip(axes, draws.items(), strict=True):
        ax.axvspan(
            priors.at[name, "q05"],
            priors.at[name, "q95"],
            color=LIGHT_GREY,
            label="Prior, central 90%",
        )
        ax.hist(values, 30, histtype="stepfilled", color=BLUE, edgecolor=BLUE, label="Posterior")
        ax.set(title=name, yticks=[])
        ax.spines["left"].set_visible(False)
    add_legend(figure)
    return figure


def plot_predictive_checks(checks: pd.DataFrame, level: float = DEFAULT_LEVEL) -> Figure:
    """Plot each general check: the observed fraction against the replicates' interval."""
    if "cause" in checks:
        checks = checks[checks["cause"].fillna("") == ""]
    groups = list(checks.groupby("check", sort=False))
    width_ratios = [len(rows) + 3 for _, rows in groups]
    figure, axes = create_panels(len(groups), 3, row_height=3.2, width_ratios=width_ratios)
    for ax, (check, rows) in zip(axes, groups, strict=True):
        positions = np.arange(len(rows))
        ax.vlines(
            positions,
            *get_bounds(rows, level),
            GREY,
            linewidth=10,
            alpha=0.4,
            label=f"Predicted, {format_level(level)}",
        )
        for is_failure, marker, color, name in (
            (False, "o", BLUE, "Observed"),
            (True, "X", RED, "Observed, fails"),
        ):
            if (mask := (rows["fails"] == is_failure).to_numpy()).any():
                ax.plot(positions[mask], rows["observed"][mask], marker, color=color, label=name)
        if len(rows) > 1 and len(rows["group"].iloc[0]) > 3:
            ax.set_xticks(positions, rows["group"], rotation=40, ha="right", rotation_mode="anchor")
        else:
            ax.set_xticks(positions, rows["group"])
        ax.set_xlim(-0.6, len(rows) - 0.4)
        ax.set_title(str(check).replace(", ", ",\n").replace(" agree", "\nagree"), fontsize=9)
    axes[0].set_ylabel("Fraction")
    add_legend(figure)
    return figure


def plot_trends(
    tables: Mapping[str, pd.DataFrame], x: str, series: str, from_zero: Collection[str] = ()
) -> Figure:
    """Plot a panel per table, with a line of medians and intervals against `x` per series."""
    figure, axes = create_panels(len(tables), 3, row_height=2.9, sharex=True)
    for ax, (title, table) in zip(axes, tables.items(), strict=True):
        groups, offset = list(table.groupby(series, sort=False)), np.ptp(table[x]) / 50
        for i, (name, rows) in enumerate(groups):
            error_bars = rows["q50"] - rows["q05"], rows["q95"] - rows["q50"]
            positions = rows[x] + offset * (i - (len(groups) - 1) / 2)
            ax.errorbar(
                positions,
                rows["q50"],
                error_bars,
                marker=MARKERS[i],
                label=name,
                **get_line_style(i),
            )
        ax.set(title=title, xticks=table[x].unique())
        if title in from_zero:
            ax.set_ylim(bottom=0)
    for ax in axes[-3:]:
        ax.set_xlabel(x.capitalize())
    add_legend(figure)
    return figure
