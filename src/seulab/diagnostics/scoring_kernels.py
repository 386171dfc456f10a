"""Numba kernels that score one replicate's draws, which have the shape parameters x draws."""

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.runtime.numba_jit import compile_numba


@compile_numba
def compute_covariances(draws: FloatArray, mean: FloatArray, reference_row: int) -> FloatArray:
    """Return the covariance of each row of `draws` with `reference_row`."""
    covariances, centres = np.empty(len(draws)), mean.astype(draws.dtype)
    for row in range(len(draws)):
        total = draws.dtype.type(0)
        for i in range(draws.shape[1]):
            reference_deviation = draws[reference_row, i] - centres[reference_row]
            total += (draws[row, i] - centres[row]) * reference_deviation
        covariances[row] = total / (draws.shape[1] - 1)
    return covariances


@compile_numba
def compute_ranks(
    draws: FloatArray, rows: IntArray, truth: FloatArray, thinned_count: int
) -> tuple[IntArray, IntArray]:
    """Count how many of `thinned_count` evenly spaced draws are below, and equal to, each truth.

    `truth[i]` is compared with `draws[rows[i]]`. The last truth must be the log-likelihood.
    """
    below_count, tie_count = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int64)
    for i in range(thinned_count):
        draw_index = i * (draws.shape[1] - 1) // (thinned_count - 1)
        for truth_index, row in enumerate(rows):
            draw, true_value = draws[row, draw_index], truth[truth_index]
            # The log-likelihood has rounding error even if every choice has probability 1.
            if truth_index == len(rows) - 1:
                draw, true_value = np.rint(100 * draw), np.rint(100 * true_value)
            below_count[truth_index] += draw < true_value
            tie_count[truth_index] += draw == true_value
    return below_count, tie_count
