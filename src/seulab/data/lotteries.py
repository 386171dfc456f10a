"""Lotteries over money amounts, and lotteries whose odds are partly hidden."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seulab.arrays import BoolArray, FloatArray


class LotteryPool(NamedTuple):
    """Lotteries, as the fields `lotteries`, `amounts` and `ambiguity` of `Problems`."""

    probabilities: FloatArray
    amounts: FloatArray | None = None
    ambiguity: FloatArray | None = None


def stack_rows(rows: Sequence[Sequence[float]]) -> FloatArray:
    """Return `rows` as a matrix, with NaN after the end of each shorter one."""
    column_count = max(map(len, rows))
    return np.array([[*row, *[np.nan] * (column_count - len(row))] for row in rows], float)


def rank_outcomes(probabilities: FloatArray, amounts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return lotteries x outcomes in the form that `Problems` takes, so that equal ones are equal.

    Outcomes with a probability of 0 or NaN are dropped, equal amounts merge, and the rest are in
    ascending order. A shorter lottery repeats its largest amount, with a probability of 0.
    Each lottery's probabilities are rescaled to sum to 1.
    """
    probabilities = probabilities / np.nansum(probabilities, axis=1, keepdims=True)
    keys = np.where(probabilities > 0, amounts, np.inf)
    order = np.lexsort((probabilities, keys))
    keys, weights = (np.take_along_axis(array, order, 1) for array in (keys, probabilities))
    is_outcome = np.isfinite(keys)
    is_new = is_outcome[:, 1:] & (keys[:, 1:] > keys[:, :-1])
    ranks = np.cumulative_sum(is_new, axis=1, include_initial=True)
    indices = np.nonzero(is_outcome)[0], ranks[is_outcome]
    merged = np.zeros((len(keys), max(2, int(ranks.max(initial=0)) + 1)))
    np.add.at(merged, indices, weights[is_outcome])
    ranked = np.full_like(merged, -np.inf)
    ranked[indices] = keys[is_outcome]
    return merged.round(12), np.maximum.accumulate(ranked, axis=1) + 0.0


def spread_outcomes(
    probabilities: FloatArray, amounts: FloatArray, consequences: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the same lotteries with a column for each of the ascending `consequences`.

    They must include every amount, and by default are the distinct amounts.
    """
    consequences = np.unique(amounts) if consequences is None else consequences
    columns = np.searchsorted(consequences, amounts)
    spread = np.zeros((len(amounts), len(consequences)))
    np.add.at(spread, (np.arange(len(amounts))[:, None], columns), probabilities)
    return spread, np.broadcast_to(consequences, spread.shape)


def compute_upper_tails(probabilities: FloatArray) -> FloatArray:
    """Return ... x (K - 1): the probability of a better outcome than each but the last.

    Rounded probabilities are rescaled to sum to 1, and a certain event has exactly 0 or 1.
    """
    lower = np.cumsum(probabilities, axis=-1)[..., :-1]
    upper = np.cumsum(probabilities[..., ::-1], axis=-1)[..., -2::-1]
    return np.asarray(upper / np.maximum(lower + upper, np.finfo(float).tiny))


def find_invalid_ambiguity(probabilities: FloatArray, ambiguity: FloatArray) -> BoolArray:
    """Return a mask of the lotteries with hidden odds that lack exactly two possible outcomes."""
    return np.asarray((ambiguity > 0) & (np.count_nonzero(probabilities > 0, axis=1) != 2))
