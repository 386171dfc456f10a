"""A mass matrix per data set, dense within the global coordinates and within each block.

Blocks are independent given the global coordinates, and depend strongly only on the first few,
the *coupled* ones. So the factor (a square root of the inverse mass matrix) has a matrix for the
global coordinates, a matrix per block, and each block's regression on the coupled coordinates.
Its cost is linear in the number of blocks.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from seulab.arrays import Array, FloatArray
from seulab.inference.protocol import Position

#: Up to this size, a matrix is copied for every chain. Larger copies would not fit in the cache.
_MAX_COPIED_SIZE = 32
#: Larger matrices are padded to this many rows. With fewer, XLA multiplies ten times more slowly.
_MIN_PADDED_ROW_COUNT = 129


class MassMatrixFactor(NamedTuple):
    """A square root of one fit's inverse mass matrix."""

    global_: FloatArray  #: 1 x global size x global size
    local: FloatArray  #: blocks x local size x local size
    coupling: FloatArray  #: blocks x local size x coupled size

    @classmethod
    def from_scales(cls, scales: Position, coupled_size: int) -> Self:
        """Return the diagonal factor with `scales`, which have a batch axis of length 1."""
        global_, local = (s * np.eye(s.shape[1]) for s in (scales.global_[None], scales.local))
        return cls(global_, local, np.zeros((*local.shape[:2], coupled_size)))


class BatchedFactor(NamedTuple):
    """The factors of a batch of fits, each of which has consecutive chains on the batch axis."""

    global_: Array
    global_transposed: Array
    local: Array
    local_transposed: Array
    coupling: Array

    @classmethod
    def from_factors(cls, factors: Sequence[MassMatrixFactor], chain_count: int) -> Self:
        """Arrange `factors` in the memory layout that is fastest to multiply by."""

        def repeat_per_chain(matrices: FloatArray) -> Array:
            return np.moveaxis(matrices, 0, -1).repeat(chain_count, -1)

        def pack_matrices(matrices: FloatArray) -> Array:
            is_large = matrices.shape[-1] > _MAX_COPIED_SIZE
            return _pad_rows(matrices, axis=2) if is_large else repeat_per_chain(matrices)

        global_, local, coupling = map(np.stack, zip(*factors, strict=True))
        return cls(
            pack_matrices(global_),
            pack_matrices(global_.mT),
            pack_matrices(local),
            pack_matrices(local.mT),
            repeat_per_chain(coupling),
        )

    def multiply(self, vector: Position) -> Position:
        """Multiply each chain's `vector` by its factor."""
        global_ = multiply_by_transpose(self.global_transposed, vector.global_[None])[0]
        local = multiply_by_transpose(self.local_transposed, vector.local)
        for index, coefficients in enumerate(jnp.unstack(self.coupling, axis=2)):
            local += coefficients * global_[index]
        return Position(global_, local)

    def multiply_transposed(self, vector: Position) -> Position:
        """Multiply each chain's `vector` by the transpose of its factor."""
        global_ = vector.global_
        if self.coupling.size:
            coupled = (self.coupling * vector.local[:, :, None]).sum(axis=1).sum(axis=0)
            global_ += jnp.pad(coupled, ((0, len(global_) - len(coupled)), (0, 0)))
        return Position(
            multiply_by_transpose(self.global_, global_[None])[0],
            multiply_by_transpose(self.local, vector.local),
        )


def multiply_by_transpose(matrices: Array, vectors: Array) -> jax.Array:
    """Multiply `vectors` (blocks x size x batch) by the transposes of packed `matrices`."""
    block_count, size, _ = vectors.shape
    if size <= _MAX_COPIED_SIZE:
        # Without barriers XLA computes the vectors once for each term, and the sum for each use.
        materialized = jax.lax.optimization_barrier(vectors)
        terms = (matrices[:, row] * materialized[:, row, None] for row in range(size))
        return jnp.asarray(jax.lax.optimization_barrier(sum(terms, jnp.zeros_like(vectors))))
    by_fit = _pad_rows(vectors.reshape(block_count, size, len(matrices), -1), axis=1)
    return jnp.einsum("fjab,jafc->jbfc", matrices, by_fit).reshape(vectors.shape)


def _pad_rows(array: Array, axis: int) -> Array:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, max(0, _MIN_PADDED_ROW_COUNT - array.shape[axis]))
    padded: Array = array.__array_namespace__().pad(array, widths)
    return padded


def estimate_factor(
    previous: MassMatrixFactor, draws: Position, gradients: Position | None
) -> tuple[MassMatrixFactor, float]:
    """Fit a factor to `draws`; return it and the largest posterior SD after whitening by it.

    With `gradients`, each matrix minimises the Fisher divergence from a standard normal, as in
    nutpie, which needs far fewer draws than a covariance does. Correlations are shrunk towards
    those of `previous`, so that a short window does no harm.
    """
    global_draws, local_draws = _subtract_mean(draws)
    coupled = global_draws[: previous.coupling.shape[2]]
    scatter = coupled @ coupled.T
    ridge = 0.02 * np.diag(np.diag(scatter)) + 1e-12 * np.eye(len(coupled))
    residuals = local_draws - previous.coupling @ coupled
    coupling = previous.coupling + residuals @ coupled.T @ np.linalg.inv(scatter + ridge)
    global_gradients = local_gradients = None
    if gradients is not None:
        centered = _subtract_mean(gradients)
        centered.global_[: len(coupled)] += (coupling.mT @ centered.local).sum(axis=0)
        global_gradients = previous.global_.mT @ centered.global_
        local_gradients = previous.local.mT @ centered.local
    global_update, global_sd = _estimate_dense_factor(
        np.linalg.inv(previous.global_) @ global_draws, global_gradients
    )
    local_update, local_sd = _estimate_dense_factor(
        np.linalg.inv(previous.local) @ (local_draws - coupling @ coupled), local_gradients
    )
    factor = MassMatrixFactor(
        previous.global_ @ global_update, previous.local @ local_update, coupling
    )
    return factor, max(global_sd, local_sd)


def _subtract_mean(draws: Position) -> Position:
    return Position(*(array - array.mean(axis=-1, keepdims=True) for array in draws))


def _estimate_dense_factor(
    draws: FloatArray, gradients: FloatArray | None
) -> tuple[FloatArray, float]:
    if draws.shape[-2] == 0:
        return np.zeros((*draws.shape[:-1], 0)), 0.0
    covariance = estimate_covariance(draws)
    if gradients is None:
        return np.linalg.cholesky(covariance), 1.0
    # The geometric mean of the covariance and the inverse covariance of the gradients.
    cholesky = np.linalg.cholesky(estimate_covariance(gradients))
    eigenvalues, eigenvectors = np.linalg.eigh(cholesky.mT @ covariance @ cholesky)
    whitened_sds = np.maximum(eigenvalues, 1e-12) ** 0.25
    factor = np.linalg.solve(cholesky.mT, eigenvectors) * whitened_sds[..., None, :]
    return factor, float(whitened_sds.max())


def estimate_covariance(centered: FloatArray) -> FloatArray:
    """Return the regularised covariance of `centered` (... x size x draws), whose mean is 0."""
    size, draw_count = centered.shape[-2:]
    scatter = centered @ centered.mT
    # Shrink towards the sample's own diagonal, so that a change of scale is not damped.
    variances = np.einsum("...ii->...i", scatter) / draw_count + 1e-10
    prior_weight = 1 + size / 8
    shrunk = scatter + prior_weight * variances[..., None] * np.eye(size)
    return np.asarray(shrunk / (draw_count + prior_weight))
