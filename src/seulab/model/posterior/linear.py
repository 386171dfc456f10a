"""The single-level model as a `LinearPosterior`, for importance resampling.

Its log-likelihood is linear in the choice counts, with the option values as coefficients. The
proposal distribution is slightly wider than the prior.

Beliefs are the expensive part of a point, so it has antithetic variants that share them. They
differ in alpha, which scales the option values, and by a reflection: without lotteries, reversing
the order of the consequences preserves the prior and maps each expected utility eta to 1 - eta.
"""

import math
from collections.abc import Sequence
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seulab.arrays import FloatArray, IntArray
from seulab.inference.dtypes import cast_tree
from seulab.inference.importance.protocol import FixedPointArray, IndexArray, ProposalBatch
from seulab.inference.importance.sampler import ImportanceResampler
from seulab.inference.options import SamplingSettings
from seulab.inference.protocol import Position
from seulab.inference.trace_cache import jit_with_trace_cache
from seulab.model import rotated_basis
from seulab.model.centring import Centring
from seulab.model.count_likelihood import compute_count_log_likelihood
from seulab.model.log_density import (
    ModelData,
    build_model_data,
    build_parameterization,
    compute_log_density,
    constrain_scalars,
)
from seulab.model.menus import Menus
from seulab.model.parameterization import Parameterization, compute_prior_scales
from seulab.model.posterior.linear_eligibility import count_variants
from seulab.model.posterior_spec import PosteriorSpec

#: The proposal's SD over the prior's, for every coordinate except alpha's.
_SD_RATIO = 1.08
#: The proposal for log alpha is a split normal, in prior SDs. Its median is high because
#: posteriors with high sensitivity need the most proposals.
_ALPHA_MEDIAN, _ALPHA_LOWER_SD, _ALPHA_UPPER_SD = 1.7, 1.6, 0.9
#: The axis over consequences of each parameter that a reflection reverses. The other parameters
#: are tabulated with a first axis over the values of alpha.
_CONSEQUENCE_AXES = {"beta": 1, "delta": 0}

type _Tables = tuple[Array, Array, Array, Array, dict[str, Array]]


def build_importance_sampler(
    posterior_spec: PosteriorSpec, sampling: SamplingSettings, proposals_per_draw: int
) -> ImportanceResampler:
    """Build the importance resampler for a posterior that `get_proposals_per_draw` accepts."""
    return ImportanceResampler(CountPosterior(posterior_spec), sampling, proposals_per_draw)


class CountPosterior:
    """A `LinearPosterior` whose statistics are the choice counts less those of random choice."""

    def __init__(self, posterior_spec: PosteriorSpec) -> None:
        menus, priors = posterior_spec.aggregation.menus, posterior_spec.priors
        self._parameterization = build_parameterization(posterior_spec)
        self._model_data = jax.device_put(cast_tree(build_model_data(posterior_spec)))
        self._prior_scales = cast_tree(compute_prior_scales(self._parameterization, priors).global_)
        self._reference_counts = _compute_random_choice_counts(menus)
        self._beta_sd = priors.beta_sd
        self._alpha_count, self.sign_count = count_variants(posterior_spec.spec, menus)
        self.dimension = len(self._prior_scales)
        self.auxiliary_count = posterior_spec.D

    def tabulate(self, points: FixedPointArray) -> ProposalBatch:
        """Map `points` to proposals and evaluate them."""
        coefficients, scales, log_weights, values, examples = _tabulate_points(
            self._parameterization,
            self._model_data,
            self._prior_scales,
            self._reference_counts,
            points,
        )
        shapes = tuple((name, example.shape[1:]) for name, example in examples.items())
        columns = _map_variant_columns(shapes, self._alpha_count, self.sign_count)
        return ProposalBatch(coefficients, scales, log_weights, values, columns)

    def compute_statistics(self, counts: Sequence[IntArray]) -> FloatArray:
        """Return the centred counts, without the first option's, which the others determine."""
        return (np.reshape(counts, (len(counts), -1)) - self._reference_counts)[:, 1:]

    def complete_draws(
        self, values: dict[str, FloatArray], log_weights: FloatArray, auxiliary: FloatArray
    ) -> dict[str, FloatArray]:
        """Add the log weight to the tabulated part of `log_lik`, and the mean row to `beta`."""
        values["log_lik"] += log_weights
        rotated_basis.add_mean_row(values["beta"], auxiliary[None], self._beta_sd)
        return values


def _compute_random_choice_counts(menus: Menus) -> FloatArray:
    """Return each option's expected count if every choice is uniform over its menu."""
    slot_counts = (menus.repeats / np.bincount(menus.slot_menu))[menus.slot_menu]
    return np.bincount(menus.slot_option, slot_counts, menus.offered.size).astype(np.float32)


@jit_with_trace_cache()
def _tabulate_points(
    parameterization: Parameterization,
    model_data: ModelData,
    prior_scales: Array,
    reference_counts: Array,
    points: Array,
) -> _Tables:
    """Return the arrays of a `ProposalBatch`, and each chunk's first point by parameter name.

    The tabulated `log_lik` is the log-likelihood less the log weight, which no data set changes.
    Beta is tabulated without its mean row.
    """
    menus, point_count = model_data.menus, points.shape[-1]
    counts = reference_counts.reshape(1, -1, 1)
    empty = jnp.zeros((1, 0, point_count), jnp.float32)
    alpha_count, reflection_count = count_variants(parameterization.spec, menus)

    def stack_rows(arrays: Sequence[Array]) -> Array:
        rows = [array.reshape(array.size // point_count, point_count) for array in arrays]
        # Without the barrier, XLA recomputes the rows inside a later transpose.
        return jax.lax.optimization_barrier(jnp.concat([row.astype(jnp.float32) for row in rows]))

    def tabulate_chunk(chunk: Array) -> _Tables:
        variants, log_proposal = _transform_points(parameterization, chunk, alpha_count)
        position = Position(prior_scales * parameterization.join(variants[0]).global_, empty)
        info = compute_log_density(
            parameterization, position, counts, Centring(empty, empty), model_data
        )
        scalars, scalar_log_priors = zip(
            *(constrain_scalars(variant, model_data.priors) for variant in variants), strict=True
        )
        values = info.values | jax.tree.map(lambda *arrays: jnp.stack(arrays), *scalars)
        values["beta"] = rotated_basis.center_rows(values.pop("contrasts"))
        scales = jnp.exp(values["log_alpha"] - info.values["log_alpha"])
        common_log_prior = info.density - info.values["log_lik"] - scalar_log_priors[0]
        values["log_lik"] = log_proposal - common_log_prior - jnp.stack(scalar_log_priors)

        log_weights = []
        for alpha_index, is_reflected in np.ndindex(alpha_count, reflection_count):
            log_lik = info.values["log_lik"]
            if alpha_index or is_reflected:
                option_values = scales[alpha_index] * info.option_values
                if is_reflected:
                    option_values = jnp.exp(values["log_alpha"][alpha_index]) - option_values
                log_lik = compute_count_log_likelihood(option_values, counts, menus)
            log_weights.append(log_lik - values["log_lik"][alpha_index])
        # Only differences between option values matter, and they have less rounding error.
        option_values = info.option_values.reshape(-1, point_count)
        return (
            stack_rows([option_values[1:] - option_values[0]]),
            stack_rows([scales]),
            stack_rows(log_weights),
            stack_rows(jax.tree.leaves(values)).T,
            {name: value[..., 0] for name, value in values.items()},
        )

    tables: _Tables = jax.lax.map(tabulate_chunk, points)
    return tables


def _transform_points(
    parameterization: Parameterization, points: Array, alpha_count: int
) -> tuple[list[dict[str, Array]], Array]:
    """Map `points`, dimension x points, to proposals for each of `alpha_count` values of alpha.

    Returns each variant's coordinates by name, in prior SDs, and the unnormalized log proposal
    density as variants x points.
    """
    dimension, point_count = points.shape
    row_indices = Position(np.arange(dimension)[:, None], np.zeros((1, 0, 1)))
    alpha_row = parameterization.split(row_indices)["alpha"].item()
    # The values of alpha are evenly spaced along its axis of the unit cube.
    offsets = (np.arange(alpha_count)[:, None] * 2**32 // alpha_count).astype(np.uint32)
    points = jnp.concat([points[:alpha_row], points[alpha_row + 1 :], points[alpha_row] + offsets])
    uniform = (points >> 8).astype(jnp.float32) * 2**-23 - (1 - 2**-24)  # In (-1, 1).
    normal = jax.lax.optimization_barrier(2**0.5 * jax.lax.erf_inv(uniform))
    common, alpha = normal[: dimension - 1], normal[dimension - 1 :]
    first_variant = jnp.concat([common[:alpha_row], alpha[:1], common[alpha_row:]])
    blocks = parameterization.split(Position(first_variant, jnp.zeros((1, 0, point_count))))
    # Delta's prior has exponential tails, and the proposal's must be no lighter.
    half_delta = blocks["delta"][0] / 2
    blocks["delta"] = 1.8 * jnp.sinh(half_delta)[None]
    blocks = {name: _SD_RATIO * block for name, block in blocks.items()}
    alpha_sd = jnp.where(alpha < 0, _ALPHA_LOWER_SD, _ALPHA_UPPER_SD)
    variants = [blocks | {"alpha": row[None, None]} for row in _ALPHA_MEDIAN + alpha_sd * alpha]
    log_density = -(common**2).sum(axis=0) / 2 - jnp.log(jnp.cosh(half_delta)).sum(axis=0)
    return variants, log_density - alpha**2 / 2 - jnp.log(alpha_sd)


@cache
def _map_variant_columns(
    shapes: tuple[tuple[str, tuple[int, ...]], ...], alpha_count: int, reflection_count: int
) -> dict[str, IndexArray]:
    """Return `ProposalBatch.columns` for parameters tabulated in this order, with these shapes."""
    columns, end = {}, 0
    for name, shape in shapes:
        start, end = end, end + math.prod(shape)
        block = np.arange(start, end, dtype=np.uint32).reshape(shape)
        if name in _CONSEQUENCE_AXES:
            reflections = [block, np.flip(block, _CONSEQUENCE_AXES[name])][:reflection_count]
            columns[name] = np.stack(reflections * alpha_count)
        else:
            columns[name] = np.repeat(block, reflection_count, axis=0)
    return columns
