"""A proposal set: a posterior tabulated at quasi-random points, for many data sets to share."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seulab.arrays import FloatArray
from seulab.inference.importance.limits import pad_statistic_count
from seulab.inference.importance.protocol import FixedPointArray, IndexArray, LinearPosterior
from seulab.runtime.numba_jit import compile_numba

#: The points of a chunk are evaluated and weighted as one vector.
_POINTS_PER_CHUNK = 256
_CHUNKS_PER_BATCH = 16
_POINTS_PER_BATCH = _POINTS_PER_CHUNK * _CHUNKS_PER_BATCH
_PREFETCH_ROW_COUNT = 128


class ProposalSet(NamedTuple):
    """Proposals in random order. The index of a proposal is `point * variant_count + variant`."""

    #: These three are as in `ProposalBatch`, but the statistics axis is padded with zeros.
    coefficients: FloatArray
    scales: FloatArray
    log_weights: FloatArray
    #: points x columns.
    values: FloatArray
    #: variants x scalar parameters: the columns of `values` that each variant reads.
    columns: IndexArray
    #: The shape of each parameter, in the order of `columns`.
    shapes: dict[str, tuple[int, ...]]

    def gather_values(self, indices: IndexArray) -> dict[str, FloatArray]:
        """Return the parameters of the proposals with these `indices`, along the last axis."""
        table = _gather_columns(self.values, self.columns, indices)
        values, end = {}, 0
        for name, shape in self.shapes.items():
            start, end = end, end + math.prod(shape)
            values[name] = table[start:end].reshape(*shape, len(indices))
        return values


def build_proposal_set(
    posterior: LinearPosterior, min_size: int, rng: np.random.Generator
) -> ProposalSet:
    """Tabulate `posterior` at enough points for `min_size` proposals per scale."""
    batch_count = math.ceil(min_size / (_POINTS_PER_BATCH * posterior.sign_count))
    batches = map(posterior.tabulate, generate_points(batch_count, posterior.dimension, rng))
    first = next(batches)
    statistic_count = first.coefficients.shape[1]
    padded_shape = (_CHUNKS_PER_BATCH, pad_statistic_count(statistic_count), _POINTS_PER_CHUNK)
    coefficients, scales, log_weights, values = (
        np.zeros((batch_count, *shape), np.float32)
        for shape in (padded_shape, first.scales.shape, first.log_weights.shape, first.values.shape)
    )
    for index, batch in enumerate(itertools.chain([first], batches)):
        coefficients[index, :, :statistic_count] = batch.coefficients
        scales[index] = batch.scales
        log_weights[index] = batch.log_weights
        values[index] = batch.values
    chunk_count = batch_count * _CHUNKS_PER_BATCH
    return ProposalSet(
        coefficients.reshape(chunk_count, *coefficients.shape[2:]),
        scales.reshape(chunk_count, *scales.shape[2:]),
        log_weights.reshape(chunk_count, *log_weights.shape[2:]),
        values.reshape(-1, values.shape[-1]),
        np.hstack([block.reshape(len(block), -1) for block in first.columns.values()]),
        {name: block.shape[1:] for name, block in first.columns.items()},
    )


def generate_points(
    batch_count: int, dimension: int, rng: np.random.Generator
) -> Iterator[FixedPointArray]:
    """Yield batches of a randomly shifted Richtmyer sequence, in random order.

    Pseudorandom points would cover the unit cube unevenly. That error is common to all data sets,
    so the standard error of an average over them would not include it.
    """
    primes = (n for n in itertools.count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    steps = (np.fromiter(primes, float, dimension) ** 0.5 % 1 * 2**32).astype(np.uint32)
    shifts = rng.integers(2**32, size=dimension, dtype=np.uint32)
    indices = rng.permutation(np.arange(batch_count * _POINTS_PER_BATCH, dtype=np.uint32))
    for batch in indices.reshape(batch_count, _CHUNKS_PER_BATCH, 1, _POINTS_PER_CHUNK):
        yield batch * steps[:, None] + shifts[:, None]  # Overflow takes the fractional part.


@compile_numba
def _gather_columns(values: FloatArray, columns: IndexArray, indices: IndexArray) -> FloatArray:
    """Return scalar parameters x `indices`."""
    (variant_count, parameter_count), last = columns.shape, values.shape[1] - 1
    table = np.empty((parameter_count, len(indices)), np.float32)
    points = indices // np.uint32(variant_count)
    for start in range(0, len(indices), _PREFETCH_ROW_COUNT):
        block = range(start, min(start + _PREFETCH_ROW_COUNT, len(indices)))
        # This loop only prefetches rows. It is short, so its cache misses overlap.
        for i in block:
            row = points[i]
            table[0, i] = values[row, 0] + values[row, last // 2] + values[row, last]
        for i in block:
            draw, row = np.uint32(i), points[i]
            variant = np.uint32(indices[draw] - row * variant_count)
            for parameter in range(parameter_count):
                table[parameter, draw] = values[row, columns[variant, parameter]]
    return table
