"""`Grid`: distinct menus in a dense array, on which the per-trial likelihood needs few gathers.

Each cell's menus are split into columns of equal length. The columns then join the batch axis, so
that one long axis fills the processor's vector units, and a parameter is one row that broadcasts.
Components see each row as a cell, whose alternatives differ along the batch axis.
"""

from typing import Any, NamedTuple

import numpy as np

from seulab.arrays import FloatArray, IntArray

#: With more features, beliefs are faster as a matrix product for each cell.
MAX_DIRECT_FEATURE_COUNT = 16
#: Menus share a grid unless that would pad the smaller ones to this many times their size.
_MAX_PADDING_FACTOR = 3
_MAX_ROW_COUNT = 32
#: The work for each column, such as gathering its parameters, in units of the work for one row.
_COLUMN_COST = 1.5


class GridData(NamedTuple):
    """What components read. Each array is rows x slots (or 1) x ... x columns.

    An attribute is None if the model does not read it.
    """

    #: 1 for a slot that a menu has, and 0 for padding; None if all menus have every slot.
    is_offered: Any
    menu_size: Any
    #: As in `Menus`, if expected utilities are computed for each slot. Otherwise they have no
    #: entries, but still have slots if the design has that kind of alternative.
    features: Any
    lotteries: Any
    outcomes: Any
    #: ... x kinds: 1 for the slot's kind of option, in the order of `Menus`, if there are several.
    kinds: Any
    #: ... x positions but the first: 1 where the slot is displayed.
    position: Any
    #: How many showings of the menu precede this one.
    showing: Any
    #: By link: rows x trial-level terms x columns.
    predictors: dict[str, Any]


class Grid(NamedTuple):
    """Some distinct menus of similar size, as rows x slots x columns."""

    data: GridData
    #: Each entry's slot in `Menus`. Padding repeats a real slot.
    slot: IntArray
    #: 1 for each entry that is not padding.
    mask: FloatArray
    column_cell: IntArray
    #: Each entry's index into cells x alternatives, if its expected utility is gathered from there.
    options: IntArray | None


def arrange_menus(sizes: IntArray, menu_cell: IntArray) -> list[tuple[IntArray, IntArray]]:
    """Divide the menus among grids. `menu_cell` is ascending.

    Return each grid's menus, as rows x columns with -1 for padding, and each column's cell.
    """
    arrangements, remaining = [], np.arange(len(sizes))
    while len(remaining):
        is_similar = sizes[remaining] * _MAX_PADDING_FACTOR > sizes[remaining].max()
        menus, remaining = remaining[is_similar], remaining[~is_similar]
        counts = np.bincount(menu_cell[menus])
        row_count = _choose_row_count(counts)
        column_counts = -(-counts // row_count)
        offset, row = np.divmod(rank_within_groups(menu_cell[menus]), row_count)
        table = np.full((row_count, column_counts.sum()), -1)
        table[row, (np.cumsum(column_counts) - column_counts)[menu_cell[menus]] + offset] = menus
        arrangements.append((table, np.repeat(np.arange(len(counts)), column_counts)))
    return arrangements


def rank_within_groups(sorted_groups: IntArray) -> IntArray:
    """Number the items of each group from 0."""
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)


def _choose_row_count(menu_counts: IntArray) -> int:
    """Choose the length of the columns into which cells with these `menu_counts` are split."""
    lengths = np.arange(1, _MAX_ROW_COUNT + 1)
    column_counts = (-(-menu_counts // lengths[:, None])).sum(axis=1)
    return int(lengths[np.argmin((lengths + _COLUMN_COST) * column_counts)])
