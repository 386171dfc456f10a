"""Posterior draws of log ratios of sensitivity, which `fit` reports and `plan` simulates."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seulab.arrays import FloatArray
from seulab.data.factors import CONDITION, ID_FACTORS, SUBJECT, Factor, PredictorTerm
from seulab.data.formulas import convert_to_factor
from seulab.data.trials import MENU_SIZE
from seulab.model.builder import DataModel
from seulab.model.components.sensitivity import ALPHA_LINK
from seulab.model.posterior_spec import PosteriorSpec

#: Up to this many levels of a factor, all pairs are compared; beyond it, each with the first only.
_MAX_PAIRWISE_LEVELS = 6
#: Up to this many subjects, all pairs are compared; beyond it, each with the typical subject.
_MAX_PAIRWISE_SUBJECTS = 3
OMEGA_RATIO = "ω / α"

type _DrawsByName = Mapping[str, FloatArray]
type _Coefficients = Mapping[PredictorTerm, FloatArray]


def compute_log_ratios(data_model: DataModel, draws: _DrawsByName) -> dict[str, FloatArray]:
    """Return log ratios by label: per predictor step, between levels, or between subjects.

    `draws` holds each parameter family, as `ParameterIndex.unstack` returns them. A ratio that the
    model fixes, as that of conditions which alpha's formula omits, is left out.
    """
    posterior_spec = data_model.posterior_spec
    log_ratios: dict[str, FloatArray] = {}
    if matrix := posterior_spec.design_matrices.get(ALPHA_LINK.name):
        coefficients = _compute_main_effects(posterior_spec, draws)
        for term, scale in zip(matrix.terms, matrix.scales, strict=True):
            if term in coefficients and term.level is None:
                step, label = _select_step(term, scale)
                log_ratios[label] = coefficients[term] * float(step / scale)
        factor_names = [term.variable for term in coefficients if term.level is not None]
        if CONDITION not in factor_names:
            log_ratios |= _subtract_pairs(_compute_cell_log_alphas(data_model, draws))
        for name in dict.fromkeys(factor_names):
            log_ratios |= _subtract_pairs(_get_level_effects(posterior_spec, name, coefficients))
    fixed = set(posterior_spec.spec.fixed)
    if "log_omega" in draws and not ("kappa" in fixed or {"alpha", "omega"} <= fixed):
        log_ratios[OMEGA_RATIO] = draws["log_omega"] - draws["log_alpha"]
    return log_ratios


def compute_log_ratios_to_typical(
    data_model: DataModel, draws: _DrawsByName
) -> dict[str, FloatArray]:
    """Return each subject's log ratio to the geometric mean of all subjects, by subject name.

    The result is empty if there are conditions, if `compute_log_ratios` compares all pairs, or if
    the subjects share one alpha.
    """
    problems = data_model.data.problems
    if (
        problems.get_factor(CONDITION)
        or problems.cell_count <= _MAX_PAIRWISE_SUBJECTS
        or not data_model.posterior_spec.spec.hierarchical
    ):
        return {}
    log_alphas = draws["log_alpha"]
    return dict(zip(problems.cell_names, log_alphas - log_alphas.mean(axis=0), strict=True))


def list_unidentified_ratios(
    data_model: DataModel, labels: Iterable[str], families: Collection[str], cells: Sequence[int]
) -> list[str]:
    """Return those `labels` of `compute_log_ratios` that the design does not identify.

    `families` are the unidentified ones, and `cells` the indices of the cells whose alpha is.
    """
    if "log_alpha" in families:
        return list(labels)
    posterior_spec, problems = data_model.posterior_spec, data_model.data.problems
    is_identified = ~np.isin(np.arange(problems.cell_count), cells)
    unidentified = {OMEGA_RATIO} if "log_omega" in families else set()
    # Per variable whose levels are compared: whether each problem informs that comparison.
    problem_masks = dict.fromkeys(ID_FACTORS, is_identified[problems.cell])
    matrix = posterior_spec.design_matrices.get(ALPHA_LINK.name)
    for index, term in enumerate(matrix.terms) if matrix else ():
        assert matrix is not None
        is_cell_level = index < matrix.cell_values.shape[1]
        is_confounded = not is_cell_level and ALPHA_LINK.coefficient.name in families
        if term.level is not None:
            problem_masks[term.variable] = is_identified[problems.cell] & (not is_confounded)
        elif is_confounded or (
            is_cell_level and len(np.unique(matrix.cell_values[is_identified, index])) < 2
        ):
            unidentified.add(_select_step(term, matrix.scales[index])[1])
    for name, mask in problem_masks.items():
        if mask.all() or not (factor := _find_factor(posterior_spec, name)):
            continue
        if name == SUBJECT and len(factor.levels) > _MAX_PAIRWISE_SUBJECTS:
            continue
        counts = np.bincount(factor.indices[mask], minlength=len(factor.levels))
        levels = [_format_level(name, level) for level in factor.levels]
        unidentified |= {
            _format_ratio_label(levels[i], levels[j])
            for i, j in itertools.permutations(range(len(levels)), 2)
            if not (counts[i] and counts[j])
        }
    return [label for label in labels if label in unidentified]


def list_compared_pairs(levels: Collection[str]) -> dict[str, tuple[str, str]]:
    """Return the numerator and denominator of each ratio between `levels`, by its label."""
    pair_count = len(levels) - 1 if len(levels) > _MAX_PAIRWISE_LEVELS else None
    pairs = itertools.islice(itertools.combinations(levels, 2), pair_count)
    return {_format_ratio_label(second, first): (second, first) for first, second in pairs}


def _format_ratio_label(numerator: str, denominator: str) -> str:
    return f"{numerator} / {denominator}"


def list_interactions(posterior_spec: PosteriorSpec) -> list[PredictorTerm]:
    """Return the interaction terms of every parameter. Those of alpha have no ratio."""
    return [
        term
        for matrix in posterior_spec.design_matrices.values()
        for term in matrix.terms
        if ":" in term.variable and term.variable not in posterior_spec.trials.variables
    ]


def _compute_main_effects(posterior_spec: PosteriorSpec, draws: _DrawsByName) -> _Coefficients:
    """Return the coefficient of each term that is not an interaction, averaged over those that are.

    The interactions' part of log alpha is projected on the main effects by least squares. In a
    balanced design that gives each effect at the mean of the other predictors, so that no ratio
    depends on a reference level or an origin.
    """
    matrix = posterior_spec.design_matrices[ALPHA_LINK.name]
    if not matrix.terms:
        return {}
    interactions = list_interactions(posterior_spec)
    is_main = np.array([term not in interactions for term in matrix.terms])
    gamma = draws[ALPHA_LINK.coefficient.name]
    main_effects = gamma[is_main]
    if not is_main.all():
        rows = matrix.cell_values
        if matrix.trial_values.size:
            rows = np.hstack([rows[posterior_spec.problems.cell], matrix.trial_values])
        rows = rows - rows.mean(axis=0)
        weights = np.linalg.lstsq(rows[:, is_main], rows[:, ~is_main])[0]
        main_effects = main_effects + np.tensordot(weights, gamma[~is_main], 1)
    return dict(zip(itertools.compress(matrix.terms, is_main), main_effects, strict=True))


def _select_step(term: PredictorTerm, sd: float) -> tuple[float, str]:
    """Return a trend's step, which is 1 or else the power of 10 below `sd`, and its label."""
    sd = float(f"{sd:.12g}")  # Rounding error must not change a label.
    step = 1 if 0.2 < sd < 10 else 10 ** np.floor(np.log10(sd))
    return step, f"per {'unit' if step == 1 else f'{step:,.12g}'} of {term.name}"


def _get_level_effects(
    posterior_spec: PosteriorSpec, name: str, coefficients: _Coefficients
) -> dict[str, FloatArray]:
    """Return log alpha at each level of the factor `name`, less that at its reference level."""
    effects = {
        term.level: row
        for term, row in coefficients.items()
        if term.variable == name and term.level is not None
    }
    factor = _find_factor(posterior_spec, name)
    levels = factor.levels if factor else ()
    reference = next((level for level in levels if level not in effects), "reference")
    effects = {reference: np.zeros_like(next(iter(effects.values())))} | effects
    return {_format_level(name, level): row for level, row in effects.items()}


def _find_factor(posterior_spec: PosteriorSpec, name: str) -> Factor | None:
    """Return the variable `name` as a factor over problems, or None if it is an expression."""
    variables = {MENU_SIZE: posterior_spec.problems.sizes, **posterior_spec.trials.variables}
    variable: Any = variables.get(name)
    return convert_to_factor(name, variable) if isinstance(variable, np.ndarray) else variable


def _format_level(name: str, level: str) -> str:
    return level if name in ID_FACTORS else PredictorTerm(name, level).name


def _compute_cell_log_alphas(data_model: DataModel, draws: _DrawsByName) -> dict[str, FloatArray]:
    """Return log alpha, up to a constant, by condition if no term codes it, or for a few subjects.

    The result is empty if the model does not let them differ.
    """
    posterior_spec, problems = data_model.posterior_spec, data_model.data.problems
    regression = posterior_spec.spec.get_regression(ALPHA_LINK.name)
    cell_values = posterior_spec.design_matrices[ALPHA_LINK.name].cell_values
    if not (regression and (regression.has_subject_effects or cell_values.size)):
        return {}
    condition, log_alphas = problems.get_factor(CONDITION), draws["log_alpha"]
    if condition is None:
        is_few = problems.cell_count <= _MAX_PAIRWISE_SUBJECTS
        return dict(zip(problems.cell_names, log_alphas, strict=True)) if is_few else {}
    labels = condition.labels
    masks = {level: labels == level for level in dict.fromkeys(labels)}
    has_formula = any(formula.parameter == ALPHA_LINK.name for formula in data_model.model.formula)
    if not has_formula or (regression.has_subject_effects and len(masks) == problems.cell_count):
        return {level: log_alphas[mask].mean(axis=0) for level, mask in masks.items()}
    # A formula's terms compare conditions only if they leave each one free, as a trend does not.
    is_determined = ~np.any([np.ptp(cell_values[mask], axis=0) for mask in masks.values()], axis=0)
    rows = np.array([cell_values[mask.argmax(), is_determined] for mask in masks.values()])
    if not rows.size or np.linalg.matrix_rank(rows - rows[0]) < len(masks) - 1:
        return {}
    gamma = draws[ALPHA_LINK.coefficient.name][np.flatnonzero(is_determined)]
    return dict(zip(masks, np.tensordot(rows, gamma, 1), strict=True))


def _subtract_pairs(log_alphas: _DrawsByName) -> dict[str, FloatArray]:
    """Return the log ratio of each later entry of `log_alphas` to an earlier one."""
    return {
        label: log_alphas[numerator] - log_alphas[denominator]
        for label, (numerator, denominator) in list_compared_pairs(log_alphas).items()
    }
