"""The settings of one simulation study, checked against each other and against the design."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from seulab.arrays import FloatArray
from seulab.data.generator_settings import Seed
from seulab.data.problems import Problems
from seulab.data.standardization import FeatureScaling, standardize_features
from seulab.data.study_design import StudyDesign
from seulab.data.trials import NO_TRIALS, Trials
from seulab.errors import InputError, prefix_errors
from seulab.inference.options import EngineName, SamplingSettings
from seulab.model import registry
from seulab.model.builder import build_posterior_spec
from seulab.model.components.ordinal_utility import DELTA_LINK
from seulab.model.components.power_utility import PowerUtility
from seulab.model.components.regression import Regression
from seulab.model.model_settings import ModelSettings
from seulab.model.parameter_index import ParameterIndex, get_family
from seulab.model.posterior.linear_eligibility import get_proposals_per_draw
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.priors import Truth
from seulab.model.simulation import build_truth_sampler, draw_parameters
from seulab.model.spec import ModelSpec
from seulab.model.structure import list_removed_terms, resolve_model
from seulab.settings import Settings
from seulab.studies import study_sources
from seulab.studies.pilot import Pilot

MAX_REPLICATES = 1_000_000


def _parse_design(value: Any) -> StudyDesign:
    if isinstance(value, StudyDesign):
        return value
    if isinstance(value, str | Path):
        return StudyDesign.load(value)
    if not isinstance(value, dict):
        raise InputError("expected the design's keys (M, K, D, R, ...) or the path of its file")
    return StudyDesign(**{str(key): value for key, value in value.items()})


class _SeedSettings(Settings):
    seed: Seed = 0


class Study(ModelSettings, SamplingSettings, _SeedSettings):
    """One condition: a design, a model, where truths come from, and how many to draw."""

    design: Annotated[StudyDesign, PlainValidator(_parse_design)]
    #: The fit that truths come from, for every key that it informs and `truth` does not set.
    pilot: Annotated[Pilot | None, PlainValidator(study_sources.resolve_pilot)] = None
    truth: Truth = Truth()
    replicates: int = Field(1000, ge=1, le=MAX_REPLICATES)
    engine: EngineName = "jax"

    @model_validator(mode="before")
    @classmethod
    def _resolve_sources(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        value = study_sources.inherit_priors(study_sources.resolve_sources(value))
        if not isinstance(value.get("design"), dict):
            return value
        seed = _SeedSettings.parse({"seed": value.get("seed", 0)}).seed
        return value | {"design": {"seed": seed} | value["design"]}

    @model_validator(mode="after")
    def _validate_against_design(self) -> Self:
        if self.pilot:
            vars(self)["priors"] = study_sources.drop_unused_priors(
                self, self.pilot, self.design, self._trials
            )
        design, truth = self.posterior_spec.problems, self.truth  # That validates the model.
        truths = truth.model_dump(exclude_none=True)
        # These SDs apply once `plan` or `trials` gives the design subjects or conditions.
        links = [link for c in self.truth_spec.components for link in c.links] * self.is_default
        sds = {sd.name for link in links for sd in (link.subject_sd, link.interaction_sd)}
        self.validate_used(
            "truth",
            (key for key in truths if key not in sds),
            [*self.truth_spec.prior_names, "beta"],
        )
        for fixed, scale in (("beta", "beta_sd"), ("delta", "delta_concentration")):
            if fixed in truths and scale in truths:
                raise ValueError(f"truth: give {fixed} or {scale}, not both")
        if truth.delta is not None and len(truth.delta) != design.K - 1:
            raise ValueError(f"truth.delta: K = {design.K} needs {design.K - 1} increments")
        if truth.beta is not None and list(map(len, truth.beta)) != [design.D] * design.K:
            raise ValueError(f"truth.beta: expected K = {design.K} rows of D = {design.D} numbers")
        for parameter in self.truth_spec.get_parameters(sizes := self.generator.sizes):
            value = truths.get(parameter.name) if parameter.prior else None
            if isinstance(value, tuple) and len(value) != (size := parameter.get_size(sizes)):
                expected = f"{size} values"
                if parameter.name == "gamma":
                    names = ", ".join(self.generator.design_matrices["alpha"].names)
                    expected = f"one value for each predictor ({names or 'there are none'})"
                raise ValueError(f"truth.{parameter.name}: expected {expected}")
        if self.pilot:
            with prefix_errors("pilot"):
                self.pilot.validate_design(self.design, self.generator, self.feature_scaling)
        return self

    @cached_property
    def posterior_spec(self) -> PosteriorSpec:
        """The model that is fitted, on the design."""
        return build_posterior_spec(self, self._scaled_design[0], self._trials, self)

    @property
    def feature_scaling(self) -> FeatureScaling | None:
        """How the design's features are standardised; None if the model takes them as given."""
        return self._scaled_design[1]

    @cached_property
    def _scaled_design(self) -> tuple[Problems, FeatureScaling | None]:
        # `dataclasses.replace` does not work on a `StudyDesign`, whose keywords are not its fields.
        problems = Problems(
            **{item.name: getattr(self.design, item.name) for item in fields(Problems)}
        )
        if not (problems.M and self.should_standardize()):
            return problems, None
        return standardize_features(problems, outside_index=self.design.outside_index)

    def draw_truths(
        self,
        seed: int,
        numbers: Sequence[int],
        generator: PosteriorSpec | None = None,
        rng: np.random.Generator | None = None,
    ) -> dict[str, FloatArray]:
        """Draw the true parameters of the replicates with these `numbers`, on the last axis.

        `generator` defaults to the study's. With `rng`, all variates come from that one stream.
        """
        generator = generator or self.generator
        sampler = build_truth_sampler(generator, self.truth, seed, numbers, rng)
        if self.pilot is None:
            return draw_parameters(generator, sampler)
        return self.pilot.draw_truths(generator, sampler, self.truth, self.feature_scaling)

    @property
    def uninformed_keys(self) -> tuple[str, ...]:
        """With a pilot: the keys whose truths come, wholly or in part, from the priors."""
        if self.pilot is None:
            return ()
        return self.pilot.list_uninformed_keys(self.generator, self.truth, self.feature_scaling)

    @cached_property
    def generator(self) -> PosteriorSpec:
        """The model that generates the data. It has any further term, or tau, that `truth` sets."""
        return self.build_generator(self._trials)

    def build_generator(self, trials: Trials) -> PosteriorSpec:
        """Return `generator` for another presentation of the design's problems."""
        changes: dict[str, Any] = {}
        if terms := [name for name in self._list_true_terms() if name not in self.spec.include]:
            if PowerUtility.name in terms and self.design.amounts is not None:
                raise InputError(f"truth.curvature: include {PowerUtility.name} in the model too")
            changes["include"] = (*self.include, *terms)
            changes["exclude"] = tuple(name for name in self.exclude if name not in terms)
            # A prior that fixes a rate at 0 removes the term from the fit only.
            removed_names = set(terms) & set(list_removed_terms(self))
            changes["priors"] = self.priors.model_copy(
                update={name: registry.PARAMETERS[name].prior for name in removed_names}
            )
        if self.truth.tau is not None and self.spec.hierarchical and not self.spec.cell_delta:
            changes["pooling"] = self.pooling.model_copy(update={"delta": "per_cell"})
        if not changes and trials is self._trials:
            return self.posterior_spec
        with prefix_errors("truth"):
            model = self.model_copy(update=changes)
            return resolve_model(model, self.posterior_spec.problems, trials)

    def _list_true_terms(self) -> list[str]:
        """Return the terms that `truth` sets. Of exclusive ones, the model's or the first."""
        names: list[str] = []
        for term in registry.TERMS:
            is_set = any(getattr(self.truth, p.name) is not None for p in term.parameters)
            if is_set and {*names, *self.include}.isdisjoint(
                registry.list_exclusive_terms(term.name)
            ):
                names.append(term.name)
        return names

    @cached_property
    def _trials(self) -> Trials:
        """The design's presentation under the study's seed, if any model may read it."""
        is_read = self.is_default or self.include or self.formula or self._list_true_terms()
        return self.design.get_trials(self.seed) if is_read or self.design.trials else NO_TRIALS

    @property
    def spec(self) -> ModelSpec:
        """The components of the model that is fitted."""
        return self.posterior_spec.spec

    @property
    def truth_spec(self) -> ModelSpec:
        """The components of the model that generates the data."""
        return self.generator.spec

    @cached_property
    def parameter_index(self) -> ParameterIndex:
        """The rows of each replicate: the fit's, and each cell's delta if the truths have one."""
        if self.spec.cell_delta or not self.truth_spec.cell_delta:
            return self.posterior_spec.parameter_index
        spec = self.spec.add_regressions(Regression(DELTA_LINK, has_subject_effects=True))
        return ParameterIndex(spec, self.posterior_spec.sizes).drop_family("tau")

    @property
    def fixed_families(self) -> set[str]:
        """The families that the priors fix, which have rows but are not estimated."""
        index = self.parameter_index
        return {get_family(index.names[row]) for row in index.fixed_rows}

    @property
    def truth_overrides(self) -> dict[str, Any]:
        """The truth's settings that differ from the priors; with a pilot, all of them."""
        priors, used_keys = self.priors.model_dump(mode="json"), self.spec.prior_names
        truths = self.truth.model_dump(mode="json", exclude_none=True)
        return {
            key: value
            for key, value in truths.items()
            if self.pilot or key not in used_keys or value != priors[key]
        }

    @property
    def proposals_per_draw(self) -> int:
        """The proposals that replicates share, for each draw; 0 if they share none.

        Truths that are not from the priors could crowd every posterior on to the same few
        proposals, whose error would then not average out. A beta from its prior spreads them.
        """
        overrides, contrast_count = (
            self.truth_overrides,
            self.posterior_spec.D * (self.design.K - 1),
        )
        is_dispersed = contrast_count >= 6 and not overrides.keys() & {"beta", "beta_sd"}
        if self.pilot or not self.spec.has_linear_likelihood or (overrides and not is_dispersed):
            return 0
        return get_proposals_per_draw(self.posterior_spec, self.total_draw_count)

    @property
    def total_draw_count(self) -> int:
        """The draws that a fit retains, over all chains."""
        return self.chains * self.draws

    def to_record(self) -> dict[str, Any]:
        """Return the model's settings in plain types, with every prior that it uses."""
        return self.describe_model(self.spec)

    def to_settings(self) -> dict[str, Any]:
        """Return every setting except the design, in plain types but for any `Pilot`."""
        model = self.to_record()
        if self.is_default:  # Its pooling and its priors' keys would differ on another design.
            model |= self.model_dump(mode="json", include={"priors", "pooling"}, exclude_unset=True)
            model = {k: v for k, v in model.items() if k == "model" or k in self.model_fields_set}
        if self.pilot:  # An absent key would take the pilot's value again.
            model = {"include": [], "exclude": [], "pooling": {}, **model, "pilot": self.pilot}
        return {
            **model,
            "truth": self.truth_overrides,
            **self.model_dump(
                include={"replicates", "seed", "engine", *SamplingSettings.model_fields}
            ),
        }
