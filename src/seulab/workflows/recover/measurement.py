"""The tables of a `FitRecovery`: how well each reported quantity is recovered."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray
from seulab.diagnostics.recovery import ScoreAccumulator, compute_scores
from seulab.inference.options import FAILED
from seulab.io import schemas
from seulab.model.distributions import INTERVAL_PROBABILITIES
from seulab.model.marginals import Marginals
from seulab.studies.replicate_fits import ReplicateFits
from seulab.workflows.recover.quantities import Quantity

#: A value is measured if the data remove this fraction of its prior variance, halving its SD.
MIN_CONTRACTION = 0.75
#: Subjects' values are measured if their estimates have this correlation with their truths.
MIN_CORRELATION = 0.7
#: A ratio or effect is measured if its sign is detected this often, or else if the data remove this
#: fraction of its prior variance. A ratio's interval then spans about a factor of 2.
MIN_DETECTION, MIN_CONTRAST_CONTRACTION = 0.8, 0.95
#: A quantity whose prior SD is below this is fixed, but for rounding error.
_MIN_PRIOR_SD = 1e-9


def tabulate_measurement(
    prior_quantities: Sequence[Quantity], subject_names: Sequence[str], fits: ReplicateFits
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row per quantity, and a row per replicate and entry of each.

    `fits` has the entries of `prior_quantities`. Fixed quantities and failed fits are omitted.
    """
    fits, rows, tables, end = fits.select_rows(fits.status != FAILED), [], [], 0
    for quantity in prior_quantities:
        end += len(quantity.values)
        if quantity.values.std(axis=1).max() < _MIN_PRIOR_SD:
            continue
        entries = fits.select_parameters(slice(end - len(quantity.values), end))
        labels = {"kind": quantity.kind, "parameter": quantity.parameter, "term": quantity.term}
        rows.append(labels | _measure_quantity(quantity, entries))
        subjects = subject_names if quantity.kind == "subject" else [""]
        columns = {name: getattr(entries, name).ravel() for name in ("truth", "mean", "q05", "q95")}
        ids = {
            "replicate": entries.replicate.repeat(len(subjects)),
            "subject": np.tile(np.array(subjects, object), len(entries.replicate)),
        }
        tables.append(pd.DataFrame(labels | ids | columns))
    return (
        pd.DataFrame(rows, columns=list(schemas.MEASUREMENT_SCHEMA)),
        pd.concat(tables, ignore_index=True)[list(schemas.ESTIMATES_SCHEMA)],
    )


def _measure_quantity(quantity: Quantity, fits: ReplicateFits) -> dict[str, Any]:
    """Return the metrics of one quantity. Subjects are averaged within each replicate."""
    values = quantity.values
    low, high = np.quantile(values, INTERVAL_PROBABILITIES, axis=1)
    prior = Marginals(values.mean(axis=1), values.std(axis=1), low, high)
    scores = dict(compute_scores(fits.truth, fits, prior))
    if quantity.kind == "subject":
        scores["correlation"] = _correlate_rows(fits.truth, fits.mean)[:, None]
    elif quantity.kind != "population":
        agreement = np.sign(fits.truth) * (1.0 * (fits.q05 > 0) - (fits.q95 < 0))
        scores |= {"detection": 1.0 * (agreement > 0), "sign_error": 1.0 * (agreement < 0)}
    means = {name: score.mean(axis=1) for name, score in scores.items()}
    metrics = {
        k: float(v) for k, v in ScoreAccumulator.from_scores(means).compute_metrics().items()
    }
    if quantity.kind == "population":
        is_measured = metrics["contraction"] >= MIN_CONTRACTION
    elif quantity.kind == "subject":
        is_measured = metrics["correlation"] >= MIN_CORRELATION
    else:
        is_detected = metrics["detection"] >= MIN_DETECTION
        is_measured = is_detected or metrics["contraction"] >= MIN_CONTRAST_CONTRACTION
    flags = {"primary": int(quantity.is_primary), "measured": int(is_measured)}
    return metrics | flags | {"n_entries": len(values)}


def _correlate_rows(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the correlation of each pair of rows; NaN if either is constant."""
    first, second = (rows - rows.mean(axis=1, keepdims=True) for rows in (first, second))
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray((first * second).sum(axis=1) / np.where(norms > 0, norms, np.nan))
