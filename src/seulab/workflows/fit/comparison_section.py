"""The section of a fit's report on its comparison of models."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from seulab.data.factors import SUBJECT
from seulab.diagnostics.loo import MIN_CLEAR_DIFFERENCE
from seulab.model.comparisons import format_comparison_label
from seulab.reporting.html import HtmlReport
from seulab.reporting.plots.differences import MAX_NAMED_SUBJECTS
from seulab.reporting.plots.names import format_name_key
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.figures import plot_comparison, select_subject_differences
from seulab.workflows.fit.row_labels import format_label

_LAST_COLUMNS = "unreliable", "status"
_TITLES = {
    "model": "Model",
    "subject": "Model",
    "difference": "From the best",
    "difference_from_fitted": "From the fitted",
    "unreliable": "Unreliable",
    "status": "Status",
    "favours": "Clearly favours",
}


def add_comparison_section(report: HtmlReport, result: FitContents) -> None:
    """Add the scores of the models and the differences by subject, if there is a comparison."""
    if result.comparison.empty:
        return
    report.add_heading("Which model predicts better?")
    _add_score_table(report, result.comparison)
    if (table := select_subject_differences(result)).empty:
        return
    names = table["subject"].unique()
    report.add_figure(
        lambda: plot_comparison(result),
        "Each subject's elpd under another model minus that under "
        f"{format_comparison_label(result.record)}, ± 2 standard errors. A clear difference "
        f"exceeds both that and {MIN_CLEAR_DIFFERENCE:g}."
        f"{format_name_key(names) if len(names) <= MAX_NAMED_SUBJECTS else ''}",
    )
    rows = table.rename(columns=lambda name: name.replace("difference", "difference_from_fitted"))
    rows["subject"] = (
        rows.pop("model") + " for " + rows["subject"].map(partial(format_label, SUBJECT))
    )
    report.add_table(
        _rename_columns(rows.replace({"favours": {"": "neither"}})), "The same differences."
    )


def build_comparison_report(comparison: pd.DataFrame, verdicts: Sequence[str]) -> HtmlReport:
    """Return the verdicts and scores of a comparison of finished fits."""
    report = HtmlReport("Which model predicts better?")
    report.add_text(verdicts, "answer")
    _add_score_table(report, comparison)
    return report


def _add_score_table(report: HtmlReport, comparison: pd.DataFrame) -> None:
    report.add_table(
        _rename_columns(comparison),
        "Leave-one-out expected log predictive density (elpd), and its differences between "
        "models, ± standard error. Higher is better. An estimate is unreliable if its Pareto k is "
        "too high and no refit replaced it.",
    )


def _rename_columns(table: pd.DataFrame) -> pd.DataFrame:
    titles = _TITLES | {f"{name}_se": f"{title}_se" for name, title in _TITLES.items()}
    names = sorted(
        table.columns.drop("error_bound", errors="ignore"), key=_LAST_COLUMNS.__contains__
    )
    return table[names].rename(columns=titles)
