"""Reset chains that warm-up left in a mode of negligible mass.

A mode's log mass is its mean log density plus its entropy. Density alone would also reset a chain
in a wide mode that holds real mass, and so hide that mode from R-hat.
"""

import jax
import numpy as np

from seulab.arrays import Array, FloatArray
from seulab.inference.hmc.mass_matrix import estimate_covariance
from seulab.inference.hmc.state import HMCState


def reset_stuck_chains(trace: HMCState, *, by_block: bool) -> HMCState:
    """Return `trace` with each stuck chain, or stuck block, replaced by that of the best chain.

    A chain is stuck if both its mean log density and its estimated log mass are far below those
    of the chain with the highest density. The margin grows with the noise of those estimates.
    """
    info, gradient = trace.info, trace.gradient
    log_density = np.asarray(info.block_density if by_block else info.density[:, None]).mean(axis=0)
    size = gradient.local.shape[2] if by_block else gradient.global_.shape[1]
    margin, best = 3 + 1.5 * np.sqrt(size), np.argmax(log_density, axis=1, keepdims=True)
    is_stuck = log_density < np.take_along_axis(log_density, best, axis=1) - margin
    if not is_stuck.any():
        return trace
    entropy = _estimate_entropy(gradient.local)
    if not by_block:
        entropy = entropy.sum(axis=0) + _estimate_entropy(gradient.global_[:, None])
    log_mass = log_density + entropy
    is_stuck &= log_mass < np.take_along_axis(log_mass, best, axis=1) - margin
    source = np.where(is_stuck, best, np.arange(log_density.shape[1]))
    if not by_block:
        result: HMCState = jax.tree.map(lambda array: array[..., source[0]], trace)
        return result

    def copy_blocks(array: FloatArray) -> FloatArray:
        return np.take_along_axis(array, source[None, :, None], axis=-1)

    return trace._replace(
        position=trace.position._replace(local=copy_blocks(trace.position.local)),
        gradient=gradient._replace(local=copy_blocks(gradient.local)),
        info=info._replace(auxiliary=jax.tree.map(copy_blocks, info.auxiliary)),
    )


def _estimate_entropy(gradients: Array) -> FloatArray:
    """Estimate the entropy, up to a constant, of each chain's mode as blocks x chains.

    `gradients` is iterations x blocks x size x chains. In a normal mode their covariance is the
    precision matrix, which they show even before a chain has crossed the mode.
    """
    by_chain = np.transpose(np.asarray(gradients, float), (1, 3, 2, 0))
    return np.asarray(-np.linalg.slogdet(estimate_covariance(by_chain)).logabsdet / 2)
