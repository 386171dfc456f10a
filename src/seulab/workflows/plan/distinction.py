"""The experiment of `--distinguish`: does `fit --compare` clearly prefer the true model?"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.data.cell_layout import CellLayout
from seulab.diagnostics import loo
from seulab.errors import prefix_errors
from seulab.inference.options import OK
from seulab.model import comparisons
from seulab.model.builder import FitSettings
from seulab.model.posterior_spec import PosteriorSpec
from seulab.planning.experiment import Experiment
from seulab.planning.scores import SIZE_FACTORS, StudyScores
from seulab.planning.targets import Target
from seulab.studies.study import Study
from seulab.workflows.fit.comparison import build_comparison_models, find_units
lazy from seulab.model.normal_approximation import NormalApproximator
lazy from seulab.workflows.fit.cross_validation import CrossValidation


class ComparisonExperiment(Experiment):
    """A study's score is the lead in elpd of the model with the component, over a clear lead."""

    @staticmethod
    def select_true_model(study: Study, target: Target) -> Study:
        """Return `study` with the component to distinguish."""
        if (name := str(target.distinguish)) in study.spec.include:
            return study
        settings = study.to_settings() | {"design": study.design}
        changes = comparisons.apply_comparison(study, name)
        with prefix_errors("distinguish"):
            return Study.parse(settings | {"include": changes.include, "exclude": changes.exclude})

    def validate_target(self) -> None:
        """Raise `InputError` unless both models can be fitted."""
        build_comparison_models(self.choices, FitSettings.parse(self.fit_options))

    @cached_property
    def _posterior_specs(self) -> list[PosteriorSpec]:
        """The model with the component, and then the one without it."""
        models = build_comparison_models(self.choices, FitSettings.parse(self.fit_options))
        specs = [data_model.posterior_spec for data_model in models.values()]
        return sorted(specs, key=lambda spec: self.target.distinguish not in spec.spec.include)

    @cached_property
    def _units(self) -> IntArray:
        return find_units(self._posterior_specs)

    @cached_property
    def _unit_subjects(self) -> IntArray:
        problems = self.choices.problems
        first_problems = np.unique(self._units, return_index=True)[1]
        return CellLayout.find(problems).subject[problems.cell[first_problems]]

    def fit_replicates(
        self, replicate_numbers: Sequence[int], on_fit: Callable[[], object] = lambda: None
    ) -> StudyScores:
        """Simulate `replicate_numbers`, and sample and cross-validate both models on each."""
        choices, fits, events = (
            self.simulate_choices(replicate_numbers),
            self.short_fits,
            itertools.count(),
        )
        differences = dict.fromkeys(choices, np.zeros(len(self._unit_subjects)))
        outcomes = dict.fromkeys(choices, (OK, ""))
        for sign, posterior_spec in zip((1, -1), self._posterior_specs, strict=True):
            for number, fit in fits.run(
                posterior_spec, choices, lambda: next(events) % 2 and on_fit()
            ):
                validation = CrossValidation(
                    choices[number], self._units, fits.engine, fits.sampling, fits.seed, cores=1
                )
                elpd = (
                    np.nan if fit.draws is None else validation.score_fit(posterior_spec, fit).elpd
                )
                differences[number] = differences[number] + sign * elpd
                if fit.status != OK:
                    outcomes[number] = fit.status, fit.reason
        scores = [self._compute_margin(difference) for difference in differences.values()]
        statuses, reasons = zip(*outcomes.values(), strict=True)
        return StudyScores(*map(np.array, (replicate_numbers, statuses, reasons, scores)))

    def score_approximations(self, choices: dict[int, IntArray]) -> Iterator[FloatArray]:
        """Yield the approximate scores of each entry of `choices`."""
        with_component, without = (
            NormalApproximator(posterior_spec).estimate_elpd(choices.values())
            for posterior_spec in self._posterior_specs
        )
        for first, second in zip(with_component, without, strict=True):
            difference = loo.sum_by_unit(first - second, self._units)
            factors = np.array(SIZE_FACTORS)
            yield np.array([self._compute_margin(difference, a, factors) for a in factors])

    def _compute_margin(
        self,
        differences: FloatArray,
        subject_factor: float = 1,
        problem_factor: FloatArray | float = 1,
    ) -> FloatArray:
        """Return the margin of the units' `differences`, extrapolated by these factors."""
        subjects, factor = self._unit_subjects, subject_factor * problem_factor
        unit_variance = loo.compute_standard_error(differences) ** 2
        subject_variance = loo.compute_standard_error(differences, subjects) ** 2 - unit_variance
        error = np.sqrt(factor * (unit_variance + problem_factor * subject_variance))
        subject_count = int(subjects.max()) + 1
        if subject_count > 1:
            subject_count = max(2, round(subject_factor * subject_count))
        threshold = np.maximum(
            loo.MIN_CLEAR_DIFFERENCE, loo.compute_critical_ratio(subject_count) * error
        )
        return np.asarray(factor * differences.sum() / threshold)
