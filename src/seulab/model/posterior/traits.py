"""Describe a posterior to the samplers, without importing JAX."""

import numpy as np

from seulab.inference.protocol import PosteriorTraits
from seulab.model.parameters import DimensionSizes
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.spec import ModelSpec

#: The cost of one parameter in a gradient, relative to one menu slot.
_PARAMETER_COST = 10
#: With more slots, the grids take most of the time of the per-trial form.
_MIN_WIDE_SLOT_COUNT = 5000


def has_block_modes(spec: ModelSpec, sizes: DimensionSizes) -> bool:
    """Return whether each block is one cell with an independent beta, and so its own modes."""
    return spec.cell_beta and sizes["feature"] > 0 and sizes["block_row"] == 1


def compute_traits(posterior_spec: PosteriorSpec) -> PosteriorTraits:
    """Return the traits that select the retry schedule, batch width and device."""
    spec, problems = posterior_spec.spec, posterior_spec.problems
    contrast_count = posterior_spec.D * (problems.K - 1)
    slot_count = len(posterior_spec.aggregation.menus.slot_option)
    beta_count = problems.cell_count if spec.cell_beta or spec.varies_by_cell("beta") else 1
    has_modes = contrast_count > 0  # Only beta has separate modes.
    return PosteriorTraits(
        dimension=contrast_count * beta_count + problems.cell_count,
        gradient_cost=slot_count + _PARAMETER_COST * posterior_spec.parameter_index.size,
        block_count=posterior_spec.sizes["block"],
        max_block_observations=int(np.bincount(posterior_spec.cell_block[problems.cell]).max()),
        is_hierarchical=spec.hierarchical,
        has_high_sensitivity=posterior_spec.has_high_sensitivity,
        has_modes=has_modes,
        has_block_modes=has_block_modes(spec, posterior_spec.sizes),
        has_local_coupled_coordinates=spec.cell_delta,
        is_cost_per_chain=not spec.has_linear_likelihood and slot_count > _MIN_WIDE_SLOT_COUNT,
    )
