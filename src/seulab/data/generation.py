"""Seeded generation of alternatives, menus and cells.

Each kind of menu in each cell has its own random stream, which is consumed one problem at a
time. The problems of a smaller design are therefore a prefix of those of a larger one.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.data.factors import (
    PredictorTerm,
    cross_factors,
    encode_treatment,
    join_levels,
    stack_predictors,
)
from seulab.data.generator_settings import Extension, GeneratorSettings
from seulab.data.listed_lotteries import stack_lotteries
from seulab.data.lotteries import LotteryPool
from seulab.data.lottery_menus import generate_menus
from seulab.data.problems import Problems
from seulab.errors import InputError
from seulab.runtime.random_streams import create_rng

#: Draws the pool indices of one menu.
type _MenuSampler = Callable[[np.random.Generator], IntArray]


def generate_problems(recipe: GeneratorSettings) -> Problems:
    """Generate the problems of `recipe`, without its extensions."""
    features, pools = _generate_features(
        recipe, recipe.R, recipe.cell_count, first_index=0, stream_key=0
    )
    lotteries, sequence = _generate_lotteries(recipe, max(recipe.N))
    risky_pool = len(features) + np.arange(len(lotteries.probabilities))
    menus = []
    for cell, pool in enumerate(pools):
        for kind, counts, sample_menu in (
            ("uncertain", recipe.M, _build_subset_sampler(pool, recipe)),
            ("mixed", recipe.mixed_problems, _build_mixed_sampler(pool, risky_pool, recipe)),
            ("risky", recipe.N, _build_risky_sampler(risky_pool, recipe, sequence, 0)),
        ):
            rng = create_rng(recipe.seed, kind, cell)
            menus += [(cell, sample_menu(rng)) for _ in range(counts[cell % len(counts)])]
    factors = cross_factors(recipe.cells)
    indicators = encode_treatment(f for f in factors if f.name in recipe.coded_factor_names)
    covariates = {PredictorTerm(name): np.array(row) for name, row in recipe.predictors.items()}
    return Problems(
        features,
        lotteries.probabilities,
        *_flatten_menus(menus),
        *stack_predictors(indicators | covariates, recipe.cell_count),
        cell_names=join_levels(factors) or ("",),
        factors=factors,
        amounts=lotteries.amounts,
        ambiguity=lotteries.ambiguity,
    )


def extend_problems(base: Problems, extension: Extension, recipe: GeneratorSettings) -> Problems:
    """Append the problems and alternatives of `extension` to `base`, generated as in `recipe`."""
    stream_key = len(base.sizes)
    base = base.spread_amounts() if extension.R else base
    lotteries = LotteryPool(base.lotteries, base.amounts, base.ambiguity)
    risky_counts = np.bincount(base.cell[base.all_risky], minlength=base.cell_count)
    sequence = _list_given_menus(recipe)
    if recipe.lottery_kinds:
        lotteries, sequence = generate_menus(recipe, int(risky_counts.max()) + extension.N)
    features, new_pools = _generate_features(
        recipe, extension.R, base.cell_count, first_index=base.R, stream_key=stream_key
    )
    members = np.where(base.members >= base.R, base.members + len(features), base.members)
    risky_pool = base.R + len(features) + np.arange(len(lotteries.probabilities))
    menus = []
    base_pools = _list_uncertain_pools(base, recipe)
    for cell, pool in enumerate(new_pools):
        if extension.mix or not extension.R:
            pool = np.append(base_pools[cell], pool)
        sample_risky = _build_risky_sampler(risky_pool, recipe, sequence, risky_counts[cell])
        for kind, count, pool_size, sample_menu in (
            ("uncertain", extension.M, len(pool), _build_subset_sampler(pool, recipe)),
            ("risky", extension.N, len(risky_pool), sample_risky),
        ):
            if count and pool_size < recipe.min_alts_per_problem:
                raise InputError(
                    f"{pool_size} {kind} alternatives are too few for a menu of "
                    f"{recipe.min_alts_per_problem}"
                )
            rng = create_rng(recipe.seed, kind, cell, stream_key)
            menus += [(cell, sample_menu(rng)) for _ in range(count)]
    new_members, new_sizes, new_cells = _flatten_menus(menus)
    return replace(
        base,
        features=np.concatenate([base.features, features.reshape(len(features), base.D)]),
        lotteries=lotteries.probabilities,
        amounts=lotteries.amounts,
        ambiguity=lotteries.ambiguity,
        members=np.append(members, new_members),
        sizes=np.append(base.sizes, new_sizes),
        cell=np.append(base.cell, new_cells),
    )


def _generate_features(
    recipe: GeneratorSettings, count: int, cell_count: int, *, first_index: int, stream_key: int
) -> tuple[FloatArray, list[IntArray]]:
    """Return the features of `count` alternatives per cell, and each cell's pool indices.

    `stream_key` is 0 for the base design, and the number of existing problems for an extension.
    """
    pool_count = cell_count if recipe.cell_features == "own" else 1
    rng, shape = create_rng(recipe.seed, "features", stream_key), (pool_count * count, recipe.D)
    if recipe.features == "uniform":
        features = rng.uniform(-1, 1, shape)
    elif recipe.features == "normal":
        features = rng.standard_normal(shape)
    elif not stream_key:
        features = np.array(recipe.features)
    elif count:
        raise InputError(
            f"cannot generate R = {count} alternatives: the design's features are a fixed matrix"
        )
    else:
        features = np.zeros(shape)
    return features, [
        first_index + cell % pool_count * count + np.arange(count) for cell in range(cell_count)
    ]


def _list_uncertain_pools(problems: Problems, recipe: GeneratorSettings) -> list[IntArray]:
    """Return the pool indices of each cell's uncertain alternatives."""
    if recipe.cell_features == "shared":
        return [np.arange(problems.R)] * problems.cell_count
    slots = np.array([problems.cell[problems.slot_problem], problems.members])
    cells, members = np.unique(slots[:, problems.members < problems.R], axis=1)
    return np.split(members, np.searchsorted(cells, np.arange(1, problems.cell_count)))


def _generate_lotteries(
    recipe: GeneratorSettings, problem_count: int
) -> tuple[LotteryPool, list[list[int]]]:
    """Return the lotteries for `problem_count` risky problems, and any sequence of their menus."""
    if recipe.lottery_kinds:
        return generate_menus(recipe, max(problem_count, 1))
    if recipe.listed_lotteries:
        lotteries = stack_lotteries(recipe.listed_lotteries, is_spread=recipe.R > 0)
    else:
        lotteries = LotteryPool(_generate_probabilities(recipe))
    return lotteries, _list_given_menus(recipe)


def _list_given_menus(recipe: GeneratorSettings) -> list[list[int]]:
    return [[number - 1 for number in menu] for menu in recipe.menus]


def _generate_probabilities(recipe: GeneratorSettings) -> FloatArray:
    if recipe.lotteries == "dirichlet":
        concentration = np.full(recipe.K, recipe.lottery_concentration)
        return create_rng(recipe.seed, "lotteries").dirichlet(concentration, recipe.S)
    if recipe.lotteries == "sure_vs_gamble":
        sure = np.eye(recipe.K)
        p_best = np.linspace(0, 1, recipe.S - recipe.K + 4)[1:-1, None]
        return np.concatenate([sure[1:-1], p_best * sure[-1] + (1 - p_best) * sure[0]])
    return np.array(recipe.lotteries)


def _sample_menu_size(rng: np.random.Generator, recipe: GeneratorSettings, pool_size: int) -> int:
    max_size = min(recipe.max_alts_per_problem, pool_size)
    return int(rng.integers(recipe.min_alts_per_problem, max_size, endpoint=True))


def _build_subset_sampler(pool: IntArray, recipe: GeneratorSettings) -> _MenuSampler:
    return lambda rng: rng.choice(pool, _sample_menu_size(rng, recipe, len(pool)), replace=False)


def _build_risky_sampler(
    pool: IntArray, recipe: GeneratorSettings, sequence: list[list[int]], start_index: int
) -> _MenuSampler:
    """Cycle through `sequence` from `start_index`, or sample at random if that is empty."""
    if sequence:
        indices = itertools.count(start_index)
        return lambda _: pool[sequence[next(indices) % len(sequence)]]
    if recipe.lotteries != "sure_vs_gamble":
        return _build_subset_sampler(pool, recipe)
    sure_pool, gamble_pool = np.split(pool, [recipe.K - 2])
    return lambda rng: np.array([rng.choice(sure_pool), rng.choice(gamble_pool)])


def _build_mixed_sampler(
    uncertain_pool: IntArray, risky_pool: IntArray, recipe: GeneratorSettings
) -> _MenuSampler:
    def sample_menu(rng: np.random.Generator) -> IntArray:
        pair = [rng.choice(uncertain_pool), rng.choice(risky_pool)]
        remaining = np.setdiff1d(np.append(uncertain_pool, risky_pool), pair)
        size = _sample_menu_size(rng, recipe, len(remaining) + 2)
        return np.append(pair, rng.choice(remaining, size - 2, replace=False))

    return sample_menu


def _flatten_menus(menus: Sequence[tuple[int, IntArray]]) -> tuple[IntArray, IntArray, IntArray]:
    """Convert (cell, menu) pairs to the `members`, `sizes` and `cell` of `Problems`."""
    members = [sorted(menu) for _, menu in menus]
    return (
        np.fromiter(itertools.chain.from_iterable(members), int),
        np.fromiter(map(len, members), int),
        np.fromiter((cell for cell, _ in menus), int),
    )
