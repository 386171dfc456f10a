"""Combine many approximate scores with the sampled scores of the first few of the same studies.

The sampled scores are regressed on the approximate ones. That removes the approximation's bias at
the sampled size, and the poorer it is, the larger the standard error.
"""

import math
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.special import ndtr

from seulab.arrays import FloatArray
from seulab.planning.targets import Target

#: Only margins near 1 decide a power, so the regression weights fall off over this distance.
_MARGIN_BANDWIDTH = 1.5
#: An error is an outlier beyond this many median absolute deviations: 3 SDs of a normal one.
_MAX_ERROR_DEVIATIONS = 4.5
#: A residual SD is at least this, which keeps a power smooth in the size.
_MIN_MARGIN_SD = 0.03
#: The bounds on the factor by which an intercept is scaled to another size.
_INTERCEPT_SCALES = 0.25, 4
#: The limits of `ScorePairs.is_approximation_reliable`.
_MIN_CORRELATION, _MAX_CORRELATED_LOG_RATIO, _MAX_LOG_RATIO = 0.6, 0.35, 0.15
#: The jackknife deletes each of up to this many groups of studies in turn.
_MAX_GROUP_COUNT = 64


class Correction(NamedTuple):
    """A sampled score is `intercept` + `slope` * its approximation, with normal residuals."""

    intercept: float = 0.0
    slope: float = 1.0
    residual_sd: float = _MIN_MARGIN_SD
    #: The mean approximate score at the size of the regression. At another size, the intercept is
    #: scaled with that mean: noise flattens the slope, but not the dependence on the size.
    reference_mean: float = 1.0

    @classmethod
    def estimate(
        cls, target: Target, approximate: FloatArray, sampled: FloatArray, reference_mean: float
    ) -> Self:
        """Regress the `sampled` scores on the `approximate` ones of the same studies."""
        weights = np.ones(len(sampled))
        if not target.width:
            sampled = _limit_harmless_outliers(approximate, sampled)
            weights /= 1 + ((approximate - 1) / _MARGIN_BANDWIDTH) ** 4
        x_mean, y_mean = (np.average(values, weights=weights) for values in (approximate, sampled))
        x, y = approximate - x_mean, sampled - y_mean
        slope = (weights * x) @ y / max(float(weights @ x**2), 1e-12)
        variance = np.average((y - slope * x) ** 2, weights=weights) * len(y) / max(len(y) - 2, 1)
        return cls(
            float(y_mean - slope * x_mean),
            float(slope),
            max(math.sqrt(variance), _MIN_MARGIN_SD),
            reference_mean,
        )

    def predict_outcomes(self, target: Target, scores: FloatArray) -> FloatArray:
        """Return each study's expected width, or its probability of detection."""
        scale = np.clip(scores.mean(axis=0) / max(self.reference_mean, 1e-9), *_INTERCEPT_SCALES)
        expected = self.intercept * (scale if self.reference_mean > 0 else 1) + self.slope * scores
        return expected if target.width else np.asarray(ndtr((expected - 1) / self.residual_sd))

    def predict_false_positives(self, margins: FloatArray) -> FloatArray:
        """Return each study's probability of finding a difference of either sign, if it has none.

        Then neither condition is favoured, so the intercept does not apply.
        """
        excesses = np.multiply.outer([1, -1], self.slope * margins) - 1
        return np.asarray(ndtr(excesses / self.residual_sd).sum(axis=0))


def _limit_harmless_outliers(approximate: FloatArray, sampled: FloatArray) -> FloatArray:
    """Clip a sampled margin that is far from its approximation, but has the same outcome."""
    errors = sampled - approximate
    limit = _MAX_ERROR_DEVIATIONS * np.median(np.abs(errors - (median := np.median(errors))))
    clipped = approximate + errors.clip(median - limit, median + limit)
    is_harmless = ((sampled > 1) == (approximate > 1)) & ((sampled > 1) == (clipped > 1))
    return np.where(is_harmless, clipped, sampled)


class CorrectedMean(NamedTuple):
    """The mean outcome of a set of studies, and the two parts of its Monte Carlo error."""

    value: float
    #: From the limited number of sampled studies, and of approximated ones.
    fit_error: float
    replicate_error: float

    @property
    def standard_error(self) -> float:
        """The total error."""
        return math.hypot(self.fit_error, self.replicate_error)


class ScorePairs(NamedTuple):
    """The approximate and the sampled score of each of some studies; perhaps of none."""

    approximate: FloatArray = np.zeros(0)
    sampled: FloatArray = np.zeros(0)
    #: As in `Correction`.
    reference_mean: float = 1.0

    def is_approximation_reliable(self, *, needs_correlation: bool) -> bool:
        """Return whether the approximations' dependence on the size can be trusted.

        They must be near the sampled scores on average, and fairly near suffices if they are
        correlated with them.
        """
        ratio = np.ptp(np.log(np.maximum([self.approximate.mean(), self.sampled.mean()], 1e-9)))
        x, y = (scores - scores.mean() for scores in (self.approximate, self.sampled))
        if x @ y > _MIN_CORRELATION * math.sqrt((x @ x) * (y @ y)):
            return bool(ratio < _MAX_CORRELATED_LOG_RATIO)
        return bool(ratio < _MAX_LOG_RATIO) and not needs_correlation

    def estimate_correction(self, target: Target) -> Correction:
        """Return the regression, or no correction if there are no pairs."""
        return Correction.estimate(target, *self) if len(self.sampled) else Correction()

    def estimate_mean(
        self, target: Target, scores: FloatArray, *, null: bool = False
    ) -> CorrectedMean:
        """Return the mean width or power of the studies with these approximate `scores`.

        The error of the correction is the jackknife's. With `null`, return the false-positive rate.
        """

        def predict_outcomes(pairs: ScorePairs) -> FloatArray:
            correction = pairs.estimate_correction(target)
            if null:
                return correction.predict_false_positives(scores)
            return correction.predict_outcomes(target, scores)

        outcomes = predict_outcomes(self)
        group_count = min(len(self.sampled), _MAX_GROUP_COUNT)
        means = [
            predict_outcomes(self._delete_pairs(np.s_[group::group_count])).mean()
            for group in range(group_count)
        ]
        return CorrectedMean(
            float(outcomes.mean()),
            float(np.std(means)) * math.sqrt(group_count - 1) if means else 0.0,
            float(outcomes.std(ddof=1)) / math.sqrt(len(outcomes)),
        )

    def _delete_pairs(self, indices: slice) -> Self:
        approximate, sampled = np.delete([self.approximate, self.sampled], indices, axis=1)
        return self._replace(approximate=approximate, sampled=sampled)
