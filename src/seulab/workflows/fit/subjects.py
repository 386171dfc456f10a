"""A fit's table of subjects, and the sensitivity of their population."""

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.model.builder import DataModel
from seulab.model.components.ordinal_utility import DELTA_LINK
from seulab.model.components.sensitivity import ALPHA_LINK
from seulab.model.parameters import get_first_index
from seulab.model.posterior_spec import PosteriorSpec
from seulab.workflows.fit.estimates import compute_intervals

#: A subject has low information with fewer choices than this fraction of the median subject's.
_MIN_FRACTION_OF_MEDIAN = 0.2
#: The bounds of that threshold. Without the lower one, a lone subject would never be flagged.
_THRESHOLD_BOUNDS = 5, 20

type _Transform = Callable[[FloatArray], Any]


def flag_low_information(trial_counts: IntArray) -> BoolArray:
    """Return a mask of the subjects with too few choices for an estimate of their own."""
    threshold = np.clip(_MIN_FRACTION_OF_MEDIAN * np.median(trial_counts), *_THRESHOLD_BOUNDS)
    return np.asarray(trial_counts < threshold)


def tabulate_subjects(
    data_model: DataModel, draws: Mapping[str, FloatArray], level: float
) -> pd.DataFrame:
    """Return a row per subject. Its estimates are NaN if a single-level preset pools subjects."""
    subject = data_model.data.subject
    trial_counts = np.bincount(subject.indices, minlength=len(subject.levels))
    is_pooled = len(subject.levels) > data_model.data.problems.cell_count
    estimates = {
        column: np.broadcast_to(np.nan if is_pooled else quantiles, len(subject.levels))
        for name, rows in compute_subject_draws(data_model, draws)
        for column, quantiles in compute_intervals(rows, f"{name}_", level=level).items()
    }
    return pd.DataFrame(
        {
            "subject": subject.levels,
            "trial_count": trial_counts,
            "low_information": flag_low_information(trial_counts),
            **estimates,
        }
    )


def estimate_population_alpha(
    posterior_spec: PosteriorSpec, draws: Mapping[str, FloatArray], level: float
) -> dict[str, float]:
    """Return the quantiles of a hierarchy's median alpha, at the mean of its predictors."""
    log_alpha = draws[ALPHA_LINK.intercept_name]
    cell_values = posterior_spec.design_matrices[ALPHA_LINK.name].cell_values
    if term_count := cell_values.shape[1]:  # A preset does not centre its indicators.
        gamma = draws[ALPHA_LINK.coefficient.name][:term_count]
        log_alpha = log_alpha + cell_values.mean(axis=0) @ gamma
    intervals = compute_intervals(log_alpha, level=level)
    return {name: float(np.exp(quantile[0])) for name, quantile in intervals.items()}


def compute_subject_draws(
    data_model: DataModel, draws: Mapping[str, FloatArray]
) -> Iterator[tuple[str, FloatArray]]:
    """Yield each quantity's name, and its subjects x draws; one row if the subjects share it."""
    cell_counts = np.bincount(data_model.data.cell_subject.indices)

    def average_conditions(rows: FloatArray, link: _Transform, inverse: _Transform) -> FloatArray:
        if len(rows) in (1, len(cell_counts)):
            return rows
        # The cells are sorted by subject.
        sums = np.add.reduceat(link(rows), np.cumsum(cell_counts) - cell_counts)
        return np.asarray(inverse((sums.T / cell_counts.astype(sums.dtype)).T))

    for name in ("alpha", "omega"):
        if name in draws:
            yield name, average_conditions(np.atleast_2d(draws[name]), _compute_log, np.exp)
    if "delta" in draws:
        delta = average_conditions(DELTA_LINK.get_values(draws), _compute_log, _normalize_exp)
        for number, utility in enumerate(accumulate(delta.swapaxes(0, 1)[:-1]), 2):
            yield f"utility_{number}", utility
    for term in data_model.posterior_spec.spec.terms:
        for link in term.links:
            rows = average_conditions(
                link.get_values(draws), link.distribution.apply_link, link.distribution.invert_link
            )
            entries = rows.reshape(len(rows), -1, rows.shape[-1]).swapaxes(0, 1)
            if len(entries) == 1:
                yield link.name, entries[0]
                continue
            for number, entry in enumerate(entries, get_first_index(link.dims[0])):
                yield f"{link.name}_{number}", entry


def _compute_log(values: FloatArray) -> FloatArray:
    """Return finite logarithms, even of values that underflowed to 0."""
    return np.asarray(np.log(np.maximum(values, np.finfo(values.dtype).tiny)))


def _normalize_exp(log_increments: FloatArray) -> FloatArray:
    weights = np.exp(log_increments - log_increments.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
