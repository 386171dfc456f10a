"""The parameter values of cells that a fit did or did not contain, given its posterior draws.

A fit reports each cell's values, and not its random effects. Their sum is recovered as the
*residual* of the cell's regression, on the link scale.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.model.components.ordinal_utility import DELTA_LINK
from seulab.model.components.regression import BOUND_SHARPNESS, Regression, widen_bounds
from seulab.model.parameters import ParameterValues
from seulab.model.posterior_spec import PosteriorSpec
from seulab.runtime.random_streams import create_rng

#: The index of a cell or a block that the fit does not have.
UNFITTED = -1
#: Draws are in single precision, so one may have rounded to an end of its support.
_MIN_VALUE, _MAX_PROBABILITY = 1e-30, 1 - 2.0**-25


class TargetCells(NamedTuple):
    """The cells to compute values for."""

    #: The fitted cell with the same subject and condition, or `UNFITTED`.
    cell: IntArray
    #: The fitted block that shares its subject effect, or `UNFITTED`.
    block: IntArray
    #: By link: cells x cell-level terms, centred and scaled as the fit's were.
    predictors: Mapping[str, FloatArray]


def draw_cell_variates(
    posterior_spec: PosteriorSpec, draw_count: int, seed: int
) -> dict[str, FloatArray]:
    """Return, by link, the standard random effects of one new cell at each draw.

    Every unfitted cell uses the same ones, so that its values depend on no other cell.
    """
    rng, sizes = create_rng(seed, "prediction"), posterior_spec.sizes

    def draw_normal(*shape: int) -> FloatArray:
        return rng.standard_normal((*shape, draw_count))

    variates = {
        regression.link.name: regression.link.draw_deviations(draw_normal, 1, sizes)
        for regression in _list_cell_regressions(posterior_spec)
    }
    if posterior_spec.spec.cell_beta:
        variates["beta"] = draw_normal(1, sizes["consequence"], sizes["feature"])
    return variates


def compute_target_values(
    posterior_spec: PosteriorSpec,
    values: ParameterValues,
    targets: TargetCells,
    variates: Mapping[str, FloatArray],
) -> ParameterValues:
    """Return `values` with those of `targets` in place of the fitted cells' values."""
    result = dict(values)
    for regression in _list_cell_regressions(posterior_spec):
        link = regression.link
        intercept = link.get_values({k: v for k, v in values.items() if k != link.cell_name})
        deviations = _sum_terms(posterior_spec, regression, values, targets.predictors[link.name])
        if regression.has_subject_effects:
            fitted_predictors = posterior_spec.design_matrices[link.name].cell_values
            residuals = _invert_cell_values(regression, intercept, values[link.cell_name])
            residuals -= _sum_terms(posterior_spec, regression, values, fitted_predictors)
            mean, sd = _condition_effects(posterior_spec, regression, values, residuals, targets)
            is_fitted = (targets.cell != UNFITTED)[:, None, None]
            deviations += np.where(
                is_fitted, residuals[targets.cell], mean + sd * variates[link.name]
            )
        result[link.cell_name] = regression.compute_cell_values(intercept, deviations)
    if posterior_spec.spec.cell_beta and posterior_spec.D:  # A new cell's beliefs are the prior's.
        is_fitted = (targets.cell != UNFITTED)[:, None, None, None]
        prior_beta = posterior_spec.priors.beta_sd * variates["beta"]
        result["beta"] = np.where(is_fitted, values["beta"][targets.cell], prior_beta)
    return result


def _list_cell_regressions(posterior_spec: PosteriorSpec) -> list[Regression]:
    regressions, sizes = posterior_spec.spec.regressions, posterior_spec.sizes
    return [r for r in regressions if r.varies_by_cell and not r.is_constant(sizes)]


def _sum_terms(
    posterior_spec: PosteriorSpec,
    regression: Regression,
    values: ParameterValues,
    predictors: FloatArray,
) -> FloatArray:
    """Return cells x entries x draws: the cell-level `predictors` times their coefficients."""
    link, (cell_count, term_count) = regression.link, predictors.shape
    shape = link.get_entry_count(posterior_spec.sizes), values["log_alpha"].shape[-1]
    if not term_count:
        return np.zeros((cell_count, *shape))
    coefficients = values[link.coefficient.name][:term_count].reshape(term_count, *shape)
    return np.tensordot(predictors, coefficients, 1)


def _invert_cell_values(
    regression: Regression, intercept: FloatArray, cell_values: FloatArray
) -> FloatArray:
    """Return the deviations, as cells x entries x draws, that `compute_cell_values` was given."""
    link = regression.link
    if regression.bounds is not None:
        lower, upper = widen_bounds(regression.bounds, intercept)
        above_lower = np.expm1(BOUND_SHARPNESS * np.log(cell_values / lower))
        below_upper = -np.expm1(BOUND_SHARPNESS * np.log(cell_values / upper))
        ratio = np.maximum(above_lower, _MIN_VALUE) / np.maximum(below_upper, _MIN_VALUE)
        cell_values = lower * ratio ** (1 / BOUND_SHARPNESS)
    if link == DELTA_LINK:
        log_ratios = np.log(np.maximum(cell_values, _MIN_VALUE) / np.maximum(intercept, _MIN_VALUE))
        return np.asarray(log_ratios[:, 1:] - log_ratios[:, :1])
    if not link.distribution.is_valid_value(1):  # It is a probability.
        cell_values, intercept = (
            np.clip(array, _MIN_VALUE, _MAX_PROBABILITY) for array in (cell_values, intercept)
        )
    deviations = link.distribution.apply_link(cell_values) - link.distribution.apply_link(intercept)
    return deviations.reshape(len(deviations), -1, deviations.shape[-1])


def _condition_effects(
    posterior_spec: PosteriorSpec,
    regression: Regression,
    values: ParameterValues,
    residuals: FloatArray,
    targets: TargetCells,
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and SD of a new cell's residual, given the `residuals` of its block.

    Each of those is the block's subject effect plus an independent interaction effect.
    """
    blocks, link = posterior_spec.cell_block, regression.link
    sums = np.zeros((blocks.max() + 2, *residuals.shape[1:]))  # The last row is for `UNFITTED`.
    np.add.at(sums, blocks, residuals)
    counts = np.bincount(blocks, minlength=len(sums))[targets.block, None, None]
    subject_variance = values[link.subject_sd.name] ** 2
    interaction_variance = (
        values[link.interaction_sd.name] ** 2 if regression.has_interaction else 0
    )
    weight = subject_variance / (counts * subject_variance + interaction_variance + _MIN_VALUE)
    variance = subject_variance * np.maximum(1 - counts * weight, 0) + interaction_variance
    return weight * sums[targets.block], np.sqrt(variance)
