"""Decide a model's components and regressions, from its settings and from what the data hold."""

import math

from seulab.data.cell_layout import CellLayout
from seulab.data.problems import Problems
from seulab.data.trials import Trials
from seulab.errors import InputError, prefix_errors
from seulab.model import registry
from seulab.model.components.link import Link
from seulab.model.components.power_utility import PowerUtility
from seulab.model.components.regression import Regression
from seulab.model.model_settings import ModelSettings
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.predictors import select_predictors
from seulab.model.presets import PRESETS
from seulab.model.spec import ModelSpec


def resolve_model(settings: ModelSettings, problems: Problems, trials: Trials) -> PosteriorSpec:
    """Return the posterior of `settings` on these data, or raise `InputError`."""
    spec = ModelSpec() if settings.is_default else PRESETS[settings.model]._replace(regressions=())
    spec = spec._replace(include=_select_terms(settings, problems, trials))
    if spec.has_power_utility:
        spec = spec._replace(signs=problems.signs)
    else:
        problems = _to_ordinal_consequences(settings, problems)
    layout, fixed_keys = CellLayout.find(problems), settings.priors.fixed_keys
    formula_names = [formula.parameter for formula in settings.formula]
    pooling = _select_pooling(settings, problems, layout)
    links = {link.name: link for component in spec.components for link in component.links}
    if spec.has_power_utility:
        del links["delta"]
    for formula in settings.formula:
        with prefix_errors(f"formula '{formula}'"):
            _validate_parameter(formula.parameter, links, settings, problems)
    regressions, matrices = [], {}
    bounds = {link.name: term.subject_bounds for term in spec.value_terms for link in term.links}
    is_paired = settings.is_default and layout.is_paired
    for name, link in links.items():
        if name in fixed_keys:
            continue
        link_pooling = pooling.get(name, "per_cell" if settings.is_default else "shared")
        varies = link_pooling == ("partial" if name == "beta" else "per_cell")
        matrix = select_predictors(name, settings, problems, trials, pooling=link_pooling)
        cell_term_count = matrix.cell_values.shape[1]
        # One subject's conditions may depart from the trend in a predictor that replaces them.
        may_depart = name not in formula_names and cell_term_count < problems.cell_count - 1
        has_subjects = layout.has_subjects or not settings.is_default
        has_subject_effects = varies and (has_subjects or may_depart)
        regression = Regression(
            link,
            # Alpha has a row per cell, and the published prior on gamma, even with no predictor.
            has_cell_terms=cell_term_count > 0 or (varies and name == "alpha"),
            has_trial_terms=matrix.trial_values.shape[1] > 0,
            has_subject_effects=has_subject_effects,
            has_interaction=varies and is_paired and link.has_interaction,
            bounds=bounds.get(name) if has_subject_effects else None,
        )
        if regression.varies_by_cell or regression.has_trial_terms:
            regressions.append(regression)
            matrices[name] = matrix
    spec = spec.add_regressions(*regressions)._replace(cell_beta=pooling["beta"] == "per_cell")
    spec = spec._replace(fixed=tuple(key for key in fixed_keys if key in spec.prior_names))
    return PosteriorSpec(
        spec, settings.priors, problems, trials, matrices, layout.subject if is_paired else None
    )


def list_removed_terms(settings: ModelSettings) -> list[str]:
    """Return the terms whose rate is fixed at 0, which is the same as excluding them."""
    return [
        term.name
        for term in registry.TERMS
        if all(getattr(settings.priors, p.name).location == -math.inf for p in term.parameters)
    ]


def _select_terms(settings: ModelSettings, problems: Problems, trials: Trials) -> tuple[str, ...]:
    """Return the included terms, and for the default model all that the data can inform."""
    names: list[str] = []
    excluded = (*settings.exclude, *list_removed_terms(settings))
    for term in registry.TERMS:
        is_requested = term.name in settings.include
        is_implied = term.extends in names or (settings.is_default and term.is_default)
        if term.name in excluded or not (is_requested or is_implied):
            continue
        missing = term.find_missing_data(problems, trials) or (
            f"the component {term.extends}" * (term.extends not in ("", *names))
        )
        if not missing:
            names.append(term.name)
        elif is_requested:
            raise InputError(f"include: {term.name} needs {missing}")
    return tuple(names)


def _to_ordinal_consequences(settings: ModelSettings, problems: Problems) -> Problems:
    """Give each distinct amount, if there are any, a utility of its own."""
    try:
        return problems.spread_amounts()
    except InputError as error:
        name = "the default model" if settings.is_default else settings.model
        raise InputError(f"{error}, so {name} needs {PowerUtility.name}") from None


def _select_pooling(
    settings: ModelSettings, problems: Problems, layout: CellLayout
) -> dict[str, str]:
    """Return what the cells share, by link. A link that is absent has the model's default."""
    if settings.pools_cells or (settings.is_default and problems.cell_count == 1):
        return dict.fromkeys(registry.LINKS, "shared")
    pooling = {"alpha": "per_cell"} | settings.pooling.model_dump(exclude_unset=settings.is_default)
    if "beta" not in settings.pooling.model_fields_set:
        has_formula = any(formula.parameter == "beta" for formula in settings.formula)
        is_partial = has_formula or (settings.is_default and layout.has_subjects)
        pooling["beta"] = "partial" if is_partial else "per_cell"
    if pooling["beta"] == "partial" and not problems.M:
        pooling["beta"] = "shared"
    return pooling


def _validate_parameter(
    name: str, links: dict[str, Link], settings: ModelSettings, problems: Problems
) -> None:
    if name not in links:
        raise InputError(f"this model has no {name}; its parameters are {', '.join(links)}")
    if name in settings.priors.fixed_keys:
        raise InputError(f"{name} is fixed by its prior")
    if name == "beta" and not problems.M:
        raise InputError("beta has no effect, since every alternative is a lottery")
    if name == "delta" and problems.K == 2:
        raise InputError("with two consequences, the utilities are 0 and 1")
    if name == "beta" and settings.pooling.model_dump(exclude_unset=True).get(name) == "per_cell":
        raise InputError("with pooling beta=per_cell, the cells' betas are independent")
