"""Select each parameter's predictors: those of its formula, or else the model's defaults."""

import numpy as np

from seulab.data.cell_layout import CellLayout
from seulab.data.design_matrix import DesignMatrix, split_columns
from seulab.data.factors import ID_FACTORS, PredictorColumns, encode_treatment
from seulab.data.formulas import Formula, encode_formula
from seulab.data.problems import Problems
from seulab.data.trials import MENU_SIZE, TRIAL, Trials
from seulab.errors import prefix_errors
from seulab.model import registry
from seulab.model.model_settings import ModelSettings


def select_predictors(
    name: str, settings: ModelSettings, problems: Problems, trials: Trials, *, pooling: str
) -> DesignMatrix:
    """Return the design matrix of the link `name`, which has this `pooling` over cells."""
    formulas = {formula.parameter: formula for formula in settings.formula}
    if formula := formulas.get(name):
        with prefix_errors(f"formula '{formula}'"):
            return DesignMatrix.from_columns(problems, *_encode_columns(formula, problems, trials))
    varies = pooling == ("partial" if name == "beta" else "per_cell")
    if not settings.is_default:
        if varies and name == "alpha":
            return DesignMatrix.from_predictors(problems, trials)
        return DesignMatrix.from_columns(problems, {}, {})
    by_cell = _list_cell_columns(name, problems, trials) if varies else {}
    by_trial: PredictorColumns = {}
    if "alpha" in formulas and _follows_alpha(name, settings, problems, pooling):
        # Like conditions, sessions or blocks that differ in value would seem to differ in alpha.
        formula = formulas["alpha"].drop_variables([MENU_SIZE, TRIAL])
        _, by_trial = _encode_columns(formula, problems, trials)
    return DesignMatrix.from_columns(problems, by_cell, by_trial, drops_dependent=name != "alpha")


def _follows_alpha(name: str, settings: ModelSettings, problems: Problems, pooling: str) -> bool:
    """Return whether `name` is a free parameter of value, which takes alpha's trial-level terms."""
    is_free = {p.name: True for term in registry.VALUE_TERMS for p in term.parameters}
    is_free |= {"delta": problems.K > 2, "beta": problems.M > 0 and pooling != "per_cell"}
    is_shared = settings.pooling.model_dump(exclude_unset=True).get(name) == "shared"
    return is_free.get(name, False) and not is_shared


def _encode_columns(
    formula: Formula, problems: Problems, trials: Trials
) -> tuple[PredictorColumns, PredictorColumns]:
    variables = {**trials.variables, MENU_SIZE: problems.sizes.astype(float)}
    return split_columns(encode_formula(formula, variables), problems)


def _list_cell_columns(name: str, problems: Problems, trials: Trials) -> PredictorColumns:
    """Return the conditions, and for alpha the predictors, each with a value per cell.

    A predictor that the condition determines replaces the conditions.
    """
    columns: PredictorColumns = {}
    layout = CellLayout.find(problems)
    if name == "alpha":
        # A factor with a level for each subject is no predictor: subjects have random effects.
        id_names = [f.name for f in problems.factors if len(f.levels) > layout.subject.max()]
        given = DesignMatrix.from_predictors(problems, trials)
        scaled = zip(given.terms, (given.cell_values * given.scales).T, strict=True)
        columns = {
            term: values
            for term, values in scaled
            if np.ptp(values)
            and (term.level is None or term.variable not in (*id_names, *ID_FACTORS))
        }
    if condition := layout.condition:
        pairs = (np.unique([condition.indices, values], axis=1) for values in columns.values())
        if all(distinct.shape[1] > len(condition.levels) for distinct in pairs):
            columns |= encode_treatment([condition])
    return columns
