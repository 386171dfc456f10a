"""Coordinates for beta in a basis that rotates with the utilities.

Choices determine the part of beta that moves belief from bad consequences to good ones, and say
much less of the rest. Which part that is depends on delta, so in a fixed basis the posterior is
thin and curved. Here the first basis vector always points along the utilities. The prior on beta
is invariant under rotation, so the coordinates are independent normals.

Every function takes NumPy or JAX arrays with a last axis over the batch.
"""

from functools import cache
from typing import Any

import numpy as np

from seulab.arrays import FloatArray


def compute_basis(utilities: Any) -> Any:
    """Return an orthonormal basis of beta's centred rows, as ... x K x (K - 1) x batch.

    `utilities` is ... x K x batch. The basis is that of evenly spaced utilities, under the
    smallest rotation that takes its first vector to the direction of `utilities`.
    """
    xp = utilities.__array_namespace__()
    reference = _compute_polynomial_basis(utilities.shape[-2]).astype(utilities.dtype)
    centred = utilities - utilities.mean(axis=-2, keepdims=True)
    first = (centred / xp.sqrt((centred**2).sum(axis=-2, keepdims=True)))[..., None, :]
    cosines = (first * reference).sum(axis=-3, keepdims=True)
    factors = cosines[..., 1:, :] / (1 + cosines[..., :1, :])
    return xp.concat([first, reference[:, 1:] - (first + reference[:, :1]) * factors], axis=-2)


def reshape_coordinates(coordinates: Any, K: int) -> Any:
    """View cells x coordinates x batch as cells x (K - 1) x D x batch."""
    cell_count, size, batch_size = coordinates.shape
    return coordinates.reshape(cell_count, K - 1, size // (K - 1), batch_size)


def to_contrasts(basis: Any, coordinates: Any) -> Any:
    """Return beta's rows less the first. They and `coordinates` are cells x (K - 1) x D x batch."""
    differences = basis[:, 1:] - basis[:, :1]
    return sum(differences[:, :, j, None] * coordinates[:, None, j] for j in range(basis.shape[2]))


def center_rows(contrasts: Any) -> Any:
    """Return beta less its mean row, as cells x K x D x batch."""
    first = -contrasts.sum(axis=1, keepdims=True) / (contrasts.shape[1] + 1)
    return contrasts.__array_namespace__().concat([first, first + contrasts], axis=1)


def add_mean_row(centred: FloatArray, normal: FloatArray, beta_sd: float) -> None:
    """Add beta's mean row in place. Its posterior is its prior, so `normal` variates give it."""
    centred += beta_sd / centred.shape[1] ** 0.5 * normal[:, None]


def reflect_coordinates(basis: Any, coordinates: Any, k: Any) -> Any:
    """Swap rows `k` and `k` + 1, as far as that leaves the first coordinate unchanged.

    If the two consequences have nearly equal utilities, this is the posterior's other mode.
    """
    normal = (basis[:, k] - basis[:, k + 1]).at[:, 0].set(0)[:, :, None]
    projection = (normal * coordinates).sum(axis=1, keepdims=True)
    return coordinates - 2 * normal * projection / (normal**2).sum(axis=1, keepdims=True)


@cache
def _compute_polynomial_basis(K: int) -> FloatArray:
    """Return the orthonormal polynomials on K points, from the linear one up."""
    basis, triangle = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, K), K - 1))
    return np.asarray(basis * np.sign(np.diag(triangle)))[:, 1:, None]
