"""The HTML report of a plan."""

from seulab.intervals import format_level
from seulab.reporting.html import HtmlReport
from seulab.reporting.references import find_cited_keys
from seulab.workflows.plan.contents import (
    PlanContents,
    format_summary,
    format_true_model,
    format_warnings,
    get_counts,
    get_target,
)
from seulab.workflows.plan.figures import format_measure, plot_plan_curve, plot_trade_off
from seulab.workflows.plan.methods import format_methods


def build_plan_report(result: PlanContents) -> HtmlReport:
    """Return the report on `result`."""
    target, warnings, measure = get_target(result), format_warnings(result), format_measure(result)
    report = HtmlReport("How large a study?")
    report.add_text([_format_opening(result)])
    report.add_text(warnings, "alarm")
    report.add_text(
        format_summary(result),
        "answer" if result.size and not warnings else "caution",
        title="What was found",
    )
    definition = "The fraction of simulated studies that detect the true difference"
    if target.width:
        definition = (
            f"The width of the central {format_level(target.level)} interval, averaged over "
            "simulated studies. About half of real studies will be wider"
        )
    extra = {"Problem": "One choice from one menu", measure: definition}
    report.add_symbols([target.name or "elpd"], extra)
    if len(result.trade_off):
        report.add_heading("Subjects or problems?")
        report.add_figure(
            lambda: plot_trade_off(result),
            f"{measure} for other numbers of subjects, and of {get_counts(result).problem_unit}. "
            "The curves are extrapolated from the answer's simulations, as if further problems "
            "were as informative as those: plan again to confirm another point.",
        )
    report.add_heading("The search")
    report.add_figure(
        lambda: plot_plan_curve(result),
        "Simulated results against size, with 90% Monte Carlo intervals.",
    )
    titles = {"value": measure, "value_se": f"{measure}_se", "replicates": "Studies"} | {
        name: name.capitalize() for name in ("size", "fits", "unconverged", "role")
    }
    report.add_table(
        result.curve.rename(columns=titles),
        "Every size, in the order tried. A row with no fits is an uncorrected approximation.",
    )
    report.add_text(
        [
            "The answer meets the target by a margin for Monte Carlo error, so it is a little "
            "above the smallest size that would do. It assumes that the model is true."
        ]
    )
    report.add_provenance(result.record | result.record.get("sampling", {}))
    methods = format_methods(result)
    report.add_methods(methods, find_cited_keys(methods), result.fit_command)
    return report


def _format_opening(result: PlanContents) -> str:
    record = result.record
    source = "the study's priors and truths"
    if pilot := record.get("pilot"):
        source = f"the pilot {pilot['source']}" if pilot["source"] else "a pilot"
    return f"This plan simulates {format_true_model(result)}, with subjects from {source}."
