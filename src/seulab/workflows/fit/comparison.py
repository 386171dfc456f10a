"""The models that `--compare` fits, and their leave-one-out comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import sparse
lazy from scipy.sparse import csgraph

from seulab.arrays import IntArray
from seulab.data.choice_data import ChoiceData
from seulab.diagnostics import loo
from seulab.errors import prefix_errors
from seulab.inference.options import OK
from seulab.model import comparisons, registry
from seulab.model.builder import DataModel, FitSettings, build_model, select_model
from seulab.model.components.base import Step
from seulab.model.model_settings import STANDARDIZED_FEATURES, ModelSettings
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.presets import DEFAULT_MODEL
from seulab.model.structure import resolve_model
from seulab.workflows.fit.schema import CHANCE_MODEL, FREE_VALUE_MODEL, TABLES

#: The limits on the free-value model: alternatives, and alternatives x cells.
_MAX_ALTERNATIVE_COUNT = 150
_MAX_FREE_VALUE_COUNT = 3_000


def build_comparison_models(choices: ChoiceData, settings: FitSettings) -> dict[str, DataModel]:
    """Return the models to compare, by label: the fitted one, those named, and any baseline.

    Each has those of the user's priors and formulas that it reads. A named model that has the label
    of an earlier one is the same model, and is omitted.
    """
    requested, named_models = select_model(settings), []
    fitted = _build_trimmed_model(choices, settings, requested)
    with prefix_errors("compare"):
        for name in settings.compare or ():
            comparisons.validate_comparison(fitted.posterior_spec.spec, name)
            model = comparisons.apply_comparison(requested, name)
            # A single-level preset ignores the fitted model's predictors.
            changes = {"predictors": ()} if model.pools_cells else {}
            named_models.append(
                _build_trimmed_model(choices, settings.model_copy(update=changes), model)
            )
    _validate_all_used(choices, settings, fitted, named_models)
    models: dict[str, DataModel] = {}
    labels = [comparisons.format_comparison_label(m.model) for m in (fitted, *named_models)]
    if labels[0] in labels[1:]:
        note = f"In the comparison, {labels[0]} is the fitted model itself, with its priors."
        fitted = fitted._replace(data=replace(fitted.data, notes=(*fitted.data.notes, note)))
    for label, data_model in zip(labels, (fitted, *named_models), strict=True):
        models.setdefault(label, data_model)
    if should_compare_free_values(settings) and (baseline := _build_free_value_model(fitted)):
        models[FREE_VALUE_MODEL] = baseline
    return models


def should_compare_free_values(settings: FitSettings) -> bool:
    """Return whether to fit the slow free-value baseline: always, unless only components differ."""
    return not (settings.compare and all(map(comparisons.is_component_change, settings.compare)))


def find_units(posterior_specs: Sequence[PosteriorSpec]) -> IntArray:
    """Return each problem's unit: its group of repeats if any model makes those dependent."""
    groups = [
        posterior_spec.repeats.group
        for posterior_spec in posterior_specs
        if any(term.reads_history for term in posterior_spec.spec.terms)
    ]
    units = groups[0] if groups else np.arange(len(posterior_specs[0].problems.sizes))
    for group in groups[1:]:  # Fits that read other features may see other menus as repeats.
        overlap = sparse.csr_array((np.ones(len(units)), (units, group)))
        units = csgraph.connected_components(overlap @ overlap.T)[1][units].astype(int)
    return units


def compare_models(
    scores: Mapping[str, loo.ModelScore], data: ChoiceData, units: IntArray
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Return the tables by model and by subject, and the record's entry.

    The first of `scores` is the fitted model's. The table by model has chance too.
    """
    fitted_label = next(iter(scores))
    chance_elpd = loo.sum_by_unit(-np.log(data.problems.sizes), units)
    chance = loo.ModelScore(chance_elpd, np.zeros(len(chance_elpd)))
    subjects = data.subject.indices[np.unique(units, return_index=True)[1]]
    table = loo.tabulate_loo({CHANCE_MODEL: chance, **scores}, fitted_label, subjects)
    subject_tables = [
        _compare_subjects(scores, label, fitted_label, subjects).assign(subject=data.subject.levels)
        for label in scores
        if label != fitted_label
    ]
    subject_table = pd.concat(
        [TABLES["subject_comparison"].create_empty_table(), *subject_tables], ignore_index=True
    )
    details = {
        "unit": "menu" if len(chance_elpd) < len(units) else "choice",
        "unit_count": len(chance_elpd),
        "subject_count": len(data.subject.levels),
        "refit_counts": {name: s.refit_count for name, s in scores.items() if s.refit_count},
    }
    return TABLES["comparison"].select_columns(table), subject_table, details


def _compare_subjects(
    scores: Mapping[str, loo.ModelScore], label: str, fitted_label: str, subjects: IntArray
) -> pd.DataFrame:
    """Return each subject's difference, and the label of the model that it clearly favours."""
    table = loo.tabulate_subject_differences(scores[label], scores[fitted_label], subjects)
    is_converged = scores[label].status == scores[fitted_label].status == OK
    is_clear = [
        is_converged and loo.classify_difference(*row) == loo.Outcome.CLEAR
        for row in table[["difference", "difference_se", "error_bound"]].to_numpy()
    ]
    leaders = np.where(table["difference"] > 0, label, fitted_label)
    return table.assign(model=label, favours=np.where(is_clear, leaders, ""))


def _build_trimmed_model(
    choices: ChoiceData, settings: FitSettings, model: ModelSettings
) -> DataModel:
    """Build `model` with only those of its priors and formulas that it reads."""
    data = choices.pool_cells() if model.pools_cells else choices
    return build_model(
        choices, settings, comparisons.drop_unused_settings(model, data.problems, data.trials)
    )


def _validate_all_used(
    choices: ChoiceData, settings: FitSettings, fitted: DataModel, named_models: list[DataModel]
) -> None:
    """Raise the fitted model's `InputError` for a prior or a formula that no model reads."""
    models = [data_model.model for data_model in (fitted, *named_models)]
    keys = settings.priors.keys() - {key for m in models for key in m.priors.model_fields_set}
    formulas = [f for f in settings.formula if not any(f in model.formula for model in models)]
    if keys or formulas:
        keys |= fitted.model.priors.model_fields_set
        unused = {
            "priors": {key: settings.priors[key] for key in keys},
            "formula": (*fitted.model.formula, *formulas),
        }
        build_model(choices, settings.model_copy(update=unused))


def _build_free_value_model(data_model: DataModel) -> DataModel | None:
    """Return a model with an unconstrained value per alternative, or None if there are too many.

    It is the usual likelihood, with two consequences and an indicator feature per alternative.
    It has the fitted model's choice terms and pooling of subjects, so that only the structure of
    expected utility differs.
    """
    problems, fitted = data_model.data.problems, data_model.posterior_spec
    offered, members = np.unique(problems.members, return_inverse=True)
    if (
        len(offered) > _MAX_ALTERNATIVE_COUNT
        or len(offered) * problems.cell_count > _MAX_FREE_VALUE_COUNT
    ):
        return None
    preset = "h_m01" if problems.cell_count > 1 else "m_0"
    components = [component for step, component in fitted.spec.steps if step == Step.CHOICE]
    prior_keys = [p.name for component in components for p in component.parameters if p.prior]
    omitted_terms = [term.name for term in registry.TERMS if term not in fitted.spec.choice_terms]
    model = ModelSettings.parse(
        {
            "model": DEFAULT_MODEL if data_model.model.is_default else preset,
            "include": [term.name for term in fitted.spec.choice_terms],
            "exclude": [*omitted_terms, STANDARDIZED_FEATURES],
            "formula": [
                f for f in data_model.model.formula if f.parameter in ("alpha", *prior_keys)
            ],
            "priors": {key: getattr(fitted.priors, key) for key in prior_keys},
        }
    )
    model = model.model_copy(update={"priors": model.priors.widen_defaults()})
    problems = replace(
        problems,
        features=np.eye(len(offered)),
        lotteries=np.zeros((0, 2)),
        members=members,
        amounts=None,
        ambiguity=None,
    )
    data = replace(data_model.data, problems=problems)
    return DataModel(model, data, resolve_model(model, problems, fitted.trials))
