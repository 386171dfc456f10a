"""Say whether a study can measure what its fit reports, from the table `measurement`."""

import math

import pandas as pd

from seulab.formatting import align_columns, format_significant, format_with_error
from seulab.model.labels import get_parameter_label
from seulab.workflows.recover.measurement import (
    MIN_CONTRACTION,
    MIN_CONTRAST_CONTRACTION,
    MIN_CORRELATION,
    MIN_DETECTION,
)
from seulab.workflows.recover.study_text import Record, join_names
from seulab.workflows.recover.verdicts import MIN_VERDICT_REPLICATE_COUNT, classify_coverage

#: The answer has a sentence for each of this many ratios and effects.
_MAX_CONTRAST_COUNT = 4


def format_parameter(name: str) -> str:
    """Return the label of a quantity's `parameter`."""
    family, _, number = name.rpartition("_")
    return (
        f"{get_parameter_label(family)} {number}" if number.isdigit() else get_parameter_label(name)
    )


def list_labels(table: pd.DataFrame) -> list[str]:
    """Return a label for each row of `measurement`, which says what kind of quantity it is."""
    templates = {
        "population": "{parameter}",
        "subject": "subjects' {parameter}",
        "ratio": "log ratio {term}",
        "effect": "effect of {term} on {parameter}",
    }
    return [
        templates[kind].format(parameter=format_parameter(parameter), term=term)
        for kind, parameter, term in table[["kind", "parameter", "term"]].to_numpy()
    ]


def format_answer(table: pd.DataFrame, record: Record) -> list[str]:
    """Return the overall answer, and then the findings for each kind of quantity."""
    table = table.set_axis(list_labels(table))
    population, subjects = (table[table["kind"] == kind] for kind in ("population", "subject"))
    contrasts = table[table["kind"].isin(["ratio", "effect"])]
    owner = (
        "The population's values" if record["pilot"]["n_subjects"] > 1 else "The subject's values"
    )
    lines = [
        f"Can this study measure what it reports? {_format_verdict(table, record)}.",
        f"{owner}: {_format_groups(population)}. Measured means that the data remove "
        f"{MIN_CONTRACTION:.0%} of the prior's variance.",
    ]
    if len(subjects):
        labels = [
            f"{format_parameter(name)} ({correlation:.2f})"
            for name, correlation in subjects[["parameter", "correlation"]].to_numpy()
        ]
        lines.append(
            f"Differences between subjects: {_format_groups(subjects.set_axis(labels))}. These are "
            f"correlations of estimates with true values, and {MIN_CORRELATION} counts as measured."
        )
    primary = contrasts[contrasts["primary"] == 1]
    lines += [_format_contrast(row) for _, row in primary.head(_MAX_CONTRAST_COUNT).iterrows()]
    if len(contrasts):
        lines.append(
            f"Ratios and effects measured: {contrasts['measured'].sum():,} of {len(contrasts):,}. "
            f"One counts if its sign is detected in {MIN_DETECTION:.0%} of data sets, or if the "
            f"data remove {MIN_CONTRAST_CONTRACTION:.0%} of its prior variance."
        )
    return lines


def _format_verdict(table: pd.DataFrame, record: Record) -> str:
    """Judge the primary quantities: each must be measured, and its coverage not too low."""
    count = record["n_fits"] - record["n_failed"]
    is_adequate = table["measured"] == 1
    if has_enough := count >= MIN_VERDICT_REPLICATE_COUNT:
        is_adequate &= classify_coverage(table, count) >= 0
    if table["primary"].any():
        is_adequate = is_adequate[table["primary"] == 1]
    qualifier = "" if has_enough else ", provisionally"
    if is_adequate.all():
        return f"Yes{qualifier}, for its main quantities"
    if is_adequate.any():
        names = join_names(is_adequate.index[~is_adequate], 5)
        return f"In part{qualifier}. Not reliably measured: {names}"
    return f"No{qualifier}"


def _format_groups(table: pd.DataFrame) -> str:
    groups = {"measured": table["measured"] == 1, "not measured": table["measured"] == 0}
    return "; ".join(
        f"{name} for {join_names(table.index[mask])}" for name, mask in groups.items() if mask.any()
    )


def _format_contrast(row: pd.Series) -> str:
    if row["kind"] == "ratio":
        subject, null_value = f"The ratio {row['term']}", 1
        size = f"spans a factor of {format_significant(math.exp(row['width']))}"
    else:
        subject, null_value = (
            f"The effect of {row['term']} on {format_parameter(row['parameter'])}",
            0,
        )
        size = f"is {format_significant(row['width'], 2)} wide"
    return (
        f"{subject}: a typical 90% interval {size}. It excludes {null_value} on the true side in "
        f"{row['detection']:.0%} of data sets, and on the wrong side in {row['sign_error']:.0%}."
    )


def align_rows(table: pd.DataFrame) -> list[str]:
    """Return the main metrics of the primary quantities, as aligned lines."""
    rows = [["", "bias", "RMSE", "90% width", "prior", "coverage", "measured"]]
    for label, row in zip(list_labels(table), table.to_dict("records"), strict=True):
        if row["primary"]:
            bias, rmse, width, coverage = (
                format_with_error(row[name], row[f"{name}_se"])
                for name in ("bias", "rmse", "width", "coverage")
            )
            prior, flag = format_significant(row["prior_width"]), "yes" if row["measured"] else "no"
            rows.append([label, bias, rmse, width, prior, coverage, flag])
    return align_columns(rows)
