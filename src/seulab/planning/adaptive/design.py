"""`AdaptiveDesign`: the model, prior, targets and candidate menus of an adaptive experiment."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.data.factors import Factor
from seulab.data.lotteries import LotteryPool
from seulab.data.problems import Problems
from seulab.data.trials import POSITION, Trials
from seulab.errors import InputError, format_suggestion
from seulab.inference.options import SamplingSettings
from seulab.model.builder import build_posterior_spec
from seulab.model.menu_evaluator import MenuEvaluator
from seulab.model.model_settings import ModelSettings
from seulab.model.parameters import ParameterValues
from seulab.model.posterior_spec import PosteriorSpec
from seulab.planning.adaptive.coordinates import SubjectCoordinates
from seulab.planning.adaptive.population import PopulationPrior
from seulab.planning.candidates import list_required_lotteries


@dataclass(frozen=True, eq=False)
class AdaptiveDesign:
    """Everything about an adaptive experiment that is the same for every subject."""

    model: ModelSettings
    #: Distinct menus, in one cell, with the features that subjects see.
    candidates: Problems
    #: The features that the model reads, which may be standardised.
    features: FloatArray
    #: The columns of the features that subjects see, if they are not w1, w2, and so on.
    feature_names: tuple[str, ...] = ()
    #: The name of each member of the pool, if a table gave the candidates.
    alternative_names: tuple[str, ...] = ()
    #: The parameters to learn about. If there are none, all but those of the choice terms.
    requested_targets: tuple[str, ...] = ()
    #: It replaces the model's priors.
    population: PopulationPrior | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Leave the cached properties out of a copy for a worker, since they hold functions."""
        return type(self), tuple(getattr(self, item.name) for item in fields(self))

    @cached_property
    def posterior_spec(self) -> PosteriorSpec:
        """The model on a table that shows every candidate, and one of them again."""
        members, sizes = self.candidates.members, self.candidates.sizes
        members, sizes = np.append(members, members[: sizes[0]]), np.append(sizes, sizes[0])
        problems = replace(self.candidates.replace_menus(members, sizes), features=self.features)
        trials = build_positions(problems)
        return build_posterior_spec(self.model, problems, trials, SamplingSettings())

    @cached_property
    def evaluator(self) -> MenuEvaluator:
        """The model's choice probabilities, on any menus of the candidates' pool."""
        return MenuEvaluator(self.posterior_spec.spec, self.posterior_spec.problems)

    @cached_property
    def coordinates(self) -> SubjectCoordinates:
        """The model's free parameters."""
        return SubjectCoordinates(self.posterior_spec)

    @property
    def prior(self) -> SubjectCoordinates | PopulationPrior:
        """The distribution of the particles' points before any choice."""
        return self.population or self.coordinates

    def to_coordinates(self, points: FloatArray) -> FloatArray:
        """Return the `coordinates` of `points` of the `prior`."""
        return self.population.to_coordinates(points) if self.population else points

    def to_values(self, points: FloatArray) -> ParameterValues:
        """Return the values that the likelihood reads at `points` of the `prior`."""
        return self.coordinates.to_values(self.to_coordinates(points))

    def describe_model(self) -> dict[str, Any]:
        """Return the model's settings in plain types, with every prior that it uses."""
        settings = self.model.describe_model(self.posterior_spec.spec)
        return {key: value for key, value in settings.items() if key != "pooling"}

    @cached_property
    def default_targets(self) -> list[str]:
        """The free parameters, except those of the choice terms."""
        terms = self.posterior_spec.spec.choice_terms
        nuisance_names = {parameter.name for term in terms for parameter in term.parameters}
        return [name for name in self.coordinates.names if name not in nuisance_names]

    @cached_property
    def targets(self) -> list[str]:
        """The parameters to learn about. Raises `InputError` for one that is not estimated."""
        if not (names := self.coordinates.names):
            raise InputError("priors: every parameter is fixed, so there is nothing to estimate")
        for name in self.requested_targets:
            if name not in names:
                suggestion = format_suggestion(name, names)
                raise InputError(f"target: the model does not estimate '{name}'; {suggestion}")
        return list(self.requested_targets) or self.default_targets or names

    @cached_property
    def is_target(self) -> BoolArray:
        """A mask of the coordinates that belong to the `targets`."""
        return np.isin(self.coordinates.families, self.targets)

    @property
    def target_count(self) -> int:
        """The number of those coordinates."""
        return int(self.is_target.sum())

    @cached_property
    def members(self) -> IntArray:
        """candidates x slots: pool indices, followed by -1 for padding."""
        return pad_menus(self.candidates)

    @cached_property
    def candidate_indices(self) -> dict[tuple[int, ...], int]:
        """The index of each candidate, by its members in ascending order."""
        return {tuple(sorted(menu)): index for index, menu in enumerate(self.candidates.menus)}

    def get_candidate_index(self, menu: list[int]) -> int:
        """Return the index of the candidate with these members, in any order."""
        return self.candidate_indices[tuple(sorted(menu))]

    @cached_property
    def requirements(self) -> BoolArray:
        """requirements x candidates. A table with a menu of each row has this model in `fit`."""
        candidates, spec = self.candidates, self.posterior_spec.spec
        pool = LotteryPool(candidates.lotteries, candidates.amounts, candidates.ambiguity)
        is_uncertain = np.arange(candidates.R + candidates.S) < candidates.R
        masks = [is_uncertain, ~is_uncertain] + [
            np.append(np.zeros(candidates.R, bool), mask)
            for mask in list_required_lotteries(spec, candidates, pool)
        ]
        rows = [np.logical_or.reduceat(m[candidates.members], candidates.starts) for m in masks]
        rows += [candidates.all_risky] * spec.has_omega
        return np.array([row for row in rows if row.any()])


def pad_menus(problems: Problems) -> IntArray:
    """Return problems x slots: pool indices, followed by -1 for padding."""
    members = np.full((len(problems.sizes), problems.sizes.max()), -1)
    members[np.arange(members.shape[1]) < problems.sizes[:, None]] = problems.members
    return members


def build_positions(problems: Problems) -> Trials:
    """Return the presentation in which each menu's members are in order of position."""
    indices = np.arange(len(problems.members)) - problems.starts[problems.slot_problem]
    levels = tuple(str(number) for number in range(1, problems.sizes.max() + 1))
    return Trials(Factor(POSITION, levels, indices))
