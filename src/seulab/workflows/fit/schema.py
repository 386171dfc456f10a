"""The stored format of a fit: its file names, columns and fixed labels."""

import re
from typing import NamedTuple

lazy import pandas as pd

from seulab.io import schemas

FORMAT, VERSION = schemas.FIT_FORMAT, schemas.FIT_FORMAT_VERSION
POSTERIOR_FILE_NAME, DATA_FILE_NAME = schemas.FIT_POSTERIOR_FILE_NAME, schemas.FIT_DATA_FILE_NAME
REPORT_FILE_NAME = "report.html"
#: A model's checkpoint, by key. It is deleted once the results are written.
CHECKPOINT_FILE_NAME = ".draws-{key}.npz"
#: The key of `record.json` that holds each table's dtypes, by table and column name.
DTYPES_KEY = "column_dtypes"
#: The key of `record.json` that holds the unit and the refits of a comparison, if there is one.
COMPARISON_KEY = "comparison"
#: In `posterior.nc`, it marks the groups that have every draw, if the others are thinned.
UNTHINNED_PREFIX = schemas.FIT_UNTHINNED_PREFIX
#: The stored names of a comparison's two baselines.
FREE_VALUE_MODEL, CHANCE_MODEL = "a free value per alternative", "chance"
#: The members of `TABLES` that a comparison fills.
COMPARISON_TABLES = "comparison", "subject_comparison"
#: The dtypes of the label columns, for a record without `DTYPES_KEY`.
LABEL_DTYPES = dict.fromkeys(
    ("name", "alternative", "ratio", "group", "subject", "condition", "parameter", "term"), "str"
)
#: In `ratios.csv`, the label suffix of a subject's ratio to the geometric mean of all subjects.
TYPICAL_SUFFIX = " / typical"

_EMPTY_DTYPES = (
    LABEL_DTYPES
    | dict.fromkeys(("model", "favours", "lottery"), "str")
    | {"trial_count": "int64", "low_information": "bool", "is_reference": "bool"}
)
#: A table may end with the bounds at the fit's level, such as `q025` or `alpha_q975`.
_QUANTILE_PATTERN = r"(\w+_)?q\d+"
_INTERVAL = ("q05", "q50", "q95")
#: The columns of `checks.csv` that the fits of 0.9.0 and earlier lack.
_CAUSE_COLUMNS = "threshold", "cause", "effect", "alpha_ratio", "option"
_SCORE_COLUMNS = (
    *("elpd", "elpd_se", "difference", "difference_se", "unreliable", "status"),
    # The fits of 0.10.0 and earlier lack these.
    *("difference_from_fitted", "difference_from_fitted_se", "error_bound"),
)


class TableSchema(NamedTuple):
    """The file name and the columns, in order, of one stored table."""

    file_name: str
    columns: tuple[str, ...]
    #: The members of `columns` that a table may lack.
    optional_columns: tuple[str, ...] = ()
    #: Whether `columns` are followed by others, which depend on the model.
    has_model_columns: bool = False
    #: Whether the fits of earlier releases lack the file, so that it loads as an empty table.
    is_optional: bool = False

    def select_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the stored columns of `table`. A missing required column raises `KeyError`."""
        absent = set(self.optional_columns) - set(table.columns)
        names = [name for name in self.columns if name not in absent]
        names += [
            name
            for name in table.columns
            if name not in self.columns
            and (self.has_model_columns or re.fullmatch(_QUANTILE_PATTERN, name))
        ]
        return table[names]

    def create_empty_table(self) -> pd.DataFrame:
        """Return a table with `columns` and no rows."""
        return pd.DataFrame(
            {name: pd.Series(dtype=_EMPTY_DTYPES.get(name, float)) for name in self.columns}
        )


#: Each table's schema, by its attribute of `FitResult`.
TABLES = {
    "summary": TableSchema(
        "summary.csv", ("parameter", "mean", "sd", *_INTERVAL, "rhat", "ess_bulk", "ess_tail")
    ),
    "priors": TableSchema("priors.csv", ("parameter", "mean", "sd", "q05", "q95")),
    "cells": TableSchema(
        "cells.csv",
        (
            *("cell", "name", "choices"),
            *("alpha_q05", "alpha_q50", "alpha_q95"),
            *("sharpness_q05", "sharpness_q50", "sharpness_q95"),
            *("best_q05", "best_q50", "best_q95"),
            *("chance", "subject", "condition"),
        ),
        ("subject", "condition"),  # Each is present if it distinguishes the cells.
    ),
    "utilities": TableSchema("utilities.csv", ("consequence", "amount", *_INTERVAL), ("amount",)),
    # `name` is the cell's, and is present if expected utilities differ by cell.
    "alternatives": TableSchema("alternatives.csv", ("name", "alternative", *_INTERVAL), ("name",)),
    "ratios": TableSchema("ratios.csv", ("ratio", *_INTERVAL, "above_one")),
    "checks": TableSchema(
        "checks.csv",
        (
            *("check", "group", "count", "observed", *_INTERVAL, "p_value", "fails"),
            *_CAUSE_COLUMNS,
        ),
        _CAUSE_COLUMNS,
    ),
    "sensitivity": TableSchema(
        "sensitivity.csv", ("change", "quantity", "shift", "shift_se", "notable")
    ),
    # Without a comparison, the table has no rows and only the column `model`.
    "comparison": TableSchema("comparison.csv", ("model", *_SCORE_COLUMNS), _SCORE_COLUMNS),
    "subject_comparison": TableSchema(
        "subject_comparison.csv",
        ("subject", "model", "difference", "difference_se", "error_bound", "favours"),
        is_optional=True,
    ),
    "subjects": TableSchema(
        "subjects.csv",
        ("subject", "trial_count", "low_information", "alpha_q05", "alpha_q50", "alpha_q95"),
        has_model_columns=True,
        is_optional=True,
    ),
    "effects": TableSchema("effects.csv", ("parameter", "term", *_INTERVAL), is_optional=True),
    "certainty_equivalents": TableSchema(
        "certainty_equivalents.csv",
        ("subject", "lottery", "is_reference", "expected_value", *_INTERVAL),
        is_optional=True,
    ),
}
