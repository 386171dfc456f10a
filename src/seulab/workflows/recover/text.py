"""The summary, verdicts and methods paragraph of a parameter recovery."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from seulab.formatting import (
    align_columns,
    format_lower_bound,
    format_range,
    format_significant,
    format_with_error,
)
from seulab.model import registry
from seulab.model.labels import format_model_label, get_parameter_label
from seulab.model.parameter_index import get_family
from seulab.reporting.references import format_citation
from seulab.workflows.recover import measurement_text, study_text
from seulab.workflows.recover.contents import RecoveryContents
from seulab.workflows.recover.study_text import Record, format_count, join_names
from seulab.workflows.recover.verdicts import (
    MIN_VERDICT_REPLICATE_COUNT,
    TEST_LEVEL,
    classify_coverage,
)

#: Families that duplicate another. The tables include them; the headline and plots do not.
_REDUNDANT_FAMILIES = {"alpha", "omega", "kappa", "beta", "log_lik"}


def format_summary(result: RecoveryContents) -> str:
    """Return the text that ``seulab recover`` prints."""
    record = result.record
    if result.measurement is None:
        findings = _align_families(result.families)
    else:
        answer = measurement_text.format_answer(result.measurement, record)
        findings = [*answer, "", *measurement_text.align_rows(result.measurement)]
    paragraphs = (
        [*format_status(record), *study_text.format_convergence_alarm(record)],
        findings,
        [*(verdict.text for verdict in list_verdicts(result)), *format_guarantees(record)],
    )
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def format_introduction(record: Record) -> str:
    """Return a sentence that names the study and says what was simulated."""
    return (
        f"This is a recovery of {study_text.format_study_name(record)}: "
        f"{format_count(record['n_fits'], 'data set')} of {study_text.describe_design(record)} "
        f"were simulated and fitted, with true values {study_text.describe_truths(record)}."
    )


def format_status(record: Record) -> list[str]:
    """Return the fit counts by status, and the terms of the coefficients."""
    fit_count, failed_count = record["n_fits"], record["n_failed"]
    unconverged_count = record["n_unconverged"]
    label = format_model_label(record["model"], record.get("components", record.get("include", ())))
    lines = [
        f"{label} on {record['engine']}: "
        f"{fit_count - unconverged_count - failed_count:,} of {fit_count:,} fits converged; "
        f"{unconverged_count:,} unconverged (kept in the metrics); {failed_count:,} failed."
    ]
    if (terms := record.get("terms")) and not study_text.is_fit_recovery(record):
        families_by_terms: dict[str, list[str]] = {}
        for family, names in terms.items():
            families_by_terms.setdefault(", ".join(names), []).append(family)
        lists = (f"{names} in {', '.join(group)}" for names, group in families_by_terms.items())
        lines.append(f"The terms, in order and per SD if numeric, are {'; '.join(lists)}.")
    return lines


def format_guarantees(record: Record) -> list[str]:
    """Say what the verdicts mean if the truths are not from the priors."""
    if record["truths_from_priors"]:
        return []
    if study_text.is_fit_recovery(record):
        return [
            "Truths come from the fit's posterior, and each refit has the original priors and only "
            "the simulated choices. So uniform ranks and 90% coverage are not promised, and a "
            "departure shows the priors' pull rather than a faulty sampler. The results assume the "
            "fitted model; they do not test whether it describes the real choices."
        ]
    return [
        f"Truths are drawn {study_text.describe_truths(record)}, so uniform ranks and 90% coverage "
        "are not promised. A departure shows how the priors or the model bias the estimates there."
    ]


class Verdict(NamedTuple):
    """A sentence on calibration or coverage, and whether its test was made and passed."""

    text: str
    has_passed: bool


def list_verdicts(result: RecoveryContents) -> list[Verdict]:
    """Return the verdicts on calibration and on coverage."""
    count = result.record["n_fits"] - result.record["n_failed"]
    if count < MIN_VERDICT_REPLICATE_COUNT:
        cause = f"which needs {MIN_VERDICT_REPLICATE_COUNT} replicates; there are {count}"
        return [Verdict(f"Calibration and coverage: no verdict, {cause}.", False)]
    if result.measurement is None:
        table = result.families.set_index("family")
        entry_counts = Counter(map(get_family, result.summary["parameter"]))
        table["n_entries"] = [entry_counts[family] for family in table.index]
        table.index = table.index.map(get_parameter_label)
    else:
        table = result.measurement.set_axis(measurement_text.list_labels(result.measurement))
    return [_assess_calibration(result), _assess_coverage(table, count)]


def _assess_calibration(result: RecoveryContents) -> Verdict:
    p_values = result.calibration.set_index("parameter")["p_value"]
    corrected = (p_values * len(p_values)).clip(upper=1).sort_values()
    tests = f"{format_count(len(p_values), 'test')}, with Bonferroni's correction"
    is_promised = result.record["truths_from_priors"]
    if not (rejected := corrected[corrected < TEST_LEVEL]).size:
        return Verdict(
            f"Calibration: {'passed' if is_promised else 'no departure found'}. The ranks of the "
            f"true values are consistent with uniform (smallest p of {tests}: "
            f"{format_lower_bound(corrected.min(), '.2g')}).",
            True,
        )
    names = join_names(dict.fromkeys(get_parameter_label(get_family(n)) for n in rejected.index))
    evidence = f"The ranks are not uniform for {names} (p < {TEST_LEVEL} in {tests})."
    if not is_promised:
        return Verdict(f"Calibration: departures found. {evidence}", False)
    return Verdict(f"Calibration: failed. {evidence} The computed posteriors may be wrong.", False)


def _assess_coverage(table: pd.DataFrame, replicate_count: int) -> Verdict:
    """Describe `table`, which has `coverage`, its error and `n_entries`, by label."""
    signs = classify_coverage(table, replicate_count)
    if not signs.any():
        return Verdict(
            "Coverage: consistent with 90%. The 90% intervals contain the true value in "
            f"{format_range(table['coverage'], '.0%')} of cases, by parameter.",
            True,
        )
    clauses = [
        f"too {word} for "
        + join_names(f"{name} ({x:.0%})" for name, x in table["coverage"][signs == sign].items())
        for sign, word in ((-1, "low"), (1, "high"))
        if sign in signs
    ]
    others = " The rest are consistent with 90%." * bool(np.any(signs == 0))
    return Verdict(f"Coverage of the 90% intervals: {'; '.join(clauses)}.{others}", False)


def select_headline_families(result: RecoveryContents) -> list[str]:
    """Omit duplicates, the cells' values of any parameter but alpha, and nuisance effects."""
    record, families = result.record, result.families["family"].tolist()
    formula_names = {"alpha", *(text.partition(" ~")[0] for text in record.get("formula", ()))}
    omitted = set(_REDUNDANT_FAMILIES)
    for name, link in registry.LINKS.items():
        if link.cell_parameter:
            omitted.add(link.cell_name)
        if name not in formula_names:
            omitted.add(link.coefficient.name)
        if name not in ("alpha", "delta"):
            omitted |= {link.subject_sd.name, link.interaction_sd.name}
    if "terms" not in record:  # The cells' alphas then show what gamma would.
        omitted.add("gamma")
    return [family for family in families if family not in omitted] or families[:1]


def format_contraction(result: RecoveryContents) -> str:
    """Return the headline finding: how much the data inform each main parameter."""
    contraction = result.families.set_index("family")["contraction"]
    parts = (
        f"{contraction[family]:z.0%} for {get_parameter_label(family)}"
        for family in select_headline_families(result)
    )
    return f"The fraction of the prior's variance that the data remove is {', '.join(parts)}."


def format_methods(result: RecoveryContents) -> str:
    """Return a paragraph for a paper, with its citations."""
    record = result.record
    has_importance_sampling = "importance" in set(result.fits.get("sampler", ()))
    trials = ", on the study's own trials in their order" * study_text.is_fit_recovery(record)
    calibration = f" (simulation-based calibration; {format_citation('modrak2023')[1:]}."
    if record.get("pilot"):
        calibration = (
            ". The refits did not condition on the observed choices, so unlike posterior "
            f"simulation-based calibration {format_citation('sailynoja2025')} this does not "
            "guarantee uniform ranks or nominal coverage."
        )
    elif not record["truths_from_priors"]:
        calibration = "; uniformity is not guaranteed for true values that differ from the priors."
    return (
        f"We assessed parameter recovery {format_citation('wilson2019')} for a model of "
        f"sensitivity to subjective expected utility {format_citation('helzner2026')}: "
        f"{study_text.describe_model(record)}. We simulated "
        f"{format_count(record['n_fits'], 'data set')} of {study_text.describe_design(record)}"
        f"{trials}, with true values drawn {study_text.describe_truths(record)}, and fitted the "
        "model to each. "
        f"{study_text.describe_sampling(record, has_importance_sampling=has_importance_sampling)} "
        "Unconverged fits were retained. We report the error of the posterior mean and the width "
        "and coverage of central 90% intervals, with Monte Carlo standard errors over data sets, "
        f"and χ² tests that the true values' ranks among posterior draws are uniform{calibration}"
    )


def _align_families(families: pd.DataFrame) -> list[str]:
    rows = [["", "RMSE", "prior", "90% width", "prior", "coverage", "contraction"]]
    for family in families.to_dict("records"):
        row = [family["family"]]
        for metric in ("rmse", "width", "coverage", "contraction"):
            row.append(format_with_error(family[metric], family[f"{metric}_se"]))
            if metric in ("rmse", "width"):
                row.append(format_significant(family[f"prior_{metric}"]))
        rows.append(row)
    return align_columns(rows)
