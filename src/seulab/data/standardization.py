"""Centre and scale features, so that neither their units nor their origins change a posterior."""

from dataclasses import dataclass, fields, replace
from typing import ClassVar

import numpy as np

from seulab.arrays import BoolArray, FloatArray
from seulab.data.factors import CONDITION
from seulab.data.problems import MAX_FEATURES, Problems

#: A feature whose SD is below this fraction of its largest magnitude is constant but for rounding.
_MIN_RELATIVE_SD = 1e-12
#: The features' variances sum to at most this. With the intercept, a logit's prior SD is then at
#: most 2 x `beta_sd`. A wider prior expects certain beliefs, which biases alpha downward.
_MAX_TOTAL_VARIANCE = 3
#: If this many features can give the alternatives any values, the prior alone sets alpha's level,
#: and a wide one only adds modes. All columns are then multiplied by this factor.
_MIN_SATURATED_FEATURE_COUNT, _SATURATED_FACTOR = 10, 0.25


@dataclass(frozen=True, eq=False)
class FeatureScaling:
    """The mean and divisor of each feature, in its original unit; a constant one has divisor 0."""

    means: FloatArray
    scales: FloatArray
    #: The value of the constant feature that is appended.
    intercept: float


@dataclass(frozen=True, eq=False, repr=False)
class _ProblemsWithIntercept(Problems):
    max_feature_count: ClassVar[int] = MAX_FEATURES + 1


def standardize_features(
    problems: Problems, scaling: FeatureScaling | None = None, outside_index: int | None = None
) -> tuple[Problems, FeatureScaling]:
    """Give the features mean 0 and equal SDs of up to 1 over all slots, and append an intercept.

    A constant feature becomes 0, so that the other features keep their indices. `scaling` replaces
    the means and SDs of `problems`. `outside_index` is the feature that marks an outside option,
    whose other features are set to their means, so that their origins have no effect.
    """
    is_defined = np.ones(problems.features.shape, bool)
    if outside_index is not None:
        is_defined[problems.features[:, outside_index] == 1] = False
        is_defined[:, outside_index] = True
    magnitudes = np.abs(problems.features).max(axis=0, initial=np.finfo(float).tiny)
    if scaling is None:
        relative = problems.features / magnitudes  # Squares of the originals could overflow.
        applied = _compute_scaling(problems, relative, is_defined)
        scaling = replace(
            applied, means=applied.means * magnitudes, scales=applied.scales * magnitudes
        )
    else:
        relative, applied = problems.features, scaling
    scores = np.where(is_defined, relative - applied.means, 0)
    scores /= np.where(applied.scales > 0, applied.scales, np.inf)
    arrays = {field.name: getattr(problems, field.name) for field in fields(Problems)}
    arrays["features"] = np.column_stack([scores + 0.0, np.full(problems.R, scaling.intercept)])
    return _ProblemsWithIntercept(**arrays), scaling


def _compute_scaling(
    problems: Problems, features: FloatArray, is_defined: BoolArray
) -> FeatureScaling:
    slot_counts = np.bincount(problems.members, minlength=problems.R)[: problems.R]
    weights = slot_counts[:, None] * is_defined
    means = np.average(features, axis=0, weights=weights)
    scales = np.sqrt(np.average((features - means) ** 2, axis=0, weights=weights))
    scales[scales < _MIN_RELATIVE_SD] = 0
    scales *= np.sqrt(max(1, np.count_nonzero(scales) / _MAX_TOTAL_VARIANCE))
    factor = _SATURATED_FACTOR if _is_saturated(problems, int(np.count_nonzero(scales))) else 1.0
    return FeatureScaling(means, scales / factor, factor)


def _is_saturated(problems: Problems, feature_count: int) -> bool:
    """Return whether many features fit any values in each condition, with no lottery as a scale."""
    if problems.offers_lotteries or feature_count < _MIN_SATURATED_FEATURE_COUNT:
        return False
    condition = problems.get_factor(CONDITION)
    levels = condition.indices if condition else np.zeros(problems.cell_count, int)
    pairs = np.unique(levels[problems.cell[problems.slot_problem]] * problems.R + problems.members)
    return bool(np.bincount(pairs // problems.R).max() <= feature_count + 1)
