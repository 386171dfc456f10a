"""The Pareto k diagnostic of Pareto smoothed importance sampling (PSIS).

The estimator is that of `arviz_stats`, which needs all raw weights and takes longer than the
resampling itself. This one needs only the weights that survived rejection control.
"""

import math

import numpy as np

from seulab.arrays import FloatArray
from seulab.runtime.numba_jit import compile_numba

#: The weakly informative prior of PSIS on k, as a mean and a number of pseudo-observations.
_PRIOR_MEAN, _PRIOR_COUNT = 0.5, 10


def estimate_pareto_k(weights: FloatArray, floor: float, proposal_count: int) -> float:
    """Return the Pareto shape of the largest raw weights, or NaN if they are constant.

    `weights` are the raw weights that survived rejection control at `floor`, out of
    `proposal_count`, which is over 225. The tail is the largest 3 * sqrt(`proposal_count`) raw
    weights. If it lies above `floor`, the result is exact. Otherwise it is an estimate, in which a
    survivor below `floor` represents `floor / weight` proposals.
    """
    tail_size = int(3 * math.sqrt(proposal_count))
    start = max(len(weights) - tail_size - 1, 0)
    largest = np.partition(weights, start)[start:]
    largest.sort()
    return _fit_pareto_shape(_compute_exceedances(largest, floor, tail_size))


@compile_numba
def _compute_exceedances(ascending: FloatArray, floor: float, tail_size: int) -> FloatArray:
    """Return the `tail_size` largest raw weights less the next one, in descending order."""
    tail = np.empty(tail_size + 1)
    index, weight, represented_count = len(ascending), 0.0, 0.0
    for rank in range(tail_size + 1):
        if represented_count < rank + 0.5 and index > 0:
            index -= 1
            weight = ascending[index]
            represented_count += max(1.0, floor / weight)
        tail[rank] = weight
    return tail[:-1] - weight


@compile_numba
def _fit_pareto_shape(exceedances: FloatArray) -> float:
    """Fit a generalized Pareto distribution to descending `exceedances`; return its shape.

    This is Zhang and Stephens's estimator: the posterior mean, on a grid, of theta = -k / sigma.
    """
    size = len(exceedances)
    quartile = exceedances[size - int(size / 4 + 0.5)]
    if not quartile > exceedances[-1]:
        return np.nan
    grid_size = 30 + int(size**0.5)
    thetas, log_likelihoods = np.empty(grid_size), np.empty(grid_size)
    for i in range(grid_size):
        theta = 1 / exceedances[0] + (1 - math.sqrt(grid_size / (i + 0.5))) / (3 * quartile)
        shape = _compute_profile_shape(exceedances, theta)
        # Tied weights can make theta 0, where the distribution is exponential.
        rate = -theta / shape if shape else 1 / exceedances.mean()
        thetas[i], log_likelihoods[i] = theta, size * (math.log(rate) - shape - 1)
    max_log_likelihood, total, weighted_total = log_likelihoods.max(), 0.0, 0.0
    for i in range(grid_size):
        likelihood = math.exp(log_likelihoods[i] - max_log_likelihood)
        total, weighted_total = total + likelihood, weighted_total + likelihood * thetas[i]
    shape = _compute_profile_shape(exceedances, weighted_total / total)
    return (size * shape + _PRIOR_COUNT * _PRIOR_MEAN) / (size + _PRIOR_COUNT)


@compile_numba
def _compute_profile_shape(exceedances: FloatArray, theta: float) -> float:
    """Return the mean of log(1 - theta * x) over descending `exceedances`.

    It takes one logarithm per block of factors, as many as cannot overflow or underflow.
    """
    total, start = 0.0, 0
    while start < len(exceedances):
        max_log_factor = abs(math.log(1 - theta * exceedances[start]))
        # The comparison is false for NaN, so that every iteration advances.
        length = int(700 / max(max_log_factor, 0.1)) if max_log_factor < 700 else 1
        block = exceedances[start : start + length]
        product = 1.0
        for i in range(len(block)):
            product *= 1 - theta * block[i]
        total, start = total + math.log(product), start + len(block)
    return total / len(exceedances)
