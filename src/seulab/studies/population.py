"""`Population`: posterior draws of a pilot's population, and their conversion to another design."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.data.factors import Factor
from seulab.data.problems import Problems
from seulab.data.standardization import FeatureScaling
from seulab.errors import InputError
from seulab.model.components.link import Link
from seulab.model.components.power_utility import PowerUtility
from seulab.model.model_settings import STANDARDIZED_FEATURES
from seulab.model.posterior_spec import PosteriorSpec

#: A term's variable, level and reference level. The last two are None for a numeric term.
type TermKey = tuple[str, str | None, str | None]


class LinkDraws(NamedTuple):
    """Posterior draws of one parameter's regression. Each array has a last axis over draws."""

    #: The population's value at the mean of the predictors, as rows of `Link.get_values`: the
    #: logarithm of a sensitivity, and beta's contrasts. Independent betas have a row per subject.
    intercept: FloatArray
    #: The SD between subjects, and between one subject's conditions; None if it was not fitted.
    subject_sd: FloatArray | None = None
    interaction_sd: FloatArray | None = None
    #: By term: its coefficient per original unit, with the shape of a deviation.
    coefficients: Mapping[TermKey, FloatArray] = frozendict()

    def select_draws(self, indices: IntArray) -> Self:
        """Return the draws at `indices`, in double precision."""

        def select(array: FloatArray) -> FloatArray:
            return array[..., indices].astype(float)

        return type(self)(
            select(self.intercept),
            None if self.subject_sd is None else select(self.subject_sd),
            None if self.interaction_sd is None else select(self.interaction_sd),
            {key: select(array) for key, array in self.coefficients.items()},
        )


@dataclass(frozen=True, eq=False)
class Population:
    """Joint posterior draws of the parameters that new subjects have in common with a pilot's."""

    #: By link name.
    links: Mapping[str, LinkDraws]
    #: The pilot's optional components.
    components: tuple[str, ...]
    consequence_count: int
    #: The consequences' amounts; under power utility, the smallest and the largest. None if the
    #: consequences are ordinal.
    amounts: FloatArray | None
    #: The features that the pilot's beta multiplies are `[*original features, 1] @ feature_map`.
    feature_map: FloatArray
    #: As in `StudyDesign.outside_index`. A design must have the same.
    outside_index: int | None

    @property
    def draw_count(self) -> int:
        """The number of posterior draws."""
        return int(self.links["alpha"].intercept.shape[-1])

    def validate_problems(self, problems: Problems) -> None:
        """Raise `InputError` unless the parameters have the same meaning on `problems`."""
        if (self.amounts is None) != (problems.amounts is None):
            fit, design = (
                ("amounts", "none") if problems.amounts is None else ("no amounts", "some")
            )
            raise InputError(f"its lotteries have {fit}, and the design's have {design}")
        has_power_utility = PowerUtility.name in self.components
        if self.amounts is not None and not has_power_utility:
            if not np.array_equal(problems.distinct_amounts, self.amounts):
                amounts = ", ".join(f"{amount:g}" for amount in self.amounts)
                raise InputError(
                    f"it has a utility for each of the amounts {amounts}, and the design has other "
                    f"amounts; fit the pilot with {PowerUtility.name}"
                )
        elif (problems.M or not has_power_utility) and self.consequence_count != problems.K:
            raise InputError(
                f"it has K = {self.consequence_count} consequences, and the design has {problems.K}"
            )

    def convert_links(
        self, generator: PosteriorSpec, scaling: FeatureScaling | None, indices: IntArray
    ) -> dict[str, LinkDraws]:
        """Return the draws at `indices` of each link of `generator` that the pilot informs.

        They are in the shapes and units of `generator`. An entry that the pilot lacks is NaN.
        """
        spec, converted = generator.spec, {}
        # Both weighting functions have a parameter `weighting`, with different meanings.
        other_names = {
            link.name for t in spec.terms if t.name not in self.components for link in t.links
        }
        for component in spec.get_free_components(generator.sizes):
            for link in component.links:
                if link.name in self.links and link.name not in other_names:
                    converted[link.name] = self.links[link.name].select_draws(indices)
        if generator.D:
            matrix = self._compute_feature_conversion(generator.problems, scaling)
            converted["beta"] = _convert_beta(converted["beta"], matrix, generator.problems)
        for name in converted.keys() & {"position_bias"}:
            converted[name] = _resize_entries(converted[name], generator.sizes["position"])
        return converted

    def _compute_feature_conversion(
        self, problems: Problems, scaling: FeatureScaling | None
    ) -> FloatArray:
        """Return the matrix that takes the features of `problems` to those of the pilot's beta."""
        slopes, constant = self.feature_map[:-1], self.feature_map[-1]
        feature_count = problems.D - (scaling is not None)
        if feature_count != len(slopes):
            raise InputError(
                f"it has D = {len(slopes)} features, and the design has {feature_count}"
            )
        is_varying = np.ptp(problems.features[:, :feature_count], axis=0) > 0
        for index in np.flatnonzero(is_varying & ~slopes.any(axis=1))[:1]:
            raise InputError(f"feature {index + 1} is constant in it, and varies in the design")
        if scaling is None:
            if constant.any():
                raise InputError(
                    f"its beliefs have an intercept, so the model needs {STANDARDIZED_FEATURES}"
                )
            return slopes
        # The design's `[*original features, 1]` is its standardised features times this matrix.
        inverse = np.diag([*scaling.scales, 0])
        inverse[-1] = np.append(scaling.means, 1) / scaling.intercept
        if (index := self.outside_index) is not None:  # Its other features are 0, not their means.
            means = np.where(np.arange(feature_count) == index, 0, scaling.means)
            inverse[:, :-1] -= np.outer(inverse[:, index], means)
        return np.asarray(inverse @ self.feature_map)


def _convert_beta(draws: LinkDraws, matrix: FloatArray, problems: Problems) -> LinkDraws:
    """Return draws that give the same logits, and the same mean variance of a subject's logits."""
    features = problems.features
    factor = math.sqrt(((features @ matrix) ** 2).sum() / (features**2).sum())
    return LinkDraws(
        matrix @ draws.intercept,
        None if draws.subject_sd is None else factor * draws.subject_sd,
        None if draws.interaction_sd is None else factor * draws.interaction_sd,
        {key: matrix @ array for key, array in draws.coefficients.items()},
    )


def _resize_entries(draws: LinkDraws, entry_count: int) -> LinkDraws:
    def resize(array: FloatArray) -> FloatArray:
        padding = np.full((*array.shape[:-2], entry_count, array.shape[-1]), np.nan)
        return np.concatenate([array, padding], axis=-2)[..., :entry_count, :]

    coefficients = {key: resize(array) for key, array in draws.coefficients.items()}
    return draws._replace(intercept=resize(draws.intercept), coefficients=coefficients)


def list_term_keys(posterior_spec: PosteriorSpec, link: Link) -> list[TermKey]:
    """Identify each term of `link`. A coefficient's meaning depends on its reference level."""
    variables = (*posterior_spec.trials.variables.values(), *posterior_spec.problems.factors)
    references = {v.name: v.levels[0] for v in variables if isinstance(v, Factor)}
    return [
        (term.variable, term.level, None if term.level is None else references.get(term.variable))
        for term in posterior_spec.design_matrices[link.name].terms
    ]
