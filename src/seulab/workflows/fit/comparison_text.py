"""The sentences on a fit's leave-one-out comparison."""

from collections.abc import Mapping

lazy import pandas as pd

from seulab.diagnostics.loo import MIN_CLEAR_DIFFERENCE, Outcome, compute_critical_ratio
from seulab.inference.options import OK
from seulab.model.comparisons import format_comparison_label
from seulab.model.presets import DEFAULT_MODEL, PRESETS
from seulab.workflows.fit.phrases import join_words
from seulab.workflows.fit.schema import COMPARISON_KEY, FREE_VALUE_MODEL
from seulab.workflows.fit.verdicts import Verdict, list_verdicts
lazy from seulab.workflows.fit.contents import FitContents

#: With fewer subjects than this, the text states the number of errors that makes a clear result.
_FEW_SUBJECT_COUNT = 12


def format_comparison(result: FitContents) -> list[str]:
    """Return the verdicts of the comparison or why it has none, and how it was computed."""
    if result.comparison.empty:
        return []
    details = result.record.get(COMPARISON_KEY, {})
    unit, fitted_label = details.get("unit", "choice"), format_comparison_label(result.record)
    verdicts = list_verdicts(result.comparison, fitted_label, details.get("subject_count", 1))
    lines = []
    for verdict in verdicts:
        if verdict.outcome in (None, Outcome.UNRELIABLE):
            sentences = [_format_obstacles(result.comparison, verdict, unit)]
        elif verdict is verdicts[0]:
            sentences = [_format_leading_verdict(verdict)]
        else:
            sentences = [_format_further_verdict(verdict, fitted_label)]
        if verdict.outcome and fitted_label in (pair := [verdict.ahead, verdict.behind]):
            sentences += _format_subject_counts(result.subject_comparison, pair, fitted_label)
        lines.append(" ".join(sentences))
    if len(result.cells) > 1:
        lines += [
            f"In that comparison, {name} pools all subjects and conditions."
            for name in result.comparison["model"]
            if name in PRESETS and not PRESETS[name].hierarchical
        ]
    return [*lines, *filter(None, [" ".join(_format_method(result, verdicts))])]


def _format_difference(verdict: Verdict) -> str:
    return f"{verdict.difference:,.1f} ± {verdict.standard_error:,.1f}"


def _format_qualifier(verdict: Verdict) -> str:
    if verdict.outcome == Outcome.CLEAR:
        return ""
    is_small = verdict.difference <= MIN_CLEAR_DIFFERENCE
    return ", which is too little to tell them apart" if is_small else ", which may be noise"


def _format_leading_verdict(verdict: Verdict) -> str:
    return (
        f"By leave-one-out, {verdict.ahead} is ahead of {verdict.behind} by "
        f"{_format_difference(verdict)} in log probability"
        f"{_format_qualifier(verdict) or ', so it predicts better'}."
    )


def _format_further_verdict(verdict: Verdict, fitted_label: str) -> str:
    is_ahead = verdict.ahead == fitted_label
    relation = f"ahead of {verdict.behind}" if is_ahead else f"behind {verdict.ahead}"
    return (
        f"The fitted model, {fitted_label}, is {relation} by {_format_difference(verdict)}"
        f"{_format_qualifier(verdict)}."
    )


def _format_subject_counts(table: pd.DataFrame, pair: list[str], fitted_label: str) -> list[str]:
    """Count the subjects who clearly favour each model of `pair`, which has the fitted one."""
    (other,) = set(pair) - {fitted_label}
    favoured = table["favours"][table["model"] == other]
    if len(favoured) < 2:
        return []
    ahead_count, behind_count = (int((favoured == name).sum()) for name in pair)
    undecided_count = len(favoured) - ahead_count - behind_count
    if undecided_count == len(favoured):
        return [f"None of the {len(favoured):,} subjects clearly favours either."]
    return [
        f"Of {len(favoured):,} subjects, {ahead_count:,} clearly favour{'s' * (ahead_count == 1)} "
        f"{pair[0]}, {behind_count:,} clearly favour{'s' * (behind_count == 1)} {pair[1]}, and "
        f"{undecided_count:,} {'is' if undecided_count == 1 else 'are'} undecided."
    ]


def _format_counts(counts: Mapping[str, int], unit: str) -> str:
    return join_words(
        f"{count:,} {unit}{'s' * int(count != 1)} under {name}" for name, count in counts.items()
    )


def _count_unreliable(rows: pd.DataFrame) -> dict[str, int]:
    return {row["model"]: row["unreliable"] for _, row in rows.iterrows() if row["unreliable"]}


def _format_obstacles(table: pd.DataFrame, verdict: Verdict, unit: str) -> str:
    """Return why a pair has no verdict: an unconverged fit, or unreliable estimates."""
    rows = table[table["model"].isin([verdict.ahead, verdict.behind])]
    if verdict.outcome is None:
        cause = f"the fit of {join_words(rows['model'][rows['status'] != OK])} did not converge"
    else:
        cause = (
            f"Pareto k is too high for {_format_counts(_count_unreliable(rows), unit)}, which "
            "could change the result, and refits were too costly or did not converge"
        )
    return f"Between {verdict.ahead} and {verdict.behind}, leave-one-out gives no verdict: {cause}."


def _format_method(result: FitContents, verdicts: list[Verdict]) -> list[str]:
    table, details = result.comparison, result.record.get(COMPARISON_KEY, {})
    unit, sentences = details.get("unit", "choice"), []
    if any(name.split()[0] == DEFAULT_MODEL for name in table["model"]):
        sentences.append(f"In those names, {DEFAULT_MODEL} is the default model.")
    if (subject_count := details.get("subject_count", 1)) > 1:
        sentences.append("The standard errors count each subject as one observation.")
        if subject_count < _FEW_SUBJECT_COUNT:
            sentences.append(
                f"With {subject_count} subjects, a difference is clear for their population only "
                f"beyond {compute_critical_ratio(subject_count):.1f} standard errors."
            )
    if unit == "menu":
        sentences.append(
            "Since repeats may be dependent, all of a subject's showings of one menu are left out "
            f"together, for every model ({details['unit_count']:,} such menus)."
        )
    if refit_counts := details.get("refit_counts"):
        sentences.append(
            "Where Pareto k was too high, the model was refitted without that "
            f"{unit}: {_format_counts(refit_counts, unit)}."
        )
    is_settled = all(v.outcome in (Outcome.CLEAR, Outcome.UNCLEAR) for v in verdicts)
    if is_settled and (counts := _count_unreliable(table)):
        is_clear = any(verdict.outcome == Outcome.CLEAR for verdict in verdicts)
        ending = ", but not by enough to undo a clear one" * is_clear
        sentences.append(
            f"Pareto k is high for {_format_counts(counts, unit)}, so a difference may be off by "
            f"more than its error suggests{ending}."
        )
    if details.get("has_baseline") and FREE_VALUE_MODEL not in table["model"].tolist():
        sentences.append("There are too many alternatives to compare with a free value for each.")
    return sentences
