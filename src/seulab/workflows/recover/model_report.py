"""The HTML report of a model recovery."""

from seulab.reporting.html import HtmlReport, TextKind
from seulab.reporting.references import find_cited_keys
from seulab.workflows.recover import model_text, study_text
from seulab.workflows.recover.contents import ModelRecoveryContents
from seulab.workflows.recover.figures import plot_elpd_differences

_DEFINITIONS = {
    "True model": "The model that generated a data set",
    "Selected model": "The model with the highest elpd on a data set, by leave-one-out",
    "Clear verdict": "A lead over the second model that exceeds its uncertainty, as fit judges it",
    "±": "A Monte Carlo standard error, which more replicates reduce",
}
_HEADINGS = {
    "p_selected": "Which model is selected",
    "p_true": "What a selection means",
    "p_clear": "Clear verdicts",
    "elpd_difference": "Differences in predictive accuracy",
}


def build_model_report(result: ModelRecoveryContents) -> HtmlReport:
    """Return the report."""
    record, confusion = result.record, result.confusion
    page = HtmlReport("Model recovery")
    page.add_text([model_text.format_introduction(record)])
    page.add_text(study_text.format_convergence_alarm(record), "alarm")
    page.add_text(model_text.format_answer(record, confusion), "answer", title="What was found")
    warnings = model_text.format_truth_warnings(record)
    has_problems = record["n_unconverged"] + record["n_failed"] + record["n_unreliable"]
    kind: TextKind = "caution" if has_problems or warnings else "plain"
    page.add_text([*warnings, *model_text.format_status(record)], kind, title="Can it be trusted?")
    page.add_symbols(["elpd"], _DEFINITIONS)
    for column, heading in _HEADINGS.items():
        page.add_heading(heading)
        page.add_table(
            model_text.format_matrix(confusion, column).reset_index(),
            f"{model_text.CAPTIONS[column]} Errors are Monte Carlo errors.",
        )
    page.add_figure(
        lambda: plot_elpd_differences(result),
        "Each point is one data set. Left of the dashed line, the true model predicts better.",
    )
    page.add_heading("Models")
    page.add_text([_describe_model(result, label) for label in record["models"]])
    page.add_provenance(record)
    methods = model_text.format_methods(record)
    page.add_methods(methods, find_cited_keys(methods))
    return page


def _describe_model(result: ModelRecoveryContents, label: str) -> str:
    """Return a model's components, truths, priors that the study's own lacks, and fit counts."""
    model, rows = result.record["models"][label], result.confusion.query("model == @label")
    own_priors = result.record["priors"]
    sections = {
        "Components": model["components"],
        "Truths not from the priors": [f"{key} = {value}" for key, value in model["truth"].items()],
        "Not informed by the pilot, and drawn from the priors": model.get("uninformed", ()),
        "Further priors": [f"{k} = {v}" for k, v in model["priors"].items() if k not in own_priors],
        "Fits": [f"{rows[f'n_{status}'].sum():,} {status}" for status in ("unconverged", "failed")],
    }
    sentences = (f"{name}: {', '.join(items)}." for name, items in sections.items() if items)
    return " ".join([f"'{label}'.", *sentences])
