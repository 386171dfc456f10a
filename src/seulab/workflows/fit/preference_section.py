"""The section of a fit's report on utility curves, weighting curves and certainty equivalents."""

import pandas as pd

from seulab.intervals import format_level
from seulab.reporting.html import HtmlReport
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.fit.curve_panels import MAX_PLOTTED_SUBJECTS, build_curve_panels
from seulab.workflows.fit.figures import plot_preferences
from seulab.workflows.fit.model_text import format_scope
from seulab.workflows.fit.phrases import capitalize_first
from seulab.workflows.fit.report_sections import format_estimates, select_level


def add_preference_section(report: HtmlReport, result: FitContents) -> None:
    """Add the curves and certainty equivalents, if the fit has amounts or probability weighting."""
    if not (panels := build_curve_panels(result)):
        return
    report.add_heading("Attitudes to risk")
    caption = (
        f"Medians with {format_level(result.level)} bands. "
        "The dashed lines are those of expected value."
    )
    if any(len(panel.subject_lines) for panel in panels):
        caption += " The thick line is the population's, and each thin one a subject's"
        is_truncated = len(result.subjects) > MAX_PLOTTED_SUBJECTS
        caption += f", for up to {MAX_PLOTTED_SUBJECTS} of them." if is_truncated else "."
    report.add_figure(lambda: plot_preferences(result), caption)
    _add_certainty_equivalents(report, result)


def _add_certainty_equivalents(report: HtmlReport, result: FitContents) -> None:
    table = result.certainty_equivalents
    if table.empty:
        return
    is_population = table["subject"] == ""
    titles = {"lottery": "Lottery", "expected_value": "Expected value"}
    report.add_table(
        select_level(table[is_population], result.level)
        .drop(columns=["subject", "is_reference"])
        .rename(columns=titles),
        f"Certainty equivalents{format_scope(result.record, 'curvature')}: the sure amount that is "
        "worth as much as each lottery. One below the expected value shows risk aversion. "
        "Reference gambles come first, and then the table's lotteries.",
    )
    if is_population.all():
        return
    lotteries = table["lottery"][~is_population].unique()
    by_subject = table[~is_population].pivot(index="subject", columns="lottery")
    by_subject.columns = pd.Index([f"{lottery}_{column}" for column, lottery in by_subject.columns])
    headers = {lottery: capitalize_first(lottery) for lottery in lotteries}
    report.add_table(
        by_subject.loc[result.subjects["subject"]],
        "Each subject's certainty equivalents of the reference gambles, with "
        f"{format_level(result.level)} intervals.",
        lambda rows: pd.DataFrame(
            {"Subject": rows.index, **format_estimates(rows, headers, result.level)}
        ),
    )
