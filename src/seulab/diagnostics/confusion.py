"""Confusion matrices of model selection, with Monte Carlo errors.

Within a replicate, the data sets of all true models share their random numbers. So every error
is computed over replicates, which are independent, and not over data sets.
"""

import numpy as np

from seulab.arrays import BoolArray, Columns, FloatArray


def compute_confusion(elpd: FloatArray, is_clear: BoolArray) -> Columns:
    """Return matrices of true models x fitted models, each with its error as `NAME_se`.

    Parameters
    ----------
    elpd
        replicates x true models x fitted models: the leave-one-out log predictive density.
    is_clear
        replicates x true models: whether the model with the highest `elpd` is a clear verdict.

    Returns
    -------
    dict
        `p_selected` is P(selected | true), and `p_true` is P(true | selected) for equally
        probable true models. `p_clear` is P(selected by a clear verdict | true).
        `elpd_difference` is the mean of the fitted model's elpd minus the true model's.
        `pair_accuracy` is the probability that the true one of two models is ahead of the other,
        averaged over which is true; its diagonal is NaN.
    """
    model_count = elpd.shape[1]
    is_selected = elpd.argmax(axis=2)[..., None] == np.arange(model_count)
    difference = elpd - np.diagonal(elpd, axis1=1, axis2=2)[..., None]
    true_is_ahead = (1 - np.sign(difference)) / 2
    pair_scores = (true_is_ahead + true_is_ahead.mT) / 2
    pair_scores[:, np.eye(model_count, dtype=bool)] = np.nan
    estimates = {
        "p_selected": _estimate_probability(is_selected),
        "p_true": _estimate_probability(is_selected, is_selected.sum(axis=1, keepdims=True)),
        "p_clear": _estimate_probability(is_selected & is_clear[..., None]),
        "elpd_difference": _estimate_ratio(difference, np.ones_like(difference)),
        "pair_accuracy": _estimate_probability(pair_scores),
    }
    return {
        name + suffix: matrix
        for name, pair in estimates.items()
        for suffix, matrix in zip(("", "_se"), pair, strict=True)
    }


def _estimate_probability(
    counts: np.ndarray, totals: np.ndarray | int = 1
) -> tuple[FloatArray, FloatArray]:
    """Return `_estimate_ratio`, with an error of at least that of one event.

    Without that minimum, an estimate of 0 or 1 would appear exact.
    """
    totals = np.broadcast_to(totals, counts.shape)
    probability, error = _estimate_ratio(counts, totals)
    return probability, np.maximum(error, 1 / (1 + totals.sum(axis=0)))


def _estimate_ratio(
    numerators: np.ndarray, denominators: np.ndarray
) -> tuple[FloatArray, FloatArray]:
    """Return the ratio of two sums over the first axis and its delta-method error; NaN for 0/0."""
    total = np.where(denominators.any(axis=0), denominators.sum(axis=0), np.nan)
    ratio = numerators.sum(axis=0) / total
    return ratio, np.linalg.norm(numerators - ratio * denominators, axis=0) / total
