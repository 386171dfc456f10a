"""Sequential Monte Carlo: weighted draws of a posterior, resampled and moved as choices arrive.

A move is a Metropolis step of the preconditioned Crank-Nicolson kernel, around a Student t
distribution that is fitted to the other particles. It needs no gradient, and proposes independent
draws where the posterior is near that distribution.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from seulab.arrays import FloatArray, IntArray

PARTICLE_COUNT = 2048
#: Particles are resampled when their effective sample size is below this fraction of their count.
_MIN_ESS_FRACTION = 0.6
_DEGREES_OF_FREEDOM = 8
_TARGET_ACCEPTANCE, _MIN_STEP_SIZE = 0.3, 0.01
#: Moves continue until the particles' correlation with their resampled positions is below this.
_MAX_CORRELATION = 0.3
#: `sample_posterior` returns this many sets of the particles, with a lower correlation.
_SNAPSHOT_COUNT, _MAX_SNAPSHOT_CORRELATION = 4, 0.2
#: The limit on its moves of each particle, for each temperature and each snapshot.
_MAX_SWEEP_COUNT = 30


class Posterior(NamedTuple):
    """The log prior and log-likelihood of coordinates x draws."""

    compute_log_prior: Callable[[FloatArray], FloatArray]
    compute_log_likelihood: Callable[[FloatArray], FloatArray]


class Particles(NamedTuple):
    """Weighted draws. The copies of a resampled particle are adjacent."""

    #: coordinates x particles
    points: FloatArray
    log_likelihood: FloatArray
    log_weights: FloatArray
    #: From 0 to 1, where a proposal is independent of the current point.
    step_size: float = 1.0
    #: An estimate of the points' correlation with those at the last resampling.
    correlation: float = 0.0
    #: The index of the next particle to move.
    cursor: int = 0

    @classmethod
    def from_prior(cls, points: FloatArray) -> Self:
        """Return equally weighted particles, before any choice."""
        return cls(points, *np.zeros((2, points.shape[1])))

    @property
    def weights(self) -> FloatArray:
        """The weights, which sum to 1."""
        return _normalize(self.log_weights)

    def draw_indices(self, rng: np.random.Generator) -> IntArray:
        """Return as many equally weighted indices, ascending, by systematic resampling."""
        count = len(self.log_weights)
        indices = self.weights.cumsum().searchsorted((rng.random() + np.arange(count)) / count)
        return np.minimum(indices, count - 1)

    def resample(self, rng: np.random.Generator) -> Self:
        """Return equally weighted particles."""
        indices = self.draw_indices(rng)
        return self._replace(
            points=self.points[:, indices],
            log_likelihood=self.log_likelihood[indices],
            log_weights=np.zeros(len(indices)),
            correlation=1.0,
        )

    def add_observation(self, log_likelihood: FloatArray) -> Self:
        """Multiply the weights by the likelihood of one more choice."""
        return self._replace(
            log_likelihood=self.log_likelihood + log_likelihood,
            log_weights=self.log_weights + log_likelihood,
        )


def refresh_particles(
    particles: Particles, posterior: Posterior, rng: np.random.Generator, max_move_count: int
) -> Particles:
    """Resample if the weights have degenerated, and make at most `max_move_count` moves.

    A move leaves a weighted sample valid, so later calls make the moves that are still needed.
    """
    if _compute_ess_fraction(particles.log_weights) < _MIN_ESS_FRACTION:
        particles = particles.resample(rng)
    return _decorrelate(particles, posterior, rng, max_move_count, _MAX_CORRELATION)


def sample_posterior(
    prior_points: FloatArray, posterior: Posterior, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return equally weighted points and their log-likelihoods, by tempering from the prior."""
    particles = Particles.from_prior(prior_points)
    particles = particles._replace(log_likelihood=posterior.compute_log_likelihood(prior_points))
    move_count, exponent = _MAX_SWEEP_COUNT * prior_points.shape[1], 0.0
    snapshots: list[Particles] = []
    while len(snapshots) < _SNAPSHOT_COUNT:
        if exponent < 1:
            increment = _find_increment(particles.log_likelihood, 1 - exponent)
            exponent = 1.0 if increment == 1 - exponent else exponent + increment
            particles = particles._replace(log_weights=increment * particles.log_likelihood)
            particles = particles.resample(rng)
        limit = _MAX_CORRELATION if exponent < 1 else _MAX_SNAPSHOT_CORRELATION
        particles = particles._replace(correlation=1.0)
        particles = _decorrelate(particles, posterior, rng, move_count, limit, exponent)
        snapshots += [particles] * (exponent == 1)
    return (
        np.hstack([snapshot.points for snapshot in snapshots]),
        np.hstack([snapshot.log_likelihood for snapshot in snapshots]),
    )


def _normalize(log_weights: FloatArray) -> FloatArray:
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.sum())


def _compute_ess_fraction(log_weights: FloatArray) -> float:
    return float(1 / (_normalize(log_weights) ** 2).sum() / len(log_weights))


def _find_increment(log_likelihood: FloatArray, increment: float) -> float:
    """Shorten an `increment` of the likelihood's exponent until the weights retain enough ESS."""
    while _compute_ess_fraction(increment * log_likelihood) < _MIN_ESS_FRACTION - 0.1:
        increment *= 0.8
    return increment


def _decorrelate(
    particles: Particles,
    posterior: Posterior,
    rng: np.random.Generator,
    max_move_count: int,
    max_correlation: float,
    exponent: float = 1.0,
) -> Particles:
    """Move up to half of the particles at a time, under the likelihood's power `exponent`."""
    batch_size = min(max_move_count, len(particles.log_weights) // 2)
    for _ in range(max_move_count // batch_size):
        if particles.correlation <= max_correlation:
            break
        particles = _move_batch(particles, posterior, rng, batch_size, exponent)
    return particles


def _move_batch(
    particles: Particles,
    posterior: Posterior,
    rng: np.random.Generator,
    batch_size: int,
    exponent: float,
) -> Particles:
    """Make one move of each of the next `batch_size` particles."""
    dimension, count = particles.points.shape
    batch, others = np.split(np.roll(np.arange(count), -particles.cursor), [batch_size])
    mean, factor = fit_normal(
        particles.points[:, others], _normalize(particles.log_weights[others])
    )
    current, step_size = particles.points[:, batch], particles.step_size
    scores, shape = np.linalg.inv(factor) @ (current - mean), (_DEGREES_OF_FREEDOM + dimension) / 2
    rates = (_DEGREES_OF_FREEDOM + (scores**2).sum(axis=0)) / 2
    noise = rng.standard_normal(scores.shape) * np.sqrt(rates / rng.gamma(shape, size=batch_size))
    persistence = math.sqrt(1 - step_size**2)
    scores = persistence * scores + step_size * noise
    proposed = mean + factor @ scores
    with np.errstate(all="ignore"):  # A far proposal may overflow. Its NaN is then rejected.
        log_likelihood = posterior.compute_log_likelihood(proposed)
        log_ratio = exponent * (log_likelihood - particles.log_likelihood[batch])
        log_ratio += posterior.compute_log_prior(proposed) - posterior.compute_log_prior(current)
        log_ratio += shape * np.log((_DEGREES_OF_FREEDOM + (scores**2).sum(axis=0)) / 2 / rates)
    is_accepted = -rng.standard_exponential(batch_size) < log_ratio
    points, log_likelihoods = particles.points.copy(), particles.log_likelihood.copy()
    points[:, batch[is_accepted]] = proposed[:, is_accepted]
    log_likelihoods[batch[is_accepted]] = log_likelihood[is_accepted]
    acceptance = float(is_accepted.mean())
    step_size *= math.exp(2 * (acceptance - _TARGET_ACCEPTANCE))
    decay = (1 - acceptance * (1 - persistence)) ** (batch_size / count)
    return particles._replace(
        points=points,
        log_likelihood=log_likelihoods,
        step_size=min(max(step_size, _MIN_STEP_SIZE), 1),
        correlation=particles.correlation * decay,
        cursor=(particles.cursor + batch_size) % count,
    )


def fit_normal(
    points: FloatArray, weights: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the mean, as a column, and the Cholesky factor of the covariance."""
    weights = np.full(points.shape[1], 1 / points.shape[1]) if weights is None else weights
    mean = points @ weights[:, None]
    covariance = (points - mean) * weights @ (points - mean).T
    # There may be fewer distinct points than coordinates.
    return mean, np.linalg.cholesky(covariance + np.diag(1e-4 * covariance.diagonal() + 1e-12))
