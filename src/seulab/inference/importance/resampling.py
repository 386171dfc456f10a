"""Weight a proposal set for each data set, and resample it.

Weighting a proposal takes one short dot product, so a fit can afford hundreds of proposals per
draw. That gives nearly independent draws where the posterior is not far from the proposal
distribution. Elsewhere a few proposals have most of the weight, and the data set is skipped.

Most weights are never stored. One below a floor survives with probability weight / floor, and
then counts as the floor: this is the rejection control of Liu, Chen and Wong (1998).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.inference.importance.limits import TERM_BLOCK_SIZE
from seulab.inference.importance.pareto import estimate_pareto_k
from seulab.inference.importance.proposals import ProposalSet
from seulab.inference.importance.protocol import IndexArray
from seulab.inference.importance.variates import build_variate_buffer
from seulab.inference.protocol import Dataset
from seulab.runtime.numba_jit import compile_numba
from seulab.runtime.random_streams import create_rng

#: This many data sets weight a chunk of proposals while it is in the CPU cache.
_DATASET_BATCH_SIZE = 512
#: The number of proposals from which a data set's window and floor are first estimated.
_PILOT_SIZE = 2048
#: A data set is skipped if the expected offspring count of one proposal is above this.
_MAX_OFFSPRING_COUNT = 20
#: The floor is set to leave about this many survivors per draw.
_SURVIVORS_PER_DRAW = 1.3
_EXPONENTIAL_BUFFER_SIZE = 2**16


class Resample(NamedTuple):
    """The proposals selected for one data set. Duplicates are adjacent, so ESS reflects them."""

    dataset: Dataset
    indices: IndexArray
    log_weights: FloatArray
    pareto_k: float
    #: The data set's own random stream, for any further variates.
    rng: np.random.Generator


@dataclass
class _Window:
    """The consecutive chunks that one data set weights. The last chunk precedes the first."""

    dataset: Dataset
    statistics: FloatArray
    rng: np.random.Generator
    start_chunk: int
    chunk_count: int
    #: The data set's offset into the buffer of exponential variates.
    variate_offset: int
    log_floor: float = -np.inf


class _Weights(NamedTuple):
    """The weights of a window's survivors, in units of the largest."""

    log_max: float
    floor: float
    raw: FloatArray
    #: The raw weights, raised to `floor`.
    adjusted: FloatArray
    #: The sum of `adjusted`, which estimates that of the raw weights of the entire window.
    total: float


def resample_datasets(
    proposals: ProposalSet,
    datasets: Sequence[Dataset],
    statistics: FloatArray,
    draw_count: int,
    rng: np.random.Generator,
) -> Iterator[Resample]:
    """Yield `draw_count` proposals for each data set whose posterior `proposals` covers.

    `statistics` has a row per data set. No data set's result depends on the others.
    """
    total_chunk_count, chunk_size = len(proposals.scales), proposals.log_weights[0].size
    exponentials = build_variate_buffer(
        lambda p: -np.log(p), _EXPONENTIAL_BUFFER_SIZE, chunk_size, rng
    )
    padded = np.zeros((len(datasets), proposals.coefficients.shape[1]), np.float32)
    padded[:, : statistics.shape[1]] = statistics
    buffer_shape = min(len(datasets), _DATASET_BATCH_SIZE), 3 * draw_count + _PILOT_SIZE
    index_buffer = np.empty(buffer_shape, np.uint32)
    log_weight_buffer = np.empty(buffer_shape, np.float32)
    for start in range(0, len(datasets), _DATASET_BATCH_SIZE):
        batch = slice(start, start + _DATASET_BATCH_SIZE)
        pending = [
            _create_pilot_window(dataset, row, total_chunk_count, chunk_size)
            for dataset, row in zip(datasets[batch], padded[batch], strict=True)
        ]
        while pending:
            windows, pending = pending, []
            survivor_counts, examined_counts = _apply_rejection_control(
                proposals.coefficients,
                proposals.scales,
                proposals.log_weights,
                np.array([window.statistics for window in windows]),
                np.array([(w.start_chunk, w.chunk_count, w.variate_offset) for w in windows]),
                np.array([window.log_floor for window in windows], np.float32),
                exponentials,
                index_buffer,
                log_weight_buffer,
            )
            for row, window in enumerate(windows):
                log_weights = log_weight_buffer[row, : survivor_counts[row]]
                weights = _compute_weights(log_weights, window.log_floor)
                if _extend_window(window, weights, draw_count, total_chunk_count, chunk_size):
                    pending.append(window)
                elif max(1, weights.floor) * draw_count / weights.total <= _MAX_OFFSPRING_COUNT:
                    selected = _resample_systematic(
                        weights.adjusted, draw_count, window.rng.random()
                    )
                    yield Resample(
                        window.dataset,
                        index_buffer[row][selected],
                        log_weights[selected],
                        estimate_pareto_k(weights.raw, weights.floor, examined_counts[row]),
                        window.rng,
                    )


def _create_pilot_window(
    dataset: Dataset, statistics: FloatArray, total_chunk_count: int, chunk_size: int
) -> _Window:
    rng = create_rng(dataset.seed, "resampling", dataset.number)
    start_chunk, variate_offset = divmod(
        int(rng.integers(total_chunk_count * _EXPONENTIAL_BUFFER_SIZE)), _EXPONENTIAL_BUFFER_SIZE
    )
    return _Window(dataset, statistics, rng, start_chunk, _PILOT_SIZE // chunk_size, variate_offset)


def _compute_weights(log_weights: FloatArray, log_floor: float) -> _Weights:
    log_max = log_weights.max()
    raw = np.exp(log_weights - log_max)
    floor = float(np.exp(np.float32(log_floor - log_max)))
    adjusted = np.maximum(raw, floor)
    return _Weights(float(log_max), floor, raw, adjusted, float(adjusted.sum()))


def _extend_window(
    window: _Window, weights: _Weights, draw_count: int, total_chunk_count: int, chunk_size: int
) -> bool:
    """Extend `window` and set its floor if it has too few proposals; return whether it had."""
    size = window.chunk_count * chunk_size
    ess = weights.total**2 / float(weights.raw @ weights.adjusted)
    # More proposals give fewer duplicates, with diminishing returns.
    target_size = 10 * draw_count * (size / ess) ** 0.75
    if target_size <= 1.5 * size or window.chunk_count >= total_chunk_count:
        return False
    window.chunk_count = min(int(target_size / chunk_size), total_chunk_count)
    expected_total = weights.total * window.chunk_count * chunk_size / size
    window.log_floor = weights.log_max + np.log(expected_total / (_SURVIVORS_PER_DRAW * draw_count))
    return True


@compile_numba
def _resample_systematic(weights: FloatArray, draw_count: int, uniform: float) -> IntArray:
    """Return `draw_count` ascending indices into `weights`, by systematic resampling."""
    total, cumulative, indices = 0.0, 0.0, np.zeros(draw_count + 1, np.int64)
    for weight in weights:
        total += weight
    for i in range(len(weights) - 1):
        cumulative += weights[i]
        indices[np.uint32(min(cumulative * (draw_count / total) + uniform, draw_count))] = i + 1
    for i in range(1, draw_count):
        indices[i] = max(indices[i], indices[i - 1])
    return indices[:draw_count]


@compile_numba
def _apply_rejection_control(
    coefficients: FloatArray,
    scales: FloatArray,
    base_log_weights: FloatArray,
    statistics: FloatArray,
    windows: IntArray,
    log_floors: FloatArray,
    exponentials: FloatArray,
    index_buffer: IndexArray,
    log_weight_buffer: FloatArray,
) -> tuple[IntArray, IntArray]:
    """Store the proposals whose log weight plus an exponential variate is above the log floor.

    The first three arguments are those of a `ProposalSet`. `windows` has a row per data set:
    `start_chunk`, `chunk_count` and `variate_offset`. A data set whose row of the buffers is full
    skips its remaining chunks. Returns the numbers of survivors and of proposals examined.
    """
    total_chunk_count, term_count, point_count = coefficients.shape
    variant_count = base_log_weights.shape[1]
    sign_count, chunk_size = variant_count // scales.shape[1], variant_count * point_count
    partial_sums = np.zeros((term_count // TERM_BLOCK_SIZE + 1, point_count), np.float32)
    survives = np.empty(point_count, np.bool_)
    dot_products, survives_words = partial_sums[-1], survives.view(np.uint64)
    survivor_counts = np.zeros(len(windows), np.int64)
    examined_counts = np.zeros(len(windows), np.int64)
    for chunk in range(total_chunk_count):
        for row in range(len(windows)):
            distance = chunk - windows[row, 0]
            if distance + total_chunk_count * (distance < 0) >= windows[row, 1]:
                continue
            if survivor_counts[row] + chunk_size > index_buffer.shape[1]:
                continue
            for block in range(term_count // TERM_BLOCK_SIZE):
                terms = coefficients[chunk, TERM_BLOCK_SIZE * block :]
                s = statistics[row, TERM_BLOCK_SIZE * block :]
                factors = s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]  # Held in registers.
                previous, current = partial_sums[block], partial_sums[block + 1]
                for i in range(point_count):
                    total = previous[i]
                    for j in range(TERM_BLOCK_SIZE):
                        total += factors[j] * terms[j, i]
                    current[i] = total
            log_floor, end = log_floors[row], np.uint64(survivor_counts[row])
            for variant in range(variant_count):
                scale_index, sign_index = divmod(variant, sign_count)
                sign, scale = np.float32(1 - 2 * sign_index), scales[chunk, scale_index]
                base = base_log_weights[chunk, variant]
                offset = windows[row, 2] + (chunk * variant_count + variant) * (point_count + 1)
                variates = exponentials[offset % _EXPONENTIAL_BUFFER_SIZE :]
                for i in range(point_count):
                    log_weight = base[i] + sign * scale[i] * dot_products[i]
                    survives[i] = log_weight + variates[i] > log_floor
                # Few proposals survive, so test 8 flags at a time.
                for word in range(point_count // 8):
                    if survives_words[word]:
                        for j in range(8):
                            point = np.uint64(8 * word + j)
                            index = (chunk * point_count + 8 * word + j) * variant_count + variant
                            index_buffer[row, end] = index
                            log_weight_buffer[row, end] = (
                                base[point] + sign * scale[point] * dot_products[point]
                            )
                            end += np.uint64(survives[point])
            survivor_counts[row] = end
            examined_counts[row] += chunk_size
    return survivor_counts, examined_counts
