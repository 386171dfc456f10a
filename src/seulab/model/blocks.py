"""`Blocks`: the groups of cells that are independent given the global parameters."""

from typing import Any, NamedTuple, Self

import numpy as np

from seulab.arrays import Array, FloatArray, IntArray
from seulab.model.grid import rank_within_groups


class Blocks(NamedTuple):
    """Cells in rows, padded to the same number in each block.

    A block is a subject if subjects are paired across conditions, and otherwise one cell.
    """

    #: blocks x rows: 1 for a cell, and 0 for padding.
    mask: FloatArray
    #: Each row's cell, and each cell's flat row. Both are None if the cells fill the rows in order.
    row_cell: IntArray | None = None
    cell_row: IntArray | None = None

    @classmethod
    def build(cls, cell_block: IntArray) -> Self:
        """Arrange the cells by their block indices."""
        order = np.argsort(cell_block, kind="stable")
        rank = np.empty_like(order)
        rank[order] = rank_within_groups(cell_block[order])
        mask = np.zeros((cell_block.max() + 1, rank.max() + 1))
        cell_row = cell_block * mask.shape[1] + rank
        mask.flat[cell_row] = 1
        if np.array_equal(cell_row, np.arange(mask.size)):
            return cls(mask)
        row_cell = np.zeros(mask.size, int)
        row_cell[cell_row] = np.arange(len(cell_row))
        return cls(mask, row_cell, cell_row)

    def to_rows(self, by_cell: Array) -> Any:
        """Rearrange cells x ... as blocks x rows x ..."""
        rows = by_cell if self.row_cell is None else by_cell[self.row_cell]
        return rows.reshape(*self.mask.shape, *by_cell.shape[1:])

    def to_cells(self, by_row: Array) -> Any:
        """Rearrange blocks x rows (or 1) x ... as cells x ..."""
        shape = by_row.shape[2:]
        rows = by_row.__array_namespace__().broadcast_to(by_row, (*self.mask.shape, *shape))
        rows = rows.reshape(self.mask.size, *shape)
        return rows if self.cell_row is None else rows[self.cell_row]

    def sum_cells(self, by_cell: Array) -> Any:
        """Sum cells x ... within each block."""
        rows = self.to_rows(by_cell)
        if self.cell_row is not None:
            rows *= self.mask.reshape(*self.mask.shape, *[1] * (by_cell.ndim - 1))
        return rows.sum(axis=1)

    def average_cells(self, by_cell: Array) -> Any:
        """Average cells x ... within each block."""
        if self.mask.shape[1] == 1:
            return self.sum_cells(by_cell)
        return self.sum_cells(by_cell) / self.mask.sum(axis=1).reshape(
            -1, *[1] * (by_cell.ndim - 1)
        )
