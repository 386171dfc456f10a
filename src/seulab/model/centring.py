"""Partially centred coordinates for the blocks' random effects in a hierarchy."""

from typing import Any, NamedTuple

import numpy as np
lazy import jax
lazy import jax.numpy as jnp

from seulab.arrays import Array, JaxArray
lazy from seulab.model import matrix_ops


class Effects(NamedTuple):
    """The blocks' effects as mean + scale * score. Each array is blocks x effects x batch."""

    mean: JaxArray
    scale: JaxArray
    score: JaxArray


class Centring(NamedTuple):
    """A normal approximation to each block's likelihood of each of its effects.

    A coordinate is an effect's z-score under the posterior that this approximation gives. Zero
    information gives the non-centred parameterization.

    With a `coupling`, the effects are placed in order. Each one's likelihood is
    conditional on the effects placed so far, and marginal over the others. A change in the
    population then moves a block along its likelihood's ridges, and not across them.
    """

    #: Both are blocks x effects x batch.
    estimate: Any
    information: Any
    #: blocks x effects x effects x batch: the derivative of each estimate in every earlier effect,
    #: and in the mean of every later one. None if the effects are separate.
    coupling: Any = None

    def compute_location_and_scale(self, mean: Array, scale: Array) -> tuple[Array, Array]:
        """Return the approximate posterior mean and SD of the score, apart from any coupling."""
        precision = 1 + scale**2 * self.information
        posterior_sd = 1 / precision.__array_namespace__().sqrt(precision)
        return scale * self.information * (self.estimate - mean) / precision, posterior_sd

    def compute_scores(
        self, coordinates: jax.Array, mean: jax.Array, scale: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the scores, and the diagonal of their triangular Jacobian in `coordinates`."""
        location, sd = self._shift_estimates(mean).compute_location_and_scale(mean, scale)
        scores = location + sd * coordinates
        if self.coupling is not None:
            weights = scale * self.information * sd**2
            scores = matrix_ops.substitute_forward(self.coupling, weights, scale, scores)
        return jnp.asarray(scores), jnp.asarray(sd)

    def compute_coordinates(self, effects: Effects) -> Any:
        """Undo `compute_scores`, in NumPy or JAX."""
        mean, scale, score = effects
        shifted = self._shift_estimates(mean)
        if self.coupling is not None:
            shifts = matrix_ops.multiply_vectors(self.coupling * _mask_placed(mean), scale * score)
            shifted = shifted._replace(estimate=shifted.estimate + shifts)
        location, sd = shifted.compute_location_and_scale(mean, scale)
        return (score - location) / sd

    def compute_coordinate_shifts(self, shifts: Effects) -> Any:
        """Return the change in the coordinates when the means and scores change by `shifts`."""
        return self._replace(estimate=0).compute_coordinates(shifts)

    def to_score_gradient(self, gradient: Array, scale: Array) -> Any:
        """Convert a gradient in the coordinates to one in the scores."""
        _, sd = self.compute_location_and_scale(0 * scale, scale)
        if self.coupling is None:
            return gradient / sd
        transposed = (self.coupling * _mask_placed(scale)).swapaxes(1, 2)
        weighted = scale * self.information * sd * gradient
        return gradient / sd - scale * matrix_ops.multiply_vectors(transposed, weighted)

    def _shift_estimates(self, mean: Array) -> Centring:
        if self.coupling is None:
            return self
        return self._replace(
            estimate=self.estimate + matrix_ops.multiply_vectors(self.coupling, mean)
        )


def _mask_placed(effects: Array) -> Any:
    """Return effects x effects x 1: whether the column's effect is placed before the row's."""
    return np.tri(effects.shape[1], k=-1, dtype=bool)[..., None]
