"""Detect a long upper tail in the posterior of sensitivity, from its draws.

Choices with few errors bound sensitivity from below only, and the curvature of the log density
grows with it. Trajectories tuned to the bulk then reverse before the tail, often without diverging.
"""

from collections.abc import Mapping

import numpy as np

from seulab.arrays import Array

#: The tail starts this far above the median of log sensitivity, and is long if the 99% quantile
#: is as far above its start. A step size tuned to the median is then too large there by a factor e.
_MARGIN = 0.5
#: Below this log sensitivity, the likelihood is too smooth to need smaller steps.
_MIN_TAIL_START = np.log(20)


def find_long_tail(log_sensitivity: Array) -> float:
    """Return the log sensitivity at which a long tail starts, or infinity if there is none."""
    median, upper_quantile = np.quantile(log_sensitivity, [0.5, 0.99])
    tail_start = float(max(median + _MARGIN, _MIN_TAIL_START))
    return tail_start if upper_quantile > tail_start + _MARGIN else np.inf


def get_max_log_sensitivity(values: Mapping[str, Array]) -> Array:
    """Return the maximum of `log_alpha` and `log_omega` over cells, which are axis -2."""
    arrays = [values[name] for name in ("log_alpha", "log_omega") if name in values]
    maximum: Array = arrays[0].__array_namespace__().concat(arrays, axis=-2).max(axis=-2)
    return maximum
