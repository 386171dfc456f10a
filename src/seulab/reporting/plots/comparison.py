"""Metrics across conditions, each with its Monte Carlo error and the prior's baseline.

Each table of metrics has a row per condition and `family`, and a column per metric and error.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from seulab.formatting import Z90
from seulab.reporting.labels import get_label
from seulab.reporting.plots.style import (
    COLORS,
    GREY,
    MARKERS,
    REFERENCE_LINE_STYLE,
    add_legend,
    create_panels,
    set_log_axis,
)

#: The value of the reference line, by metric.
_REFERENCE_VALUES = {"coverage": 0.9, "contraction": 0.0, "bias": 0.0}


def plot_by_condition(
    metrics: pd.DataFrame,
    panels: Sequence[tuple[str, str]],
    series: str | None = None,
    column_count: int = 3,
) -> Figure:
    """Plot each (family, metric) of `panels` by condition, grouped by the column `series`."""
    conditions = list(metrics["condition"].unique())
    spacing = 0.2 + 0.1 * (metrics[series].nunique() if series else 1)
    figure, axes = create_panels(
        len(panels), column_count, row_height=1.1 + spacing * len(conditions), sharey=True
    )
    for ax, (family, metric) in zip(axes, panels, strict=True):
        table = metrics[metrics["family"] == family]
        groups = list(table.groupby(series, sort=False)) if series else [("Posterior", table)]
        for i, (name, rows) in enumerate(groups):
            y = rows["condition"].map(conditions.index) + 0.6 / len(groups) * (
                i - (len(groups) - 1) / 2
            )
            ax.errorbar(
                rows[metric], y, xerr=Z90 * rows[f"{metric}_se"], **_get_marker_style(i, name)
            )
            if metric in ("rmse", "width"):
                ax.plot(
                    rows[f"prior_{metric}"], y, "|", color=GREY, markersize=9, label="Prior alone"
                )
        if metric in _REFERENCE_VALUES:
            ax.axvline(_REFERENCE_VALUES[metric], **REFERENCE_LINE_STYLE)
            if metric != "bias":
                ax.set_xlim(min(_REFERENCE_VALUES[metric] - 0.1, ax.get_xlim()[0]), 1.01)
        else:
            ax.set_xlim(left=0, right=1.06 * ax.get_xlim()[1])
        ax.set_title(_format_title(family, metric))
        ax.grid(axis="y", alpha=0.25)
    axes[0].set_yticks(range(len(conditions)), conditions)
    axes[0].set_ylim(len(conditions) - 0.5, -0.5)
    if series or any(metric not in _REFERENCE_VALUES for _, metric in panels):
        add_legend(figure)
    return figure


def plot_metric_curves(
    metrics: pd.DataFrame, x: str, panels: Sequence[tuple[str, str]], column_count: int = 3
) -> Figure:
    """Plot each (family, metric) of `panels` against the numeric column `x`."""
    figure, axes = create_panels(len(panels), column_count, row_height=2.2, sharex=True)
    for ax, (family, metric) in zip(axes, panels, strict=True):
        rows = metrics[metrics["family"] == family]
        _plot_curve(ax, rows, x, metric, _get_marker_style(0, "Posterior"))
        if metric in _REFERENCE_VALUES:
            ax.axhline(_REFERENCE_VALUES[metric], **REFERENCE_LINE_STYLE)
            ax.set_ylim(min(0.8, ax.get_ylim()[0]), max(1, ax.get_ylim()[1]))
        else:
            ax.plot(rows[x], rows[f"prior_{metric}"], label="Prior alone", **REFERENCE_LINE_STYLE)
            ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
        ax.set_title(_format_title(family, metric))
    for ax in axes[-column_count:]:
        ax.set_xlabel(x)
    add_legend(figure)
    return figure


def plot_contraction(tables: Mapping[str, pd.DataFrame], families: Sequence[str]) -> Figure:
    """Plot each family's contraction, in a panel for each table against its own `x` column."""
    figure, axes = create_panels(len(tables), 3, row_height=2.9, sharey=True)
    for ax, (name, table) in zip(axes, tables.items(), strict=True):
        for i, family in enumerate(families):
            rows = table[table["family"] == family]
            _plot_curve(ax, rows, "x", "contraction", _get_marker_style(i, get_label(family)))
        ticks = sorted(set(table["x"]))
        if ticks[-1] / ticks[0] > 4:
            set_log_axis(ax.xaxis)
        ax.set_xticks(ticks)
        ax.axhline(0, **REFERENCE_LINE_STYLE)
        ax.set(xlabel=name, ylim=(min(-0.05, ax.get_ylim()[0]), 1))
    axes[0].set_ylabel("Contraction")
    add_legend(figure)
    return figure


def _format_title(family: str, metric: str) -> str:
    name = get_label(metric)
    return f"{get_label(family)}: {name if name.isupper() else name.lower()}"


def _plot_curve(ax: Axes, rows: pd.DataFrame, x: str, metric: str, style: dict[str, Any]) -> None:
    rows, style = rows.sort_values(x), style | {"linestyle": "-"}
    ax.errorbar(rows[x], rows[metric], Z90 * np.asarray(rows[f"{metric}_se"]), **style)
    ax.set_xticks(rows[x])


def _get_marker_style(index: int, label: object) -> dict[str, Any]:
    return {"color": COLORS[index], "marker": MARKERS[index], "linestyle": "none", "label": label}
