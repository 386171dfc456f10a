"""A regression on one parameter, over subjects, conditions and trials.

On its link scale, the parameter is its intercept, plus predictors times coefficients, plus a normal
effect per subject, plus a normal effect per subject and condition. The cells' values hold all but
the trial-level terms, which `evaluation` adds.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from seulab.arrays import Array, FloatArray
from seulab.model.components.base import Component, DesignMatrices, PriorsByKey
from seulab.model.components.link import Link
from seulab.model.components.state import DensityState, TruthSampler
from seulab.model.distributions import INTERVAL_PROBABILITIES, Distribution
from seulab.model.parameters import DimensionSizes, Parameter, ParameterValues
from seulab.runtime.random_streams import create_rng
lazy from seulab.model import value_kernels
lazy from seulab.model.kernels.grid_map import map_items

#: This many prior draws give the marginal summaries of a probability an error of about 0.001.
_MARGINAL_DRAW_COUNT = 100_000
#: Cells share a marginal if their linear predictors' prior means and SDs round to the same step.
_MARGINAL_STEP = 0.02
#: A value bends toward a bound within about the reciprocal of this, on the log scale.
BOUND_SHARPNESS = 8


@dataclass(frozen=True)
class Regression(Component):
    """Which effects one parameter has. Its predictors are in `PosteriorSpec.design_matrices`."""

    link: Link
    has_cell_terms: bool = False
    has_trial_terms: bool = False
    #: Whether each block has an effect: each subject, or each cell if subjects are not paired.
    has_subject_effects: bool = False
    has_interaction: bool = False
    #: As in `ValueTerm.subject_bounds`.
    bounds: tuple[float, float] | None = None

    links = ()

    @property
    def has_terms(self) -> bool:
        """Whether it has coefficients."""
        return self.has_cell_terms or self.has_trial_terms

    @property
    def varies_by_cell(self) -> bool:
        """Whether each cell has a value of its own."""
        return self.has_cell_terms or self.has_subject_effects

    @property
    def sd_parameters(self) -> list[Parameter]:
        """The SD of each level of random effects."""
        subject, interaction = self.link.subject_sd, self.link.interaction_sd
        return [subject] * self.has_subject_effects + [interaction] * self.has_interaction

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        cell_parameter = self.link.cell_parameter if self.varies_by_cell else None
        return (
            *filter(None, [cell_parameter]),
            *[self.link.coefficient] * self.has_terms,
            *self.sd_parameters,
        )

    def is_constant(self, sizes: DimensionSizes) -> bool:
        return self.link.get_entry_count(sizes) == 0

    def get_coordinate_sizes(self, sizes: DimensionSizes) -> tuple[dict[str, int], dict[str, int]]:
        count = self.has_subject_effects + self.has_interaction * sizes["block_row"]
        return {}, {"effects": count * self.link.get_entry_count(sizes)} if count else {}

    def constrain(self, state: DensityState) -> None:
        link, values = self.link, state.values
        if self.is_constant(state.sizes):
            return
        mean, coefficients = self._compute_mean(state)
        deviations: Any = 0.0
        if self.has_terms:
            values[link.coefficient.name] = coefficients
            if (cell_predictors := state.predictors[link.name][0]).shape[1]:
                deviations = _multiply_terms(
                    cell_predictors, coefficients[: cell_predictors.shape[1]]
                )
        if self.has_subject_effects:
            deviations += link.to_deviations(self._add_effects(state, mean), state.sizes, state)
        if self.varies_by_cell:
            inputs = link.get_values(values), deviations
            values[link.cell_name] = map_items(self.compute_cell_values, inputs)

    def compute_cell_values(self, intercept: Array, deviations: Array) -> Any:
        """Apply `deviations` to the population's value, and bend the result into any `bounds`."""
        values = self.link.shift_values(intercept, deviations)
        if self.bounds is None:
            return values
        xp, (lower, upper) = values.__array_namespace__(), widen_bounds(self.bounds, intercept)
        excesses = (BOUND_SHARPNESS * xp.log(values / bound) for bound in (lower, upper))
        above_lower, above_upper = (xp.logaddexp(0, excess) for excess in excesses)
        return lower * xp.exp((above_lower - above_upper) / BOUND_SHARPNESS)

    def list_effect_priors(self, state: DensityState) -> list[tuple[Any, Any]]:
        """Return the mean, as blocks x effects x batch, and SD of each level, before `constrain`.

        The levels are independent, and sum to each cell's coordinates.
        """
        if self.is_constant(state.sizes) or not self.has_subject_effects:
            return []
        mean, _ = self._compute_mean(state)
        subject_mean = state.blocks.average_cells(mean)
        row_mean = state.blocks.to_rows(mean) - subject_mean[:, None]
        means = subject_mean, row_mean.reshape(len(row_mean), -1, row_mean.shape[-1])
        return [
            (m, state.values[sd.name]) for m, sd in zip(means, self.sd_parameters, strict=False)
        ]

    def _compute_mean(self, state: DensityState) -> tuple[Any, Any]:
        """Return each cell's coordinates before any random effects, and the coefficients."""
        link, (cell_predictors, factor) = self.link, state.predictors[self.link.name]
        mean: Any = link.get_coordinates(state) if self.has_subject_effects else 0.0
        coefficients = None
        if self.has_terms:
            name, term_count = link.coefficient.name, cell_predictors.shape[1]
            coordinates, coefficients = self._correlate_coefficients(
                state.values[name], state.priors[name][0], factor, state.sizes, state
            )
            if term_count:
                mean += _multiply_terms(cell_predictors, coordinates[:term_count])
        if self.has_subject_effects:
            mean = mean.__array_namespace__().broadcast_to(
                mean, (state.sizes["cell"], *mean.shape[1:])
            )
        return mean, coefficients

    def _correlate_coefficients(
        self,
        independent: Array,
        location: Any,
        factor: Array | None,
        sizes: DimensionSizes,
        state: DensityState | None = None,
    ) -> tuple[Any, Any]:
        """Give flat, independent coefficients their prior correlation, and the same marginals.

        Return their coordinates and their deviations, each terms x entries x batch.
        """
        shape = sizes[self.link.term_dimension], self.link.get_entry_count(sizes)
        centred = (independent - location).reshape(*shape, independent.shape[-1])
        coordinates = (centred if factor is None else _multiply_terms(factor, centred)) / (
            self.link.deviation_sd
        )
        return location + coordinates, location + self.link.to_deviations(coordinates, sizes, state)

    def _add_effects(self, state: DensityState, mean: Any) -> Any:
        """Add the log prior of the random effects, and return each cell's sum of them."""
        link, blocks = self.link, state.blocks
        start, sd = state.effect_starts[link.name], state.values[link.subject_sd.name]
        effects = sd * state.add_effects(start, blocks.average_cells(mean), sd)[:, None]
        if self.has_interaction:
            rows, sd = blocks.to_rows(mean) + effects, state.values[link.interaction_sd.name]
            flat_rows = rows.reshape(len(rows), -1, rows.shape[-1])
            scores = state.add_effects(start + mean.shape[1], flat_rows, sd)
            effects = effects + sd * scores.reshape(rows.shape)
        return blocks.to_cells(effects)

    def draw_truths(self, sampler: TruthSampler, values: ParameterValues) -> ParameterValues:
        link, sizes, truths = self.link, sampler.sizes, {}
        matrix, entry_count = sampler.design_matrices[link.name], link.get_entry_count(sizes)
        deviations = np.zeros((sizes["cell"], entry_count, len(sampler.replicates)))
        if self.has_terms and entry_count:
            name, source = link.coefficient.name, sampler.sources[link.coefficient.name]
            coefficients = values[name].reshape(len(matrix.terms), *deviations.shape[1:])
            if isinstance(source, Distribution):
                _, coefficients = self._correlate_coefficients(
                    coefficients, source.location, matrix.correlation_factor, sizes
                )
            truths[name] = coefficients
            deviations += _multiply_terms(
                matrix.cell_values, coefficients[: matrix.cell_values.shape[1]]
            )
        if self.has_subject_effects:
            draw = partial(sampler.draw_normal, link.effect_stream)
            scores = link.draw_deviations(draw, sizes["block"], sizes)[sampler.cell_block]
            deviations += values[link.subject_sd.name] * scores
        if self.has_interaction:
            draw = partial(sampler.draw_normal, f"{link.name}_interaction")
            scores = link.draw_deviations(draw, sizes["cell"], sizes)
            deviations += values[link.interaction_sd.name] * scores
        if self.varies_by_cell:
            truths[link.cell_name] = self.compute_cell_values(link.get_values(values), deviations)
        return truths

    def compute_marginals(
        self, priors: PriorsByKey, sizes: DimensionSizes, design_matrices: DesignMatrices
    ) -> dict[str, FloatArray]:
        """Simulate the cells' values. All entries of a parameter have the same marginal."""
        link, parameter = self.link, self.link.cell_parameter
        if parameter is None or not self.varies_by_cell:
            return {}
        rng, sizes = create_rng(0, "marginals"), {**sizes, "feature": 1, "position": 1}
        intercepts = link.draw_intercepts(rng, priors, sizes, _MARGINAL_DRAW_COUNT)
        variances = sum(
            priors[sd.name].compute_quantile(rng.random(_MARGINAL_DRAW_COUNT)) ** 2
            for sd in self.sd_parameters
        )
        scores = link.draw_deviations(
            lambda *shape: np.moveaxis(rng.standard_normal((_MARGINAL_DRAW_COUNT, *shape)), 0, -1),
            1,
            sizes,
        )
        moments = np.round(
            np.column_stack(self.compute_term_moments(priors, design_matrices)) / _MARGINAL_STEP
        )
        distinct_moments, cell_group = np.unique(moments, axis=0, return_inverse=True)
        summaries = []
        for mean, sd in distinct_moments * _MARGINAL_STEP:
            scales = np.sqrt(variances + (sd / link.deviation_sd) ** 2)
            draws = self.compute_cell_values(intercepts, mean + scales * scores)
            summaries.append(
                [draws.mean(), draws.std(), *np.quantile(draws, INTERVAL_PROBABILITIES)]
            )
        shape = (-1, *[1] * (len(parameter.dims) - 1), len(summaries[0]))
        return {parameter.name: np.array(summaries)[cell_group.ravel()].reshape(shape)}

    def compute_term_moments(
        self, priors: PriorsByKey, design_matrices: DesignMatrices
    ) -> tuple[FloatArray, FloatArray]:
        """Return the prior mean and SD of each cell's predictors times their coefficients."""
        prior, matrix = priors[self.link.coefficient.name], design_matrices[self.link.name]
        sd = prior.scale * np.sqrt(matrix.compute_cell_variances())
        return prior.location * matrix.cell_values.sum(axis=1), sd


def widen_bounds(bounds: tuple[float, float], population: Array) -> tuple[Any, Any]:
    """Widen `bounds` so that they allow a factor of the upper one around the `population`."""
    xp, (lower, upper) = population.__array_namespace__(), bounds
    return xp.minimum(lower, population / upper), upper * xp.maximum(population, 1)


def _multiply_terms(matrix: Any, terms: Any) -> Any:
    """Multiply rows x terms by terms x entries x batch, in NumPy or JAX."""
    flat = terms.reshape(len(terms), terms.shape[1] * terms.shape[2])
    is_numpy = isinstance(flat, np.ndarray)
    product = matrix @ flat if is_numpy else value_kernels.multiply_constant(matrix, flat)
    return product.reshape(len(matrix), *terms.shape[1:])
