"""Expected utilities in JAX, with the derivative rules that make them fast.

The last axis of every array of parameters is the batch: independent chains, draws or simulated
truths, adjacent in memory so that each operation fills the processor's vector units.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from seulab.arrays import FloatArray
from seulab.model.expectations import compute_beliefs, compute_expectation
from seulab.model.grid import MAX_DIRECT_FEATURE_COUNT
from seulab.model.utilities import accumulate_increments

#: A matrix product of fewer multiplications takes longer to start than to run.
_MIN_PRODUCT_COUNT = 50_000


@jax.custom_vjp
def multiply_constant(constant: Array, variable: Array) -> Array:
    """Multiply by a constant matrix. XLA's backward pass is twice as fast given the transpose."""
    return constant @ variable


multiply_constant.defvjp(
    lambda constant, variable: (constant @ variable, constant),
    lambda constant, cotangent: (None, jax.lax.optimization_barrier(constant.mT) @ cotangent),
)


def should_multiply_matrices(contrasts: Array, features: Any) -> bool:
    """Return whether `compute_logits` is faster than a kernel's sum over the features."""
    product_count = features.size * contrasts.shape[-1]
    return features.shape[-1] > MAX_DIRECT_FEATURE_COUNT and product_count > _MIN_PRODUCT_COUNT


def compute_logits(contrasts: Array, features: Any) -> Array:
    """Return (cells x alternatives) x (K - 1) x batch, from `features` as in `Menus`."""
    beta_count, contrast_count, D, batch_size = contrasts.shape
    columns = contrasts.swapaxes(1, 2).reshape(beta_count, D, contrast_count * batch_size)
    logits = multiply_constant(features.reshape(beta_count, -1, D), columns)
    return logits.reshape(-1, contrast_count, batch_size)


def compute_expected_utilities(
    contrasts: Array, delta: Array, features: FloatArray, lotteries: FloatArray
) -> Array:
    """Return eta as rows x slots x batch, with the uncertain alternatives' slots first.

    `contrasts` is rows x (K - 1) x D x batch, and `delta` is rows x (K - 1) x batch. `features`
    and `lotteries` are as in `GridData`.
    """
    parts = []
    increments = jnp.unstack(delta[:, None], axis=2)
    utilities = accumulate_increments(increments)[1:]
    if features.shape[1]:
        logits = jnp.unstack((features[:, :, None] * contrasts[:, None]).sum(axis=3), axis=2)
        parts.append(_compute_uncertain_eta(logits, utilities))
    if lotteries.shape[1]:
        parts.append(compute_expectation(jnp.unstack(lotteries, axis=2)[1:], utilities))
    return jnp.concat(parts, axis=1)


@jax.custom_jvp
def _compute_uncertain_eta(logits: Sequence[Array], utilities: Sequence[Array]) -> Array:
    return compute_expectation(compute_beliefs(logits), utilities)


@_compute_uncertain_eta.defjvp
def _compute_uncertain_eta_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The derivative in a logit is its belief times (its utility - eta)."""
    logits, utilities = primals
    eta = compute_expectation(beliefs := compute_beliefs(logits), utilities)
    terms = [
        (u - eta) * d_logit + d_u for u, d_logit, d_u in zip(utilities, *tangents, strict=True)
    ]
    return eta, compute_expectation(beliefs, terms)
