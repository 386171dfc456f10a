"""The text summary of a fit. Each public function returns a list of paragraphs."""

import pandas as pd

from seulab.data.factors import CONDITION, SUBJECT
from seulab.data.trials import POSITION
from seulab.formatting import format_lower_bound, format_significant, format_upper_bound
from seulab.model import registry
from seulab.model.parameter_index import get_family
from seulab.model.parameters import Parameter
from seulab.workflows.fit.check_text import format_data_warnings, format_failed_checks
from seulab.workflows.fit.comparison_text import format_comparison
from seulab.workflows.fit.convergence_text import format_convergence_warning
from seulab.workflows.fit.effect_text import format_effects, format_ratios
from seulab.workflows.fit.model_text import (
    Record,
    format_ending,
    format_model,
    format_scope,
    list_choice_terms,
)
from seulab.workflows.fit.phrases import (
    capitalize_first,
    format_amount,
    format_interval,
    join_words,
)
from seulab.workflows.fit.preference_text import (
    format_bound_warning,
    format_monotonicity_warning,
    format_preferences,
    list_preferences,
)
from seulab.workflows.fit.row_labels import format_cell_labels, format_label, format_ratio_labels
lazy from seulab.workflows.fit.contents import FitContents

#: Outside this range of a logit's prior SD, beliefs are nearly uniform or nearly certain.
_MIN_LOGIT_SD, _MAX_LOGIT_SD = 0.05, 20
#: A sentence names at most this many subjects, positions or quantities.
_MAX_NAME_COUNT = 3
_MAX_PRIOR_WARNING_COUNT = 3
_ALPHA_MEANING = "It is 0 for random choice, and grows as choices follow expected utility."


def format_warnings(result: FitContents) -> list[str]:
    """Return the warnings on the table and on convergence, which precede all estimates."""
    return [*format_data_warnings(result), *format_convergence_warning(result)]


def format_summary(result: FitContents) -> list[str]:
    """Return the data and model, the notes on the table, and the main estimates."""
    return [*format_model(result.record), *result.record["notes"], *format_findings(result)]


def format_findings(result: FitContents) -> list[str]:
    """Return the main estimates."""
    record, summary = result.record, result.summary.set_index("parameter")
    lines = [
        *_format_alpha(result),
        *_format_best_choices(result),
        *_format_low_information(result),
    ]
    if "omega" in summary.index and "omega" not in record.get("fixed", ()):
        omega, ending = (
            format_interval(summary.loc["omega"], level=result.level),
            format_ending(record, "log_omega"),
        )
        lines.append(
            f"Among lotteries, sensitivity ω is {omega}{format_scope(record, 'omega')}{ending}"
        )
    lines += [*format_ratios(result), *_format_utilities(result), *format_preferences(result)]
    sentences = [_format_component_estimate(result, p) for p in _list_free_parameters(record)]
    return [*lines, *filter(None, [" ".join(sentences)]), *format_effects(result)]


def format_caveats(result: FitContents) -> list[str]:
    """Return the identifiability warnings, influential priors and failed predictive checks."""
    record = result.record
    lines = [limit["text"] for limit in record["limits"] if limit["affects"] != ["eta"]]
    if not _MIN_LOGIT_SD < (logit_sd := record["logit_sd"]) < _MAX_LOGIT_SD:
        lines.append(
            "The prior on β does not suit the scale of these features: it gives the logits of "
            f"beliefs an SD of {format_significant(logit_sd, 2)}, which distorts α and slows "
            f"sampling. Set --prior beta_sd={record['priors']['beta_sd'] * 2 / logit_sd:.1g} or so."
        )
    lines += format_monotonicity_warning(result) + format_bound_warning(result)
    return lines + _format_prior_warnings(result) + format_failed_checks(result)


def format_check_results(result: FitContents) -> list[str]:
    """Return the verdict on the fit, and any model comparison."""
    return format_verdict(result) + format_comparison(result)


def format_verdict(result: FitContents) -> list[str]:
    """Say how far to trust a converged fit, in brief. An unconverged one has its warning."""
    if not result.converged:
        return []
    check_count, failure_count = len(result.checks), result.checks["fails"].sum()
    if failure_count:
        return [
            f"The fit converged, but the model fails {failure_count} of {check_count} predictive "
            "checks, so the estimates may be biased or too certain."
        ]
    sentence = f"The fit converged, and the model passes all {check_count} predictive checks."
    if format_caveats(result):
        return [f"{sentence} But some estimates rest partly on the priors or the model's form."]
    return [f"{sentence} There is no warning on identification or on the priors."]


def _select_informative_cells(result: FitContents) -> pd.DataFrame:
    """Return the cells, without those of flagged subjects if the cells distinguish subjects."""
    if SUBJECT not in result.cells:
        return result.cells
    flagged = result.subjects["subject"][result.subjects["low_information"]]
    return result.cells[~result.cells[SUBJECT].isin(flagged)]


def _format_alpha(result: FitContents) -> list[str]:
    record, cells, level = result.record, result.cells, result.level
    ending = f"{format_ending(record, 'log_alpha')} {_ALPHA_MEANING}"
    if "alpha" in record.get("fixed", ()):
        return []
    if population := record.get("population_alpha"):
        interval = format_interval(pd.Series(population), level=level)
        sentence = f"Sensitivity α is {interval} in the population{ending}"
        subjects = result.subjects[~result.subjects["low_information"]]
        if len(subjects) > 1 and subjects["alpha_q50"].nunique() > 1:
            labels = subjects[SUBJECT].map(lambda name: format_label(SUBJECT, name))
            sentence += f" By subject it {_format_alpha_range(subjects, labels, level)}."
        return [sentence]
    if len(cells) > 1 and cells["alpha_q50"].nunique() > 1:
        alpha_range = _format_alpha_range(cells, format_cell_labels(cells), level)
        return [f"Sensitivity α {alpha_range}{ending}"]
    interval = format_interval(cells.iloc[0], "alpha_", level=level)
    return [f"Sensitivity α is {interval}{format_scope(record, 'alpha')}{ending}"]


def _format_alpha_range(table: pd.DataFrame, labels: pd.Series, level: float) -> str:
    lowest, highest = (
        f"{format_interval(row, 'alpha_', level=level)} for {labels[index]}"
        for index, row in table.sort_values("alpha_q50").iloc[[0, -1]].iterrows()
    )
    return f"runs from {lowest} up to {highest}"


def _format_position(level: str) -> str:
    """Return ``position 2`` for a number, and a word such as ``left`` as it is."""
    return level if any(map(str.isalpha, level)) else format_label(POSITION, level)


def _format_best_choices(result: FitContents) -> list[str]:
    cells = _select_informative_cells(result)
    if cells.empty:
        return []
    template = "The best alternative is chosen with probability {}, against {:.0%} by chance."
    chance = cells["chance"].mean()
    if len(cells) > 1:
        factors = " and ".join(name for name in (SUBJECT, CONDITION) if name in cells) or "cell"
        lowest = format_lower_bound(cells["best_q50"].min(), ".0%")
        highest = format_upper_bound(cells["best_q50"].max(), ".0%")
        return [template.format(f"{lowest} to {highest}, depending on the {factors}", chance)]
    cell = cells.iloc[0]
    best = format_interval(cell, "best_", level=result.level, percent=True)
    return [
        f"{template.format(best, chance)} "
        "α·sd(η), which is α times the spread of expected utilities, is "
        f"{format_interval(cell, 'sharpness_', level=result.level)}."
    ]


def _format_low_information(result: FitContents) -> list[str]:
    subjects = result.subjects
    names = subjects["subject"][subjects["low_information"]]
    if len(subjects) == len(names) == 1:
        return ["These are too few choices to estimate anything; the priors dominate."]
    if names.empty or SUBJECT not in result.cells:
        return []
    if len(names) == len(subjects):
        return ["Every subject has too few choices for an estimate of their own."]
    verb, copula = ("has", "is") if len(names) == 1 else ("have", "are")
    return [
        f"{len(names):,} of {len(subjects):,} subjects {verb} too few choices for an estimate of "
        f"their own, and {copula} flagged in subjects.csv and left out of those ranges."
    ]


def _format_utilities(result: FitContents) -> list[str]:
    record, interior = result.record, result.utilities.iloc[1:-1]
    if (
        interior.empty
        or "delta" in record.get("fixed", ())
        or "curvature" in list_preferences(result)
    ):
        return []
    intervals = "; ".join(
        format_interval(row, level=result.level) for _, row in interior.iterrows()
    )
    phrase = "the middle one has utility" if len(interior) == 1 else "the others have utilities"
    scope = format_scope(record, "delta")
    if "variation" not in record and "tau" in record["priors"]:
        scope = " in the population"
    if "amount" in interior:
        worst, best = map(format_amount, result.utilities["amount"].iloc[[0, -1]])
        intervals = "; ".join(
            f"{format_interval(row, level=result.level)} for {format_amount(row['amount'])}"
            for _, row in interior.iterrows()
        )
        return [
            f"With the amount {worst} at 0 and {best} at 1, utility{scope} is {intervals}"
            f"{format_ending(record, 'delta')}"
        ]
    return [
        f"With the worst consequence at 0 and the best at 1, {phrase} {intervals}{scope}"
        f"{format_ending(record, 'delta')}"
    ]


def _list_free_parameters(record: Record) -> list[Parameter]:
    """Return the parameters of the model's choice terms that are not fixed."""
    return [
        parameter
        for term in map(registry.get_component, list_choice_terms(record))
        for parameter in term.parameters
        if parameter.name not in record.get("fixed", ())
    ]


def _format_component_estimate(result: FitContents, parameter: Parameter) -> str:
    record, summary = result.record, result.summary
    rows = summary[summary["parameter"].map(get_family) == parameter.name]
    intervals = [format_interval(row, level=result.level) for _, row in rows.iterrows()]
    noun = f"{parameter.description or 'parameter'} {parameter.label}"
    if "position" in parameter.dims:
        reference, *labels = (_format_position(label) for label in record["positions"])
        noun += f", in log odds against {reference},"
        intervals = [f"{text} for {label}" for text, label in zip(intervals, labels, strict=True)]
    return (
        f"{capitalize_first(noun)} is {join_words(intervals, _MAX_NAME_COUNT)}"
        f"{format_scope(record, parameter.name)}{format_ending(record, parameter.name)}"
    )


def _format_prior_warnings(result: FitContents) -> list[str]:
    """Return one paragraph on the most influential changes of prior, with their effects."""
    shifts = result.sensitivity[result.sensitivity["notable"]]
    shifts = shifts.sort_values("shift", key=abs, ascending=False, kind="stable")
    names = format_quantity_names(result)
    sentences = []
    for change, rows in shifts.groupby("change", sort=False):
        phrases = [
            f"{names.get(name, name)} would {'rise' if shift > 0 else 'fall'} by {abs(shift):.1f}"
            for name, shift in zip(rows["quantity"], rows["shift"], strict=True)
        ]
        phrases[0] += " posterior SDs"
        if len(phrases) > _MAX_NAME_COUNT + 1:
            phrases[_MAX_NAME_COUNT:] = [f"{len(phrases) - _MAX_NAME_COUNT} more would move less"]
        sentences.append(f"With the {change}, {join_words(phrases)}.")
    if (omitted_count := len(sentences) - _MAX_PRIOR_WARNING_COUNT) > 1:
        sentences[_MAX_PRIOR_WARNING_COUNT:] = [f"sensitivity.csv has {omitted_count} more."]
    return [f"The priors matter, by a first-order estimate. {' '.join(sentences)}"] * bool(
        sentences
    )


def format_quantity_names(result: FitContents) -> dict[str, str]:
    """Return the words for those quantities of the `sensitivity` table that need them."""
    labels = format_ratio_labels(result)
    names = {f"the ratio {stored}": f"the ratio {label}" for stored, label in labels.items()}
    return names | {"γ₀": "the intercept of log α"}
