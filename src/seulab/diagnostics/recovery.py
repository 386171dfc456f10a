"""Recovery metrics, with their Monte Carlo errors and the prior as a baseline.

Every metric is the mean over replicates of a *score*, or a simple function of that mean. The
scores of one fit are correlated, so a family's score is first averaged within a replicate: the
replicate is the unit of every standard error.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, Self

import numpy as np

from seulab.arrays import Columns, FloatArray
from seulab.model.parameter_index import get_family

#: The scores of each metric. The first axis is over replicates.
type Scores = Mapping[str, FloatArray]


class MarginalSummary(Protocol):
    """Statistics of marginal distributions. The last axis is over parameters."""

    @property
    def mean(self) -> FloatArray: ...
    @property
    def sd(self) -> FloatArray: ...
    @property
    def q05(self) -> FloatArray: ...
    @property
    def q95(self) -> FloatArray: ...


def compute_scores(truth: FloatArray, posterior: MarginalSummary, prior: MarginalSummary) -> Scores:
    """Return the scores of `posterior` and `prior` against `truth`, as replicates x parameters.

    The score of `rmse` is the squared error. Every score of a failed fit is NaN, including the
    prior's, so that both are scored on the same truths.
    """
    nan_if_failed = np.where(np.isnan(posterior.mean), np.nan, 1)

    def score_summary(summary: MarginalSummary) -> dict[str, FloatArray]:
        error = (summary.mean - truth) * nan_if_failed
        width = (summary.q95 - summary.q05) * nan_if_failed
        is_covered = (summary.q05 <= truth) & (truth <= summary.q95)
        coverage = np.where(np.isfinite(width), is_covered, np.nan)
        return {"bias": error, "rmse": error**2, "coverage": coverage, "width": width}

    contraction = 1 - (posterior.sd / prior.sd) ** 2
    baseline = {f"prior_{metric}": score for metric, score in score_summary(prior).items()}
    return score_summary(posterior) | {"contraction": contraction} | baseline


def average_by_family(scores: Scores, parameter_names: Sequence[str]) -> tuple[list[str], Scores]:
    """Return the families and their mean scores. A family's parameters must be contiguous."""
    families = np.array([get_family(name) for name in parameter_names])
    starts = np.flatnonzero(np.append(True, families[1:] != families[:-1]))
    sizes = np.diff(starts, append=len(families))
    means = {
        metric: np.add.reduceat(score, starts, axis=1) / sizes for metric, score in scores.items()
    }
    return families[starts].tolist(), means


class ScoreAccumulator:
    """The running count, sum and sum of squares of each score, over blocks of replicates."""

    def __init__(self) -> None:
        self._sums: dict[str, FloatArray] = {}

    @classmethod
    def from_scores(cls, scores: Scores) -> Self:
        """Return an accumulator of one block."""
        accumulator = cls()
        accumulator.add(scores)
        return accumulator

    def add(self, scores: Scores) -> None:
        """Accumulate `scores` over their first axis, skipping NaN."""
        for metric, score in scores.items():
            sums = np.stack(
                [np.isfinite(score).sum(0), np.nansum(score, 0), np.nansum(score**2, 0)]
            )
            self._sums[metric] = self._sums.get(metric, 0) + sums

    def compute_metrics(self) -> Columns:
        """Return each metric, followed by its Monte Carlo standard error as `<metric>_se`."""
        columns = {}
        for metric, (count, total, sum_of_squares) in self._sums.items():
            with np.errstate(invalid="ignore", divide="ignore"):
                mean = total / count
                error = np.sqrt(np.maximum(sum_of_squares / count - mean**2, 0) / (count - 1))
                if metric.endswith("rmse"):
                    mean = np.sqrt(mean)
                    error = np.where(mean > 0, error / (2 * mean), error)
            columns[metric] = mean
            if metric != "prior_width":  # It has no Monte Carlo error.
                columns[f"{metric}_se"] = np.where(count > 1, error, np.nan)
        return columns
