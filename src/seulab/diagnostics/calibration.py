"""Simulation-based calibration: test that the ranks of truths among posterior draws are uniform."""

import numpy as np
from scipy import special

from seulab.arrays import Columns, IntArray

_MAX_BIN_COUNT = 20
#: The chi-squared approximation needs this many replicates expected in each bin.
_MIN_EXPECTED_COUNT = 5


def count_ranks(ranks: IntArray, max_rank: int) -> IntArray:
    """Return a histogram of `ranks`, skipping negative ones.

    `ranks` is replicates x parameters, and the result is parameters x (`max_rank` + 1).
    """
    parameter_count = ranks.shape[1]
    flat_indices = ranks + (max_rank + 1) * np.arange(parameter_count)
    counts = np.bincount(flat_indices[ranks >= 0], minlength=parameter_count * (max_rank + 1))
    return counts.reshape(parameter_count, max_rank + 1)


def bin_ranks(counts: IntArray) -> IntArray:
    """Merge the last axis of `counts` into as many equal bins as a chi-squared test allows."""
    rank_count, replicate_count = counts.shape[-1], counts.sum(axis=-1).min()
    bin_count = max(
        n
        for n in range(2, _MAX_BIN_COUNT + 1)
        if rank_count % n == 0 and (n == 2 or replicate_count >= _MIN_EXPECTED_COUNT * n)
    )
    return np.asarray(counts.reshape(*counts.shape[:-1], bin_count, -1).sum(axis=-1))


def compute_uniformity_tests(counts: IntArray) -> Columns:
    """Return a chi-squared test of uniformity for each row of rank `counts`."""
    observed = bin_ranks(counts)
    expected = observed.mean(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        statistic = ((observed - expected) ** 2 / expected).sum(axis=-1)
    degrees_of_freedom = np.full(statistic.shape, observed.shape[-1] - 1)
    p_value = special.chdtrc(degrees_of_freedom, statistic)
    return {"chi_squared": statistic, "df": degrees_of_freedom, "p_value": p_value}
