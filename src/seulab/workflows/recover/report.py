"""The HTML report of a parameter recovery."""

import pandas as pd

from seulab.reporting.html import HtmlReport
from seulab.reporting.images import FigureRenderer
from seulab.reporting.references import find_cited_keys
from seulab.workflows.recover import figures, measurement_text, study_text, text
from seulab.workflows.recover.contents import RecoveryContents

_TABLE_COLUMNS = [
    *("family", "parameter", "bias", "bias_se", "rmse", "rmse_se", "prior_rmse"),
    *("width", "width_se", "prior_width", "coverage", "coverage_se"),
    *("contraction", "contraction_se"),
]
_RANK_DEFINITION = "How many posterior draws are below the true value; uniform if calibrated"
#: For each kind of quantity: its heading, its further columns with their labels, and its caption.
_QUANTITY_SECTIONS = {
    "population": (
        "Population values",
        {"contraction": "Contraction"},
        "Each is the population's median or SD; with one subject, that subject's value.",
    ),
    "subject": (
        "Subjects' values",
        {"correlation": "Correlation"},
        "Means over subjects. The correlation is between their estimates and true values.",
    ),
    "ratio": (
        "Ratios of sensitivity",
        {"contraction": "Contraction", "detection": "Detected", "sign_error": "Wrong sign"},
        "On the log scale. A ratio is detected if its interval excludes 1 on the true side.",
    ),
    "effect": (
        "Effects",
        {"contraction": "Contraction", "detection": "Detected", "sign_error": "Wrong sign"},
        "On each parameter's link scale, per original unit. An effect is detected if its interval "
        "excludes 0 on the true side.",
    ),
}


def build_recovery_report(
    result: RecoveryContents,
    rank_counts: pd.DataFrame | None = None,
    renderer: FigureRenderer | None = None,
) -> HtmlReport:
    """Return the report. If `result` has only its first replicates, `rank_counts` counts all."""
    record = result.record
    page = HtmlReport("Parameter recovery", renderer)
    _add_opening(page, result)
    if result.measurement is None:
        _add_family_metrics(page, result)
    else:
        _add_quantities(page, result.measurement)
    if result.replicates["mean"].notna().any():
        _add_figures(page, result, rank_counts)
    page.add_heading("Every parameter")
    page.add_table(result.summary.filter(_TABLE_COLUMNS), "Metrics ± Monte Carlo error.")
    page.add_provenance(record)
    methods = text.format_methods(result)
    page.add_methods(methods, find_cited_keys(methods))
    return page


def _add_opening(page: HtmlReport, result: RecoveryContents) -> None:
    record = result.record
    page.add_text([text.format_introduction(record)])
    page.add_text(study_text.format_convergence_alarm(record), "alarm")
    if result.measurement is None:
        answer = [text.format_contraction(result)]
    else:
        answer = measurement_text.format_answer(result.measurement, record)
    page.add_text(answer, "answer", title="What was found")
    verdicts, caveats = text.list_verdicts(result), text.format_guarantees(record)
    has_problems = record["n_unconverged"] + record["n_failed"] or not all(
        v.has_passed for v in verdicts
    )
    page.add_text(
        [*(verdict.text for verdict in verdicts), *text.format_status(record), *caveats],
        "caution" if has_problems or caveats else "answer",
        title="Can it be trusted?",
    )
    extra = {"Rank": _RANK_DEFINITION}
    if result.measurement is not None and "delta" in set(result.families["family"]):
        extra["utility 2, …"] = "The utility of a consequence, from 0 (the worst) to 1 (the best)"
    page.add_symbols([*result.families["family"], "rmse", "coverage", "contraction"], extra)


def _add_family_metrics(page: HtmlReport, result: RecoveryContents) -> None:
    table = result.families.filter(_TABLE_COLUMNS)
    # Increments sum to 1, so their mean bias is zero for any posterior.
    table["bias"] = table["bias"].mask(table["family"].isin(["delta", "delta_cell"]))
    page.add_heading("Recovery")
    page.add_table(
        table,
        "Metrics ± Monte Carlo error, beside the prior alone, and pooled over a parameter's "
        "entries. Bias and RMSE are those of the posterior mean.",
    )


def _add_quantities(page: HtmlReport, measurement: pd.DataFrame) -> None:
    for kind, (heading, labels, caption) in _QUANTITY_SECTIONS.items():
        if (rows := measurement[measurement["kind"] == kind]).empty:
            continue
        labels = {
            name: name for name in ("bias", "rmse", "width", "prior_width", "coverage")
        } | labels
        table = pd.DataFrame(
            {
                "Quantity": measurement_text.list_labels(rows),
                "Measured": rows["measured"].map({1: "yes", 0: "no"}),
                **{
                    label + suffix: rows[name + suffix]
                    for name, label in labels.items()
                    for suffix in ("", "_se")
                    if name + suffix in rows
                },
            }
        )
        page.add_heading(heading)
        page.add_table(table, f"{caption} Errors are Monte Carlo errors.")


def _add_figures(
    page: HtmlReport, result: RecoveryContents, rank_counts: pd.DataFrame | None
) -> None:
    count = min(result.record["n_fits"], figures.MAX_PLOTTED_REPLICATES)
    page.add_heading("Truth against estimate")
    page.add_figure(
        lambda: figures.plot_recovery(result),
        f"{count:,} replicates. The dashed line is perfect recovery, and a flat cloud means that "
        "the estimate ignores the truth. Where the true values barely differ, judge by the table.",
    )
    page.add_figure(
        lambda: figures.plot_coverage(result),
        "90% intervals, marked by whether they cover the truth.",
    )
    page.add_heading("Calibration")
    page.add_figure(
        lambda: (
            figures.plot_calibration(result)
            if rank_counts is None
            else figures.plot_rank_counts(rank_counts.loc[figures.list_ranked_parameters(result)])
        ),
        "Ranks of the truth among posterior draws. 99% of uniform bins end in the grey band. A "
        "slope is bias, a U means intervals that are too narrow, and a hump ones that are too "
        "wide. Uniform ranks do not show that the design is informative.",
    )
