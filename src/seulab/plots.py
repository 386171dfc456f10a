"""The figures of the reports, as functions of a result.

Each returns a new `matplotlib.figure.Figure`, to edit, save or display in Jupyter. None changes
`rcParams` or opens a window. A result that lacks what a function plots raises `InputError`.
"""

from seulab.workflows.fit.figures import (
    plot_cells,
    plot_checks,
    plot_comparison,
    plot_posteriors,
    plot_preferences,
    plot_ratios,
    plot_subjects,
)
from seulab.workflows.plan.figures import plot_plan_curve, plot_trade_off
from seulab.workflows.recover.figures import (
    plot_calibration,
    plot_coverage,
    plot_elpd_differences,
    plot_recovery,
)

__all__ = [
    "plot_calibration",
    "plot_cells",
    "plot_checks",
    "plot_comparison",
    "plot_coverage",
    "plot_elpd_differences",
    "plot_plan_curve",
    "plot_posteriors",
    "plot_preferences",
    "plot_ratios",
    "plot_recovery",
    "plot_subjects",
    "plot_trade_off",
]
