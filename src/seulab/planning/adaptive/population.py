"""`PopulationPrior`: a pilot's predictive distribution for a new subject, with a density."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy import special

from seulab.arrays import FloatArray
from seulab.errors import InputError

#: The standard normal scores at which each coordinate's quantiles are tabulated.
_SCORES = np.linspace(-3, 3, 13)
#: The outermost segments continue linearly to this score, which no draw reaches.
_MAX_SCORE = 100


@dataclass(frozen=True, eq=False)
class PopulationPrior:
    """A Gaussian copula: the draws' marginal distributions, and their rank correlations.

    Its points are independent standard normal variables, which `to_coordinates` transforms.
    """

    #: coordinates x 13: the quantiles at the scores -3, -2.5, ..., 3.
    quantiles: FloatArray
    #: coordinates x coordinates: a square root of the correlation matrix of the normal scores.
    correlation_factor: FloatArray

    @classmethod
    def from_draws(cls, draws: FloatArray) -> Self:
        """Describe coordinates x draws of `SubjectCoordinates`."""
        ranks = draws.argsort(axis=1, kind="stable").argsort(axis=1)
        scores = special.ndtri((ranks + 0.5) / draws.shape[1])
        eigenvalues, vectors = np.linalg.eigh(np.atleast_2d(np.corrcoef(scores)))
        # With the symmetric root, each variable is as close as possible to its own coordinate.
        factor = vectors * np.sqrt(eigenvalues.clip(0)) @ vectors.T
        return cls(np.quantile(draws, special.ndtr(_SCORES), axis=1).T, factor)

    def validate_dimension(self, count: int) -> None:
        """Raise `InputError` unless this is a prior on `count` coordinates."""
        shapes = self.quantiles.shape, self.correlation_factor.shape
        if shapes != (expected := ((count, len(_SCORES)), (count, count))):
            raise InputError(
                f"the prior's matrices should have the shapes {expected}, got {shapes}"
            )

    def draw(self, rng: np.random.Generator, count: int) -> FloatArray:
        """Return `count` points."""
        return rng.standard_normal((len(self.quantiles), count))

    def compute_log_density(self, points: FloatArray) -> FloatArray:
        """Return the log density of each point, up to a constant."""
        return np.asarray(-(points**2).sum(axis=0) / 2)

    def to_coordinates(self, points: FloatArray) -> FloatArray:
        """Return the subjects' coordinates at `points`."""
        slopes = np.diff(self.quantiles)[:, [0, -1]] / np.diff(_SCORES)[0]
        low, high = (self.quantiles[:, [0, -1]] + slopes * [-1, 1] * (_MAX_SCORE - _SCORES[-1])).T
        knots = [-_MAX_SCORE, *_SCORES, _MAX_SCORE]
        tables = np.column_stack([low, self.quantiles, high])
        pairs = zip(self.correlation_factor @ points, tables, strict=True)
        return np.array([np.interp(scores, knots, table) for scores, table in pairs])
