"""The pairs of models on which a comparison gives a verdict, from its stored table."""

import math
from typing import NamedTuple

lazy import pandas as pd

from seulab.diagnostics.loo import Outcome, classify_difference
from seulab.inference.options import OK
from seulab.workflows.fit.schema import CHANCE_MODEL


class Verdict(NamedTuple):
    """How far one model is ahead of another in elpd."""

    ahead: str
    behind: str
    difference: float
    standard_error: float
    #: None if either fit is unconverged.
    outcome: Outcome | None


def list_verdicts(table: pd.DataFrame, fitted_label: str, subject_count: int) -> list[Verdict]:
    """Return the verdict on the best two models, and then on each other against the fitted one.

    Chance is omitted where it is behind. A table that 0.10.0 or an earlier release stored has
    differences from the best model only, and no bound on the error of an unreliable estimate.
    """
    rows = table.set_index("model")
    if "error_bound" not in rows:
        rows["error_bound"] = [math.inf if count else 0 for count in rows["unreliable"]]
    names = rows.index.tolist()
    pairs = [(names[0], names[1])]
    if fitted_label in names:
        rank = names.index(fitted_label)
        pairs += [(name, fitted_label) for name in names[:rank]]
        pairs += [(fitted_label, name) for name in names[rank + 1 :] if name != CHANCE_MODEL]
    verdicts = []
    for ahead, behind in dict.fromkeys(pairs):
        if ahead == names[0]:
            name, column = behind, "difference"
        else:
            name, column = behind if ahead == fitted_label else ahead, "difference_from_fitted"
        if column not in rows:
            continue
        difference, standard_error = abs(rows[column][name]), rows[f"{column}_se"][name]
        pair, outcome = rows.loc[[ahead, behind]], None
        if (pair["status"] == OK).all():
            error_bound = pair["error_bound"].sum()
            outcome = classify_difference(difference, standard_error, error_bound, subject_count)
        verdicts.append(Verdict(ahead, behind, difference, standard_error, outcome))
    return verdicts
