"""Plots of a model recovery, from its tables `scores` and `confusion`."""

import textwrap
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from seulab.reporting.plots.style import (
    BLUE,
    MARKERS,
    ORANGE,
    REFERENCE_LINE_STYLE,
    add_legend,
    create_panels,
    get_line_style,
    set_log_axis,
)

_MAX_POINTS = 500
_LABEL_WIDTH = 20


def plot_elpd_differences(scores: pd.DataFrame) -> Figure:
    """Plot each other model's elpd minus the true model's, in a panel per true model."""
    labels = scores["model"].unique()
    elpd = scores.pivot(index=["true_model", "replicate"], columns="model", values="elpd")
    has_clear_verdict = scores.groupby(["true_model", "replicate"])["verdict"].first() == "clear"
    figure, axes = create_panels(len(labels), 1, row_height=0.9 + 0.45 * len(labels))
    for ax, true_label in zip(axes, labels, strict=True):
        table = elpd.loc[true_label].head(_MAX_POINTS)
        is_clear = has_clear_verdict.loc[true_label].head(_MAX_POINTS).to_numpy()
        other_labels = [label for label in labels if label != true_label]
        offsets = np.linspace(-0.3, 0.3, len(table))
        for row, label in enumerate(other_labels):
            difference = (table[label] - table[true_label]).to_numpy()
            for mask, color, marker, name in (
                (is_clear, BLUE, "o", "Clear verdict"),
                (~is_clear, ORANGE, "^", "No clear verdict"),
            ):
                points = difference[mask], row + offsets[mask]
                ax.scatter(*points, 12, color, marker=marker, linewidths=0, label=name)
        ax.axvline(0, **REFERENCE_LINE_STYLE)
        wrapped = [textwrap.fill(label, _LABEL_WIDTH) for label in other_labels]
        ax.set_yticks(range(len(wrapped)), wrapped)
        ax.set(title=f"True model: {true_label}", ylim=(len(wrapped) - 0.5, -0.5))
    axes[-1].set_xlabel("elpd minus that of the true model")
    add_legend(figure)
    return figure


def plot_selection_curves(confusions: Mapping[int, pd.DataFrame], xlabel: str) -> Figure:
    """Plot how often each true model is selected, at all and clearly, against a study's size.

    `confusions` has the table `confusion` of each size.
    """
    table = pd.concat(confusions, names=["size"]).reset_index(level="size").sort_values("size")
    table = table[table["true_model"] == table["model"]]
    titles = {"p_selected": "True model selected", "p_clear": "Selected by a clear verdict"}
    figure, axes = create_panels(2, row_height=3.1, sharey=True)
    for ax, (column, title) in zip(axes, titles.items(), strict=True):
        for index, label in enumerate(next(iter(confusions.values()))["model"].unique()):
            rows = table[table["model"] == label]
            style = get_line_style(index)
            style["marker"] = MARKERS[index % len(MARKERS)]
            ax.errorbar(rows["size"], rows[column], rows[f"{column}_se"], label=label, **style)
        ax.set(title=title, xlabel=xlabel, ylim=(-0.02, 1.02))
        ax.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        set_log_axis(ax.xaxis)
        ax.set_xticks(sorted(confusions))
    add_legend(figure)
    return figure
