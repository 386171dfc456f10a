"""Posterior summaries with rank-normalized R-hat and effective sample size (ESS).

The estimators are those of Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021). ArviZ loops
over parameters in Python, which can cost more than the sampling, so tests hold two faster forms to
its results. A single fit uses NumPy. Studies and large fits use Numba kernels, which are several
times faster again, but take half a second to load and ten seconds to compile.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from seulab.arrays import FloatArray, IntArray
from seulab.inference.convergence_arrays import compute_diagnostics
lazy from seulab.inference.convergence_kernels import write_summaries

QUANTILES = (0.05, 0.5, 0.95)
#: The maximum parameters x chains x draws for NumPy, in all and at a time.
_MAX_NUMPY_VALUE_COUNT, _CHUNK_SIZE = 10_000_000, 100_000


class Summary(NamedTuple):
    """One value per parameter. A constant parameter has NaN for R-hat and ESS."""

    mean: FloatArray
    sd: FloatArray
    q05: FloatArray
    q50: FloatArray
    q95: FloatArray
    rhat: FloatArray
    ess_bulk: FloatArray
    ess_tail: FloatArray


#: Summarizes parameters x chains x draws, where the number of draws is even.
type Summarizer = Callable[[FloatArray], Summary]


def select_summarizer(parameter_count: int, draw_count: int) -> Summarizer:
    """Return the summarizer for a single fit with `draw_count` draws over all chains.

    A study must always use `summarize_draws`, so that its tables do not depend on its block size.
    """
    is_small = parameter_count * draw_count <= _MAX_NUMPY_VALUE_COUNT
    return summarize_draws_with_numpy if is_small else summarize_draws


def summarize_draws_with_numpy(draws: FloatArray) -> Summary:
    """Summarize parameters x chains x draws without Numba."""
    chunks = np.array_split(draws, min(math.ceil(draws.size / _CHUNK_SIZE), len(draws)))
    return Summary(*np.hstack([_summarize_chunk(chunk) for chunk in chunks]))


def _summarize_chunk(draws: FloatArray) -> FloatArray:
    """Return the fields of a `Summary` x parameters."""
    ascending = np.sort(draws.reshape(len(draws), -1))
    normal_scores, ranks, fractions = _build_rank_tables(ascending.shape[1])
    lower, upper = (ascending[:, ranks[side::2]].astype(float) for side in (0, 1))
    series = draws.reshape(len(draws), 2 * draws.shape[1], -1)
    with np.errstate(divide="ignore", invalid="ignore"):  # A chain may be constant.
        diagnostics = compute_diagnostics(series, ascending, normal_scores, ranks[[0, 4]])
    return np.array(
        [
            ascending.mean(axis=1, dtype=float),
            ascending.std(axis=1, dtype=float, ddof=1),
            *(lower + fractions * (upper - lower)).T,
            *np.where(ascending[:, 0] < ascending[:, -1], diagnostics, np.nan),
        ]
    )


def summarize_draws(draws: FloatArray) -> Summary:
    """Summarize parameters x chains x draws with the Numba kernels."""
    if draws.itemsize > 4:
        # The kernels rank in single precision, so subtract a large common offset first.
        offset = np.clip(0, draws.min(axis=(1, 2)), draws.max(axis=(1, 2)))
        summary = summarize_draws((draws - offset[:, None, None]).astype(np.float32))
        q05, q50, q95 = np.quantile(draws, QUANTILES, axis=(1, 2))
        return summary._replace(mean=summary.mean + offset, q05=q05, q50=q50, q95=q95)
    flat = np.require(draws.reshape(len(draws), -1), requirements=["C", "W"])
    fields = np.full((len(Summary._fields), len(draws)), np.nan)
    write_summaries(flat, 2 * draws.shape[1], *_build_rank_tables(flat.shape[1]), fields)
    return Summary(*fields)


@cache
def _build_rank_tables(draw_count: int) -> tuple[FloatArray, IntArray, FloatArray]:
    """Return `normal_scores`, `quantile_ranks` and `quantile_fractions` of `write_summaries`."""
    ranks = (1 + np.arange(2 * draw_count + 2)) / 2
    normal_scores = ndtri((ranks - 3 / 8) / (draw_count + 1 / 4)).astype(np.float32)
    lower_ranks, fractions = np.divmod(np.multiply(QUANTILES, draw_count - 1), 1)
    return normal_scores, np.add.outer(lower_ranks, [0, 1]).astype(int).ravel(), fractions
