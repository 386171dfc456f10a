"""Products and triangular solves with a small matrix for each block and batch element.

Matrices are blocks x rows x columns x batch, and vectors are blocks x entries x batch.
"""

import jax
import jax.numpy as jnp
import numpy as np

from seulab.arrays import Array


def multiply_vectors(matrices: Array, vectors: Array) -> Array:
    """Return `matrices` times `vectors`. In NumPy, the matrices have a batch axis of length 1."""
    if isinstance(vectors, np.ndarray):
        return np.asarray(matrices[..., 0] @ vectors)
    return jnp.einsum("jrcn,jcn->jrn", matrices, vectors)


def substitute_forward(matrices: Array, weights: Array, scales: Array, offsets: Array) -> jax.Array:
    """Solve x = offsets + weights * (L @ (scales * x)), where L is the strict lower triangle."""
    sums, entries = jnp.zeros_like(offsets), []
    inputs = (jnp.split(a, offsets.shape[1], axis=1) for a in (weights, scales, offsets))
    for index, (column, weight, scale, offset) in enumerate(
        zip(jnp.unstack(matrices, axis=2), *inputs, strict=True)
    ):
        entries.append(offset + weight * sums[:, index : index + 1])
        # Without the barrier, XLA would take a minute to compile this outside a kernel.
        sums = jax.lax.optimization_barrier(sums + column * (scale * entries[-1]))
    return jnp.concat(entries, axis=1)
