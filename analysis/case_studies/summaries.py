"""Tables that several case studies store."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray
from seulab.workflows.fit.estimates import compute_intervals


def select_population(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of a hierarchical fit's `summary` that describe the population."""
    return summary[~summary["parameter"].str.match(r"beta|(log_)?alpha\[|\w+_cell|log_lik")]


def stack_by_fit(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables`, with their keys in the column `fit`."""
    return pd.concat(tables, names=["fit"]).reset_index("fit")


def tabulate_intervals(draws: Mapping[Any, FloatArray], prefix: str = "") -> pd.DataFrame:
    """Return a row of quantiles for each key of `draws`, which is in the column `parameter`."""
    intervals = compute_intervals(np.array(list(draws.values())), prefix)
    return pd.DataFrame({"parameter": list(draws), **intervals})
