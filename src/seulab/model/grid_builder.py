"""Lay out a design's distinct menus, and what the model reads of them, as grids."""

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.model.components.base import Step
from seulab.model.grid import MAX_DIRECT_FEATURE_COUNT, Grid, GridData, arrange_menus
from seulab.model.menus import MenuGroup, Menus
from seulab.model.outcomes import map_arrays
from seulab.model.spec import ModelSpec

#: The costs of a gather and of a belief's exponential, in units of one multiplication.
_GATHER_COST, _EXPONENTIAL_COST = 6, 4
#: Value terms are this much faster per entry on a grid, whose batch axis is long.
_GRID_SPEEDUP = 4
#: Larger menus share a group, and so a kernel, with those of up to twice their size.
_MAX_EXACT_SIZE = 8


def add_groups(menus: Menus) -> Menus:
    """Return `menus` with `groups`."""
    starts, groups = menus.starts, []
    sizes = np.diff(starts, append=len(menus.slot_menu))
    keys = np.where(sizes > _MAX_EXACT_SIZE, -np.ceil(np.log2(sizes)), sizes)
    for key in np.unique(keys):
        menu = np.flatnonzero(keys == key)[None]
        ranks = np.arange(sizes[menu].max())[None, :, None]
        is_offered = ranks < sizes[menu]
        mask = None if is_offered.all() else 1.0 * is_offered[..., None]
        options = menus.slot_option[starts[menu] + ranks * is_offered]
        groups.append(MenuGroup(options, mask, menus.repeats[menu, None], menus.menu_cell[menu]))
    return menus._replace(groups=tuple(groups))


def replace_repeats(menus: Menus, repeats: FloatArray) -> Menus:
    """Return `menus` with other `repeats`, in the copies that its `groups` hold too."""
    menus = menus._replace(repeats=repeats)
    return add_groups(menus) if menus.groups else menus


def add_grids(menus: Menus, spec: ModelSpec) -> Menus:
    """Return `menus` with `grids` and `grid_index`."""
    starts = menus.starts
    sizes = np.diff(starts, append=len(menus.slot_menu))
    grids, grid_index, offset = [], np.empty_like(menus.slot_menu), 0
    is_direct = _should_evaluate_by_slot(menus, spec)
    for table, column_cell in arrange_menus(sizes, menus.menu_cell):
        menu = np.where(table < 0, table[0], table)[:, None]
        ranks = np.arange(sizes[menu].max())[:, None]
        is_offered = ranks < sizes[menu]
        slot, mask = starts[menu] + ranks * is_offered, is_offered & (table >= 0)[:, None]
        grid_index[slot[mask]] = offset + np.flatnonzero(mask)
        offset += slot.size
        grids.append(
            Grid(
                _build_data(menus, spec, slot, is_direct=is_direct)._replace(
                    is_offered=None if is_offered.all() else 1.0 * is_offered
                ),
                slot,
                1.0 * mask,
                column_cell,
                None if is_direct else _index_alternatives(menus)[slot],
            )
        )
    return menus._replace(grids=tuple(grids), grid_index=grid_index)


def _should_evaluate_by_slot(menus: Menus, spec: ModelSpec) -> bool:
    """Return whether to compute eta for each slot, rather than gather it from each option."""
    if spec.first_trial_step < Step.SENSITIVITY:
        return True
    (_, uncertain_count, D), (_, lottery_count, K) = menus.features.shape, menus.lotteries.shape
    if uncertain_count and (lottery_count or D > MAX_DIRECT_FEATURE_COUNT):
        return False
    if spec.value_terms:
        return len(menus.slot_option) < _GRID_SPEEDUP * menus.offered.size
    cost = (K - 1) * (D + _EXPONENTIAL_COST if uncertain_count else 1)
    return cost * (len(menus.slot_option) - menus.offered.size) < _GATHER_COST * len(
        menus.slot_option
    )


def _index_alternatives(menus: Menus) -> IntArray:
    """Return each slot's index into cells x alternatives. A lottery's two options share one."""
    lottery_count = menus.lotteries.shape[1]
    alternative_count = menus.features.shape[1] + lottery_count
    cell, option = np.divmod(menus.slot_option, menus.offered.shape[1])
    return np.asarray(
        cell * alternative_count + option - lottery_count * (option >= alternative_count)
    )


def _build_data(menus: Menus, spec: ModelSpec, slot: IntArray, *, is_direct: bool) -> GridData:
    def arrange_values(by_slot: FloatArray, slot: IntArray = slot) -> FloatArray:
        """Move slots x ... to rows x slots x ... x columns."""
        return np.moveaxis(by_slot[slot], 2, -1)

    cell, option = np.divmod(menus.slot_option, menus.offered.shape[1])
    uncertain_count, lottery_count = menus.features.shape[1], menus.lotteries.shape[1]
    kind, lottery = np.divmod(option - uncertain_count, max(lottery_count, 1))
    kinds = [-1] * (uncertain_count > 0) + [0, 1][: (lottery_count > 0) + spec.has_omega]
    is_kind = np.where(option < uncertain_count, -1, kind)[:, None] == kinds
    features, lotteries = (
        arrange_values(
            table[cell, np.minimum(index, table.shape[1] - 1), : None if is_direct else 0]
        )
        if table.shape[1]
        else np.zeros((len(slot), 0, table.shape[2], slot.shape[2]))
        for table, index in ((menus.features, option), (menus.lotteries, lottery))
    )
    outcomes = map_arrays(
        lambda table: arrange_values(table[cell, lottery, :, 0]),
        menus.outcomes if is_direct else None,
    )
    history, first = menus.history, slot[:, :1]
    return GridData(
        is_offered=None,
        menu_size=arrange_values(menus.slot_menu_size, first),
        features=features,
        lotteries=lotteries,
        outcomes=outcomes,
        kinds=arrange_values(1.0 * is_kind) if len(kinds) > 1 else None,
        position=None if menus.slot_position is None else arrange_values(menus.slot_position),
        showing=history and arrange_values(history.showing, first),
        predictors={
            name: arrange_values(x, first)[:, 0] for name, x in menus.slot_predictors.items()
        },
    )
