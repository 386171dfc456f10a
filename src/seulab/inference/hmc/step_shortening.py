"""Position-dependent step sizes for a long upper tail of sensitivity; see `inference.long_tail`.

The step size depends on the position through an auxiliary variable, `log_shortening`. It is the
excess of log sensitivity over `tail_start`, minus an exponential variate, and is constant during a
trajectory. Its density enters the Metropolis ratio, so the posterior is unchanged.
"""

import jax.numpy as jnp

from seulab.arrays import Array
from seulab.inference.protocol import DensityInfo

#: The mean of the exponential variate in `log_shortening`.
_EXPONENTIAL_MEAN = 0.5


def sample_log_shortening(info: DensityInfo, tail_start: Array, uniform: Array) -> Array:
    """Draw the auxiliary variable. If positive, the step size is divided by its exponential."""
    return _compute_excess(info, tail_start) + _EXPONENTIAL_MEAN * jnp.log1p(-uniform)


def compute_log_density_ratio(
    start: DensityInfo, end: DensityInfo, tail_start: Array, log_shortening: Array
) -> Array:
    """Return the log density of `log_shortening` given `end`, minus that given `start`."""
    start_excess, end_excess = _compute_excess(start, tail_start), _compute_excess(end, tail_start)
    log_ratio = (start_excess - end_excess) / _EXPONENTIAL_MEAN
    return jnp.where(log_shortening <= end_excess, log_ratio, -jnp.inf)


def _compute_excess(info: DensityInfo, tail_start: Array) -> Array:
    return jnp.maximum(info.log_sensitivity - tail_start, 0)
