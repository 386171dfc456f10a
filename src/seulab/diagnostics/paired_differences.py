"""Paired differences between conditions that use common random numbers."""

import numpy as np

from seulab.arrays import FloatArray


def compute_paired_difference(
    metric: str, first: FloatArray, second: FloatArray
) -> tuple[float, float]:
    """Return the second condition's `metric` minus the first's, and its standard error.

    `first` and `second` are the conditions' scores on the same replicates.
    """
    is_paired = np.isfinite(first) & np.isfinite(second)
    if is_paired.sum() < 2:
        return np.nan, np.nan
    first, second = first[is_paired], second[is_paired]
    if metric.endswith("rmse"):
        first_rmse, second_rmse = np.sqrt(first.mean()), np.sqrt(second.mean())
        difference = second_rmse - first_rmse
        terms = second / (2 * second_rmse) - first / (2 * first_rmse)  # The delta method.
    else:
        terms = second - first
        difference = terms.mean()
    return float(difference), float(terms.std(ddof=1) / np.sqrt(len(terms)))
