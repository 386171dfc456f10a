"""Choose the menus that are most informative about some parameters, within a study's sizes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.data.lotteries import LotteryPool
from seulab.data.study_design import StudyDesign
from seulab.errors import InputError
from seulab.model.components.base import Step
from seulab.model.components.repeat_correlation import RepeatCorrelation
from seulab.model.distributions import Distribution
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.structure import list_removed_terms
from seulab.planning import candidates
from seulab.planning.exchange import CoordinateExchange, MenuTemplate
from seulab.planning.parameters import list_target_names, validate_estimated
from seulab.runtime.random_streams import create_rng
from seulab.studies.study import Study
lazy from seulab.model.menu_information import MenuInformation, drop_presentation_terms
lazy from seulab.studies.simulation import draw_study_truths

#: The criterion is averaged over this many draws of the parameters.
_DRAW_COUNT = 160
#: The limit on distinct menus: if repeats are independent, and if they may be correlated.
_MAX_DISTINCT_MENU_COUNT, _MAX_CORRELATED_MENU_COUNT = 48, 160
#: The limit on options x coordinates.
_MAX_JACOBIAN_SIZE = 60_000


def parse_targets(study: Study, target: str | Sequence[str]) -> list[str]:
    """Return the parameters that `target` names, or raise `InputError` if `study` is unsuitable."""
    items = target if isinstance(target, list | tuple) else [target]
    names = [*filter(None, (name.strip() for item in items for name in str(item).split(",")))]
    if not names:
        raise InputError(f"name a parameter to optimise for: {', '.join(list_target_names())}")
    if study.spec.hierarchical or study.design.cell_count > 1:
        raise InputError(
            "optimise one subject's menus, with m_0, m_1 or auto; 'seulab trials' repeats them"
        )
    for formula in study.formula:
        if study.spec.get_regression(formula.parameter):
            raise InputError(f"optimize cannot use the formula '{formula}'; remove it")
    for name in names:
        validate_estimated(study, name)
    design = study.design
    jacobian_size = (design.R + design.S) * design.K * (study.posterior_spec.D + 1)
    if jacobian_size > _MAX_JACOBIAN_SIZE:
        raise InputError(
            f"(R + S) x K x (D + 1) is {jacobian_size:,}; the limit for optimising is "
            f"{_MAX_JACOBIAN_SIZE:,}"
        )
    return names


def optimize_design(study: Study, target: str | Sequence[str]) -> StudyDesign:
    """Choose as many menus of each kind as `study` has. This runs in a worker."""
    targets = parse_targets(study, target)
    design, recipe, rng = study.design, study.design.recipe, create_rng(study.seed, "optimize")
    uses_grid = candidates.uses_probability_grid(study)
    pool = candidates.list_candidate_lotteries(study, rng)
    if recipe and not recipe.menus:
        menu_sizes = range(recipe.min_alts_per_problem, recipe.max_alts_per_problem + 1)
    else:
        menu_sizes = range(design.sizes.min(), design.sizes.max() + 1)
    retained = list(range(len(pool.probabilities)))
    _check_candidate_counts(design, len(retained), menu_sizes[0], uses_grid=uses_grid)
    exchange, pool_index = _build_exchange(study, targets, pool, menu_sizes, rng)
    templates = _build_templates(study, pool_index, retained)
    templates = _require_lotteries(study, pool, pool_index, templates)
    menus = exchange.optimize_menus(templates, pass_count=1 if uses_grid else 2)
    members = pool_index[np.concatenate(menus)]
    frequencies = Counter((members[members >= design.R] - design.R).tolist())
    if uses_grid:  # Retain the S most frequent lotteries, and search again.
        ranked = dict.fromkeys([*(lottery for lottery, _ in frequencies.most_common()), *retained])
        retained = sorted(list(ranked)[: design.S])
        templates = _build_templates(study, pool_index, retained)
        menus = exchange.optimize_menus(templates, pass_count=3)
    elif recipe and recipe.lottery_kinds:
        retained = sorted(frequencies)
    renumbered = {design.R + old: design.R + new for new, old in enumerate(retained)}
    problem_menus = [
        sorted(renumbered.get(member, member) for member in pool_index[menu].tolist())
        for template, menu in zip(templates, menus, strict=True)
        for _ in range(template.problem_count)
    ]
    pool = candidates.select_lotteries(pool, retained)
    return StudyDesign.from_problems(
        candidates.build_problems(design.features, pool, problem_menus)
    )


def _check_candidate_counts(
    design: StudyDesign, lottery_count: int, min_size: int, *, uses_grid: bool
) -> None:
    """Raise `InputError` if some kind of menu has fewer than `min_size` distinct candidates."""
    is_grid_limited = uses_grid and lottery_count < design.S
    lottery_count = min(lottery_count, design.S)
    uncertain = f"R = {design.R}"
    risky = f"S = {design.S}"
    if is_grid_limited:
        risky = f"the {lottery_count} lotteries of the search grid for K = {design.K}"
    pools = (
        ("uncertain", design.R, uncertain),
        ("mixed", design.R + lottery_count, f"{uncertain} and {risky}"),
        ("risky", lottery_count, risky),
    )
    for menu_count, (kind, candidate_count, source) in zip(
        candidates.count_menus_by_kind(design), pools, strict=True
    ):
        if not menu_count or candidate_count >= min_size:
            continue
        if design.recipe and not design.recipe.menus:
            requirement = f"design.min_alts_per_problem is {min_size}"
            advice = "lower it, or list more alternatives in the design"
        else:
            requirement = f"design: the smallest menu has {min_size} alternatives"
            advice = "add alternatives, or remove the repeats within menus"
        raise InputError(
            f"{requirement}, but optimised {kind} menus can draw on only {candidate_count} "
            f"({source}); {advice}"
        )


def _build_exchange(
    study: Study, targets: list[str], pool: LotteryPool, menu_sizes: range, rng: np.random.Generator
) -> tuple[CoordinateExchange, IntArray]:
    """Return a search over all options at draws of the truth, and each option's pool index."""
    design = study.design
    lottery_indices = range(design.R, design.R + len(pool.probabilities))
    options = [*range(design.R if design.M else 0), *lottery_indices]
    # These are the features as the model reads them, which may be standardised.
    problems = candidates.build_problems(study.posterior_spec.problems.features, pool, [options])
    if not study.spec.has_power_utility:
        problems = problems.spread_amounts()
        if (K := study.posterior_spec.problems.K) != problems.K:
            raise InputError(
                f"design: the menus offer {K} of the lotteries' {problems.K} amounts, so the rest "
                "have no utility; offer or remove those, or include power_utility"
            )
    # The seed differs from the study's, so that recovery of the result uses independent truths.
    truths = draw_study_truths(study, range(_DRAW_COUNT), int(rng.integers(2**62)))
    posterior_spec = PosteriorSpec(drop_presentation_terms(study.spec), study.priors, problems)
    information = MenuInformation(posterior_spec, truths)
    coordinates = information.coordinates
    # The target alpha includes the sensitivity on all-risky menus.
    is_target = np.isin(coordinates.families, targets)
    if "alpha" in targets:
        is_target |= np.isin(
            coordinates.families, coordinates.select_step(Step.SENSITIVITY).families
        )
    correlation = _draw_repeat_correlations(study, rng) if _may_correlate_repeats(study) else None
    exchange = CoordinateExchange(information, is_target, menu_sizes, rng, correlation)
    return exchange, posterior_spec.aggregation.pool_index[0]


def _may_correlate_repeats(study: Study) -> bool:
    """Return whether the study's model has `repeat_correlation` on a design that repeats a menu."""
    name, excluded = RepeatCorrelation.name, (*study.exclude, *list_removed_terms(study))
    return name in study.truth_spec.include or (study.is_default and name not in excluded)


def _draw_repeat_correlations(study: Study, rng: np.random.Generator) -> FloatArray:
    """Draw the true correlation, which the study's own design lacks if it repeats no menu."""
    truth = study.truth.repeat_correlation
    source = study.priors.repeat_correlation if truth is None else truth
    if isinstance(source, Distribution):
        return source.compute_quantile(rng.random(_DRAW_COUNT))
    return np.full(_DRAW_COUNT, source)


def _require_lotteries(
    study: Study, pool: LotteryPool, pool_index: IntArray, templates: list[MenuTemplate]
) -> list[MenuTemplate]:
    """Restrict one position of one of the last `templates` to each set of required lotteries."""
    masks = candidates.list_required_lotteries(study.truth_spec, study.design, pool)
    templates = list(templates)
    indices = [
        index
        for index, template in enumerate(templates)
        if (pool_index[template.trailing_candidates] >= study.design.R).any()
    ]
    if len(indices) < len(masks):
        raise InputError(
            f"design: {len(indices)} problems with lotteries are too few to optimise; retaining "
            f"its amounts and ambiguity takes {len(masks)}"
        )
    for mask, index in zip(masks, reversed(indices), strict=False):
        *others, last = templates[index].leading_candidates
        last = last[np.isin(pool_index[last] - study.design.R, np.flatnonzero(mask))]
        templates[index] = templates[index]._replace(leading_candidates=(*others, last))
    return templates


def _build_templates(
    study: Study, pool_index: IntArray, lottery_indices: list[int]
) -> list[MenuTemplate]:
    """Allocate the distinct menus to the design's uncertain, mixed and risky problems."""
    design = study.design
    uncertain = np.flatnonzero(pool_index < design.R)
    risky = np.flatnonzero(np.isin(pool_index - design.R, lottery_indices))
    on_mixed, on_risky = np.split(risky, 2) if study.spec.has_omega else (risky, risky)
    candidates_by_kind = (
        ((uncertain,), uncertain),
        ((uncertain, on_mixed), np.append(uncertain, on_mixed)),
        ((on_risky,), on_risky),
    )
    max_count = (
        _MAX_CORRELATED_MENU_COUNT if _may_correlate_repeats(study) else _MAX_DISTINCT_MENU_COUNT
    )
    templates = []
    for count, options in zip(
        candidates.count_menus_by_kind(design), candidates_by_kind, strict=True
    ):
        if count:
            menu_count = min(count, max(1, max_count * count // len(design.sizes)))
            groups = np.array_split(range(count), menu_count)
            templates += [MenuTemplate(*options, len(group)) for group in groups]
    return templates
