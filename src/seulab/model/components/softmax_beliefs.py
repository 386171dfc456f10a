"""Beliefs about an uncertain alternative, from its features. A lottery's are stated."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field
lazy import jax

from seulab.arrays import Array, FloatArray
from seulab.model import rotated_basis
from seulab.model.components.base import Component, DesignMatrices, PriorsByKey, Step
from seulab.model.components.link import Link, NormalSource
from seulab.model.components.state import DensityState, TruthSampler
from seulab.model.distributions import Normal
from seulab.model.parameters import DimensionSizes, Parameter, ParameterValues
from seulab.model.utilities import to_utilities
lazy from seulab.model.kernels.grid_map import map_items

_BetaSd = Annotated[float, Field(ge=1e-6, le=1e3)]


def compute_contrasts(values: ParameterValues) -> Any:
    """Return beta's rows less the first, which are all that beliefs depend on."""
    return values["beta"][:, 1:] - values["beta"][:, :1]


@dataclass(frozen=True)
class _BeliefLink(Link):
    """A deviation is added to beta's contrasts, which are also what a cell reports."""

    @property
    def deviation_sd(self) -> float:
        return math.sqrt(2)

    def get_values(self, values: ParameterValues) -> Any:
        if self.cell_name in values:
            return values[self.cell_name]
        return values["contrasts"] if "contrasts" in values else compute_contrasts(values)

    def get_coordinates(self, state: DensityState) -> Any:
        return state.coordinates["beta"]

    def to_deviations(
        self, coordinates: Array, sizes: DimensionSizes, state: DensityState | None = None
    ) -> Any:
        # Independent coordinates of equal variance have the same distribution in every basis.
        evenly_spaced = np.linspace(0, 1, sizes["consequence"])[None, :, None]
        basis: Any = state.beta_basis if state else rotated_basis.compute_basis(evenly_spaced)
        return rotated_basis.to_contrasts(
            basis, rotated_basis.reshape_coordinates(coordinates, basis.shape[1])
        ).reshape(coordinates.shape)

    def draw_deviations(self, draw: NormalSource, count: int, sizes: DimensionSizes) -> FloatArray:
        scores = draw(count, sizes["consequence"], sizes["feature"])
        return (scores[:, 1:] - scores[:, :1]).reshape(count, -1, scores.shape[-1])

    def draw_intercepts(
        self, rng: np.random.Generator, priors: PriorsByKey, sizes: DimensionSizes, count: int
    ) -> FloatArray:
        shape = (1, sizes["contrast"], sizes["feature"], count)
        return rng.normal(0, self.deviation_sd * priors["beta_sd"], shape)


BETA_LINK = _BeliefLink(
    "beta", "β contrast", dims=("contrast", "feature"), effect_scale=0.5, subject_scale=0.5
)


@dataclass(frozen=True)
class SoftmaxBeliefs(Component):
    """Beliefs are softmax(beta @ features), with beta ~ normal(0, `beta_sd`).

    The softmax is fused with the expectation, so `ExpectedUtility` evaluates both.
    """

    per_cell: bool = False

    step = Step.BELIEFS
    links = (BETA_LINK,)
    prior_fields = {"beta_sd": (_BetaSd, 1.0)}
    truth_fields = {
        "beta_sd": (_BetaSd | None, None),
        "beta": (tuple[tuple[float, ...], ...] | None, None),
    }

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        cell = ("cell",) * self.per_cell
        return (
            Parameter("beta", "β", (*cell, "consequence", "feature")),
            Parameter(
                "beta_contrast",
                "β contrast",
                (*cell, "contrast", "feature"),
                derive=compute_contrasts,
            ),
        )

    def is_constant(self, sizes: DimensionSizes) -> bool:
        return sizes["feature"] == 0

    def get_coordinate_sizes(self, sizes: DimensionSizes) -> tuple[dict[str, int], dict[str, int]]:
        size = sizes["contrast"] * sizes["feature"]
        return ({}, {"beta": size * sizes["block_row"]}) if self.per_cell else ({"beta": size}, {})

    def compute_basis(self, values: ParameterValues, K: int) -> jax.Array:
        """Return each beta's basis, which rotates with the utilities of the cells that use it."""
        has_cell_delta = self.per_cell and "delta_cell" in values
        delta = values["delta_cell"] if has_cell_delta else values["delta"][None]
        if delta.shape[1] < K - 1:  # With power utility, the basis is that of even spacing.
            delta = delta.repeat(K - 1, axis=1)
        return map_items(lambda d: rotated_basis.compute_basis(to_utilities(d, axis=1)), [delta])

    def constrain(self, state: DensityState) -> None:
        coordinates = state.coordinates["beta"]
        log_prior = -(coordinates**2).sum(axis=1) / (2 * state.priors["beta_sd"] ** 2)
        if self.per_cell:
            state.block_density += log_prior
            block_count, size, batch_size = coordinates.shape
            row_count = state.sizes["block_row"]
            rows = coordinates.reshape(block_count, row_count, size // row_count, batch_size)
            coordinates = state.blocks.to_cells(rows)
        else:
            state.global_density += log_prior[0]
        basis = state.beta_basis = self.compute_basis(state.values, state.sizes["consequence"])
        state.values["contrasts"] = map_items(
            rotated_basis.to_contrasts,
            (basis, rotated_basis.reshape_coordinates(coordinates, basis.shape[1])),
        )

    def draw_truths(self, sampler: TruthSampler, values: ParameterValues) -> ParameterValues:
        sizes = sampler.sizes
        shape = (sizes["cell"] if self.per_cell else 1, sizes["consequence"], sizes["feature"])
        if "beta" in sampler.sources:
            return {"beta": sampler.draw("beta", *shape)}
        return {"beta": sampler.sources["beta_sd"] * sampler.draw_normal("beta", *shape)}

    def compute_marginals(
        self, priors: PriorsByKey, sizes: DimensionSizes, design_matrices: DesignMatrices
    ) -> dict[str, FloatArray]:
        entry = Normal(0, priors["beta_sd"]).summarize()
        return {"beta": entry, "beta_contrast": np.sqrt(2) * entry}

    def compute_prior_scores(
        self, values: ParameterValues, priors: PriorsByKey
    ) -> dict[str, FloatArray]:
        # The mean row is its prior, and would add only noise.
        centred = values["beta"] - values["beta"].mean(axis=-3, keepdims=True)
        squares = (centred**2).reshape(-1, centred.shape[-1]).sum(axis=0)
        return {"β prior twice as wide": np.log(2) * squares / priors["beta_sd"] ** 2}
