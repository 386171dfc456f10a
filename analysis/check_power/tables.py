"""The study's rates, with their Monte Carlo errors, as the tables of docs/checks.qmd."""

from collections.abc import Collection, Mapping

import pandas as pd

from analysis.check_power.scenarios import CASES
from analysis.check_power.simulations import GENERAL
from seulab.diagnostics.column_order import COLUMN_ORDER, LABEL
from seulab.diagnostics.term_checks import LABELS
from seulab.formatting import format_significant
from seulab.site.estimates import estimate_mean

type Tables = Mapping[str, pd.DataFrame]


def list_failures(rows: pd.DataFrame) -> pd.Series:
    """Return each replicate's list of failed causes, in the order in which the answer has them."""
    failures = rows["failures"].fillna("").astype(str).str.split()
    return failures.map(lambda causes: [COLUMN_ORDER] if COLUMN_ORDER in causes else causes)


def find_failures(
    rows: pd.DataFrame, causes: Collection[str], count: int | None = None
) -> pd.Series:
    """Return whether any of `causes` is among each replicate's first `count` failures."""
    return list_failures(rows).map(lambda failed: any(c in causes for c in failed[:count]))


def tabulate_power(tables: Tables) -> pd.DataFrame:
    """Return a row per case with an omitted term."""
    rows = []
    for name, case in CASES.items():
        if case.causes:
            table, estimate = tables[name], tables[name]["effect"].median()
            rows.append(
                {
                    "Data": case.description,
                    "Model": case.model,
                    "Detected": estimate_mean(find_failures(table, case.causes)).percent,
                    "Named first": estimate_mean(find_failures(table, case.causes, 1)).percent,
                    "Median estimate": format_significant(estimate, 2),
                }
            )
    return pd.DataFrame(rows)


def tabulate_false_alarms(tables: Tables) -> pd.DataFrame:
    """Return a row per case whose model is true."""
    rows = [
        {
            "Data": case.description,
            "Model": case.model,
            "Any check fails": estimate_mean(list_failures(tables[name]).map(bool)).percent,
        }
        for name, case in CASES.items()
        if not case.causes
    ]
    return pd.DataFrame(rows)


def concatenate_null_rows(tables: Tables) -> pd.DataFrame:
    """Return the replicates of all cases whose model is true."""
    return pd.concat([tables[name] for name, case in CASES.items() if not case.causes])


def tabulate_false_alarms_by_check(tables: Tables) -> pd.DataFrame:
    """Return a row per check, over the data sets with a true model on which it ran."""
    null_rows, rows = concatenate_null_rows(tables), []
    labels = {**LABELS, COLUMN_ORDER: LABEL, GENERAL: "Any general check"}
    for cause, label in labels.items():
        has_run = null_rows["causes"].str.split().map(lambda causes, c=cause: c in causes)
        failures = find_failures(null_rows[has_run], [cause])
        rows.append(
            {
                "Check": label,
                "Data sets": len(failures),
                "False alarms": int(failures.sum()),
                "Rate": estimate_mean(failures).percent,
            }
        )
    return pd.DataFrame(rows)
