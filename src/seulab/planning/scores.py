"""What a plan retains of each simulated study: one score.

For a width, the score is the mean width. For a power it is the *margin*: the estimate over what it
must exceed, so that a study detects the difference if its margin exceeds 1.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from seulab.arrays import BoolArray, FloatArray, IntArray, LabelArray
from seulab.inference.options import OK
from seulab.io import checkpoints
from seulab.planning.targets import Measurement, Target

#: An approximate score is also extrapolated to these multiples of the subjects and the problems.
SIZE_FACTORS = (0.4, 1.0, 2.5)
#: A score is proportional to this power of the size, or of its reciprocal, unless fits differ.
_USUAL_EXPONENT, _EXPONENT_BOUNDS = 0.35, (0.05, 0.6)
#: The error variance of a log mean score, over the variance of the exponent.
_RIDGE_WEIGHT = 0.02


class StudyScores(NamedTuple):
    """One row per replicate."""

    replicate: IntArray
    status: LabelArray
    reason: LabelArray
    #: NaN for a failed fit. An approximation has `SIZE_FACTORS` of subjects x those of problems.
    score: FloatArray

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        """Concatenate the rows of `blocks`."""
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

    def select_rows(self, index: BoolArray) -> Self:
        """Return the rows at `index`."""
        return type(self)(**{name: column[index] for name, column in self._asdict().items()})

    def measure(self, target: Target, size: int, role: str) -> Measurement:
        """Return the mean width or the power of these sampled scores alone."""
        scores, count = self.score[np.isfinite(self.score)], len(self.score)
        outcomes = scores if target.width else scores > 1
        error = float(np.std(outcomes, ddof=1)) / math.sqrt(len(outcomes))
        unconverged_count = int((self.status != OK).sum())
        return Measurement(
            size, float(np.mean(outcomes)), error, count, unconverged_count, role, count
        )

    def save(self, path: Path) -> None:
        """Write a checkpoint to `path`, atomically."""
        checkpoints.write_checkpoint(path, checkpoints.STUDY_SCORES_SCHEMA, self)

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """Read the checkpoint at `path`, or return None if it is missing or corrupt."""
        columns = checkpoints.read_checkpoint(path, checkpoints.STUDY_SCORES_SCHEMA)
        return None if columns is None else cls(**columns)


def score_intervals(target: Target, lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Reduce the last axis, over a parameter's entries. A power is that for the first entry."""
    if target.true_effect is None:
        return np.asarray((upper - lower).mean(axis=-1))
    return np.asarray(np.sign(target.true_effect) * ((upper + lower) / (upper - lower))[..., 0])


def interpolate_scores(
    target: Target, grid: FloatArray, subject_factors: FloatArray, problem_factors: FloatArray
) -> FloatArray:
    """Return replicates x sizes from a `StudyScores.score`, quadratically in the log factors."""
    coefficients = np.linalg.inv(np.vander(np.log(SIZE_FACTORS)))
    weights = (
        np.vander(np.log(factors), len(SIZE_FACTORS)) @ coefficients
        for factors in np.broadcast_arrays(subject_factors, problem_factors)
    )
    products = np.einsum("si,sj->ijs", *weights)
    values = np.tensordot(np.log(grid) if target.width else grid, products)
    return np.exp(values) if target.width else np.asarray(values)


def extrapolate_by_power_law(
    target: Target, scores: FloatArray, sampled_means: Mapping[int, float]
) -> FloatArray:
    """Return a `StudyScores.score` in which each of `scores` is a power of the number of choices.

    The exponent is from a ridge regression of `sampled_means`, the mean score at each size.
    """
    x, y = np.log(np.maximum(np.transpose(list(sampled_means.items())), 1e-3))
    sign, x = -1 if target.width else 1, x - x.mean()
    exponent = (sign * x @ y + _RIDGE_WEIGHT * _USUAL_EXPONENT) / (x @ x + _RIDGE_WEIGHT)
    factors = np.outer(SIZE_FACTORS, SIZE_FACTORS) ** (sign * np.clip(exponent, *_EXPONENT_BOUNDS))
    return np.asarray(np.multiply.outer(scores, factors))
