"""Statistics over replicates, each with its Monte Carlo standard error."""

import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from seulab.diagnostics.recovery import ScoreAccumulator
from seulab.formatting import format_with_error


class Estimate(NamedTuple):
    """A value and its Monte Carlo standard error."""

    value: float
    error: float

    def __str__(self) -> str:
        return format_with_error(self.value, self.error)

    @property
    def without_error(self) -> str:
        """The value alone, rounded as in `str`."""
        return str(self).partition(" ±")[0]

    @property
    def percent(self) -> str:
        """The value and its error as percentages."""
        # Scaling the decimal text, not the float, rounds ties as the tables round them.
        text = str(self).replace(",", "")
        return re.sub(r"[\d.]+", lambda number: f"{Decimal(number[0]).scaleb(2):f}%", text)

    def to_columns(self, name: str) -> dict[str, float]:
        """Return the value and its error as the columns `name` and `name_se` of a table row."""
        return {name: self.value, f"{name}_se": self.error}


def estimate_mean(scores: pd.Series, metric: str = "mean") -> Estimate:
    """Return the mean of `scores`, or its square root if `metric` is `rmse`."""
    columns = ScoreAccumulator.from_scores({metric: scores.to_numpy(float)}).compute_metrics()
    return Estimate(float(columns[metric]), float(columns[f"{metric}_se"]))


def estimate_correlation(x: pd.Series, y: pd.Series) -> Estimate:
    """Return Pearson's correlation. Its error does not assume normality."""
    x, y = ((values - values.mean()) / values.std(ddof=0) for values in (x, y))
    correlation = (x * y).mean()
    influence = x * y - correlation * (x**2 + y**2) / 2
    return Estimate(float(correlation), float(influence.std() / np.sqrt(influence.count())))
