"""A fit's table of checks, with each one's threshold and the option that addresses a failure."""

import shlex

import pandas as pd

from seulab.data.factors import CONDITION, quote_name
from seulab.data.trials import MENU_SIZE, TRIAL
from seulab.diagnostics import column_order, term_checks
from seulab.diagnostics.predictive_checks import tabulate_predictive_checks
from seulab.model.builder import DataModel, FitSettings
from seulab.model.structure import list_removed_terms
from seulab.workflows.fit.pointwise import PointwiseDraws
from seulab.workflows.fit.schema import TABLES

#: Increase this when any check changes its verdicts, so that their measured power becomes stale.
CHECK_VERSION = 1
#: The bound on the family-wise false-positive rate, and the part of it for checks with a cause.
_FALSE_POSITIVE_RATE, _CAUSE_RATE = 0.05, 0.044


def tabulate_checks(
    data_model: DataModel, settings: FitSettings, pointwise: PointwiseDraws
) -> pd.DataFrame:
    """Return the check of the column order, those aimed at omitted terms, and the general ones."""
    general = tabulate_predictive_checks(pointwise.check_counts, settings.level)
    aimed = term_checks.tabulate_term_checks(data_model.posterior_spec, pointwise.term_statistics)
    aimed["option"] = [
        _format_option(data_model, settings, cause, group)
        for cause, group in zip(aimed["cause"], aimed["group"], strict=True)
    ]
    aimed["threshold"] = _CAUSE_RATE * _compute_rate_fractions(aimed["cause"])
    general_rate = _FALSE_POSITIVE_RATE - column_order.THRESHOLD - aimed["threshold"].sum()
    general["threshold"] = general_rate / len(general)
    parts = _tabulate_column_order(data_model, settings), aimed, general
    table = pd.concat([part for part in parts if len(part)], ignore_index=True)
    table["fails"] = table["p_value"] < table["threshold"]
    table = table.reindex(columns=[*dict.fromkeys([*TABLES["checks"].columns, *general.columns])])
    return table.assign(
        **{name: table[name].astype(str).fillna("") for name in ("cause", "option")}
    )


def _compute_rate_fractions(causes: pd.Series) -> pd.Series:
    """Divide 1 equally among the causes, and a cause's part equally among its rows.

    Lapses weigh as much as all other causes together: a few that bias alpha are hard to detect.
    """
    weights = 1 / causes.map(causes.value_counts()).astype(float)
    weights[causes == term_checks.LAPSE] *= max(causes.nunique() - 1, 1)
    return weights / weights.sum()


def _tabulate_column_order(data_model: DataModel, settings: FitSettings) -> pd.DataFrame:
    """Return one row, whose `observed` is the reverse order's gain in log-likelihood, or none."""
    data = data_model.data
    result = column_order.compare_column_orders(data_model.posterior_spec, data.chosen)
    if result is None:
        return pd.DataFrame()
    if settings.wide is not None:
        option = "with each list p of the mapping reversed"
    elif data.table_rows is None:
        option = "with the columns of x reversed"
    else:
        names = data.consequence_names or [f"p{k + 1}" for k in range(data.problems.K)]
        option = f"with --probabilities {shlex.quote(','.join(reversed(names)))}"
    row = dict(zip(("count", "observed", "p_value"), result, strict=True)) | {
        "check": column_order.LABEL,
        "group": "lotteries",
        "threshold": column_order.THRESHOLD,
        "cause": column_order.COLUMN_ORDER,
        "option": option,
    }
    return pd.DataFrame([row])


def _format_option(data_model: DataModel, settings: FitSettings, cause: str, group: str) -> str:
    """Return the words that follow "Refit", or "" if no option adds the term."""
    model = data_model.model
    if cause == term_checks.WEIGHTING:
        return "with --include prelec_weighting, or test that with --compare prelec_weighting"
    if cause in (term_checks.UTILITIES, term_checks.UTILITY_SD):
        return _format_utility_option(data_model, group)
    if cause == CONDITION:  # A trend over conditions would follow from their indicators.
        has_trend = data_model.posterior_spec.design_matrices["alpha"].cell_values.size
        if has_trend:
            return "without the formula for alpha, or with --predictors in its place"
    if cause in (MENU_SIZE, TRIAL, CONDITION):
        if "alpha" in model.priors.fixed_keys:
            return f"with {_format_formula(data_model, 'alpha', cause)} in place of --prior alpha"
        suffix = " in place of --predictors" * bool(settings.predictors)
        return f"with {_format_formula(data_model, 'alpha', cause)}{suffix}"
    if cause in list_removed_terms(model):
        return f"without --prior {cause}=0"
    if cause in model.exclude and (model.is_default or cause == term_checks.LOSS_AVERSION):
        return f"without --exclude {cause}"
    return f"with --include {cause}{f' in place of --exclude {cause}' * (cause in model.exclude)}"


def _format_utility_option(data_model: DataModel, group: str) -> str:
    model = data_model.model
    if "delta" in model.priors.fixed_keys:
        return "without --prior delta"
    if model.pools_cells:
        return "without --model, for the default model"
    if not model.is_default:
        return "with --pooling delta=per_cell"
    if model.pooling.model_dump(exclude_unset=True).get("delta") == "shared":
        return "without --pooling delta=shared"
    has_conditions = group.startswith(CONDITION)
    return f"with {_format_formula(data_model, 'delta', CONDITION)}" if has_conditions else ""


def _format_formula(data_model: DataModel, parameter: str, variable: str) -> str:
    """Return the option that adds `variable`. A formula replaces all predictors, so keep them."""
    terms = [f.expression for f in data_model.model.formula if f.parameter == parameter]
    if not terms and (matrix := data_model.posterior_spec.design_matrices.get(parameter)):
        terms = list(dict.fromkeys(quote_name(term.variable) for term in matrix.terms))
    return f"--formula {shlex.quote(f'{parameter} ~ {" + ".join([*terms, variable])}')}"
