"""A fit's utility and probability weighting curves, for the population and each subject."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray
from seulab.model import curves, registry
from seulab.model.components.weighting import Weighting
from seulab.model.parameters import ParameterValues
from seulab.reporting.plots.curves import CurvePanel
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.estimates import compute_intervals
from seulab.workflows.fit.model_text import list_components
from seulab.workflows.fit.preference_text import list_preferences

MAX_PLOTTED_SUBJECTS = 100
_MAX_DRAW_COUNT = 1000
#: Points from 0 to 1, denser near both ends, where the curves are steepest.
_GRID = (1 - np.cos(np.linspace(0, np.pi, 61))) / 2
_WEIGHTING_TITLES = {"weighting": "Weighting, gains", "loss_weighting": "Weighting, losses"}


def build_curve_panels(result: FitContents) -> list[CurvePanel]:
    """Return the utility of amounts and the weighting functions, where the fit has them."""
    return [*_build_utility_panels(result), *_build_weighting_panels(result)]


def _select_subjects(result: FitContents) -> pd.DataFrame:
    subjects = result.subjects[~result.subjects["low_information"]]
    return subjects.iloc[:: 1 + len(subjects) // (MAX_PLOTTED_SUBJECTS + 1)]


def _drop_shared_lines(lines: FloatArray) -> FloatArray:
    """Return subjects x points, or no rows if the subjects are the same or have no estimates."""
    return lines if (lines[1:] != lines[:1]).any() and np.isfinite(lines).all() else lines[:0]


def _evaluate_curve(
    result: FitContents, compute_curve: Callable[[ParameterValues], FloatArray]
) -> tuple[pd.DataFrame, FloatArray]:
    """Return the population's quantiles, and each subject's curve at their medians."""
    posterior, names = result.draws, list_preferences(result)
    step = 1 + (posterior[names[0]].size - 1) // _MAX_DRAW_COUNT
    draws = {name: posterior[name].values.ravel()[::step] for name in names}
    subjects = _select_subjects(result)
    medians = {name: subjects[f"{name}_q50"].to_numpy()[:, None] for name in names}
    band = pd.DataFrame(compute_intervals(compute_curve(draws), level=result.level))
    return band, _drop_shared_lines(compute_curve(medians)[..., 0])


def _build_utility_panels(result: FitContents) -> list[CurvePanel]:
    if "amount" not in (utilities := result.utilities):
        return []
    amounts = utilities["amount"].to_numpy()
    if "curvature" not in list_preferences(result):
        interior = _select_subjects(result).filter(regex=r"^utility_\d+_q50$").to_numpy()
        lines = np.pad(_drop_shared_lines(interior), [(0, 0), (1, 1)], constant_values=(0, 1))
        linear = (amounts - amounts[0]) / np.ptp(amounts)
        return [CurvePanel("Utility", "Amount", amounts, utilities, lines, linear)]
    points = np.union1d(min(amounts[0], 0) * _GRID, max(amounts[-1], 0) * _GRID)
    linear = points / np.abs(amounts).max()
    band, lines = _evaluate_curve(result, lambda values: curves.compute_utilities(linear, values))
    return [CurvePanel("Utility", "Amount", points, band, lines, linear)]


def _build_weighting_panels(result: FitContents) -> list[CurvePanel]:
    terms = map(registry.get_component, list_components(result.record))
    component = next((term.name for term in terms if isinstance(term, Weighting)), "")
    names = [name for name in list_preferences(result) if name in _WEIGHTING_TITLES]

    def build_panel(name: str) -> CurvePanel:
        band, lines = _evaluate_curve(
            result, lambda values: curves.compute_weights(component, _GRID, values[name])
        )
        title = _WEIGHTING_TITLES[name] if len(names) > 1 else "Probability weighting"
        return CurvePanel(title, "Probability", _GRID, band, lines, _GRID)

    return list(map(build_panel, names))
