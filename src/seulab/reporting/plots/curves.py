"""Utility and probability weighting curves."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from seulab.arrays import FloatArray
from seulab.intervals import DEFAULT_LEVEL, get_bounds
from seulab.reporting.plots.style import BLUE, GREY, SKY, create_panels


class CurvePanel(NamedTuple):
    """One function, evaluated at `points`."""

    title: str
    x_label: str
    points: FloatArray
    #: The population's quantiles, with a row per point.
    band: pd.DataFrame
    #: subjects x points
    subject_lines: FloatArray
    #: The function that has no effect on choices.
    reference: FloatArray


def plot_curves(panels: Sequence[CurvePanel], level: float = DEFAULT_LEVEL) -> Figure:
    """Plot each curve with its band, over the subjects' curves and the reference."""
    figure, axes = create_panels(len(panels), 3, row_height=3)
    for ax, (title, x_label, points, band, lines, reference) in zip(axes, panels, strict=True):
        if len(lines):
            opacity = 0.6 if len(lines) <= 20 else 0.25
            ax.plot(points, lines.T, color=GREY, linewidth=0.5, alpha=opacity, zorder=1)
        ax.fill_between(points, *get_bounds(band, level), color=SKY, alpha=0.5, linewidth=0)
        ax.plot(points, reference, "k--", linewidth=1)
        ax.plot(points, band["q50"], color=BLUE, linewidth=2)
        ax.set(title=title, xlabel=x_label)
        ax.locator_params(nbins=5)
    return figure
