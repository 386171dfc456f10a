"""The Numba kernels behind `summary.summarize_draws`, in single precision.

Sorting the draws would take most of the time, so they are ranked by a histogram with narrow bins.
A bin's draws are sorted only if their normal scores differ by more than a tolerance.
"""

import numpy as np
from numpy import float32, float64, int32, uint32
from numpy.typing import NDArray

from seulab.arrays import FloatArray, IntArray
from seulab.runtime.numba_jit import compile_numba

type _IndexArray = NDArray[uint32]

#: The tolerance of a normal score, over the square root of the number of draws. It is about the
#: relative error that results in an ESS.
_SCORE_TOLERANCE = 1e-4
#: The maximum number of bins on each side of the center.
_MAX_BIN_COUNT = 2048
#: Log2 of the number of bins per doubling of the distance from the center.
_MANTISSA_BITS, _COARSE_MANTISSA_BITS = 8, 6
#: The folded R-hat uses coarse, unsorted bins if the SD of the resulting error is below this.
_RHAT_TOLERANCE = 2e-5
#: Added to the score of a bin that must be sorted. No normal score is half as large.
_SORT_FLAG = 100
#: Autocovariances are summed over multiples of this many draws, so loops have no remainder.
_VECTOR_LENGTH = 32


@compile_numba
def write_summaries(
    draws: FloatArray,
    split_chain_count: int,
    normal_scores: FloatArray,
    quantile_ranks: IntArray,
    quantile_fractions: FloatArray,
    out: FloatArray,
) -> None:
    """Write the fields of a `Summary` to a column of `out` for each row of `draws`.

    `out` must be filled with NaN. `normal_scores[i]` is the score of rank (i + 1) / 2.
    `quantile_ranks` has the 0-based ranks on either side of the 5%, 50% and 95% quantiles, and
    `quantile_fractions` has each quantile's position between its two ranks.
    """
    draw_count = draws.shape[1]
    chain_length, order = draw_count // split_chain_count, np.empty(draw_count, uint32)
    distances, series = np.empty(draw_count, float32), np.empty(draw_count, float32)
    centered = np.zeros((split_chain_count, 2 * chain_length + _VECTOR_LENGTH), float32)
    for row in range(len(draws)):
        x, fields = draws[row], out[:, row]
        fields[0], fields[1] = mean, sd = _compute_mean_and_sd(x)
        _rank_normalize(
            x, float32(mean), float32(sd / 4), normal_scores, quantile_ranks, order, series
        )
        for i, fraction in enumerate(quantile_fractions):
            lower, upper = x[order[quantile_ranks[2 * i]]], x[order[quantile_ranks[2 * i + 1]]]
            fields[2 + i] = lower + fraction * (float64(upper) - lower)
        if not sd:
            continue
        q05, q95 = x[order[quantile_ranks[0]]], x[order[quantile_ranks[4]]]
        lower_median, upper_median = x[order[quantile_ranks[2]]], x[order[quantile_ranks[3]]]

        between, within = _center_chains(series, centered)
        bulk_rhat = _compute_rhat(chain_length, between, within)
        fields[6] = _compute_ess(centered, chain_length, between, within)

        for i in range(draw_count):
            distances[i] = max(lower_median - x[i], x[i] - upper_median)
        scale = (q95 - q05) / float32(64)
        folded_rhat, error = _approximate_rhat(distances, scale, normal_scores, split_chain_count)
        if not error < _RHAT_TOLERANCE:
            _rank_normalize(
                distances,
                float32(0),
                scale + scale,
                normal_scores,
                quantile_ranks[:0],
                order,
                series,
            )
            folded_rhat = _compute_rhat(chain_length, *_center_chains(series, centered))
        fields[5] = folded_rhat if folded_rhat > bulk_rhat else bulk_rhat

        for quantile in (q05, q95):
            for i in range(draw_count):
                series[i] = x[i] <= quantile
            tail_ess = _compute_ess(centered, chain_length, *_center_chains(series, centered))
            fields[7] = np.fmin(fields[7], tail_ess)


@compile_numba
def _compute_mean_and_sd(x: FloatArray) -> tuple[float, float]:
    origin, total, square_sum = float64(x[0]), float64(0), float64(0)
    for i in range(len(x)):
        deviation = float64(x[i]) - origin
        total, square_sum = total + deviation, square_sum + deviation * deviation
    return origin + total / len(x), np.sqrt((square_sum - total * total / len(x)) / (len(x) - 1))


@compile_numba
def _rank_normalize(
    x: FloatArray,
    center: float32,
    scale: float32,
    normal_scores: FloatArray,
    required_ranks: IntArray,
    order: _IndexArray,
    scores: FloatArray,
) -> None:
    """Write the draws' normal scores to `scores`, and `argsort(x)` to `order[required_ranks]`."""
    bins, bin_count = _assign_bins(x, center, scale, _MANTISSA_BITS)
    counts = np.zeros(bin_count, uint32)
    for i in range(len(x)):
        counts[bins[i]] += 1
    tolerance = float32(_SCORE_TOLERANCE * np.sqrt(len(x)))
    bin_starts, bin_scores = np.empty(len(counts) + 1, uint32), np.empty(len(counts), float32)
    bin_starts[0] = rank = uint32(0)
    for bin_index in range(len(counts)):
        mid_score = normal_scores[uint32(2 * rank + counts[bin_index])]
        needs_sort = mid_score - normal_scores[uint32(2 * rank + 1)] > tolerance
        bin_scores[bin_index] = mid_score + float32(_SORT_FLAG * needs_sort)
        bin_starts[bin_index + 1] = rank = uint32(rank + counts[bin_index])
    bin_index = 0
    for required_rank in required_ranks:
        while bin_starts[uint32(bin_index + 1)] <= required_rank:
            bin_index += 1
        bin_scores[bin_index] = _SORT_FLAG
    flagged_count = 0
    for i in range(len(x)):
        draw_bin = bins[i]
        scores[i] = score = bin_scores[draw_bin]
        if score > float32(_SORT_FLAG / 2):
            counts[draw_bin] -= 1
            order[bin_starts[draw_bin] + counts[draw_bin]] = i
            bins[flagged_count] = draw_bin  # The entries already read become the list of bins.
            flagged_count += counts[draw_bin] == 0
    _sort_bins(x, bins[:flagged_count], bin_starts, order, normal_scores, scores)


@compile_numba
def _approximate_rhat(
    x: FloatArray, scale: float32, normal_scores: FloatArray, chain_count: int
) -> tuple[float, float]:
    """Return R-hat with the draws of each coarse bin as ties, and the SD of the resulting error."""
    bins, bin_count = _assign_bins(x, float32(0), scale, _COARSE_MANTISSA_BITS)
    chain_length = len(x) // chain_count
    counts, totals = np.zeros((chain_count, bin_count), int32), np.zeros(bin_count, int32)
    for chain in range(chain_count):
        chain_bins, chain_counts = bins[chain * chain_length :], counts[chain]
        for i in range(chain_length):
            chain_counts[chain_bins[i]] += 1
        for bin_index in range(bin_count):
            totals[bin_index] += chain_counts[bin_index]
    scores, rank, square_sum, error_square_sum = np.empty(bin_count, float32), uint32(0), 0.0, 0.0
    for bin_index, total in enumerate(totals):
        scores[bin_index] = score = normal_scores[uint32(2 * rank + total)]
        width = normal_scores[uint32(2 * rank + 2 * total)] - normal_scores[uint32(2 * rank)]
        square_sum += total * score * score
        error_square_sum += (total - 1) * width * width / 12
        rank = uint32(rank + total)
    mean_sum = mean_square_sum = float64(0)
    for chain in range(chain_count):
        chain_sum = float32(0)
        for bin_index in range(bin_count):
            chain_sum += float32(counts[chain, bin_index]) * scores[bin_index]
        mean_sum += chain_sum / chain_length
        mean_square_sum += (chain_sum / chain_length) ** 2
    between = (mean_square_sum - mean_sum * mean_sum / chain_count) / (chain_count - 1)
    within = square_sum / len(x) - mean_square_sum / chain_count
    score_mse = error_square_sum / len(x)
    error = np.sqrt((between + score_mse) * score_mse / chain_length / (chain_count - 1)) / within
    # A large bin may hold two stuck chains, whose errors would not average out.
    has_large_bin = totals.max() > len(x) // 50
    rhat = _compute_rhat(chain_length, between, within)
    return rhat, np.inf if has_large_bin or within <= 0 else error


@compile_numba
def _assign_bins(
    x: FloatArray, center: float32, scale: float32, mantissa_bits: int
) -> tuple[_IndexArray, int32]:
    """Return each draw's bin and the number of bins, which widen beyond `scale` from `center`."""
    bins, min_bin, max_bin = np.empty(len(x), int32), int32(_MAX_BIN_COUNT), int32(-_MAX_BIN_COUNT)
    # The bit pattern of a positive float is roughly linear in its logarithm.
    origin, shift = float32(scale).view(int32), int32(23 - mantissa_bits)
    for i in range(len(x)):
        distance = int32(float32(abs(x[i] - center) + scale).view(int32) - origin) >> shift
        distance = min(int32(distance), int32(_MAX_BIN_COUNT))
        bins[i] = bin_index = int32(distance if x[i] >= center else ~distance)
        min_bin, max_bin = min(min_bin, bin_index), max(max_bin, bin_index)
    for i in range(len(x)):
        bins[i] -= min_bin
    return bins.view(uint32), max_bin - min_bin + 1


@compile_numba
def _sort_bins(
    x: FloatArray,
    bins: _IndexArray,
    bin_starts: _IndexArray,
    order: _IndexArray,
    normal_scores: FloatArray,
    scores: FloatArray,
) -> None:
    """Shell-sort `order` within each of `bins`, and write exact `scores`. Ties are averaged."""
    for bin_index in bins:
        start, end = int(int32(bin_starts[bin_index])), int(int32(bin_starts[bin_index + 1]))
        gap = end - start
        while gap > 1:
            gap = gap // 3 | 1 if gap > 12 else 1
            for i in range(start + gap, end):
                index, j = order[i], i
                while j >= start + gap and x[order[j - gap]] > x[index]:
                    order[j], j = order[j - gap], j - gap
                order[j] = index
        for i in range(start + 1, end + 1):
            if i == end or x[order[i]] != x[order[start]]:
                for j in range(start, i):
                    scores[order[j]] = normal_scores[start + i]
                start = i


@compile_numba
def _center_chains(series: FloatArray, centered: FloatArray) -> tuple[float, float]:
    """Write each split chain less its mean to `centered`.

    Returns the variance of the chain means, and the mean within-chain variance with `ddof=0`.
    """
    chain_count, mean_sum, mean_square_sum, square_sum = len(centered), 0.0, 0.0, 0.0
    chain_length = len(series) // chain_count
    for chain in range(chain_count):
        x, out = series[chain * chain_length :], centered[chain]
        mean, chain_square_sum = float32(0), float32(0)
        for i in range(chain_length):
            mean += x[i]
        mean /= float32(chain_length)
        for i in range(chain_length):
            out[i] = deviation = x[i] - mean
            chain_square_sum += deviation * deviation
        mean_sum += float(mean)
        mean_square_sum += float(mean) * float(mean)
        square_sum += float(chain_square_sum)
    between = (mean_square_sum - mean_sum * mean_sum / chain_count) / (chain_count - 1)
    return between, square_sum / len(series)


@compile_numba
def _compute_autocovariances(
    centered: FloatArray, chain_length: int, lag: int
) -> tuple[float, float]:
    """Return the autocovariances at `lag` and `lag + 1`. Rows of `centered` are zero-padded."""
    even_sum = odd_sum = 0.0
    for chain in range(len(centered)):
        x, lagged, even, odd = centered[chain], centered[chain, lag:], float32(0), float32(0)
        for i in range(-((lag - chain_length) // _VECTOR_LENGTH) * _VECTOR_LENGTH):
            even, odd = even + x[i] * lagged[i], odd + x[i] * lagged[i + 1]
        even_sum, odd_sum = even_sum + float(even), odd_sum + float(odd)
    draw_count = len(centered) * chain_length
    return even_sum / draw_count, odd_sum / draw_count


@compile_numba
def _compute_rhat(chain_length: int, between: float, within: float) -> float:
    return np.sqrt((chain_length - 1) / chain_length * (1 + between / within))


@compile_numba
def _compute_ess(centered: FloatArray, chain_length: int, between: float, within: float) -> float:
    """Return the ESS by Geyer's initial monotone sequence."""
    draw_count, variance = len(centered) * chain_length, within + between
    unbiased_within = within * chain_length / (chain_length - 1)
    autocorrelation_time, min_pair_sum, even_correlation, pair_sum = -1.0, np.inf, 1.0, 0.0
    for lag in range(0, chain_length - 2, 2):
        even_covariance, odd_covariance = _compute_autocovariances(centered, chain_length, lag)
        if lag:
            min_pair_sum = min(min_pair_sum, pair_sum)
            autocorrelation_time += 2 * min_pair_sum
            even_correlation = 1 - (unbiased_within - even_covariance) / variance
        pair_sum = even_correlation + 1 - (unbiased_within - odd_covariance) / variance
        if not pair_sum > 0:
            break
    autocorrelation_time += even_correlation if even_correlation > 0 or pair_sum >= 0 else 0
    return draw_count / max(autocorrelation_time, 1 / np.log10(draw_count)) if variance else np.nan
