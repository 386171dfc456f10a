"""`FitContents`: the data of a `FitResult`, which the text and the report format."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from seulab.data.choice_data import ChoiceData
from seulab.intervals import DEFAULT_LEVEL
from seulab.workflows.fit.schema import UNTHINNED_PREFIX


@dataclass(frozen=True, repr=False)
class FitContents:
    """A fit's record, draws and tables. `FitResult` documents the attributes."""

    record: dict[str, Any]
    posterior: xr.DataTree
    summary: pd.DataFrame
    priors: pd.DataFrame
    cells: pd.DataFrame
    utilities: pd.DataFrame
    alternatives: pd.DataFrame
    ratios: pd.DataFrame
    checks: pd.DataFrame
    sensitivity: pd.DataFrame
    comparison: pd.DataFrame
    subjects: pd.DataFrame
    effects: pd.DataFrame
    subject_comparison: pd.DataFrame
    certainty_equivalents: pd.DataFrame
    data: ChoiceData | None = None

    @property
    def level(self) -> float:
        """The probability in each interval of the text, report and plots."""
        return float(self.record.get("level", DEFAULT_LEVEL))

    @property
    def draws(self) -> xr.Dataset:
        """Every draw of the parameters. On large data, the group `posterior` has only some."""
        return self.get_unthinned_group("posterior")

    def get_unthinned_group(self, name: str) -> xr.Dataset:
        """Return the group `name`, with every draw if it is `posterior` or `sample_stats`."""
        groups = self.posterior.children
        return groups.get(UNTHINNED_PREFIX + name, groups[name]).to_dataset()

    @property
    def converged(self) -> bool:
        """Whether the fit meets the convergence criteria."""
        return bool(self.record["status"] == "ok")
