"""`Pilot`: a finished fit, as the source of a study's truths and of its defaults."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from seulab.arrays import FloatArray
from seulab.data.factors import Factor
from seulab.data.problems import Problems
from seulab.data.standardization import FeatureScaling
from seulab.data.study_design import StudyDesign
from seulab.data.trials import POSITION, Trials
from seulab.errors import InputError
from seulab.model.components.power_utility import PowerUtility
from seulab.model.parameters import ParameterValues
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.priors import Priors, Truth
from seulab.model.simulation import BatchSampler, build_truth_sampler
from seulab.model.spec import ModelSpec
from seulab.studies import population_truths
from seulab.studies.population import Population

_DIGEST_LENGTH = 16


class FittedDraws(NamedTuple):
    """Posterior draws of every parameter of a fit, including its subjects' own."""

    spec: ModelSpec
    #: As in `Problems.digest`, of the problems as the model read them.
    problems_digest: str
    #: The rows of the fit's `ParameterIndex` x draws.
    rows: FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class Pilot:
    """A converged fit's settings and posterior. `pilot_reading.read_pilot` builds one."""

    population: Population
    #: The fit's `model`, and any `include`, `exclude`, `formula`, `priors` and `pooling`.
    settings: Mapping[str, Any]
    #: The fit's trials; None for a fit of 0.11.0 or earlier, which did not store them.
    design: StudyDesign | None
    feature_names: tuple[str, ...]
    #: The directory as the user named it; empty for a fit in memory.
    source: str
    #: The `key`, `n_choices`, `n_subjects` and `n_conditions` of the fit's record.
    fit_record: Mapping[str, Any]
    #: If it is set, the fitted model on the fit's design simulates the fit's own subjects.
    fitted_draws: FittedDraws | None = None

    def __repr__(self) -> str:
        return f"Pilot(model={self.settings['model']}, digest={self.digest})"

    @cached_property
    def digest(self) -> str:
        """A hash of the draws and their units, which are all that truths depend on."""
        population, digest = self.population, hashlib.sha256()
        arrays = [population.amounts, population.feature_map]
        labels: list[Any] = [population.components]
        for name, draws in population.links.items():
            labels += [name, list(draws.coefficients)]
            arrays += [*draws[:3], *draws.coefficients.values()]
        arrays += [self.fitted_draws.rows] if self.fitted_draws else []
        digest.update(json.dumps(labels).encode())
        for array in arrays:
            digest.update(b"-" if array is None else array.astype("<f4").tobytes())
        return digest.hexdigest()[:_DIGEST_LENGTH]

    def to_record(self) -> dict[str, Any]:
        """Return what identifies and describes the pilot, as JSON values."""
        return {
            "source": self.source,
            "digest": self.digest,
            "model": self.settings["model"],
            **self.fit_record,
            "subjects": "fitted" if self.fitted_draws else "new",
        }

    def get_design(self) -> StudyDesign:
        """Return the fit's trials, or raise `InputError` if it did not store them."""
        if self.design is None:
            raise InputError(
                "a fit of seulab 0.11.0 or earlier did not store its trials; run the fit again, or "
                "give a study file with a design"
            )
        return self.design

    def validate_design(
        self, design: StudyDesign, generator: PosteriorSpec, scaling: FeatureScaling | None
    ) -> None:
        """Raise `InputError` unless the pilot's parameters apply to `generator` on `design`."""
        self.population.validate_problems(design)
        self.population.convert_links(generator, scaling, np.zeros(1, int))
        names = self.feature_names, design.feature_names
        is_same = names[0] == names[1] or any(map(_are_positional, names))
        if generator.D and not (is_same and design.outside_index == self.population.outside_index):
            raise InputError(
                f"its features are {', '.join(names[0])}, and the design's are "
                f"{', '.join(names[1]) or 'unnamed'}"
            )

    def draw_truths(
        self,
        generator: PosteriorSpec,
        sampler: BatchSampler,
        truth: Truth,
        scaling: FeatureScaling | None,
    ) -> dict[str, FloatArray]:
        """Draw each replicate's truths from one posterior draw. Use `Study.draw_truths`."""
        if (rows := self._get_fitted_rows(generator)) is None:
            return population_truths.draw_population_truths(
                self.population, generator, sampler, truth, scaling
            )
        indices = population_truths.draw_indices(sampler, "pilot", rows.shape[-1])
        return dict(generator.parameter_index.to_values(rows[:, indices].astype(float)))

    def list_uninformed_keys(
        self, generator: PosteriorSpec, truth: Truth, scaling: FeatureScaling | None
    ) -> tuple[str, ...]:
        """Return the keys that `draw_truths` takes, wholly or in part, from the priors."""
        if self._get_fitted_rows(generator) is not None:
            return ()
        sampler = build_truth_sampler(generator, truth, 0, [1])
        return population_truths.list_uninformed_keys(
            self.population, generator, sampler, truth, scaling
        )

    def draw_subjects(
        self,
        rng: np.random.Generator,
        count: int,
        problems: Problems,
        scaling: FeatureScaling | None = None,
    ) -> ParameterValues:
        """Draw new subjects, each from the population of its own posterior draw.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of all variates.
        count : int
            The number of subjects, which is the length of each array's last axis.
        problems : Problems
            The problems as a model reads them. Alpha is on the scale of their amounts.
        scaling : FeatureScaling, optional
            How their features were standardised, as in `Study.feature_scaling`.

        Returns
        -------
        ParameterValues
            The parameters of the pilot's components, as a model of one cell reads them.

        Examples
        --------
        >>> pilot.draw_subjects(rng, 500, problems)["log_alpha"].shape  # doctest: +SKIP
        (1, 500)
        """
        population, links = self.population, self.population.links
        population.validate_problems(problems)
        spec = ModelSpec("free" if "omega" in links else "alpha", include=population.components)
        problems = problems.replace_menus(problems.members, problems.sizes)
        if PowerUtility.name in spec.include:
            spec = spec._replace(signs=problems.signs)
        else:
            problems = problems.spread_amounts()
        bias_count = links["position_bias"].intercept.shape[1] if "position_bias" in links else 0
        position = Factor(POSITION, ("",) * (1 + bias_count), np.zeros_like(problems.members))
        generator = PosteriorSpec(spec, Priors(), problems, Trials(position))
        sampler = build_truth_sampler(generator, Truth(), 0, range(count), rng)
        return population_truths.draw_population_truths(
            population, generator, sampler, Truth(), scaling
        )

    def _get_fitted_rows(self, generator: PosteriorSpec) -> FloatArray | None:
        """Return the draws of every parameter, if `generator` is the model that was fitted."""
        draws = self.fitted_draws
        is_same = draws and draws[:2] == (generator.spec, generator.problems.digest)
        return draws.rows if draws and is_same else None


def _are_positional(feature_names: tuple[str, ...]) -> bool:
    """Return whether the features have no names but the default ones: w1, w2, and so on."""
    return all(name == f"w{number}" for number, name in enumerate(feature_names, 1))
