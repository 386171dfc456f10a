"""Build an `AdaptiveDesign` from a study: with its own menus as candidates, or generated ones."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from seulab.data.lotteries import LotteryPool, rank_outcomes
from seulab.data.problems import MAX_SLOTS, Problems
from seulab.data.study_design import StudyDesign
from seulab.data.trials import MAX_POSITIONS
from seulab.errors import InputError
from seulab.model.model_settings import ModelSettings
from seulab.model.priors import Truth
from seulab.model.simulation import build_truth_sampler
from seulab.model.structure import list_removed_terms
from seulab.planning import candidates
from seulab.planning.adaptive.design import AdaptiveDesign
from seulab.planning.adaptive.menu_search import (
    GROUP_COUNT,
    GROUP_SIZE,
    MenuTemplate,
    draw_menu,
    optimize_groups,
)
from seulab.planning.adaptive.population import PopulationPrior
from seulab.runtime.random_streams import create_rng
from seulab.studies.study import Study

#: The limit on K x D. Particles cannot follow a posterior of many more dimensions.
MAX_BETA_SIZE = 150
_POPULATION_DRAW_COUNT = 20_000
#: Lotteries are added on each pair of these fractions of the extreme amounts, with each of these
#: chances of the better one.
_EXTREME_FRACTIONS = (0, 0.2, 0.5, 1)
_EXTREME_PERCENTAGES = (1, 5, 10, 15, 20, 25, 30, 40, 50, 60, 70, 75, 80, 85, 90, 95, 99)


def build_adaptive_design(
    study: Study, targets: Sequence[str] = (), max_menu_size: int = MAX_SLOTS
) -> AdaptiveDesign:
    """Return the design for one subject of `study`, with menus of at most `max_menu_size`."""
    _validate_study(study)
    recipe, problems = study.design.recipe, study.posterior_spec.problems
    model, rng = _select_model(study), create_rng(study.seed, "candidates")

    def build_design(pool: LotteryPool, menus: list[list[int]]) -> AdaptiveDesign:
        design = AdaptiveDesign(
            model,
            candidates.build_problems(study.design.features, pool, menus),
            problems.features,
            study.design.feature_names,
            study.design.alternative_names,
            tuple(targets),
        )
        return replace(design, population=_build_population_prior(study, design))

    if recipe is None or recipe.menus:
        return build_design(*_list_given_menus(study.design, max_menu_size))
    max_menu_size = min(max_menu_size, MAX_POSITIONS)
    _validate_menu_size(recipe.min_alts_per_problem, max_menu_size)
    pool = LotteryPool(problems.lotteries, problems.amounts, problems.ambiguity)
    if study.spec.has_power_utility or problems.amounts is None:
        pool = candidates.list_candidate_lotteries(study, rng)
    if recipe.lottery_kinds and study.spec.has_power_utility:
        pool = _add_extreme_lotteries(pool, has_mixed="mixed" in recipe.lottery_kinds)
    sizes = range(recipe.min_alts_per_problem, min(recipe.max_alts_per_problem, max_menu_size) + 1)
    templates = _build_templates(study, pool, sizes)
    random_menus = [draw_menu(template, rng) for template in templates]
    design = build_design(pool, random_menus)
    # The search may find a menu twice, and random ones then fill the list.
    menus = optimize_groups(design, templates, rng) + random_menus
    menus = _remove_duplicates(_merge_identical_members(design.candidates, menus))
    return build_design(pool, menus[: len(templates)])


def _validate_study(study: Study) -> None:
    # The menus of a table's or a pilot's subjects are all candidates.
    has_cells = study.design.cell_count > 1 and study.design.recipe is not None
    if not study.pilot and (has_cells or not (study.is_default or study.pools_cells)):
        raise InputError(
            "adaptive trials are for one subject at a time: remove design.cells, and use auto or "
            "a single-level preset"
        )
    for formula in study.formula:
        if study.spec.get_regression(formula.parameter):
            raise InputError(f"adaptive trials cannot use the formula '{formula}'; remove it")
    if (size := study.design.K * study.posterior_spec.D) > MAX_BETA_SIZE:
        raise InputError(f"K x D is {size:,}; the limit for adaptive trials is {MAX_BETA_SIZE}")


def _select_model(study: Study) -> ModelSettings:
    """Return the study's model for one subject. A pilot's may be a hierarchy."""
    settings = study.model_dump(mode="json", include={"model", "include", "exclude"})
    priors = study.priors.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    if study.pilot and study.spec.hierarchical:
        settings["model"] = study.model if study.is_default else "m_1"
        keys = *study.spec._replace(regressions=()).prior_names, *list_removed_terms(study)
        priors = {k: v for k, v in priors.items() if k in keys}
    return ModelSettings.parse(settings | {"priors": priors})


def _build_population_prior(study: Study, design: AdaptiveDesign) -> PopulationPrior | None:
    """Return the distribution of a new subject under the study's pilot, if it has one."""
    if study.pilot is None:
        return None
    generator, truth, rng = design.posterior_spec, Truth(), create_rng(study.seed, "population")
    sampler = build_truth_sampler(generator, truth, 0, range(_POPULATION_DRAW_COUNT), rng)
    values = study.pilot.draw_truths(generator, sampler, truth, study.feature_scaling)
    return PopulationPrior.from_draws(design.coordinates.from_values(values))


def _list_given_menus(
    design: StudyDesign, max_menu_size: int
) -> tuple[LotteryPool, list[list[int]]]:
    """Return the lotteries and the distinct menus of a design that lists them."""
    menus = design.menus
    if design.recipe:  # Its N may have taken only the first ones.
        menus += [[design.R + number - 1 for number in menu] for menu in design.recipe.menus]
    _validate_menu_size(min(map(len, menus)), max_menu_size)
    menus = _merge_identical_members(design, [menu for menu in menus if len(menu) <= max_menu_size])
    return LotteryPool(design.lotteries, design.amounts, design.ambiguity), _remove_duplicates(
        menus
    )


def _validate_menu_size(min_size: int, max_menu_size: int) -> None:
    if min_size > max_menu_size:
        raise InputError(
            f"design: the smallest menu has {min_size} alternatives, and the limit here is "
            f"{max_menu_size}"
        )


def _merge_identical_members(problems: Problems, menus: list[list[int]]) -> list[list[int]]:
    """Replace each member by the first that is identical to it, as `fit` does with a table."""
    arrays = problems.lotteries, problems.amounts, problems.ambiguity
    lotteries = np.column_stack([array for array in arrays if array is not None])
    first_indices: dict[tuple[bool, bytes], int] = {}
    merged = [
        first_indices.setdefault((index < problems.R, row.tobytes()), index)
        for index, row in enumerate([*problems.features, *lotteries])
    ]
    return [[merged[member] for member in menu] for menu in menus]


def _remove_duplicates(menus: Iterable[list[int]]) -> list[list[int]]:
    return list(map(list, dict.fromkeys(tuple(sorted(menu)) for menu in menus)))


def _add_extreme_lotteries(pool: LotteryPool, *, has_mixed: bool) -> LotteryPool:
    """Add every amount for sure, and gambles on the extreme amounts, whose stakes are highest."""
    assert pool.amounts is not None
    amounts = np.unique(pool.amounts)
    targets = np.outer(amounts[[0, -1]], _EXTREME_FRACTIONS).reshape(-1, 1)
    levels = np.unique(amounts[np.abs(amounts - targets).argmin(axis=1)])
    pairs = [(a, b) for a, b in itertools.combinations(levels, 2) if has_mixed or a * b >= 0]
    rows = [(1.0, 0.0, amount, amount) for amount in amounts]
    rows += [(1 - p / 100, p / 100, *pair) for pair in pairs for p in _EXTREME_PERCENTAGES]
    padding = (0, 0), (0, pool.amounts.shape[1] - 2)
    p, x = (np.pad(half, padding) for half in np.hsplit(np.array(rows), 2))
    p, x = rank_outcomes(np.vstack([pool.probabilities, p]), np.vstack([pool.amounts, x]))
    ambiguity = None if pool.ambiguity is None else np.append(pool.ambiguity, np.zeros(len(rows)))
    pool = LotteryPool(p, x, ambiguity)
    table = np.column_stack([array for array in pool if array is not None])
    return candidates.select_lotteries(pool, np.unique(table, axis=0, return_index=True)[1])


def _build_templates(study: Study, pool: LotteryPool, sizes: range) -> list[MenuTemplate]:
    """Give the groups the design's kinds of menu and `sizes` in turn."""
    design = study.design
    uncertain, risky = np.arange(design.R), design.R + np.arange(len(pool.probabilities))
    uncertain_count, mixed_count, risky_count = candidates.count_menus_by_kind(design)
    kinds = [((uncertain, uncertain), uncertain)] * (uncertain_count > 0)
    kinds += [((uncertain, risky), np.append(uncertain, risky))] * (mixed_count > 0)
    kinds += [((risky, risky), risky)] * (risky_count > 0)
    shapes = [
        [*leading, *[trailing] * (size - 2)]
        for size in sizes
        for leading, trailing in kinds
        if size <= len(trailing)
    ]
    if not shapes:
        raise InputError(f"design: too few distinct alternatives for a menu of {sizes[0]}")
    masks = candidates.list_required_lotteries(study.spec, study.posterior_spec.problems, pool)
    required = itertools.cycle(risky[mask] for mask in masks)
    templates: list[MenuTemplate] = []
    for shape in itertools.islice(itertools.cycle(shapes), GROUP_COUNT):
        first = [shape[0], next(required), *shape[2:]] if masks and shape[1] is risky else shape
        templates += [first, *[shape] * (GROUP_SIZE - 1)]
    return templates
