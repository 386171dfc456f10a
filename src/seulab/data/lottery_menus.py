"""Seeded menus of lotteries over gains, losses or both.

A menu has one wide lottery, and others whose amounts lie within its range. Their expected values
are similar and none dominates another, so that a choice depends on the attitude to risk.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from seulab.data.generator_settings import GeneratorSettings
from seulab.data.lotteries import LotteryPool, rank_outcomes, stack_rows
from seulab.runtime.random_streams import create_rng

#: Amounts are multiples of a round step, of which `max_amount` holds at least this many.
_MIN_STEP_COUNT = 20
#: The wide lottery's largest gain and loss are at least this fraction of `max_amount`.
_MIN_EXTREME_FRACTION = 0.4
#: A menu's expected values differ by at most this fraction of the range of its amounts.
_MAX_MEAN_DIFFERENCE = 0.2
#: The cumulative probabilities, in percent. Only lotteries with many outcomes use all the fives.
_COARSE_PERCENTAGES = (1, 5, 10, 20, 25, 30, 40, 50, 60, 70, 75, 80, 90, 95, 99)
_FINE_PERCENTAGES = (1, *range(5, 100, 5), 99)
#: The probabilities that a menu has a sure amount, and that a lottery's worst gain is its bound.
_SURE_PROBABILITY, _BOUND_PROBABILITY = 0.5, 0.6
#: After this many candidates per member, the menu restarts with another wide lottery.
_MAX_CANDIDATES_PER_MEMBER = 30


class _Lottery(NamedTuple):
    """Exact integers, so that equal lotteries compare equal."""

    #: The amounts in ascending order, in steps.
    amounts: tuple[int, ...]
    percentages: tuple[int, ...]
    ambiguity: float = 0

    @property
    def mean(self) -> float:
        """The expected amount, in steps."""
        return math.sumprod(self.amounts, self.percentages) / 100


def generate_menus(recipe: GeneratorSettings, count: int) -> tuple[LotteryPool, list[list[int]]]:
    """Return the lotteries of the first `count` menus, and each menu's indices among them.

    The menus are distinct. They and their lotteries are a prefix of those for a larger `count`.
    """
    step, kinds = _find_step(recipe.max_amount), recipe.lottery_kinds
    step_count = int(recipe.max_amount / step + 1e-9)
    rng = create_rng(recipe.seed, "lottery_menus")
    indices: dict[_Lottery, int] = {}
    menus: dict[frozenset[_Lottery], list[int]] = {}
    while len(menus) < count:
        cycle, kind_index = divmod(len(menus), len(kinds))
        size = int(rng.integers(recipe.min_alts_per_problem, recipe.max_alts_per_problem + 1))
        ambiguity, is_mixed = _select_ambiguity(recipe, cycle), kinds[kind_index] == "mixed"
        menu: list[_Lottery] = []
        while len(menu) < size:
            wide = _sample_wide_lottery(rng, step_count, recipe.K, ambiguity, is_mixed=is_mixed)
            menu = _sample_menu(rng, wide, size, recipe.K)
        if kinds[kind_index] == "losses":
            menu = list(map(_reflect_lottery, menu))
        if (key := frozenset(menu)) not in menus:
            menus[key] = [indices.setdefault(lottery, len(indices)) for lottery in menu]
    amounts, percentages, levels = zip(*indices, strict=True)
    p, x = rank_outcomes(stack_rows(percentages), (stack_rows(amounts) * step).round(10))
    return LotteryPool(p, x, np.array(levels) if any(levels) else None), list(menus.values())


def _find_step(max_amount: float) -> float:
    """Return the largest of 1, 2 or 5 times a power of 10 that gives enough steps."""
    limit = max_amount / _MIN_STEP_COUNT * (1 + 1e-12)
    power = 10.0 ** math.floor(math.log10(limit))
    return max(factor * power for factor in (1, 2, 5) if factor * power <= limit)


def _select_ambiguity(recipe: GeneratorSettings, index: int) -> float:
    """Return the ambiguity of the menu at `index` among those of its kind. The levels alternate."""
    before, after = (math.ceil(i * recipe.ambiguous_fraction - 1e-9) for i in (index, index + 1))
    return recipe.ambiguity_levels[before % len(recipe.ambiguity_levels)] * (after > before)


def _sample_wide_lottery(
    rng: np.random.Generator, step_count: int, K: int, ambiguity: float, *, is_mixed: bool
) -> _Lottery:
    min_extreme = math.ceil(_MIN_EXTREME_FRACTION * step_count)
    high, loss = rng.integers(min_extreme, step_count + 1, 2).tolist()
    if is_mixed:
        low = -loss
    else:
        low = 0 if rng.random() < _BOUND_PROBABILITY else int(rng.integers(high // 3 + 1))
    if ambiguity:  # Any fraction of even odds can be hidden.
        return _Lottery((low, high), (50, 50), ambiguity)
    return _sample_lottery(rng, low, high, K)


def _sample_lottery(rng: np.random.Generator, low: int, high: int, K: int) -> _Lottery:
    """Return a lottery of up to `K` outcomes, whose extreme amounts are `low` and `high`."""
    inner_count = int(rng.integers(min(K - 1, high - low)))
    inner = low + 1 + rng.permutation(high - low - 1)[:inner_count]
    grid = _COARSE_PERCENTAGES if inner_count < len(_COARSE_PERCENTAGES) else _FINE_PERCENTAGES
    cumulative = sorted(grid[i] for i in rng.permutation(len(grid))[: inner_count + 1])
    percentages = tuple(b - a for a, b in itertools.pairwise([0, *cumulative, 100]))
    return _Lottery((low, *sorted(inner.tolist()), high), percentages)


def _sample_menu(rng: np.random.Generator, wide: _Lottery, size: int, K: int) -> list[_Lottery]:
    """Return `wide` and up to `size` - 1 narrower lotteries; fewer if the candidates run out."""
    menu, low, high = [wide], wide.amounts[0], wide.amounts[-1]
    has_sure_amount = rng.random() < _SURE_PROBABILITY
    for _ in range(_MAX_CANDIDATES_PER_MEMBER * (size - 1)):
        worst, best = sorted(rng.integers(low, high, 2).tolist())
        if worst == best or (has_sure_amount and len(menu) == 1):
            candidate = _Lottery((int(rng.integers(low + 1, high)),), (100,))
        else:  # With a common worst gain of 0, the two test the weighting of probabilities.
            shares_zero = low == 0 and rng.random() < _BOUND_PROBABILITY
            candidate = _sample_lottery(rng, 0 if shares_zero else worst, best, K)
        means = [lottery.mean for lottery in (*menu, candidate)]
        is_similar = max(means) - min(means) <= _MAX_MEAN_DIFFERENCE * (high - low)
        if is_similar and not any(_has_dominance(candidate, lottery) for lottery in menu):
            menu.append(candidate)
        if len(menu) == size:
            break
    return menu


def _has_dominance(first: _Lottery, second: _Lottery) -> bool:
    """Return whether the two are equal, or either has first-order stochastic dominance."""
    masses = dict.fromkeys(sorted(first.amounts + second.amounts), 0)
    for sign, lottery in ((1, first), (-1, second)):
        for amount, percentage in zip(lottery.amounts, lottery.percentages, strict=True):
            masses[amount] += sign * percentage
    differences = list(itertools.accumulate(masses.values()))
    return not min(differences) < 0 < max(differences)


def _reflect_lottery(lottery: _Lottery) -> _Lottery:
    amounts = tuple(-amount for amount in reversed(lottery.amounts))
    return _Lottery(amounts, lottery.percentages[::-1], lottery.ambiguity)
