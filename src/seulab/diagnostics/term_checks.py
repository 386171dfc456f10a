"""Predictive checks that each aim at one term that the fitted model omits.

Each is the omitted term's score at every draw, in units of its SD under replicated choices. The
part that the fitted parameters can absorb is removed, or else the check would rarely fail: that of
sensitivity and utilities by projection, and any other through the variance over the draws.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
lazy import pandas as pd
lazy from scipy import sparse, special

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.data.factors import CONDITION, ID_FACTORS, Factor
from seulab.data.trials import MENU_SIZE, TRIAL
from seulab.diagnostics.choice_scores import TINY, ChoiceScores, Statistic, sum_slots
from seulab.model import registry
from seulab.model.components.position_bias import PositionBias
from seulab.model.posterior_spec import PosteriorSpec

#: The stored names of the causes. Those of components and variables are their own names.
UTILITIES, UTILITY_SD, WEIGHTING = "utilities", "utility_sd", "probability_weighting"
POSITION, REPEATS, LAPSE = "position_bias", "repeat_correlation", "lapse"
LOSS_AVERSION, AMBIGUITY = "loss_aversion", "ambiguity_aversion"
#: The stored label of each cause's check.
LABELS = frozendict(
    {
        UTILITIES: "Utilities differ",
        UTILITY_SD: "Utilities vary",
        POSITION: "Position bias",
        REPEATS: "Dependent repeats",
        LAPSE: "Far worse alternatives chosen",
        MENU_SIZE: "Sensitivity changes with menu size",
        TRIAL: "Sensitivity changes with trial order",
        CONDITION: "Sensitivity differs by condition",
        WEIGHTING: "Probability weighting",
        LOSS_AVERSION: "Loss aversion",
        AMBIGUITY: "Ambiguity attitude",
    }
)
#: These parameters cannot be negative, so only a large statistic is evidence for them.
_ONE_SIDED_CAUSES = (UTILITY_SD, REPEATS, LAPSE)
#: These are estimated as logarithms, and reported as ratios.
_LOGARITHMIC_CAUSES = (MENU_SIZE, TRIAL, CONDITION, WEIGHTING, LOSS_AVERSION)
#: The component whose score is the check of each of these causes.
_VALUE_TERMS = frozendict(
    {WEIGHTING: "prelec_weighting", LOSS_AVERSION: LOSS_AVERSION, AMBIGUITY: AMBIGUITY}
)
#: Up to this many subjects or conditions are each set against the rest. More get a check of SD.
_MAX_CONTRAST_COUNT = 4
#: Of more positions than this, the most frequent are checked.
_MAX_POSITION_COUNT = 8
#: The same for conditions.
_MAX_CONDITION_COUNT = 20
#: Fewer later showings than this, as arise by accident, give their check next to no power.
_MIN_REPEAT_COUNT = 20
#: A choice counts toward a trend as at most this many logits worse, so that no lapse makes one.
_MIN_SENSITIVITY_SCORE = -3.5
#: A Newton step is trusted to lower alpha by at most this factor.
_MIN_ALPHA_FACTOR = 0.2
#: The score of a lapse rate of 0 has no finite variance, so the likelihood ratio at this is used.
_REFERENCE_LAPSE = 0.06
#: The variance over the draws is an estimate, so it may remove only so much of a variance of 1.
_MIN_VARIANCE = 0.25
#: A statistic with less variance than this, at the median draw, can show nothing.
_MIN_INFORMATION = 1e-6


class TermCheck(NamedTuple):
    """One row of the checks."""

    cause: str
    group: str
    #: The number of choices that it reads.
    choice_count: int
    measure: Callable[[ChoiceScores], Statistic]


def list_term_checks(posterior_spec: PosteriorSpec) -> list[TermCheck]:
    """Return a check for each term that the model lacks and that its design could show."""
    problems, include = posterior_spec.problems, posterior_spec.spec.include
    checks = [*_list_utility_checks(posterior_spec), *_list_position_checks(posterior_spec)]
    repeat_count = int(np.count_nonzero(posterior_spec.repeats.showing))
    if REPEATS not in include and repeat_count >= _MIN_REPEAT_COUNT:
        checks.append(TermCheck(REPEATS, "later showings", repeat_count, _measure_repeats))
    if LAPSE not in include:
        checks.append(TermCheck(LAPSE, "all choices", len(problems.sizes), _measure_lapses))
    checks += [*_list_trend_checks(posterior_spec), *_list_condition_checks(posterior_spec)]
    return [*checks, *_list_value_checks(posterior_spec)]


def measure_term_checks(checks: Sequence[TermCheck], scores: ChoiceScores) -> FloatArray:
    """Return checks x the fields of `Statistic` x draws."""
    shape = len(checks), len(Statistic._fields), len(scores.probabilities)
    return np.array([check.measure(scores) for check in checks], float).reshape(shape)


def tabulate_term_checks(posterior_spec: PosteriorSpec, statistics: FloatArray) -> pd.DataFrame:
    """Return a row per informative check, from the `statistics` of `measure_term_checks`.

    `observed` is a z score. `effect` is a first-order estimate of the omitted parameter, and
    `alpha_ratio` the factor by which including a value term would change alpha.
    """
    pairs = zip(list_term_checks(posterior_spec), map(Statistic._make, statistics), strict=True)
    measured = [pair for pair in pairs if np.median(pair[1].variance) > _MIN_INFORMATION]
    design_effect = _estimate_design_effect(posterior_spec, measured)
    rows = []
    for check, statistic in measured:
        z, p_value = _test_statistic(check.cause, statistic, design_effect)
        effect, alpha_ratio = _estimate_effect(statistic), np.nan
        if check.cause in _VALUE_TERMS:
            alpha_step = -effect * float(np.median(statistic.alpha_slope))
            alpha_ratio = max(1 + alpha_step, _MIN_ALPHA_FACTOR)
            effect /= alpha_ratio  # The step estimates alpha times the parameter.
        if check.cause in _LOGARITHMIC_CAUSES:
            effect = float(np.exp(np.clip(effect, -20, 20)))
        elif check.cause in _ONE_SIDED_CAUSES:
            effect = float(np.clip(effect, 0, 1)) ** (0.5 if check.cause == UTILITY_SD else 1)
        labels = LABELS[check.cause], check.group, check.choice_count
        rows.append((*labels, z, p_value, check.cause, effect, alpha_ratio))
    columns = ["check", "group", "count", "observed", "p_value", "cause", "effect", "alpha_ratio"]
    bound = special.ndtri(0.95)
    return pd.DataFrame(rows, columns=columns).assign(q05=-bound, q50=0.0, q95=bound)


def _test_statistic(cause: str, statistic: Statistic, design_effect: float) -> tuple[float, float]:
    """Return the normal quantile of the statistic's posterior mean, and its p-value."""
    sd = np.sqrt(statistic.variance + TINY)
    z_scores, variance = statistic.value / sd, 1.0
    if cause not in _ONE_SIDED_CAUSES:
        variance = max(1 - _estimate_absorbed_variance(z_scores, sd), _MIN_VARIANCE)
    z = z_scores.mean() / np.sqrt(variance * (1 if cause == REPEATS else design_effect))
    tail = special.ndtr(-abs(z))
    # The longer tail is that of a gamma distribution with the same skewness.
    if (skewness := np.sign(z) * np.median(statistic.third_moment / sd**3)) > 1e-3:
        shape = 4 / skewness**2
        tail = max(tail, special.gammaincc(shape, shape + abs(z) * np.sqrt(shape)))
    z = -np.sign(z) * special.ndtri(max(tail, 1e-300))
    return float(z), float(special.ndtr(-z) if cause in _ONE_SIDED_CAUSES else 2 * tail)


def _estimate_absorbed_variance(z_scores: FloatArray, sd: FloatArray) -> float:
    """Return what the posterior mean of z lacks of a variance of 1, by the law of total variance.

    A large z also varies with its own scale, `sd`. That part would make it larger still.
    """
    predictors = np.column_stack([np.ones_like(sd), np.log(sd)])
    residuals = z_scores - predictors @ np.linalg.lstsq(predictors, z_scores)[0]
    return float(residuals.var() * (1 - np.sqrt(2 / len(sd))))  # Less its Monte Carlo error.


def _estimate_effect(statistic: Statistic) -> float:
    return float(np.median(statistic.estimate))


def _estimate_design_effect(
    posterior_spec: PosteriorSpec, measured: Sequence[tuple[TermCheck, Statistic]]
) -> float:
    """Return the factor by which evidently dependent repeats inflate the other checks' variance."""
    for check, statistic in measured:
        if check.cause == REPEATS and _test_statistic(REPEATS, statistic, 1)[1] < 0.001:
            correlation = min(_estimate_effect(statistic), 1)
            return float(1 + 2 * correlation * posterior_spec.repeats.showing.mean())
    return 1.0


def _has_predictor(posterior_spec: PosteriorSpec, parameter: str, variable: str) -> bool:
    """Return whether any term of the regression on `parameter` reads `variable`."""
    matrix = posterior_spec.design_matrices.get(parameter)
    terms = matrix.terms if matrix else ()
    return any(re.search(rf"\b{variable}\b", term.variable) for term in terms)


def _list_utility_checks(posterior_spec: PosteriorSpec) -> Iterator[TermCheck]:
    problems, regression = posterior_spec.problems, posterior_spec.spec.get_regression("delta")
    if posterior_spec.sizes["increment"] == 1:
        return
    variables = map(posterior_spec.trials.variables.get, ID_FACTORS)
    factors = [factor for factor in variables if isinstance(factor, Factor)]
    for factor in factors or [Factor("cell", problems.cell_names, problems.cell)]:
        # A paired subject's effect is the same in all conditions.
        is_paired = factor.name == CONDITION and posterior_spec.cell_subject is not None
        has_effects = regression and (
            regression.has_interaction if is_paired else regression.has_subject_effects
        )
        counts = np.bincount(factor.indices[problems.all_risky], minlength=len(factor.levels))
        levels = np.flatnonzero(counts)
        if has_effects or _has_predictor(posterior_spec, "delta", factor.name) or len(levels) < 2:
            continue
        if len(levels) > _MAX_CONTRAST_COUNT:
            measure = partial(_measure_utility_sd, factor.indices)
            yield TermCheck(UTILITY_SD, f"{factor.name}s", problems.N, measure)
            continue
        for level in levels[1:] if len(levels) == 2 else levels:
            contrast = partial(_measure_utility_contrast, factor.indices == level)
            group = f"{factor.name} {factor.levels[level]}"
            yield TermCheck(UTILITIES, group, int(counts[level]), contrast)


def _measure_utility_contrast(is_member: BoolArray, scores: ChoiceScores) -> Statistic:
    """A difference in sensitivity is projected out, so that it is not taken for one in utility."""
    mask = scores.design.to_slots(is_member)
    inside, outside = (
        [scores.sensitivity_score * part, scores.utility_score * part] for part in (mask, 1 - mask)
    )
    # A logit is linear in alpha times utility, so a step in utility shrinks as alpha rises.
    shifts = [
        utility_step / np.maximum(1 + alpha_step, _MIN_ALPHA_FACTOR)
        for alpha_step, utility_step in map(scores.compute_newton_step, (inside, outside))
    ]
    statistic = scores.measure_score(inside[1], inside[:1])
    return statistic._replace(estimate=np.clip(shifts[0] - shifts[1], -1, 1))


def _measure_utility_sd(levels: IntArray, scores: ChoiceScores) -> Statistic:
    """Return the score of the variance of a random effect: the squares of the levels' scores."""
    design, sensitivity = scores.design, scores.sensitivity_score
    by_level = sparse.csr_array((np.ones(len(levels)), (levels, np.arange(len(levels)))))

    def sum_by_level(by_slot: FloatArray) -> FloatArray:
        return np.asarray(by_level @ design.layout.sum_by_menu(by_slot).T)

    weighted: FloatArray = scores.probabilities * sensitivity * design.is_all_risky
    coefficients = sum_by_level(weighted * scores.utility_score) / (
        sum_by_level(weighted * sensitivity) + 1e-6
    )
    projection = design.to_slots(coefficients[levels].T) * sensitivity * design.is_all_risky
    centred, weighted = scores.centre_conditionally(scores.utility_score - projection)
    weighted *= centred
    by_problem = design.layout.sum_by_menu(weighted).T
    variances = by_level @ by_problem
    fourth_cumulants = sum_by_level(weighted * centred**2) - 3 * (by_level @ by_problem**2)
    totals = by_level @ centred.take(design.chosen_slots, axis=1).T
    # The levels' common part belongs to the fitted utilities.
    fractions = variances / (variances.sum(axis=0) + TINY)
    squares = ((totals - fractions * totals.sum(axis=0)) ** 2).sum(axis=0)
    mean = (variances * (1 - fractions)).sum(axis=0)
    slope = (variances**2 * (1 - 2 * fractions)).sum(axis=0)
    slope += (variances * fractions).sum(axis=0) ** 2
    variance = 2 * slope + np.maximum((fourth_cumulants * (1 - fractions) ** 2).sum(axis=0), 0)
    third_moment = 2 * variance**2 / (mean + TINY)  # That of a scaled chi-squared variable.
    value = squares - mean
    return Statistic(value, variance, third_moment, value / (slope + TINY), np.zeros_like(slope))


def _list_position_checks(posterior_spec: PosteriorSpec) -> Iterator[TermCheck]:
    problems, trials = posterior_spec.problems, posterior_spec.trials
    if POSITION in posterior_spec.spec.include or PositionBias().find_missing_data(
        problems, trials
    ):
        return
    assert trials.position is not None
    levels, indices = trials.position.levels, trials.position.indices
    counts = np.bincount(indices, minlength=len(levels))
    frequent = np.sort(np.argsort(-counts, kind="stable")[:_MAX_POSITION_COUNT])
    for level in frequent[:1] if len(levels) == 2 else frequent:
        measure = partial(_measure_position, problems.slot_layout.arrange_slots(indices == level))
        yield TermCheck(POSITION, f"position {levels[level]}", int(counts[level]), measure)


def _measure_position(is_shown: BoolArray, scores: ChoiceScores) -> Statistic:
    return scores.measure_score(scores.to_score(is_shown.astype(np.float32)))


def _measure_repeats(scores: ChoiceScores) -> Statistic:
    """Sum the products of residuals over all pairs of showings. No fitted parameter shifts that."""
    design, probabilities = scores.design, scores.probabilities
    showings = design.to_slots(design.posterior_spec.repeats.showing)
    # Duplicates of an alternative are one outcome, whose residual each of them carries.
    multiplicity = design.layout.arrange_slots(design.posterior_spec.repeats.multiplicity)
    multiplicity = multiplicity.astype(np.float32)
    residuals = multiplicity * (design.previous_counts - showings * probabilities)
    slope = sum_slots(showings * probabilities * (1 - multiplicity * probabilities))
    return scores.measure_residual(scores.centre_marginally(residuals), slope)


def _measure_lapses(scores: ChoiceScores) -> Statistic:
    # This is `np.logaddexp(0, excess)`, which NumPy does not vectorise.
    excess = np.log(_REFERENCE_LAPSE / scores.design.menu_sizes) - scores.log_probabilities
    log_ratios = np.maximum(excess, 0) + np.log1p(np.exp(-np.minimum(abs(excess), 25)))
    residual, _ = scores.project_out(scores.to_score(log_ratios))
    by_slot = scores.fresh_probabilities * residual / scores.design.menu_sizes
    return scores.measure_residual(residual, sum_slots(by_slot))


def _list_trend_checks(posterior_spec: PosteriorSpec) -> Iterator[TermCheck]:
    problems, numbers = posterior_spec.problems, posterior_spec.trials.numbers
    # A free omega does not follow a formula for alpha.
    is_governed = ~problems.all_risky | (posterior_spec.spec.omega != "free")
    for name, values in ((MENU_SIZE, problems.sizes), (TRIAL, numbers)):
        if values is None or _has_predictor(posterior_spec, "alpha", name):
            continue
        known = values[is_known := is_governed & np.isfinite(values)]
        if len(known) and (spread := np.ptp(known)):
            # The unit is one more alternative, or the whole range of trials.
            centred = np.where(is_known, values - known.mean(), 0)
            measure = partial(_measure_trend, centred / (spread if name == TRIAL else 1))
            yield TermCheck(name, f"{known.min():.10g} to {known.max():.10g}", len(known), measure)


def _list_condition_checks(posterior_spec: PosteriorSpec) -> Iterator[TermCheck]:
    """Set each of one subject's conditions against the rest, if alpha's formula constrains them."""
    problems, regression = posterior_spec.problems, posterior_spec.spec.get_regression("alpha")
    if regression is None or regression.has_subject_effects:
        return
    term_count = posterior_spec.design_matrices["alpha"].cell_values.shape[1]
    if term_count >= problems.cell_count - 1:
        return
    counts = np.bincount(problems.cell)
    frequent = np.sort(np.argsort(-counts, kind="stable")[:_MAX_CONDITION_COUNT])
    for cell in frequent[1:] if len(counts) == 2 else frequent:
        is_member = problems.cell == cell
        measure = partial(_measure_trend, is_member - is_member.mean())
        group = f"{CONDITION} {problems.cell_names[cell]}"
        yield TermCheck(CONDITION, group, int(counts[cell]), measure)


def _measure_trend(predictor: FloatArray, scores: ChoiceScores) -> Statistic:
    by_slot = scores.design.to_slots(predictor)
    bounded = scores.centre_marginally(np.maximum(scores.sensitivity_score, _MIN_SENSITIVITY_SCORE))
    residual, _ = scores.project_out(bounded * by_slot)
    slope = scores.compute_covariance(residual, scores.sensitivity_score * by_slot)
    return scores.measure_residual(residual, slope)


def _list_value_checks(posterior_spec: PosteriorSpec) -> Iterator[TermCheck]:
    problems, include = posterior_spec.problems, posterior_spec.spec.include
    for cause, name in _VALUE_TERMS.items():
        term = registry.get_component(name)
        if (
            problems.N
            and {name, *registry.list_exclusive_terms(name)}.isdisjoint(include)
            and term.extends in ("", *include)
            and not term.find_missing_data(problems, posterior_spec.trials)
        ):
            yield TermCheck(cause, "lotteries", problems.N, partial(_measure_value_term, name))


def _measure_value_term(name: str, scores: ChoiceScores) -> Statistic:
    return scores.measure_score(scores.score_value_term(name), scores.value_scores)
