"""The per-trial form of the log-likelihood, for models whose choice counts are not sufficient."""

from functools import partial
from typing import NamedTuple

import jax

from seulab.model.array_ops import sum_slots
from seulab.model.components.state import ModelState
from seulab.model.evaluation import (
    GridInputs,
    apply_choice_rule,
    arrange_previous_counts,
    arrange_slots,
    collect_grid_inputs,
    evaluate_logits,
)
from seulab.model.kernels.grid_map import Scatter, map_grid
from seulab.model.menus import Menus
from seulab.model.spec import ModelSpec


class GridObservations(NamedTuple):
    """The choices of a batch of data sets on one grid, as rows x slots x columns x batch."""

    counts: jax.Array
    #: As in `ModelState`, for the chosen slot. Each menu then has one choice.
    previous_counts: jax.Array | None


def arrange_observations(menus: Menus, counts: jax.Array) -> list[GridObservations]:
    """Move the result of `PosteriorSpec.count_choices`, with a batch axis, to each grid."""
    observations = []
    for grid in menus.grids:
        chosen, previous = arrange_slots(grid, counts[0]), None
        if menus.history is not None:
            previous = sum_slots(arrange_previous_counts(menus, grid, counts[1]) * chosen)
        observations.append(GridObservations(chosen, previous))
    return observations


def compute_trial_log_likelihood(
    spec: ModelSpec, state: ModelState, observations: list[GridObservations]
) -> jax.Array:
    """Return cells x batch, after `evaluate_options`. The sums are in double precision."""
    first, *others = (
        _sum_grid(
            spec, len(state.menus.offered), collect_grid_inputs(spec, state, g), o, g.column_cell
        )
        for g, o in zip(state.menus.grids, observations, strict=True)
    )
    return sum(others, first)


@partial(jax.jit, static_argnums=(0, 1), inline=True)  # A sampler traces it several times.
def _sum_grid(
    spec: ModelSpec,
    cell_count: int,
    inputs: GridInputs,
    observations: GridObservations,
    column_cell: jax.Array,
) -> jax.Array:
    def compute_terms(inputs: GridInputs, observations: GridObservations) -> jax.Array:
        return _compute_terms(spec, evaluate_logits(spec, inputs), observations)[:, 0].astype(float)

    return map_grid(compute_terms, (inputs, observations), Scatter(cell_count, column_cell[None]))


def _compute_terms(spec: ModelSpec, state: ModelState, observations: GridObservations) -> jax.Array:
    """Return each menu's log-likelihood. If it has one choice, later terms skip the other slots."""
    counts, state.previous_counts = observations
    if state.previous_counts is None:
        apply_choice_rule(spec, state)
        return sum_slots(counts * state.log_probabilities)
    totals = sum_slots(counts)

    def select_chosen(state: ModelState) -> None:
        state.probabilities = sum_slots(state.probabilities * counts) + (1 - totals)
        state.log_probabilities = sum_slots(state.log_probabilities * counts)

    apply_choice_rule(spec, state, select_chosen)
    return totals * state.log_probabilities
