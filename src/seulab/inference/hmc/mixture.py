"""A mixture of t distributions that is fitted to a chain's draws, to propose independent ones.

In few dimensions one accepted proposal replaces a whole trajectory. It also crosses between the
modes, or along the ridge, that earlier draws have found.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from seulab.arrays import Array, FloatArray
from seulab.inference.hmc.mass_matrix import estimate_covariance, multiply_by_transpose

#: In more dimensions too few proposals are accepted.
MAX_DIMENSION = 16
#: Every mixture has this many components, so that they share a compiled program.
COMPONENT_COUNT = 8
#: The proposals in each iteration: in a first or tempered attempt, and in other retries.
MIN_PROPOSAL_COUNT, MAX_PROPOSAL_COUNT = 2, 4
#: A mixture is fitted to a random sample of at most this many draws.
MAX_FITTED_DRAW_COUNT = 2000
_DEGREES_OF_FREEDOM = 12
#: A component needs this many draws for each dimension. The others get no weight.
_DRAWS_PER_DIMENSION = 10
_EM_ITERATION_COUNT = 5


class Mixture(NamedTuple):
    """Each array has a first axis over components, and in the kernel a last batch axis."""

    weight: Any
    mean: Any
    #: The transposes of a square root of each scale matrix, and of its inverse.
    factor: Any
    inverse_factor: Any
    #: The log of the weight over the factor's determinant.
    log_height: Any

    @classmethod
    def from_moments(cls, weight: FloatArray, mean: FloatArray, covariance: FloatArray) -> Self:
        """Build a mixture, and pad it with components that have no weight."""
        factor = np.linalg.cholesky(covariance).mT
        log_height = np.log(weight) - np.log(np.linalg.diagonal(factor)).sum(axis=1)
        index = np.arange(COMPONENT_COUNT).clip(max=len(weight) - 1)
        is_used = np.arange(COMPONENT_COUNT) < len(weight)
        return cls(
            weight[index] * is_used,
            mean[index],
            factor[index],
            np.linalg.inv(factor)[index],
            np.where(is_used, log_height[index], -np.inf),
        )

    @classmethod
    def build_standard(cls, size: int) -> Self:
        """Return one standard t distribution in `size` dimensions."""
        return cls.from_moments(np.ones(1), np.zeros((1, size)), np.eye(size)[None])

    def propose(self, variates: Array, uniform: Array) -> jax.Array:
        """Move `variates`, from `sample_variates`, to the component that `uniform` selects."""
        rows = jnp.broadcast_to(variates, self.mean.shape)
        candidates = jnp.unstack(self.mean + multiply_by_transpose(self.factor, rows))
        selected, cumulative_weight = candidates[0], jnp.zeros_like(uniform)
        for weight, candidate in zip(jnp.unstack(self.weight), candidates[1:], strict=False):
            cumulative_weight += weight
            selected = jnp.where(uniform >= cumulative_weight, candidate, selected)
        return selected

    def compute_log_density(self, points: Array) -> jax.Array:
        """Evaluate the log density, up to a constant, at size x batch `points`."""
        scores = multiply_by_transpose(self.inverse_factor, points - self.mean)
        log_terms = self.log_height + _compute_log_kernel(sum(jnp.unstack(scores**2, axis=1)), self)
        return jax.nn.logsumexp(log_terms, axis=0)


def sample_variates(rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
    """Draw standard multivariate t variates, whose dimension is axis -2 of `shape`."""
    chi_squares = rng.chisquare(_DEGREES_OF_FREEDOM, (*shape[:-2], 1, shape[-1]))
    return rng.standard_normal(shape, np.float32) * np.sqrt(_DEGREES_OF_FREEDOM / chi_squares)


def fit_mixture(draws: FloatArray, rng: np.random.Generator) -> Mixture:
    """Fit as many components as size x count `draws` support, by expectation-maximisation."""
    draws = rng.permutation(draws, axis=1)[:, :MAX_FITTED_DRAW_COUNT]
    size, draw_count = draws.shape
    count = min(max(draw_count // (_DRAWS_PER_DIMENSION * size), 1), COMPONENT_COUNT)
    covariance = estimate_covariance(draws - draws.mean(axis=1, keepdims=True))
    means = _select_means(draws, covariance, count, rng)
    mixture = Mixture.from_moments(np.full(count, 1 / count), means, np.stack([covariance] * count))
    for _ in range(_EM_ITERATION_COUNT):
        log_terms = _compute_log_terms(mixture, draws, count)
        memberships = np.exp(log_terms - log_terms.max(axis=0)) + 1e-12
        memberships /= memberships.sum(axis=0)
        totals = memberships.sum(axis=1)
        means = memberships @ draws.T / totals[:, None]
        deviations = draws - means[..., None]
        scatters = (deviations * memberships[:, None]) @ deviations.mT
        # Each component is shrunk towards the pooled covariance, with the weight of `size` draws.
        pooled = scatters.sum(axis=0) / draw_count + 1e-6 * covariance
        covariances = (scatters + size * pooled) / (totals + size)[:, None, None]
        mixture = Mixture.from_moments(totals / draw_count, means, covariances)
    return mixture


def _select_means(
    draws: FloatArray, covariance: FloatArray, count: int, rng: np.random.Generator
) -> FloatArray:
    """Select draws that are far apart, as k-means++ does, so that a small mode gets a component."""
    scores, indices = np.linalg.solve(np.linalg.cholesky(covariance), draws), [0]
    distances = np.full(draws.shape[1], np.inf)
    while len(indices) < count:
        new_distances = ((scores - scores[:, indices[-1], None]) ** 2).sum(axis=0) + 1e-12
        distances = np.minimum(distances, new_distances)
        indices.append(rng.choice(len(distances), p=distances / distances.sum()))
    return draws.T[indices]


def _compute_log_terms(mixture: Mixture, draws: FloatArray, count: int) -> FloatArray:
    """Return the log of each of the first `count` components' terms of the density."""
    scores = mixture.inverse_factor[:count].mT @ (draws - mixture.mean[:count, :, None])
    log_kernel = _compute_log_kernel((scores**2).sum(axis=1), mixture)
    return np.asarray(mixture.log_height[:count, None] + log_kernel)


def _compute_log_kernel(squared_distance: Any, mixture: Mixture) -> Any:
    exponent = (_DEGREES_OF_FREEDOM + mixture.mean.shape[1]) / 2
    xp = squared_distance.__array_namespace__()
    return -exponent * xp.log1p(squared_distance / _DEGREES_OF_FREEDOM)
