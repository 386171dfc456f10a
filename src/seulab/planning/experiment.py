"""A study at one size: choices are simulated from the study, and fitted as `fit` would fit them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any, Self

import numpy as np
import pandas as pd

from seulab import versions
from seulab.arrays import FloatArray, IntArray
from seulab.data.factors import ID_FACTORS
from seulab.data.readers.long_table import sort_naturally
from seulab.errors import InputError, format_suggestion
from seulab.inference.options import OK, EngineName
from seulab.intervals import get_bound_probabilities
from seulab.model.builder import DataModel, FitSettings, build_model
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.table_reading import read_model_choices
from seulab.planning.effects import find_term
from seulab.planning.fit_options import get_fit_options
from seulab.planning.resizing import resize_study
from seulab.planning.scores import StudyScores, score_intervals
from seulab.planning.short_fits import ShortFits
from seulab.planning.targets import Target
from seulab.planning.trials import build_offer_table
from seulab.studies.keys import compute_digest, compute_fitting_key
from seulab.studies.study import Study
lazy from seulab.data.choice_data import ChoiceData
lazy from seulab.model.normal_approximation import NormalApproximator
lazy from seulab.planning.approximate_intervals import score_approximation
lazy from seulab.studies.simulation import simulate_replicates


@dataclass(frozen=True)
class Experiment:
    """The generating model and the fitted model of a plan, at one size."""

    target: Target
    #: The source of truths and choices, and of the sampler's settings.
    generator: Study
    #: The model that `fit` builds from the design's table of trials.
    data_model: DataModel
    #: The keywords of `fit` that give that model.
    fit_options: dict[str, Any]
    #: The design's trials, as that command reads them, with arbitrary choices.
    choices: ChoiceData
    short_fits: ShortFits

    #: Like `fit`, a plan samples each posterior separately.
    proposals_per_draw = 0

    @classmethod
    def build(cls, study: Study, target: Target, size: int, *, null: bool = False) -> Self:
        """Resize `study`, and read its trials as `fit` does. With `null`, the true effect is 0."""
        generator = resize_study(cls.select_true_model(study, target), target, size, null=null)
        design = generator.design
        options = get_fit_options(study, target, design)
        settings = FitSettings.parse(options | {"chains": study.chains, "draws": study.draws})
        # These are the positions and the order under which `generator` simulates.
        trials = design.get_trials(generator.seed)
        table = build_offer_table(design, np.zeros_like(design.sizes), trials)
        for role in table.columns.intersection(list(ID_FACTORS)):
            # Only the order of text labels matters, and the reader rejects some, such as NA.
            labels = sort_naturally(table[role].to_numpy())
            is_named = target.term.lower().startswith(role)
            if pd.to_numeric(labels.categories, errors="coerce").hasnans and not is_named:
                table[role] = labels.codes.astype(int) + 1
        choices = read_model_choices(table, settings)
        data_model = build_model(choices, settings)
        short_fits = ShortFits.select(study, data_model.posterior_spec)
        experiment = cls(target, generator, data_model, options, choices, short_fits)
        experiment.validate_target()
        return experiment

    @staticmethod
    def select_true_model(study: Study, target: Target) -> Study:
        """Return the study whose model generates the choices."""
        return study

    def validate_target(self) -> None:
        """Raise `InputError` unless the fitted model estimates the target."""
        family, families = self.target.family, self.posterior_spec.parameter_index.shapes
        if self.target.term:
            find_term(self.posterior_spec, self.target)
        elif family not in families:
            raise InputError(
                f"the fitted model has no {family}; {format_suggestion(family, families)}"
            )

    @property
    def posterior_spec(self) -> PosteriorSpec:
        """The model that is fitted."""
        return self.data_model.posterior_spec

    @property
    def engine(self) -> EngineName:
        """The study's engine."""
        return self.generator.engine

    @property
    def total_draw_count(self) -> int:
        """The draws that a fit retains, over all chains."""
        return self.short_fits.sampling.chains * self.short_fits.sampling.draws

    def describe_fitted_model(self) -> dict[str, Any]:
        """Return the model's settings as a fit's record has them, and its optional components."""
        spec = self.posterior_spec.spec
        return self.data_model.model.describe_model(spec) | {"components": list(spec.include)}

    @property
    def key(self) -> str:
        """The name of the directory that holds this experiment's checkpoints."""
        return compute_digest(
            {
                "generator": compute_fitting_key(self.generator),
                "fit_options": self.fit_options,
                "fitted_model": self.describe_fitted_model(),
                "estimate": [self.target.family, self.target.term, bool(self.target.width)],
                "sign": (self.target.true_effect or 0) > 0,
                "sampling": self.short_fits.sampling.model_dump(),
                "plan_version": versions.TASK_VERSIONS["plan"],
            }
        )

    def convert_choices(self, chosen: IntArray) -> IntArray:
        """Convert indices within the generator's menus to indices within the fitted menus."""
        data = self.data_model.data
        assert data.table_rows is not None
        fitted_slots = np.argsort(data.table_rows)[self.generator.design.starts + chosen]
        return np.sort(fitted_slots) - data.problems.starts

    def simulate_choices(self, replicate_numbers: Sequence[int]) -> dict[int, IntArray]:
        """Return each replicate's indices within the fitted menus, in a worker."""
        return {
            replicate.number: self.convert_choices(replicate.chosen)
            for replicate in simulate_replicates(self.generator, replicate_numbers)
        }

    def fit_replicates(
        self, replicate_numbers: Sequence[int], on_fit: Callable[[], object] = lambda: None
    ) -> StudyScores:
        """Simulate, sample and score `replicate_numbers` in a worker, calling `on_fit` for each."""
        probabilities, rows = get_bound_probabilities(self.target.level), {}
        choices = self.simulate_choices(replicate_numbers)
        for number, fit in self.short_fits.run(self.posterior_spec, choices, on_fit):
            score = np.nan
            if fit.draws is not None:
                bounds = np.quantile(self.select_estimates(fit.draws), probabilities, axis=(1, 2))
                score = float(score_intervals(self.target, *bounds))
            rows[number] = number, fit.status, fit.reason, score
        return StudyScores(*map(np.array, zip(*map(rows.get, replicate_numbers), strict=True)))

    def select_estimates(self, draws: FloatArray) -> FloatArray:
        """Return the target's rows of a fit's `draws`. An effect is per original unit."""
        rows = draws[self.posterior_spec.parameter_index.select([self.target.family])]
        if self._term_index is None:
            return rows
        scales = self.posterior_spec.design_matrices[self.target.name].scales
        by_term = rows.reshape(len(scales), -1, *rows.shape[1:])
        return np.asarray(by_term[self._term_index, :1] / scales[self._term_index])

    def approximate_replicates(
        self, replicate_numbers: Sequence[int], on_fit: Callable[[], object] = lambda: None
    ) -> StudyScores:
        """Like `fit_replicates`, with normal approximations at each of `SIZE_FACTORS`."""
        scores = []
        for score in self.score_approximations(self.simulate_choices(replicate_numbers)):
            scores.append(score)
            on_fit()
        status, reason = (np.full(len(scores), text) for text in (OK, ""))
        return StudyScores(np.array(replicate_numbers), status, reason, np.array(scores))

    def score_approximations(self, choices: dict[int, IntArray]) -> Iterator[FloatArray]:
        """Yield the approximate scores of each entry of `choices`."""
        approximator = NormalApproximator(self.posterior_spec)
        for batch in batched(choices.values(), approximator.batch_size, strict=False):
            approximation = approximator.approximate(batch)
            yield from score_approximation(
                self.posterior_spec, approximation, self.target, self._term_index
            )[: len(batch)]

    @cached_property
    def _term_index(self) -> int | None:
        return find_term(self.posterior_spec, self.target) if self.target.term else None
