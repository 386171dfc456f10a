"""Each subject's difference in predictive density between two models."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from seulab.reporting.plots.names import compute_rows_height, format_tick_labels, set_row_labels
from seulab.reporting.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    REFERENCE_LINE_STYLE,
    add_legend,
    create_panels,
)

#: Up to this many subjects, a figure names each; beyond it, it ranks them.
MAX_NAMED_SUBJECTS = 20


def plot_subject_differences(tables: Mapping[str, pd.DataFrame], reference: str) -> Figure:
    """Plot a panel per model, with each subject's `difference` from the model `reference`.

    Every table lists the same subjects in the same order.
    """
    names = next(iter(tables.values()))["subject"]
    is_named = len(names) <= MAX_NAMED_SUBJECTS
    labels = format_tick_labels(names) if is_named else []
    row_height = 1.1 + compute_rows_height(labels) if is_named else 2.6
    figure, axes = create_panels(len(tables), 1, row_height=row_height)
    figure.set_figheight(figure.get_figheight() + 0.3)
    for ax, (model, table) in zip(axes, tables.items(), strict=True):
        order = np.argsort(table["difference"].to_numpy() * (-1 if is_named else 1), kind="stable")
        ranked = table.iloc[order].assign(rank=np.arange(len(table)) + (not is_named))
        for favoured, color, marker, label in (
            (reference, ORANGE, "v", "Favours the fitted model"),
            ("", GREY, "o", "Undecided"),
            (model, BLUE, "^", "Favours the other"),
        ):
            rows = ranked[ranked["favours"] == favoured]
            ranks, centres, errors = rows["rank"], rows["difference"], 2 * rows["difference_se"]
            draw_lines = ax.hlines if is_named else ax.vlines
            draw_lines(ranks, centres - errors, centres + errors, color, alpha=0.5, linewidth=1.2)
            points = (centres, ranks) if is_named else (ranks, centres)
            ax.plot(*points, marker, color=color, markersize=4, label=label)
        ax.set_title(f"{model} against {reference}")
        if is_named:
            ax.axvline(0, **REFERENCE_LINE_STYLE)
            set_row_labels(ax, [labels[index] for index in order])
            ax.set(xlabel="Difference in elpd", ylabel="Subject")
        else:
            ax.axhline(0, **REFERENCE_LINE_STYLE)
            ax.set(xticks=[1, len(table)], xlabel="Subjects, by rank", ylabel="Difference in elpd")
    add_legend(figure)
    return figure
