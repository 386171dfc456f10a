"""`RecoveryContents` and `ModelRecoveryContents`: the data that the text and the reports format."""

from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True, repr=False)
class RecoveryContents:
    """A parameter recovery's tables and record. `RecoveryResult` documents the attributes."""

    replicates: pd.DataFrame
    fits: pd.DataFrame
    summary: pd.DataFrame
    families: pd.DataFrame
    calibration: pd.DataFrame
    record: dict[str, Any]
    measurement: pd.DataFrame | None = None
    estimates: pd.DataFrame | None = None


@dataclass(frozen=True, repr=False)
class ModelRecoveryContents:
    """A model recovery's tables and record. `ModelRecoveryResult` documents the attributes."""

    confusion: pd.DataFrame
    scores: pd.DataFrame
    record: dict[str, Any]
