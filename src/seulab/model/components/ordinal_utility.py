"""Utilities of K ordered consequences, from a simplex of increments."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field
lazy import jax.numpy as jnp
lazy from scipy import special

from seulab.arrays import Array, FloatArray
from seulab.model.components.base import Component, DesignMatrices, PriorsByKey, Step
from seulab.model.components.link import Link, NormalSource
from seulab.model.components.state import DensityState, ModelState, TruthSampler
from seulab.model.distributions import INTERVAL_PROBABILITIES, HalfNormal
from seulab.model.parameters import DimensionSizes, Parameter, ParameterValues
from seulab.model.utilities import constrain_simplex, shift_increments, to_logits

_Concentration = Annotated[float, Field(ge=0.05, le=1e4)]


def _validate_sum(delta: tuple[float, ...]) -> tuple[float, ...]:
    if abs(sum(delta) - 1) > 0.005 * len(delta):
        raise ValueError(f"the increments should sum to 1, not {sum(delta):g}")
    return delta


_Increments = Annotated[
    tuple[Annotated[float, Field(gt=0)], ...],
    BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value),
    AfterValidator(_validate_sum),
]


@dataclass(frozen=True)
class _IncrementLink(Link):
    """A deviation is added to the log of each increment's ratio to the first."""

    @property
    def cell_parameter(self) -> Parameter:
        return Parameter("delta_cell", "cell δ", ("cell", "increment"))

    @property
    def subject_sd(self) -> Parameter:
        return replace(super().subject_sd, name="tau", label="τ", prior=HalfNormal(0, 0.5))

    @property
    def deviation_sd(self) -> float:
        return math.sqrt(2)

    def shift_values(self, rows: Array, deviations: Array) -> Any:
        return shift_increments(rows, deviations)

    def get_coordinates(self, state: DensityState) -> Any:
        return state.coordinates["delta"]

    def to_deviations(
        self, coordinates: Array, sizes: DimensionSizes, state: DensityState | None = None
    ) -> Any:
        first, *others = to_logits(coordinates)
        return coordinates.__array_namespace__().stack([row - first for row in others], axis=1)

    def draw_deviations(self, draw: NormalSource, count: int, sizes: DimensionSizes) -> FloatArray:
        scores = draw(count, sizes["increment"])
        return scores[:, 1:] - scores[:, :1]

    def draw_intercepts(
        self, rng: np.random.Generator, priors: PriorsByKey, sizes: DimensionSizes, count: int
    ) -> FloatArray:
        weights = rng.gamma(priors["delta_concentration"], size=(count, sizes["increment"])).T
        return np.asarray((weights + 1e-300) / (weights + 1e-300).sum(axis=0))[None]


DELTA_LINK = _IncrementLink("delta", "δ", dims=("increment_contrast",), has_interaction=True)


@dataclass(frozen=True)
class OrdinalUtility(Component):
    """delta ~ Dirichlet(`delta_concentration`), and the utilities are (0, cumsum(delta))."""

    #: Whether delta is `priors.delta`. Its coordinates then have no effect.
    is_fixed: bool = False

    step = Step.UTILITY
    links = (DELTA_LINK,)
    parameters = (Parameter("delta", "δ", ("increment",), is_primary=True),)
    prior_fields = {
        "delta_concentration": (_Concentration, 1.0),
        "delta": (_Increments | None, None),
    }
    truth_fields = {
        "delta_concentration": (_Concentration | None, None),
        "delta": (_Increments | None, None),
    }

    def is_constant(self, sizes: DimensionSizes) -> bool:
        return sizes["increment"] == 1

    def apply(self, state: ModelState) -> None:
        state.increments = DELTA_LINK.get_values(state.values)

    def get_coordinate_sizes(self, sizes: DimensionSizes) -> tuple[dict[str, int], dict[str, int]]:
        return {"delta": sizes["increment"] - 1}, {}

    def constrain(self, state: DensityState) -> None:
        delta, log_sum = constrain_simplex(state.coordinates["delta"])
        state.global_density += state.priors["delta_concentration"] * log_sum[0]
        if self.is_fixed:
            fixed = state.priors["delta"][:, None]
            delta = jnp.broadcast_to(fixed / fixed.sum(), delta.shape)
        state.values["delta"] = delta[0]

    def draw_truths(self, sampler: TruthSampler, values: ParameterValues) -> ParameterValues:
        count = sampler.sizes["increment"]
        if sampler.sources["delta"] is not None:
            weights = sampler.draw("delta", count)
        else:
            concentration = sampler.sources["delta_concentration"]
            weights = special.gammaincinv(concentration, sampler.draw_uniform("delta", count))
        return {"delta": weights / weights.sum(axis=0)}

    def compute_marginals(
        self, priors: PriorsByKey, sizes: DimensionSizes, design_matrices: DesignMatrices
    ) -> dict[str, FloatArray]:
        concentration, count = priors["delta_concentration"], sizes["increment"]
        if self.is_fixed:
            delta = np.divide(priors["delta"], sum(priors["delta"]))
            return dict.fromkeys(("delta", "delta_cell"), np.outer(delta, [1, 0, 1, 1]))
        # An entry has a beta distribution.
        sd = np.sqrt((count - 1) / (concentration * count + 1)) / count
        points = special.betaincinv(
            concentration, concentration * (count - 1), INTERVAL_PROBABILITIES
        )
        # A study's truths may have a delta for each cell, which this one then estimates.
        return dict.fromkeys(("delta", "delta_cell"), np.array([1 / count, sd, *points]))

    def compute_prior_scores(
        self, values: ParameterValues, priors: PriorsByKey
    ) -> dict[str, FloatArray]:
        if self.is_fixed:
            return {}
        log_sum = np.log(np.maximum(values["delta"], 1e-30)).sum(axis=0)
        score = np.log(2) * priors["delta_concentration"] * log_sum
        return {"δ prior twice as concentrated": score}
