"""The worker tasks of a comparison: one model's leave-one-out score, with refits where needed.

A *unit* is what is left out at a time: a choice, or all of a subject's showings of one menu. Each
is estimated by the cheapest reliable method: PSIS on thinned draws, PSIS on all draws, or a refit.
The caller requests refits only where a verdict depends on them.
"""

import copy
import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from scipy.special import logsumexp

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.data.factors import Factor
from seulab.data.trials import Trials
from seulab.diagnostics.loo import ModelScore, compute_pointwise_loo, sum_by_unit
from seulab.inference.options import OK, EngineName, SamplingSettings
from seulab.inference.protocol import Dataset
from seulab.inference.retries import Fit
from seulab.model.grid_builder import replace_repeats
from seulab.model.posterior.traits import compute_traits
from seulab.model.posterior_spec import PosteriorSpec
from seulab.workflows.fit.pointwise import compute_batch_length, select_thinned_draws
lazy from seulab.workflows.fit.draws import load_or_sample_fit, sample_fit

#: A model is refitted at most this often, or half as often for each retry that its fit took; and
#: at most this total `gradient_cost` x attempts.
_MAX_REFIT_COUNT, _MAX_REFIT_COST = 20, 50_000
#: A refit may take this many more attempts than the full fit took.
_EXTRA_ATTEMPT_COUNT = 2
#: The limit on units x draws, for the units that are evaluated again on all draws.
_MAX_VALUE_COUNT = 20_000_000


class CrossValidation(NamedTuple):
    """The data and settings that every model of one comparison shares."""

    chosen: IntArray
    #: Each problem's unit, from 0.
    units: IntArray
    engine: EngineName
    sampling: SamplingSettings
    seed: int
    cores: int

    def score_model(
        self, posterior_spec: PosteriorSpec, checkpoint_path: Path | None
    ) -> ModelScore:
        """Load or sample one model's fit, and estimate the log predictive density of each unit."""
        fit = load_or_sample_fit(
            posterior_spec,
            self.chosen,
            self.engine,
            self.sampling,
            self.seed,
            self.cores,
            checkpoint_path,
        )
        return self.score_fit(posterior_spec, fit)

    def score_fit(self, posterior_spec: PosteriorSpec, fit: Fit) -> ModelScore:
        """Estimate the log predictive density of each unit by PSIS, without any refit."""
        assert fit.draws is not None
        thinned = select_thinned_draws(len(posterior_spec.problems.members), self.sampling)
        all_units = np.arange(self.units.max() + 1)
        elpd, _, is_unreliable, error_bound = compute_pointwise_loo(
            self._compute_log_likelihood(posterior_spec, fit.draws[:, :, thinned], all_units)
        )
        if fit.status == OK and len(thinned) < self.sampling.draws and is_unreliable.any():
            max_count = min(is_unreliable.sum(), _MAX_VALUE_COUNT // fit.draws[0].size)
            pending = np.sort(np.argsort(-error_bound, kind="stable")[:max_count])
            elpd[pending], _, _, error_bound[pending] = compute_pointwise_loo(
                self._compute_log_likelihood(posterior_spec, fit.draws, pending)
            )
        return ModelScore(elpd, error_bound, status=fit.status, attempt_count=fit.attempts)

    def refit_units(self, posterior_spec: PosteriorSpec, score: ModelScore) -> ModelScore:
        """Replace each unreliable estimate of `score` by a refit, unless they are too many."""
        pending, refit_count = np.flatnonzero(score.error_bound), 0
        cost = compute_traits(posterior_spec).gradient_cost * score.attempt_count
        max_count = _MAX_REFIT_COUNT // 2 ** (score.attempt_count - 1)
        if len(pending) > min(max_count, _MAX_REFIT_COST // cost):
            return score
        elpd, error_bound = score.elpd.copy(), score.error_bound.copy()
        for unit in pending.tolist():
            if (value := self._refit_without(posterior_spec, unit, score.attempt_count)) is None:
                break
            elpd[unit], error_bound[unit], refit_count = value, 0, refit_count + 1
        return score._replace(elpd=elpd, error_bound=error_bound, refit_count=refit_count)

    def _refit_without(
        self, posterior_spec: PosteriorSpec, unit: int, attempt_count: int
    ) -> float | None:
        """Return the log predictive density of `unit`, or None if its refit does not converge."""
        reduced_spec, counts = omit_problems(posterior_spec, self.chosen, self.units == unit)
        max_attempts = self.sampling.max_attempts or attempt_count + _EXTRA_ATTEMPT_COUNT
        sampling = self.sampling.model_copy(update={"max_attempts": max_attempts})
        dataset = Dataset(counts, self.seed, int(unit) + 1)
        refit = sample_fit(reduced_spec, dataset, self.engine, sampling, self.cores)
        if refit.status != OK or refit.draws is None:
            return None
        (values,) = self._compute_log_likelihood(posterior_spec, refit.draws, np.array([unit]))
        return float(logsumexp(values.astype(float)) - math.log(len(values)))

    def _compute_log_likelihood(
        self, posterior_spec: PosteriorSpec, draws: FloatArray, units: IntArray
    ) -> FloatArray:
        """Return the ascending `units` x draws, for `draws` as rows x chains x draws."""
        evaluated_units = np.union1d(units, self.units[_find_extreme_problems(posterior_spec)])
        rows, is_selected = draws.reshape(len(draws), -1), np.isin(self.units, evaluated_units)
        chosen, problem_units = self.chosen[is_selected], self.units[is_selected]
        if not is_selected.all():
            posterior_spec = select_problems(posterior_spec, is_selected)
        slots = posterior_spec.aggregation.get_chosen_slots(chosen)
        length = compute_batch_length(len(posterior_spec.problems.members), rows.shape[1])
        predict, batches = posterior_spec.build_predictor(chosen), []
        for start in range(0, rows.shape[1], length):
            # The last batch is padded, so that JAX compiles one shape.
            padded = rows.take(range(start, start + length), axis=1, mode="clip")
            values = posterior_spec.parameter_index.to_values(padded)
            by_problem = predict(values).log_probabilities[slots]
            batches.append(sum_by_unit(by_problem.astype(np.float32), problem_units))
        return np.hstack(batches)[np.isin(evaluated_units, units), : rows.shape[1]]


def omit_problems(
    posterior_spec: PosteriorSpec, chosen: IntArray, is_omitted: BoolArray
) -> tuple[PosteriorSpec, IntArray]:
    """Return a model and counts whose likelihood lacks some whole groups of repeats.

    Their menus remain with a count of 0, so the full fit's compiled program applies.
    """
    aggregation, counts = posterior_spec.aggregation, posterior_spec.count_choices(chosen)
    menus, slots = aggregation.menus, aggregation.get_chosen_slots(chosen)[is_omitted]
    if posterior_spec.spec.has_linear_likelihood:
        np.subtract.at(counts, np.unravel_index(menus.slot_option[slots], counts.shape), 1)
    else:
        np.subtract.at(counts[0], slots, 1)
    repeats = menus.repeats - np.bincount(menus.slot_menu[slots], minlength=len(menus.repeats))
    reduced_spec = copy.copy(posterior_spec)
    vars(reduced_spec)["aggregation"] = replace(aggregation, menus=replace_repeats(menus, repeats))
    return reduced_spec, counts


def select_problems(posterior_spec: PosteriorSpec, is_selected: BoolArray) -> PosteriorSpec:
    """Return the same model on some whole groups of repeats, which is cheaper to evaluate.

    Power utility is scaled by the smallest and largest amounts, so the selection must have those.
    """
    problems, trials = posterior_spec.problems, posterior_spec.trials
    is_selected_slot = is_selected[problems.slot_problem]
    subset = replace(
        problems,
        members=problems.members[is_selected_slot],
        sizes=problems.sizes[is_selected],
        cell=problems.cell[is_selected],
    )
    position = trials.position and replace(
        trials.position, indices=trials.position.indices[is_selected_slot]
    )
    variables = {
        name: replace(values, indices=values.indices[is_selected])
        if isinstance(values, Factor)
        else values[is_selected]
        for name, values in trials.variables.items()
    }
    matrices = {
        name: replace(matrix, trial_values=matrix.trial_values[is_selected])
        for name, matrix in posterior_spec.design_matrices.items()
    }
    return replace(
        posterior_spec,
        problems=subset,
        trials=Trials(position, variables),
        design_matrices=matrices,
    )


def _find_extreme_problems(posterior_spec: PosteriorSpec) -> IntArray:
    """Return a problem that offers the smallest amount and one with the largest, if any does."""
    problems = posterior_spec.problems
    if problems.amounts is None or problems.R:
        return np.zeros(0, int)
    smallest, largest = (problems.amounts[problems.members, column] for column in (0, -1))
    return problems.slot_problem[[smallest.argmin(), largest.argmax()]]
