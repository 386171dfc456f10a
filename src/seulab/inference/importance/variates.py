"""Buffers of random variates, which are faster to read than to generate."""

from collections.abc import Callable

import numpy as np

from seulab.arrays import FloatArray


def build_variate_buffer(
    quantile_fn: Callable[[FloatArray], FloatArray],
    size: int,
    window_length: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return a circular buffer of `size` evenly spaced quantiles in random order.

    Its first `window_length` values are repeated at the end, so a window may start anywhere. Each
    value of a window with a random start has the distribution of `quantile_fn`, discretized.
    """
    quantiles = quantile_fn((rng.permutation(size) + 0.5) / size)
    return np.resize(quantiles, size + window_length).astype(np.float32)
