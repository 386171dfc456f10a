"""`SlotLayout`: an order of slots in which NumPy reduces many short menus quickly.

`np.add.reduceat` makes a call for each menu and draw. Here every menu's first slot comes first,
then every second slot, and so on, with the largest menus first each time: the jagged diagonal
format of sparse matrices. A reduction is then one operation on contiguous slices per diagonal.
"""

from itertools import pairwise

import numpy as np

from seulab.arrays import FloatArray, IntArray


class SlotLayout:
    """Operations on arrays whose last axis is over the slots, in this layout's order."""

    def __init__(self, menu_sizes: IntArray) -> None:
        self._menu_order = np.argsort(-menu_sizes, kind="stable")
        self._menu_ranks = np.argsort(self._menu_order)
        lengths = len(menu_sizes) - np.cumsum(np.bincount(menu_sizes))[:-1]
        self._offsets = np.cumulative_sum(lengths, include_initial=True)
        #: Each slot's menu.
        self.slot_menu = np.concatenate([self._menu_order[:length] for length in lengths])
        starts = np.cumsum(menu_sizes) - menu_sizes
        #: Each slot's index in the usual order, menu by menu.
        self.source_slots = starts[self.slot_menu] + np.arange(len(lengths)).repeat(lengths)
        #: The size of each menu.
        self.menu_sizes = menu_sizes

    def arrange_slots(self, by_slot: np.ndarray, rows: IntArray | None = None) -> np.ndarray:
        """Convert slots x draws, in the usual order, to draws x slots. Draws may be absent.

        If slots share rows of `by_slot`, `rows` has each slot's.
        """
        return by_slot.T.take(self.source_slots if rows is None else rows[self.source_slots], -1)

    def get_chosen_slots(self, chosen: IntArray) -> IntArray:
        """Convert indices within menus, on a last axis over the menus, to slots."""
        return self._offsets[chosen] + self._menu_ranks

    def sum_by_menu(self, by_slot: FloatArray) -> FloatArray:
        """Return the sum of each menu, on a last axis over the menus."""
        return self._reduce_menus(np.add, by_slot).take(self._menu_ranks, axis=-1)

    def broadcast_reduction(self, operation: np.ufunc, by_slot: FloatArray) -> FloatArray:
        """Give each slot the reduction of its menu by `operation`, such as `np.add`."""
        by_menu = self._reduce_menus(operation, by_slot)
        return np.concatenate([by_menu[..., :length] for length in np.diff(self._offsets)], -1)

    def sample_choices(self, probabilities: FloatArray, uniform: FloatArray) -> IntArray:
        """Choose an index within each menu by inverse CDF, from one `uniform` variate per menu."""
        remainders = uniform.take(self._menu_order, axis=-1)
        chosen = np.zeros(remainders.shape, int)
        for diagonal, next_diagonal in pairwise(self._split_diagonals(probabilities)):
            menus = np.s_[..., : next_diagonal.shape[-1]]  # Those that have a further slot.
            remainders[menus] -= diagonal[menus]
            chosen[menus] += remainders[menus] > 0
        return chosen.take(self._menu_ranks, axis=-1)

    def _split_diagonals(self, by_slot: FloatArray) -> list[FloatArray]:
        return [by_slot[..., start:end] for start, end in pairwise(self._offsets)]

    def _reduce_menus(self, operation: np.ufunc, by_slot: FloatArray) -> FloatArray:
        """Return the reduction of each menu, with the largest menus first."""
        first, *others = self._split_diagonals(by_slot)
        by_menu = first.copy()
        for diagonal in others:
            menus = by_menu[..., : diagonal.shape[-1]]
            operation(menus, diagonal, out=menus)
        return by_menu
