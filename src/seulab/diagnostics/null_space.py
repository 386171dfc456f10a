"""Find the parameters that a Jacobian's null space involves, in bounded memory and time.

Each cell's local parameters are eliminated in turn, which leaves one system for the global ones.
A matrix with many more rows than columns is replaced by a random sketch of the same rank.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
from scipy import sparse

from seulab.arrays import BoolArray, FloatArray, IntArray, LabelArray
from seulab.runtime.random_streams import create_rng

#: A singular value below this is zero, for columns of norm 1.
_RANK_TOLERANCE = 3e-6
#: A parameter is unidentified if its squared projection on the null space is above this.
_PROJECTION_TOLERANCE = 1e-7
#: Each row of a matrix is added, with Gaussian weights, to this many rows of its sketch.
_SKETCH_NONZERO_COUNT = 8
#: Limits on the sum of m x n x min(m, n) over all SVDs, on the Jacobian entries that are
#: computed, and on the entries of any one stored matrix.
_MAX_SVD_COST = 6e10
_MAX_COMPUTED_ENTRIES = 3e9
_MAX_STORED_ENTRIES = 3e7


class BlockJacobian(Protocol):
    """A Jacobian with a block of rows for each cell."""

    #: The parameter family of each column.
    families: LabelArray
    #: The number of rows in each cell's block.
    row_counts: IntArray

    def iterate_chunks(self, cell: int) -> Iterator[FloatArray]:
        """Yield the rows of one cell's block."""


def list_checked_families(jacobian: BlockJacobian) -> list[str]:
    """Return every family but beta's, which are nuisance parameters."""
    families = dict.fromkeys(jacobian.families.tolist())
    return [family for family in families if family not in ("beta", "beta_coefficient")]


def find_unidentified_cells(
    jacobian: BlockJacobian, local_families: Sequence[str]
) -> dict[str, BoolArray] | None:
    """Return a mask of cells for each checked family, or None if the computation is too large."""
    families, checked_families = jacobian.families, list_checked_families(jacobian)
    if not checked_families:
        return {}
    is_local = np.isin(families, local_families) | (len(jacobian.row_counts) == 1)
    is_target = np.isin(families, checked_families)
    if not _is_tractable(jacobian, is_local, is_target):
        return None
    is_unidentified = find_unidentified(jacobian, is_local, is_target)
    return {
        family: is_unidentified[:, families[is_target] == family].any(axis=1)
        for family in checked_families
    }


def compress_rows(
    chunks: Iterable[FloatArray], max_row_count: int, column_count: int
) -> FloatArray:
    """Stack chunks of rows, or sketch them if `max_row_count` is far above `column_count`.

    The sketch has the same null space with high probability, and about the same singular values.
    """
    sketch_size = int(_count_compressed_rows(max_row_count, column_count))
    if sketch_size == max_row_count:
        return np.vstack([np.zeros((0, column_count)), *chunks])
    rng, sketch = create_rng(0, "sketch"), np.zeros((sketch_size, column_count))
    for rows in chunks:
        entry_count = len(rows) * _SKETCH_NONZERO_COUNT
        weights = rng.standard_normal(entry_count) / np.sqrt(_SKETCH_NONZERO_COUNT)
        sketch_rows = rng.integers(sketch_size, size=entry_count)
        targets, inverse = np.unique(sketch_rows, return_inverse=True)
        sources = np.arange(entry_count) // _SKETCH_NONZERO_COUNT
        projection = sparse.csr_array((weights, (inverse, sources)), (len(targets), len(rows)))
        sketch[targets] += projection @ rows
    return sketch


def _count_compressed_rows(row_count: int | IntArray, column_count: int) -> IntArray:
    return np.asarray(np.minimum(row_count, 2 * column_count + 100))


def _is_tractable(jacobian: BlockJacobian, is_local: BoolArray, is_target: BoolArray) -> bool:
    """Return whether `find_unidentified` stays within the limits on time and memory."""
    column_count, local_count = len(is_local), int(is_local.sum())
    global_count = column_count - local_count
    cell_rows = _count_compressed_rows(jacobian.row_counts, column_count).astype(float)
    global_rows = int(_count_compressed_rows(cell_rows.sum(), global_count))
    svd_cost = (cell_rows * column_count * np.minimum(cell_rows, local_count)).sum()
    svd_cost += global_rows * global_count * min(global_rows, global_count)
    stored_entries = max(
        cell_rows.max() * column_count,
        global_rows * global_count,
        len(cell_rows) * (is_local & is_target).sum() * global_count,
    )
    return bool(
        svd_cost <= _MAX_SVD_COST
        and stored_entries <= _MAX_STORED_ENTRIES
        and jacobian.row_counts.sum() * column_count <= _MAX_COMPUTED_ENTRIES
    )


def find_unidentified(
    jacobian: BlockJacobian, is_local: BoolArray, is_target: BoolArray
) -> BoolArray:
    """Return a cells x targets mask of the parameters that some null vector changes.

    `is_local` marks the columns that are a separate parameter in each cell, and `is_target`
    those to report.
    """
    cell_count, global_count = len(jacobian.row_counts), int((~is_local).sum())
    local_targets, global_targets = is_target[is_local], is_target[~is_local]
    local_projections = np.zeros((cell_count, local_targets.sum()))
    # The change in each local target that cancels a unit change in each global parameter.
    couplings = np.zeros((*local_projections.shape, global_count))
    global_squares = np.zeros(global_count)

    def eliminate_local_parameters() -> Iterator[FloatArray]:
        for cell, row_count in enumerate(jacobian.row_counts):
            rows = compress_rows(jacobian.iterate_chunks(cell), row_count, len(is_local))
            squares = np.einsum("ij,ij->j", rows, rows)
            global_squares[:] += squares[~is_local]
            local_rows, global_rows = rows[:, is_local], rows[:, ~is_local]
            del rows
            local_rows /= _compute_scales(squares[is_local])
            left_vectors, singular_values, right_vectors = _compute_truncated_svd(local_rows)
            local_projections[cell] = 1 - (right_vectors[:, local_targets] ** 2).sum(axis=0)
            coefficients = left_vectors.T @ global_rows
            couplings[cell] = (right_vectors[:, local_targets].T / singular_values) @ coefficients
            yield global_rows - left_vectors @ coefficients

    max_row_count = int(_count_compressed_rows(jacobian.row_counts, len(is_local)).sum())
    residuals = compress_rows(eliminate_local_parameters(), max_row_count, global_count)
    scales = _compute_scales(global_squares)
    residuals /= scales
    row_space = _compute_truncated_svd(residuals)[2]
    couplings /= scales
    couplings -= (couplings @ row_space.T) @ row_space

    projections = np.zeros((cell_count, is_target.sum()))
    projections[:, is_local[is_target]] = local_projections + (couplings**2).sum(axis=2)
    projections[:, ~is_local[is_target]] = 1 - (row_space[:, global_targets] ** 2).sum(axis=0)
    return np.asarray(projections > _PROJECTION_TOLERANCE)


def _compute_scales(squared_norms: FloatArray) -> FloatArray:
    """Return column norms to divide by: infinite where a column is only rounding error."""
    norms = np.sqrt(squared_norms)
    return np.where(norms > 1e-8 * norms.max(initial=0) + 1e-9, norms, np.inf)


def _compute_truncated_svd(matrix: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    left_vectors, singular_values, right_vectors = np.linalg.svd(matrix, full_matrices=False)
    rank = (singular_values > _RANK_TOLERANCE).sum()
    return left_vectors[:, :rank], singular_values[:rank], right_vectors[:rank]
