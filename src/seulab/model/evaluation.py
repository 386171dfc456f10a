"""Apply a model's components in order: once for each cell, and then on each grid of menus."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from seulab.arrays import IntArray
from seulab.model import value_kernels
from seulab.model.array_ops import sum_slots
from seulab.model.components.base import Step
from seulab.model.components.link import Link
from seulab.model.components.softmax_beliefs import BETA_LINK
from seulab.model.components.state import DensityState, ModelState
from seulab.model.grid import Grid, GridData
from seulab.model.kernels.grid_map import Gather, Scatter, expand_inputs, index_grid, map_grid
from seulab.model.kernels.loops import GridShape
from seulab.model.menus import Menus
from seulab.model.spec import ModelSpec

_ALTERNATIVE_FIELDS = "features", "lotteries", "outcomes", "consequences"
#: Cells are split into columns until columns x batch has this many lanes, which fill a vector.
_MIN_LANE_COUNT = 8


class GridInputs(NamedTuple):
    """What the components read on one grid: inputs of `map_grid`, or the arrays that they give."""

    data: GridData
    #: By `Link.cell_name`: each column's parameter, with any trial-level predictors at their means.
    values: dict[str, Any]
    #: By link: the coefficients of the trial-level terms.
    coefficients: dict[str, Any]
    #: As in `Menus`.
    consequences: Any
    #: Each slot's expected utility, unless the grid computes that.
    eta: Any


def evaluate_options(spec: ModelSpec, state: ModelState) -> None:
    """Compute `state.option_values`, with any trial-level predictors at their means."""
    for step, component in spec.steps:
        if isinstance(state, DensityState) and step < Step.SENSITIVITY:
            component.constrain(state)
    links, menus = _list_links(spec, Step.UTILITY, Step.SENSITIVITY), state.menus
    state.eta = _compute_eta(
        spec,
        {link.cell_name: link.get_values(state.values) for link in links},
        Menus.from_alternatives(**{name: getattr(menus, name) for name in _ALTERNATIVE_FIELDS}),
    )
    for step, component in spec.steps:
        if isinstance(state, DensityState) and step >= Step.SENSITIVITY:
            component.constrain(state)
    _apply_steps(spec, state, Step.SENSITIVITY, Step.CHOICE)


def _apply_steps(spec: ModelSpec, state: ModelState, start: Step, stop: Step) -> None:
    for step, component in spec.steps:
        if start <= step < stop:
            component.apply(state)


@partial(jax.jit, static_argnums=0, inline=True)  # A sampler traces it several times.
def _compute_eta(spec: ModelSpec, values: dict[str, Any], menus: Menus) -> jax.Array:
    """Return cells x alternatives x batch, from a grid for each kind of alternative."""

    def compute_entry(values: dict[str, Any], menus: Menus) -> jax.Array:
        state = ModelState(values, menus)
        _apply_steps(spec, state, Step.UTILITY, Step.SENSITIVITY)
        return state.eta[:, 0]

    def gather_alternatives(arrays: Any, index: IntArray) -> Any:
        return jax.tree.map(lambda array: Gather(jax.lax.collapse(array, 0, 2), index), arrays)

    contrasts, cell_count, parts = values[BETA_LINK.cell_name], len(menus.features), []
    split_count = max(_MIN_LANE_COUNT // (cell_count * contrasts.shape[-1]), 1)
    cell = index_grid(1, cell_count * split_count) // split_count
    for is_risky, count in enumerate((menus.features.shape[1], menus.lotteries.shape[1])):
        if not count:
            continue
        entry = index_grid(-(-count // split_count), cell.size)
        index = cell * count + np.minimum(entry % (len(entry) * split_count), count - 1)
        slot = index[:, None]  # The other kind has no slot.
        rows = jax.tree.map(lambda table: Gather(table, cell), values)
        features = gather_alternatives(menus.features[..., None], slot[:, : 1 - is_risky])
        if not is_risky and value_kernels.should_multiply_matrices(contrasts, menus.features):
            # The logits take the place of the contrasts, with a single feature that is 1.
            logits = value_kernels.compute_logits(contrasts, menus.features)
            rows[BETA_LINK.cell_name] = Gather(logits[:, :, None], index)
            features = Gather(np.ones((1, 1, 1), logits.dtype), slot)
        alternatives = Menus.from_alternatives(
            features=features,
            lotteries=gather_alternatives(menus.lotteries[..., None], slot[:, :is_risky]),
            outcomes=gather_alternatives(menus.outcomes, slot[:, :is_risky]),
            consequences=jax.tree.map(lambda array: Gather(array[None], cell), menus.consequences),
        )
        eta = map_grid(compute_entry, (rows, alternatives), Scatter(entry.size, entry))
        parts.append(eta.reshape(cell_count, -1, eta.shape[-1])[:, :count])
    return jnp.concat(parts, axis=1)


def _list_links(spec: ModelSpec, start: Step, stop: int = Step.CHOICE + 1) -> list[Link]:
    return [link for step, c in spec.steps if start <= step < stop for link in c.links]


def arrange_slots(grid: Grid, by_slot: jax.Array) -> jax.Array:
    """Move slots x batch to the `grid`, as rows x slots x columns x batch. Padding is 0."""
    return by_slot[grid.slot] * grid.mask[..., None]


def arrange_previous_counts(menus: Menus, grid: Grid, previous: jax.Array) -> jax.Array:
    """Move `previous` to the `grid`. Identical alternatives on one menu share their count."""
    assert menus.history is not None
    return arrange_slots(grid, previous / menus.history.multiplicity[:, None])


def evaluate_choices(spec: ModelSpec, state: ModelState, logits: jax.Array | None = None) -> None:
    """Compute each slot's choice probability, after `evaluate_options` or from given `logits`."""
    menus, previous, grid_states = state.menus, state.previous_counts, []
    batch_size = (state.eta if logits is None else logits).shape[-1]
    for grid in menus.grids:
        shape = GridShape(len(grid.slot), grid.slot.shape[2], batch_size)
        if logits is None:
            inputs = collect_grid_inputs(spec, state, grid)
            grid_state = evaluate_logits(spec, expand_inputs(inputs, shape))
        else:
            inputs = collect_grid_inputs(spec, state, grid, has_logits=True)
            grid_state = _build_grid_state(spec, expand_inputs(inputs, shape))
            grid_state.logits = expand_inputs(arrange_slots(grid, logits), shape)
        if previous is not None:
            counts = arrange_previous_counts(menus, grid, previous)
            grid_state.previous_counts = expand_inputs(counts, shape)
        apply_choice_rule(spec, grid_state)
        grid_states.append(grid_state)
    for name in ("slot_eta", "log_probabilities", "copy_probabilities"):
        if getattr(grid_states[0], name, None) is not None:
            arrays = (jnp.broadcast_to(getattr(s, name), s.logits.shape) for s in grid_states)
            entries = jnp.concat([array.reshape(-1, batch_size) for array in arrays])
            setattr(state, name, entries[menus.grid_index])


def collect_grid_inputs(
    spec: ModelSpec, state: ModelState, grid: Grid, *, has_logits: bool = False
) -> GridInputs:
    """Return what the `grid` reads of `state`. With `has_logits`, it has only choice terms."""
    first_step, eta = Step.CHOICE if has_logits else Step.UTILITY, None
    if grid.options is not None and not has_logits:
        first_step = Step.SENSITIVITY
        eta = Gather(state.eta.reshape(-1, state.eta.shape[-1]), grid.options)
    links = _list_links(spec, first_step)
    coefficients = {
        link.name: state.values[link.coefficient.name][None, -predictors.shape[1] :]
        for link in links
        if (predictors := grid.data.predictors.get(link.name)) is not None
        and link.coefficient.name in state.values
    }
    values = {link.cell_name: link.get_values(state.values) for link in links}
    consequences = jax.tree.map(lambda array: array[None], state.menus.consequences)
    values, coefficients, consequences = jax.tree.map(
        lambda table: Gather(table, grid.column_cell[None]), (values, coefficients, consequences)
    )
    data = jax.tree.map(lambda array: array[..., None], grid.data)
    return GridInputs(data, values, coefficients, consequences, eta)


def evaluate_logits(spec: ModelSpec, inputs: GridInputs) -> ModelState:
    """Return the state of a grid before the choice rule, from the arrays of its `inputs`."""
    state, data = _build_grid_state(spec, inputs), inputs.data
    width = max(data.features.shape[1], data.lotteries.shape[1])
    if inputs.eta is not None:
        alternative_count = data.features.shape[1] + data.lotteries.shape[1]
        state.eta = jnp.concat([inputs.eta] * (alternative_count // width), axis=1)
    first_step = Step.UTILITY if inputs.eta is None else Step.SENSITIVITY
    _apply_steps(spec, state, first_step, Step.CHOICE)

    def select_kind(by_kind: jax.Array) -> jax.Array:
        parts = jnp.split(by_kind, by_kind.shape[1] // width, axis=1)
        selected = parts[-1]
        for kind, part in enumerate(parts[:-1]):
            selected = jnp.where(data.kinds[:, :, kind] > 0, part, selected)
        return selected

    state.slot_eta = select_kind(state.eta)
    state.logits = select_kind(state.option_values)
    return state


def apply_choice_rule(
    spec: ModelSpec, state: ModelState, select: Callable[[ModelState], None] | None = None
) -> None:
    """Compute a grid's choice probabilities. `select` may drop slots after the softmax.

    For logits in the order of the slots, call `evaluate_choices`.
    """
    for step, component in spec.steps:
        if step == Step.CHOICE:
            component.apply(state)
            if select and component.normalizes:
                select(state)


def _build_grid_state(spec: ModelSpec, inputs: GridInputs) -> ModelState:
    """Return the state before any component, with the trial-level terms in its values."""
    data, values = inputs.data, dict(inputs.values)
    for link in _list_links(spec, Step.UTILITY):
        if link.name in inputs.coefficients:
            values[link.cell_name] = _add_trial_terms(link, inputs)
    if spec.omega == "proportional" and "log_omega" in values and "alpha" in data.predictors:
        values["log_omega"] += values["log_alpha"] - inputs.values["log_alpha"]
    menus = Menus.from_alternatives(
        features=data.features,
        lotteries=data.lotteries,
        outcomes=data.outcomes,
        consequences=inputs.consequences,
    )
    return ModelState(values, menus, grid=data)


def _add_trial_terms(link: Link, inputs: GridInputs) -> Any:
    predictors, coefficients = inputs.data.predictors[link.name], inputs.coefficients[link.name]
    coefficients = coefficients.reshape(*predictors.shape[:2], -1, predictors.shape[-1])
    deviations = sum_slots(predictors[:, :, None] * coefficients)[:, 0]
    return link.shift_values(inputs.values[link.cell_name], deviations)
