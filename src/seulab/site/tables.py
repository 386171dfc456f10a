"""Combine the metrics of several conditions into tables."""

from collections.abc import Mapping, Sequence

import pandas as pd

from seulab.site.results import ConditionResult


def stack_metrics[Label](
    conditions: Mapping[Label, ConditionResult], families: Sequence[str]
) -> pd.DataFrame:
    """Return every metric, with a row per family and condition."""
    return pd.DataFrame(
        {"family": family, "condition": label, **condition.families.loc[family]}
        for family in families
        for label, condition in conditions.items()
        if family in condition.families.index
    )


def select_with_errors(table: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Select `columns`, each followed by its `_se` column if `table` has one."""
    return table[[name for column in columns for name in (column, f"{column}_se") if name in table]]
