"""The utility increments delta: their transforms, and the utilities that they sum to."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np
lazy import jax
lazy import jax.numpy as jnp
lazy from scipy import special
lazy from scipy.linalg import helmert

from seulab.arrays import Array


def accumulate_increments(increments: Sequence[Any]) -> list[Any]:
    """Return the utility of each of K consequences, from K - 1 arrays of increments.

    Unlike `cumsum`, separate additions fuse with their neighbours in a compiled program.
    """
    return [increments[0].__array_namespace__().zeros_like(increments[0]), *accumulate(increments)]


def to_utilities(delta: Array, axis: int = 0) -> Any:
    """Return K utilities from 0 to 1 along `axis`, from the K - 1 increments along it."""
    xp = delta.__array_namespace__()
    return xp.stack(accumulate_increments(xp.unstack(delta, axis=axis)), axis=axis)


def shift_increments(delta: Array, deviations: Array) -> Any:
    """Add `deviations` to the log ratios of increments 2, 3, ... to the first, and renormalise.

    `delta` is rows (or 1) x (K - 1) x batch, and `deviations` is rows x (K - 2) x batch.
    """
    xp = deviations.__array_namespace__()
    logits = [xp.zeros_like(deviations.sum(axis=1)), *xp.unstack(deviations, axis=1)]
    max_logit = reduce(xp.maximum, logits)
    if xp is not np:
        max_logit = jax.lax.stop_gradient(max_logit)
    weights = [delta[:, k] * xp.exp(logit - max_logit) for k, logit in enumerate(logits)]
    total = reduce(xp.add, weights)
    return xp.stack([weight / total for weight in weights], axis=1)


def to_logits(log_ratios: Array) -> list[Any]:
    """Return K - 1 logits that sum to 0, from rows x (K - 2) x batch isometric log ratios."""
    xp = log_ratios.__array_namespace__()
    columns = xp.unstack(log_ratios, axis=1)
    return [
        reduce(xp.add, (weight * column for weight, column in zip(row, columns, strict=True)))
        for row in helmert(len(columns) + 1).T.tolist()
    ]


def compute_delta_scale(concentration: float) -> float:
    """Return the SD of each isometric log ratio of a symmetric Dirichlet variable."""
    return float(np.sqrt(special.polygamma(1, concentration)))


def constrain_simplex(log_ratios: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Map cells x (K - 2) x batch isometric log ratios to simplices, and their sums of logs.

    A symmetric Dirichlet log density with its log Jacobian is that sum times the concentration.
    """
    cell_count, ratio_count, batch_size = log_ratios.shape
    if ratio_count == 0:
        ones = jnp.ones((cell_count, 1, batch_size), log_ratios.dtype)
        return ones, jnp.zeros_like(ones[:, 0])
    logits = to_logits(log_ratios)
    # An unrolled softmax fuses with its neighbours.
    max_logit = jax.lax.stop_gradient(reduce(jnp.maximum, logits))
    weights = [jnp.exp(logit - max_logit) for logit in logits]
    total = reduce(jnp.add, weights)
    log_sum = -len(logits) * (max_logit + jnp.log(total))  # The logits sum to zero.
    return jnp.stack([weight / total for weight in weights], axis=1), log_sum
