"""Sensitivity alpha, which multiplies expected utility: one value, or a regression over cells."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import jax
lazy import jax.numpy as jnp
lazy from scipy import special

from seulab.arrays import FloatArray
from seulab.model.components.base import Component, DesignMatrices, PriorsByKey, Step
from seulab.model.components.link import LogLink
from seulab.model.components.regression import Regression
from seulab.model.components.state import DensityState, ModelState
from seulab.model.distributions import INTERVAL_PROBABILITIES, HalfNormal, LogNormal, Normal
from seulab.model.menus import Menus
from seulab.model.parameters import DimensionSizes, Parameter
from seulab.runtime.random_streams import create_rng
lazy from seulab.model.kernels import grid_map

ALPHA = Parameter(
    "alpha",
    "α",
    prior=LogNormal(0, 1),
    fit_prior=LogNormal(2, 2),
    transform=lambda log_alpha, _: {"log_alpha": log_alpha},
    derive=lambda values: np.exp(values["log_alpha"]),
)
LOG_ALPHA = Parameter("log_alpha", "log α", is_primary=True)
#: Each cell's prior is integrated over this many quantiles of the random effects' SDs.
_SD_NODE_COUNT = 512


@dataclass(frozen=True)
class _SensitivityLink(LogLink):
    """The regression on log alpha, under the published hierarchy's names."""

    intercept_name = "gamma0"
    term_dimension = "predictor"
    effect_stream = "z"

    @property
    def coefficient(self) -> Parameter:
        return Parameter("gamma", "γ", ("predictor",), Normal(0, 0.5), Normal(0, 1), is_effect=True)

    @property
    def subject_sd(self) -> Parameter:
        return Parameter("sigma", "σ", (), HalfNormal(0, 0.3), HalfNormal(0, 1), is_effect=True)

    def get_coordinates(self, state: DensityState) -> Any:
        """Choices determine alpha times the SD of eta far better than either factor."""
        is_by_slot = any(grid.options is None for grid in state.menus.grids)
        if is_by_slot or state.centring.coupling is not None:  # The cells' eta is not at hand.
            return super().get_coordinates(state)
        return super().get_coordinates(state) + _compute_log_eta_sd(state.eta, state.menus)[:, None]


ALPHA_LINK = _SensitivityLink("alpha", "α", has_interaction=True, value_name="log_alpha")


@dataclass(frozen=True)
class Sensitivity(Component):
    """An option's value is alpha * eta, with one lognormal alpha."""

    step = Step.SENSITIVITY
    links = (ALPHA_LINK,)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return ALPHA, LOG_ALPHA

    def apply(self, state: ModelState) -> None:
        alpha = state.eta.__array_namespace__().exp(state.values["log_alpha"])
        state.option_values = alpha[:, None] * state.eta

    def compute_marginals(
        self, priors: PriorsByKey, sizes: DimensionSizes, design_matrices: DesignMatrices
    ) -> dict[str, FloatArray]:
        return {"log_alpha": priors["alpha"].log.summarize()}


@dataclass(frozen=True)
class HierarchicalSensitivity(Sensitivity):
    """Each cell has an alpha, from the `regression` on log alpha with the intercept gamma0."""

    regression: Regression

    parameters = (
        replace(ALPHA, dims=("cell",), prior=None),
        replace(LOG_ALPHA, dims=("cell",), is_primary=False),
        Parameter("gamma0", "γ₀", prior=Normal(2.5, 0.5), fit_prior=Normal(2, 2), is_primary=True),
    )

    def compute_marginals(
        self, priors: PriorsByKey, sizes: DimensionSizes, design_matrices: DesignMatrices
    ) -> dict[str, FloatArray]:
        """Each cell's log alpha is a mixture of normals over the SDs of its random effects."""
        gamma0, sds = priors["gamma0"], [priors[p.name] for p in self.regression.sd_parameters]
        term_mean, term_sd = self.regression.compute_term_moments(priors, design_matrices)
        mean = gamma0.location + term_mean
        mean_variance = gamma0.scale**2 + term_sd**2 + 1e-24
        # An SD's prior has a location only if it is fixed.
        fixed_variance = sum(prior.location**2 for prior in sds)
        sd = np.sqrt(mean_variance + fixed_variance + sum(prior.scale**2 for prior in sds))
        rng, probabilities = create_rng(0, "marginals"), np.arange(0.5, _SD_NODE_COUNT)
        nodes = sum(
            prior.compute_quantile(rng.permutation(probabilities / _SD_NODE_COUNT)) ** 2
            for prior in sds
        )
        scales = np.sqrt(mean_variance[:, None] + nodes)

        def compute_moment(order: int) -> FloatArray:
            """Return E[alpha ** order], or NaN where it is infinite."""
            excesses = [order**2 * prior.scale**2 for prior in sds]
            mixing_factor = math.prod((1 - e) ** -0.5 if e < 1 else np.nan for e in excesses)
            with np.errstate(over="ignore"):
                exponent = order * mean + order**2 * (mean_variance + fixed_variance) / 2
                moment = np.exp(exponent) * mixing_factor
            return np.where(np.isfinite(moment), moment, np.nan)

        half_width = 1.6 * sd
        for _ in range(8):  # Newton's method for the 95% point.
            z = half_width[:, None] / scales
            density = (np.exp(-(z**2) / 2) / scales).mean(axis=1) / np.sqrt(2 * np.pi)
            mass = special.ndtr(z).mean(axis=1)
            half_width -= (mass - INTERVAL_PROBABILITIES[1]) / density
        points = mean - half_width, mean + half_width
        alpha_sd = np.sqrt(np.maximum(compute_moment(2) - compute_moment(1) ** 2, 0))
        return {
            "log_alpha": np.stack([mean, sd, *points], axis=1),
            "alpha": np.stack([compute_moment(1), alpha_sd, *np.exp(points)], axis=1),
        }


def _compute_log_eta_sd(eta: jax.Array, menus: Menus) -> jax.Array:
    """Return the log SD of eta over each cell's alternatives."""
    weights = menus.offered / jnp.maximum(menus.offered.sum(axis=1, keepdims=True), 1)
    rows, index = jax.lax.collapse(eta, 0, 2), grid_map.index_grid(eta.shape[1], len(eta))

    def compute_moments(value: jax.Array, first: jax.Array, weight: jax.Array) -> list[jax.Array]:
        difference = value - first  # It keeps the variance from cancelling.
        return [weight * difference, weight * difference**2]

    inputs = (
        grid_map.Gather(rows, index),
        grid_map.Gather(jax.lax.stop_gradient(rows), index[:1]),
        grid_map.Gather(weights.reshape(-1, 1), index),
    )
    by_cell = grid_map.Scatter(len(eta), grid_map.index_grid(1, len(eta)))
    mean, mean_square = grid_map.map_grid(compute_moments, inputs, [by_cell] * 2)
    return jnp.log(mean_square - mean**2 + 1e-6) / 2
