"""The log posterior density at a sampler position: priors, Jacobians and the likelihood."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from seulab.arrays import Array
from seulab.inference.protocol import Position
from seulab.model.blocks import Blocks
from seulab.model.centring import Centring, Effects
from seulab.model.components.softmax_beliefs import SoftmaxBeliefs
from seulab.model.components.state import DensityState
from seulab.model.count_likelihood import compute_count_log_likelihood
from seulab.model.evaluation import evaluate_options
from seulab.model.menus import Menus
from seulab.model.parameterization import Parameterization
from seulab.model.parameters import ParameterValues
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.registry import PARAMETERS
from seulab.model.trial_likelihood import (
    GridObservations,
    arrange_observations,
    compute_trial_log_likelihood,
)


class ModelData(NamedTuple):
    """The arrays that every data set of a study shares."""

    menus: Menus
    #: As in `DensityState`.
    predictors: dict[str, tuple[Any, Any]]
    blocks: Blocks
    #: Each prior's location and scale, or its one number.
    priors: dict[str, Any]


class LogDensityInfo(NamedTuple):
    """The log density at a position, and its intermediate results."""

    #: batch: the log density, up to a constant.
    density: jax.Array
    #: blocks x batch: each block's terms of it.
    block_density: jax.Array
    #: As in `ModelState.values`, with `log_lik`.
    values: dict[str, Array]
    effects: Effects | None
    #: cells x options x batch: sensitivity times expected utility.
    option_values: jax.Array


def build_parameterization(posterior_spec: PosteriorSpec) -> Parameterization:
    """Choose the sampler coordinates for a posterior."""
    return Parameterization(posterior_spec.spec, posterior_spec.sizes)


def build_model_data(posterior_spec: PosteriorSpec) -> ModelData:
    """Gather the arrays that the log density reads."""
    priors = {
        k: np.array(numbers, float) for k, numbers in posterior_spec.priors.to_numbers().items()
    }
    predictors = {
        name: (matrix.cell_values, matrix.correlation_factor)
        for name, matrix in posterior_spec.design_matrices.items()
    }
    menus = posterior_spec.aggregation.menus._replace(grid_index=None)
    if posterior_spec.spec.has_linear_likelihood:
        menus = menus._replace(grids=())
    return ModelData(menus, predictors, posterior_spec.blocks, priors)


def compute_log_density(
    parameterization: Parameterization,
    position: Position,
    counts: jax.Array | list[GridObservations],
    centring: Centring,
    model_data: ModelData,
    inverse_temperature: jax.Array | float = 1.0,
) -> LogDensityInfo:
    """Evaluate the log posterior over a batch.

    `counts` is from `PosteriorSpec.count_choices`, or from `arrange_observations` of that.
    """
    spec, coordinates = parameterization.spec, parameterization.split(position)
    menus, predictors, blocks, priors = model_data
    values, log_prior = constrain_scalars(coordinates, priors)
    state = DensityState(
        values,
        menus,
        coordinates,
        priors,
        parameterization.sizes,
        predictors,
        blocks,
        parameterization.effect_starts,
        centring,
        log_prior,
    )
    if centring.coupling is not None:
        _add_coupled_effects(parameterization, state)
    evaluate_options(spec, state)
    if spec.has_linear_likelihood:
        log_likelihood = compute_count_log_likelihood(state.option_values, counts, menus)
    else:
        observations = counts if isinstance(counts, list) else arrange_observations(menus, counts)
        log_likelihood = compute_trial_log_likelihood(spec, state, observations)
    values["log_lik"] = log_likelihood.sum(axis=0)
    block_density = state.block_density + inverse_temperature * blocks.sum_cells(log_likelihood)
    effects = [state.effects[index] for index in sorted(state.effects)]
    return LogDensityInfo(
        state.global_density + block_density.sum(axis=0),
        block_density,
        dict(values),
        jax.tree.map(lambda *arrays: jnp.concat(arrays, axis=1), *effects) if effects else None,
        state.option_values,
    )


def _add_coupled_effects(parameterization: Parameterization, state: DensityState) -> None:
    """Place all of each block's random effects, before any component reads them."""
    regressions = {r.link.name: r for r in parameterization.spec.regressions}
    levels = {name: regressions[name].list_effect_priors(state) for name in state.effect_starts}
    if parameterization.scales_loss_aversion:  # The first effect, on curvature, is uncoupled.
        mean, sd = levels["curvature"][0]
        first = Centring(state.centring.estimate[:, :1], state.centring.information[:, :1])
        score, _ = first.compute_scores(state.coordinates["effects"][:, :1], mean, sd)
        factor = jnp.exp(-mean - sd * score)
        levels["loss_aversion"] = [(factor * m, factor * s) for m, s in levels["loss_aversion"]]
    pairs = (jnp.broadcast_arrays(*level) for level in chain(*levels.values()))
    state.add_effects(0, *(jnp.concat(arrays, axis=1) for arrays in zip(*pairs, strict=True)))


def constrain_scalars(
    coordinates: Mapping[str, jax.Array], priors: Mapping[str, Any]
) -> tuple[dict[str, jax.Array], Any]:
    """Constrain the parameters that declare a `prior`, and sum their log densities."""
    values: dict[str, jax.Array] = {}
    log_prior: Any = 0.0
    for name, parameter in PARAMETERS.items():
        if parameter.prior and name in coordinates:
            score, log_density = parameter.prior.standardize(coordinates[name][0])
            log_prior += log_density.sum(axis=0)
            values |= parameter.constrain(priors[name][0] + priors[name][1] * score, values)
    return values, log_prior


def compute_beta_basis(parameterization: Parameterization, values: ParameterValues) -> jax.Array:
    """Return the basis of each beta's coordinates."""
    return SoftmaxBeliefs(parameterization.spec.cell_beta).compute_basis(values, parameterization.K)
