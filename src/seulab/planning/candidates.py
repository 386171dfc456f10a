"""The lotteries from which an optimised design is built, and those that it must offer."""

import itertools

import numpy as np

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.data.lotteries import LotteryPool
from seulab.data.lottery_menus import generate_menus
from seulab.data.problems import Problems
from seulab.model.components.ambiguity_aversion import AmbiguityAversion
from seulab.model.spec import ModelSpec
from seulab.studies.study import Study

#: The probabilities of generated lotteries without amounts are multiples of one over this.
_GRID_DENOMINATOR = 20
_RANDOM_LOTTERY_COUNT = 100
#: The candidates with generated amounts are the lotteries of about this many random menus' slots.
_GENERATED_SLOT_COUNT = 320


def uses_probability_grid(study: Study) -> bool:
    """Return whether the candidates are a grid, of which a design retains only S."""
    recipe = study.design.recipe
    return bool(study.design.offers_lotteries and recipe and isinstance(recipe.lotteries, str))


def list_candidate_lotteries(study: Study, rng: np.random.Generator) -> LotteryPool:
    """Return the study's lotteries if it lists them, and otherwise new ones of the same kinds."""
    design, recipe = study.design, study.design.recipe
    if uses_probability_grid(study):
        return LotteryPool(_generate_probability_grid(design.K, rng))
    pool = LotteryPool(design.lotteries, design.amounts, design.ambiguity)
    if not study.spec.has_power_utility or design.R:
        return pool
    # Alpha is per unit of the utility between these, so no candidate may exceed them.
    smallest, largest = design.distinct_amounts[[0, -1]]
    is_generated = recipe is not None and bool(recipe.lottery_kinds)
    if recipe and is_generated:
        menu_count = _GENERATED_SLOT_COUNT // recipe.max_alts_per_problem
        # The design's own lotteries are a prefix of these, so both extremes are among them.
        pool, _ = generate_menus(recipe, max(menu_count, len(design.sizes)))
    assert pool.amounts is not None
    is_candidate = (pool.amounts[:, 0] >= smallest) & (pool.amounts[:, -1] <= largest)
    if is_generated:
        is_surplus = is_candidate.cumsum() > _GENERATED_SLOT_COUNT
        for amount in (smallest, largest):
            is_surplus[(is_candidate & (pool.amounts == amount).any(axis=1)).argmax()] = False
        is_candidate &= ~is_surplus
    return select_lotteries(pool, np.flatnonzero(is_candidate))


def select_lotteries(pool: LotteryPool, indices: IntArray | list[int]) -> LotteryPool:
    """Return the lotteries of `pool` at `indices`."""
    return LotteryPool._make(None if array is None else array[indices] for array in pool)


def list_required_lotteries(
    spec: ModelSpec, design: Problems, pool: LotteryPool
) -> list[BoolArray]:
    """Return masks over `pool`. Menus with a lottery of each have the model `spec` of `design`.

    Power utility is scaled by the smallest and largest amounts, ordinal utilities have an entry
    for each amount, and ambiguity aversion needs an ambiguous lottery.
    """
    masks = []
    if pool.amounts is not None and not design.R:
        amounts = design.distinct_amounts
        for amount in amounts[[0, -1]] if spec.has_power_utility else amounts:
            masks.append(((pool.amounts == amount) & (pool.probabilities > 0)).any(axis=1))
    if pool.ambiguity is not None and AmbiguityAversion.name in spec.include:
        masks.append(pool.ambiguity > 0)
    return [mask for mask in masks if mask.any()]


def count_menus_by_kind(design: Problems) -> tuple[int, int, int]:
    """Return the numbers of all-uncertain, mixed and all-risky problems."""
    has_lottery = np.logical_or.reduceat(design.members >= design.R, design.starts)
    mixed_count = int(has_lottery.sum()) - design.N
    return design.M - mixed_count, mixed_count, design.N


def build_problems(features: FloatArray, pool: LotteryPool, menus: list[list[int]]) -> Problems:
    """Return the `menus` of one cell."""
    sizes = np.array(list(map(len, menus)))
    return Problems(
        features,
        pool.probabilities,
        np.concatenate(menus),
        sizes,
        0 * sizes,
        amounts=pool.amounts,
        ambiguity=pool.ambiguity,
    )


def _generate_probability_grid(K: int, rng: np.random.Generator) -> FloatArray:
    """Return a grid of lotteries over two consequences, coarser for large K, and random others."""
    counts = range(0, _GRID_DENOMINATOR + 1, 1 if K <= 6 else 2 if K <= 9 else 5)
    grid = [
        count * first + (_GRID_DENOMINATOR - count) * second
        for first, second in itertools.combinations(np.eye(K, dtype=int), 2)
        for count in counts
    ]
    probabilities = rng.dirichlet(np.full(K, 0.5), _RANDOM_LOTTERY_COUNT)
    random_lotteries = rng.multinomial(_GRID_DENOMINATOR, probabilities)
    return np.unique(np.vstack([grid, random_lotteries]), axis=0) / _GRID_DENOMINATOR
