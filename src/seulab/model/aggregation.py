"""Reduce problems to what the likelihood reads: options, distinct menus and counts.

An *option* is one alternative, in one cell, under one sensitivity. Its value is computed once,
however many menus offer it. Problems with the same options are one distinct menu, unless they
differ in something else that the model reads.
"""

from dataclasses import dataclass

import numpy as np

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.data.problems import Problems
from seulab.data.repeats import Repeats, find_identical_menus
from seulab.data.trials import NO_TRIALS, Trials
from seulab.model.components.base import DesignMatrices
from seulab.model.grid import rank_within_groups
from seulab.model.grid_builder import add_grids, add_groups
from seulab.model.menus import History, Menus
from seulab.model.outcomes import Amounts, Outcomes, list_consequence_amounts, map_arrays
from seulab.model.spec import ModelSpec


@dataclass(frozen=True)
class Aggregation:
    """The arrays of the likelihood, and their mapping to the problems."""

    menus: Menus
    #: The slot among the distinct menus of each entry of `Problems.members`.
    slot: IntArray
    #: The index in `slot` at which each problem starts.
    starts: IntArray
    #: cells x options: the pool index of each option, or -1 for padding.
    pool_index: IntArray

    def get_chosen_slots(self, chosen: IntArray) -> IntArray:
        """Convert indices within problems to slots of the distinct menus."""
        return self.slot[self.starts + chosen]

    def count_slots(self, chosen: IntArray) -> IntArray:
        """Count how often each slot was chosen."""
        return np.bincount(self.get_chosen_slots(chosen), minlength=len(self.menus.slot_menu))

    def count_options(self, chosen: IntArray) -> IntArray:
        """Count how often each option was chosen, as cells x options."""
        options = self.menus.slot_option[self.get_chosen_slots(chosen)]
        return np.bincount(options, minlength=self.pool_index.size).reshape(self.pool_index.shape)


def aggregate_problems(
    problems: Problems,
    spec: ModelSpec,
    trials: Trials = NO_TRIALS,
    design_matrices: DesignMatrices = frozendict(),
) -> Aggregation:
    """Merge the problems that are identical to `spec`, and number each cell's options."""
    member_option, pool_index, uncertain_pools, risky_pools = _index_options(problems, spec)
    position = trials.position if any(term.reads_positions for term in spec.terms) else None
    showings = Repeats.find(problems, trials) if any(t.reads_history for t in spec.terms) else None
    trial_values = {
        r.link.name: design_matrices[r.link.name].trial_values
        for r in spec.regressions
        if r.has_trial_terms
    }
    codes = member_option * len(position.levels) + position.indices if position else member_option
    keys = [showings.group, showings.showing] if showings else []
    keys += [np.unique(v, axis=0, return_inverse=True)[1].ravel() for v in trial_values.values()]
    order = np.lexsort((codes, problems.slot_problem))
    problem_menu, first_problem = find_identical_menus(problems, codes[order], *keys)
    sizes, menu_cell = problems.sizes[first_problem], problems.cell[first_problem]
    slot = np.empty_like(order)
    offsets = (np.cumsum(sizes) - sizes)[problem_menu] - problems.starts
    slot[order] = np.arange(len(order)) + offsets[problems.slot_problem]
    slot_member = np.empty(sizes.sum(), int)
    slot_member[slot] = np.arange(len(slot))
    slot_option, slot_problem = member_option[slot_member], problems.slot_problem[slot_member]
    slot_menu = np.repeat(np.arange(len(sizes)), sizes)
    repeats = np.bincount(problem_menu).astype(float)

    slot_position = history = None
    if position:
        slot_position = np.eye(len(position.levels))[position.indices[slot_member], 1:]
    if showings:
        history = History(
            1.0 * showings.showing[slot_problem], 1.0 * showings.multiplicity[slot_member]
        )

    lotteries = problems.lotteries / problems.lotteries.sum(axis=1, keepdims=True)
    menus = Menus(
        features=_take_padded_rows(problems.features, uncertain_pools),
        lotteries=_take_padded_rows(lotteries, risky_pools - problems.R),
        offered=np.isin(np.arange(pool_index.size), member_option).reshape(pool_index.shape) * 1.0,
        slot_option=slot_option,
        slot_menu=slot_menu,
        slot_menu_size=sizes[slot_menu].astype(float),
        menu_cell=menu_cell,
        repeats=repeats,
        repeats_norm=np.linalg.norm(repeats),
        slot_position=slot_position,
        history=history,
        slot_predictors={name: values[slot_problem] for name, values in trial_values.items()},
    )
    if spec.value_terms:
        described = describe_lotteries(problems, spec, risky_pools - problems.R)
        menus = menus._replace(outcomes=described.outcomes, consequences=described.consequences)
    if spec.has_linear_likelihood:
        menus = add_groups(menus)
    return Aggregation(add_grids(menus, spec), slot, problems.starts, pool_index)


def describe_lotteries(problems: Problems, spec: ModelSpec, indices: IntArray) -> Menus:
    """Return the fields that value terms read, for cells x lotteries `indices`; -1 is padding."""
    rows, amounts, consequences = np.where(indices < 0, indices.max(), indices).ravel(), None, None
    ambiguity, table_amounts = problems.ambiguity, problems.distinct_amounts
    if spec.has_power_utility:
        assert problems.amounts is not None
        amounts = problems.amounts[rows]
        consequences = Amounts.build(list_consequence_amounts(problems)[:, None], table_amounts)
    outcomes = Outcomes.build(
        problems.lotteries[rows],
        None if ambiguity is None else ambiguity[rows],
        amounts,
        table_amounts,
    )
    outcomes = map_arrays(lambda table: table.reshape(*indices.shape, -1, 1), outcomes)
    return Menus.from_alternatives(outcomes=outcomes, consequences=consequences)


def _index_options(problems: Problems, spec: ModelSpec) -> tuple[IntArray, ...]:
    """Return each member's flat option index, `pool_index`, and its two parts."""
    member_cell = problems.cell[problems.slot_problem]
    is_risky = problems.members >= problems.R
    uncertain_pools, uncertain_index = _build_cell_pools(problems, member_cell, ~is_risky)
    risky_pools, risky_index = _build_cell_pools(problems, member_cell, is_risky)
    index = np.where(is_risky, uncertain_pools.shape[1] + risky_index, uncertain_index)
    pools = [uncertain_pools, risky_pools]
    if spec.has_omega:
        index += risky_pools.shape[1] * problems.all_risky[problems.slot_problem]
        pools.append(risky_pools)
    pool_index = np.concatenate(pools, axis=1)
    return member_cell * pool_index.shape[1] + index, pool_index, uncertain_pools, risky_pools


def _build_cell_pools(
    problems: Problems, member_cell: IntArray, mask: BoolArray
) -> tuple[IntArray, IntArray]:
    """List each cell's alternatives among the members in `mask`, and each member's index there."""
    pool_size = problems.R + problems.S
    pairs, inverse = np.unique(
        (member_cell * pool_size + problems.members)[mask], return_inverse=True
    )
    cell, alternative = np.divmod(pairs, pool_size)
    rank = rank_within_groups(cell)
    pools = np.full((problems.cell_count, rank.max(initial=-1) + 1), -1)
    pools[cell, rank] = alternative
    index = np.zeros_like(member_cell)
    index[mask] = rank[inverse]
    return pools, index


def _take_padded_rows(table: FloatArray, indices: IntArray) -> FloatArray:
    return np.where(indices[..., None] >= 0, table[np.maximum(indices, 0)], 0.0)
