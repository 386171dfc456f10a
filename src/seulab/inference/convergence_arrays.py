"""Rank-normalized R-hat and effective sample size (ESS) in NumPy, for many parameters at a time.

Every `series` is parameters x split chains x draws.
"""

import numpy as np

from seulab.arrays import FloatArray, IntArray


def compute_diagnostics(
    series: FloatArray, ascending: FloatArray, normal_scores: FloatArray, tail_ranks: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each parameter's R-hat, bulk ESS and tail ESS.

    `ascending` has each parameter's sorted draws, and `normal_scores[i]` is the score of rank
    (i + 1) / 2. Each tail's indicator is of the draws up to one of the 0-based `tail_ranks`.
    """

    def select_rank(rank: int) -> FloatArray:
        return ascending[:, rank, None, None]

    middle = ascending.shape[1] // 2
    distances = np.maximum(select_rank(middle - 1) - series, series - select_rank(middle))
    scores = _rank_normalize(series, normal_scores)
    rhat = np.fmax(_compute_rhat(scores), _compute_rhat(_rank_normalize(distances, normal_scores)))
    tails = [_compute_ess((series <= select_rank(r)).astype(np.float32)) for r in tail_ranks]
    return rhat, _compute_ess(scores), np.fmin.reduce(tails)


def _rank_normalize(series: FloatArray, normal_scores: FloatArray) -> FloatArray:
    """Replace each draw by the normal score of its rank. Ties get their mean rank."""
    flat = series.reshape(len(series), -1)
    row_starts = np.arange(0, flat.size, flat.shape[1])
    order = (np.argsort(flat) + row_starts[:, None]).ravel()
    ascending = flat.take(order)
    is_run_start = np.append(True, ascending[1:] != ascending[:-1])
    is_run_start[row_starts] = True
    starts = np.flatnonzero(is_run_start)
    lengths = np.diff(starts, append=flat.size)
    scores = np.empty(flat.size, np.float32)
    scores[order] = normal_scores[2 * (starts % flat.shape[1]) + lengths].repeat(lengths)
    return scores.reshape(series.shape)


def _decompose_variance(series: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the centered chains, the variance of their means, and their mean variance."""
    means = series.mean(axis=2, dtype=float)
    centered = series - means.astype(np.float32)[..., None]
    within = np.vecdot(centered, centered).mean(axis=1, dtype=float) / series.shape[2]
    return centered, means.var(axis=1, ddof=1), within


def _compute_rhat(series: FloatArray) -> FloatArray:
    _, between, within = _decompose_variance(series)
    return np.sqrt((1 - 1 / series.shape[2]) * (1 + between / within))


def _compute_ess(series: FloatArray) -> FloatArray:
    """Return the ESS by Geyer's initial monotone sequence, which ends within a few lags."""
    (_, chain_count, length), draw_count = series.shape, series[0].size
    centered, between, within = _decompose_variance(series)
    variance, unbiased_within = within + between, within * length / (length - 1)
    times, min_pair_sums = np.full(len(series), -1.0), np.full(len(series), np.inf)
    rows = np.arange(len(series))  # Those whose sequence has not ended.

    def correlate(lag: int) -> FloatArray:
        products = np.vecdot(centered[..., lag:], centered[..., : length - lag])
        covariance = products.sum(axis=1, dtype=float) / (chain_count * length)
        return np.asarray(1 - (unbiased_within[rows] - covariance) / variance[rows])

    for lag in range(0, length - 2, 2):
        even = correlate(lag) if lag else np.ones(len(rows))
        pair_sums = even + correlate(lag + 1)
        continues = (pair_sums > 0) & (lag + 4 < length)
        min_pair_sums[rows] = np.minimum(min_pair_sums[rows], pair_sums)
        last_terms = np.where((even > 0) | (pair_sums >= 0), even, 0)
        times[rows] += np.where(continues, 2 * min_pair_sums[rows], last_terms)
        if not continues.any():
            break
        if not continues.all():
            rows, centered = rows[continues], centered[continues]
    return np.where(variance > 0, draw_count / np.maximum(times, 1 / np.log10(draw_count)), np.nan)
