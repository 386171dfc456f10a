"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (PSIS).

The estimator is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024). ArviZ loops over the
observations in Python; this module is vectorised over them, and tests hold it to ArviZ's results.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
lazy import pandas as pd
lazy from scipy.special import exprel, logsumexp, ndtr, softmax, stdtrit

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.inference.options import OK

#: A smaller difference in elpd is never clear: its standard error is then an underestimate.
MIN_CLEAR_DIFFERENCE = 4.0
#: A clear difference exceeds this many standard errors, or the same quantile of Student's t.
_CRITICAL_Z = 2.0
#: An estimate with a larger Pareto shape is unreliable, however many draws it has.
_MAX_PARETO_K = 0.7
#: A log-likelihood with a smaller range over draws has nearly equal weights and no tail to fit.
_MIN_SMOOTHED_RANGE = 1e-3
#: Observations are smoothed in chunks of this many, which limits the size of temporary arrays.
_CHUNK_LENGTH = 128


class PointwiseLoo(NamedTuple):
    """One value per observation."""

    #: The expected log predictive density.
    elpd: FloatArray
    #: The Pareto shape of the importance weights; 0 or NaN where they were not smoothed.
    pareto_k: FloatArray
    #: Whether that shape is too high for the number of draws.
    is_unreliable: BoolArray
    #: For an unreliable estimate, its largest distance from the log-likelihood of any draw; else 0.
    #: Every weighting of these draws gives an estimate within that distance.
    error_bound: FloatArray


class ModelScore(NamedTuple):
    """One model's leave-one-out estimates, for each unit that is left out."""

    elpd: FloatArray
    #: As in `PointwiseLoo`: positive for the unreliable estimates only.
    error_bound: FloatArray
    #: The number of estimates that a refit replaced.
    refit_count: int = 0
    #: The status of the fit to all data, and the number of its attempts.
    status: str = OK
    attempt_count: int = 1


class Outcome(Enum):
    """What a difference in elpd shows."""

    CLEAR = auto()
    UNCLEAR = auto()
    #: It would be clear, but the unreliable estimates could account for that.
    UNRELIABLE = auto()


def sum_by_unit(values: FloatArray, units: IntArray) -> FloatArray:
    """Sum the rows of `values` that have the same entry in `units`, in ascending order of that."""
    order = np.argsort(units, kind="stable")
    starts = np.unique(units[order], return_index=True)[1]
    return np.add.reduceat(values[order], starts, axis=0)


def compute_pointwise_loo(log_likelihood: FloatArray) -> PointwiseLoo:
    """Return the PSIS-LOO estimates for `log_likelihood` (observations x draws).

    An observation whose log-likelihood is nearly constant, such as a certain choice, gets its mean.
    """
    lowest, highest = log_likelihood.min(axis=1), log_likelihood.max(axis=1)
    elpd, pareto_k = log_likelihood.mean(axis=1, dtype=float), np.zeros(len(log_likelihood))
    varying = np.flatnonzero(highest - lowest > _MIN_SMOOTHED_RANGE)
    for start in range(0, len(varying), _CHUNK_LENGTH):
        rows = varying[start : start + _CHUNK_LENGTH]
        elpd[rows], pareto_k[rows] = _estimate_elpd(np.sort(log_likelihood[rows]).astype(float))
    max_pareto_k = min(1 - 1 / math.log10(log_likelihood.shape[1]), _MAX_PARETO_K)  # As in ArviZ.
    is_unreliable = pareto_k > max_pareto_k
    error_bound = np.where(is_unreliable, np.maximum(elpd - lowest, highest - elpd), 0)
    return PointwiseLoo(elpd, pareto_k, is_unreliable, error_bound)


def _estimate_elpd(log_likelihood: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the elpd and Pareto shape of each row of `log_likelihood`, which is ascending."""
    draw_count = log_likelihood.shape[1]
    tail_length = max(5, int(min(draw_count / 5, 3 * math.sqrt(draw_count))))
    log_weights = log_likelihood[:, :1] - log_likelihood
    # The largest weights, in ascending order, and the next largest.
    tail, cutoff = log_weights[:, tail_length - 1 :: -1], log_weights[:, tail_length, None]
    log_survival = np.log1p(-np.arange(0.5, tail_length) / tail_length)
    with np.errstate(all="ignore"):  # A degenerate tail gives a non-finite shape, and is retained.
        shape, scale = _fit_pareto(-np.exp(tail) * np.expm1(cutoff - tail))
        quantiles = -scale[:, None] * log_survival * exprel(-shape[:, None] * log_survival)
        smoothed = np.minimum(np.log(np.exp(cutoff) + quantiles), 0)
    # A raw weight times its likelihood is the smallest likelihood, in every draw.
    log_ratios = np.where(np.isfinite(shape)[:, None], smoothed - tail, 0)
    tail += log_ratios
    log_total = np.logaddexp(logsumexp(log_ratios, axis=1), math.log(draw_count - tail_length))
    return log_likelihood[:, 0] + log_total - np.log(np.exp(log_weights).sum(axis=1)), shape


def _fit_pareto(exceedances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the generalised Pareto shape and scale of each ascending row (Zhang and Stephens).

    The shape is NaN if the lowest quarter of a row is tied, and infinite if the fit overflows.
    """
    length = exceedances.shape[1]
    grid_size = 30 + math.isqrt(length)
    quartile = exceedances[:, int(length / 4 - 0.5), None]
    grid = 1 - np.sqrt(grid_size / np.arange(0.5, grid_size))
    rates = grid / (3 * quartile) + 1 / exceedances[:, -1:]
    shapes = np.log1p(-rates[..., None] * exceedances[:, None]).mean(axis=2)
    weights = softmax(length * (np.log(-rates / shapes) - shapes - 1), axis=1)
    rate = (rates * weights).sum(axis=1)
    shape = np.log1p(-rate[:, None] * exceedances).mean(axis=1)
    # The prior on the shape is worth 10 draws at 0.5.
    regularized = np.where(np.isnan(shape), np.inf, (length * shape + 5) / (length + 10))
    return np.where(quartile[:, 0] > exceedances[:, 0], regularized, np.nan), -shape / rate


def compute_standard_error(values: FloatArray, subjects: IntArray | None = None) -> float:
    """Return the standard error of the sum of `values`, which has one entry per unit.

    With several `subjects` (one index per unit), each subject's sum is one observation. A few sums
    can agree by accident, so the result is never below that for independent units.
    """
    variance = len(values) * values.var()
    if subjects is not None and len(sums := sum_by_unit(values, subjects)) > 1:
        variance = max(variance, len(sums) * sums.var(ddof=1))
    return math.sqrt(variance)


def compute_critical_ratio(subject_count: int) -> float:
    """Return the number of standard errors that a clear difference exceeds."""
    return (
        float(stdtrit(subject_count - 1, ndtr(_CRITICAL_Z))) if subject_count > 1 else _CRITICAL_Z
    )


def classify_difference(
    difference: float, standard_error: float, error_bound: float, subject_count: int = 1
) -> Outcome:
    """Return whether `difference` is clear, even if it is too large by `error_bound`."""
    threshold = max(MIN_CLEAR_DIFFERENCE, compute_critical_ratio(subject_count) * standard_error)
    if abs(difference) - error_bound > threshold:
        return Outcome.CLEAR
    return Outcome.UNCLEAR if abs(difference) <= threshold else Outcome.UNRELIABLE


def tabulate_loo(
    scores: Mapping[str, ModelScore], fitted_name: str, subjects: IntArray | None = None
) -> pd.DataFrame:
    """Return a row per model, best first, with its differences from the best and `fitted_name`."""
    best_elpd = max((score.elpd for score in scores.values()), key=np.sum)
    references = {
        "elpd": np.zeros_like(best_elpd),
        "difference": best_elpd,
        "difference_from_fitted": scores[fitted_name].elpd,
    }
    rows = []
    for name, score in scores.items():
        row = {
            "model": name,
            "unreliable": np.count_nonzero(score.error_bound),
            "status": score.status,
            "error_bound": score.error_bound.sum(),
        }
        for column, reference in references.items():
            values = score.elpd - reference
            row |= {column: values.sum(), f"{column}_se": compute_standard_error(values, subjects)}
        rows.append(row)
    return pd.DataFrame(rows).sort_values("elpd", ascending=False, ignore_index=True)


def tabulate_subject_differences(
    score: ModelScore, reference: ModelScore, subjects: IntArray
) -> pd.DataFrame:
    """Return a row per subject: the elpd of `score` minus that of `reference`, and its errors."""
    differences, unit_counts = score.elpd - reference.elpd, np.bincount(subjects)
    sums = np.bincount(subjects, differences)
    residuals = differences - (sums / unit_counts)[subjects]
    return pd.DataFrame(
        {
            "difference": sums,
            "difference_se": np.sqrt(np.bincount(subjects, residuals**2)),
            "error_bound": np.bincount(subjects, score.error_bound + reference.error_bound),
        }
    )
