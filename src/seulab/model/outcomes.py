"""`Outcomes`: lotteries as the value terms read them, with every constant logarithm taken once.

Each array is cells x lotteries x entries x 1, or on a grid rows x slots x entries x batch. The
entries are a lottery's K outcomes, or the K - 1 boundaries between them, worst first.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np

from seulab.arrays import Array, FloatArray
from seulab.data.lotteries import compute_upper_tails
from seulab.data.problems import Problems


class Amounts(NamedTuple):
    """Amounts of money, in units of the table's largest magnitude."""

    #: The log of the magnitude; 0 for an amount of 0, which is neither a gain nor a loss.
    log_size: Any
    #: 1 for each amount of that sign; None if the table has none.
    is_gain: Any
    is_loss: Any

    @classmethod
    def build(cls, amounts: FloatArray, table_amounts: FloatArray) -> Self:
        """Describe `amounts`, which are among the ascending `table_amounts`."""
        sizes = np.abs(amounts) / np.abs(table_amounts).max()
        return cls(
            np.log(np.where(sizes > 0, sizes, 1)),
            1.0 * (amounts > 0) if table_amounts[-1] > 0 else None,
            1.0 * (amounts < 0) if table_amounts[0] < 0 else None,
        )


class Tail(NamedTuple):
    """The probability p of an outcome on one side of a boundary."""

    probability: Any
    #: 1 unless p is 0 or 1. There the logarithms are placeholders, which keep gradients finite.
    is_uncertain: Any
    log: Any
    #: log(1 - p)
    log_complement: Any
    #: log(-log p)
    log_surprisal: Any

    @classmethod
    def build(cls, probability: Array, complement: Array) -> Self:
        """Take the logarithms. The `complement` keeps them accurate where p rounds to 1."""
        xp, is_uncertain = probability.__array_namespace__(), (probability > 0) & (complement > 0)
        p, q = (xp.where(is_uncertain, array, 0.5) for array in (probability, complement))
        log = xp.where(q < 0.5, xp.log1p(-xp.minimum(q, 0.5)), xp.log(p))
        return cls(probability, is_uncertain.astype(p.dtype), log, xp.log(q), xp.log(-log))


class Outcomes(NamedTuple):
    """What is stated about each lottery."""

    #: Per boundary: the probability of a better outcome, and of a worse one.
    upper: Tail
    lower: Tail
    #: Per boundary: the fraction of the odds that is hidden; None if no lottery has any.
    hidden: Any
    #: Per outcome; None if the utilities are ordinal.
    amounts: Amounts | None

    @classmethod
    def build(
        cls,
        probabilities: FloatArray,
        ambiguity: FloatArray | None,
        amounts: FloatArray | None,
        table_amounts: FloatArray,
    ) -> Self:
        """Describe lotteries, from arrays as in `Problems`. Each result is lotteries x entries."""
        above = compute_upper_tails(probabilities)
        below = compute_upper_tails(probabilities[:, ::-1])[:, ::-1]
        upper = Tail.build(above, below)
        return cls(
            upper,
            Tail.build(below, above),
            None if ambiguity is None else ambiguity[:, None] * upper.is_uncertain,
            None if amounts is None else Amounts.build(amounts, table_amounts),
        )


def list_consequence_amounts(problems: Problems) -> FloatArray:
    """Return K amounts from the smallest to the largest. Any beliefs are over these."""
    assert problems.amounts is not None
    smallest, largest = problems.distinct_amounts[[0, -1]]
    return problems.amounts[0] if problems.R else np.linspace(smallest, largest, problems.K)


def map_arrays[Tree](function: Callable[[Any], Any], tree: Tree) -> Tree:
    """Apply `function` to each array in nested named tuples, without importing JAX."""
    if isinstance(tree, tuple):
        return type(tree)(*(map_arrays(function, item) for item in tree))
    return tree if tree is None else function(tree)


def unstack_entries[Tree: (Amounts, Tail)](tree: Tree) -> list[Tree]:
    """Split the axis of entries. Separate arrays fuse better than a sum over that axis."""
    return [map_arrays(itemgetter(np.s_[..., k, :]), tree) for k in range(tree[0].shape[-2])]
