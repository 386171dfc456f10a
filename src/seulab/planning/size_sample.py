"""`SizeSample`: the studies simulated at one size, and what they imply for nearby sizes."""

import bisect
import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from seulab.arrays import FloatArray
from seulab.planning.correction import CorrectedMean, ScorePairs
from seulab.planning.scores import SIZE_FACTORS, interpolate_scores
from seulab.planning.targets import Measurement, Target


@dataclass(frozen=True)
class SizeSample:
    """Approximate scores at `size`, and the pairs that correct them."""

    target: Target
    size: int
    #: As in `StudyScores.score`.
    grid: FloatArray
    pairs: ScorePairs = field(default_factory=ScorePairs)
    fit_count: int = 0
    unconverged_count: int = 0
    #: If the approximations are unreliable, `grid` follows a power law, which holds only nearby.
    is_reliable: bool = True

    @cached_property
    def mean(self) -> CorrectedMean:
        """The width or power at `size`."""
        return self.estimate_mean(self.size)

    def get_scores(self, sizes: FloatArray | list[float]) -> FloatArray:
        """Return replicates x `sizes`."""
        factors = np.divide(sizes, self.size), np.ones(1)
        return interpolate_scores(
            self.target, self.grid, *(factors if self.target.vary == "subjects" else factors[::-1])
        )

    def predict_values(self, scores: FloatArray) -> FloatArray:
        """Return the width or power for each column of `scores`."""
        correction = self.pairs.estimate_correction(self.target)
        return np.asarray(correction.predict_outcomes(self.target, scores).mean(axis=0))

    def estimate_mean(self, size: int, *, null: bool = False) -> CorrectedMean:
        """Return the width or power at `size`, or with `null` the false-positive rate."""
        return self.pairs.estimate_mean(self.target, self.get_scores([size])[:, 0], null=null)

    def measure(self, size: int, role: str) -> Measurement:
        """Return the measurement at `size`."""
        mean = self.estimate_mean(size, null=role == "null")
        counts = len(self.grid), self.unconverged_count
        return Measurement(size, mean.value, mean.standard_error, *counts, role, self.fit_count)

    def find_size(self, z: float) -> float:
        """Return the smallest size that reaches the goal by `z` standard errors.

        The result is 0 if even the smallest of `SIZE_FACTORS` does, and infinite if none does.
        """
        sizes = range(math.ceil(self.size * SIZE_FACTORS[0]), int(self.size * SIZE_FACTORS[-1]) + 1)

        def is_met_at(size: int) -> bool:
            (value,) = self.predict_values(self.get_scores([size]))
            return self.target.is_met_by(
                self.target.compute_bound(value, self.mean.standard_error, z)
            )

        index = bisect.bisect(sizes, False, key=is_met_at)
        return math.inf if index == len(sizes) else sizes[index] if index else 0

    def compute_gradient(self) -> float:
        """Return the size of the derivative of the width or power in the log size."""
        low, high = self.predict_values(self.get_scores(self.size * np.exp([-0.2, 0.2])))
        return max(abs(high - low) / 0.4, 1e-9)
