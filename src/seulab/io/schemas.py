"""The stored names of a parameter or model recovery, and those of a fit that a study reads.

Writers take every name and type from here, so renaming a Python field changes no file. A new
column goes last in its table, and into `docs/formats.md`.
"""

from collections.abc import Mapping
from typing import Literal

from seulab.arrays import Columns

#: The Arrow type of each column, in stored order.
type TableSchema = Mapping[str, Literal["int64", "double", "string"]]

FIT_FORMAT = "seulab-fit"
FIT_FORMAT_VERSION = 1
FIT_POSTERIOR_FILE_NAME = "posterior.nc"
FIT_UNTHINNED_PREFIX = "unthinned_"
#: The fits of 0.11.0 and earlier lack this file.
FIT_DATA_FILE_NAME = "data.npz"

RECOVERY_FORMAT = "seulab-recovery"
RECOVERY_FORMAT_VERSION = 1
#: The index of a directory that holds one recovery study per condition.
CONDITIONS_FORMAT = "seulab-conditions"
CONDITIONS_FORMAT_VERSION = 1

REPLICATES_SCHEMA: TableSchema = {
    "replicate": "int64",
    "parameter": "string",
    "truth": "double",
    "mean": "double",
    "sd": "double",
    "q05": "double",
    "q50": "double",
    "q95": "double",
    "rank": "int64",
    "n_ranked": "int64",
    "rhat": "double",
    "ess_bulk": "double",
    "ess_tail": "double",
    "status": "string",
}
FITS_SCHEMA: TableSchema = {
    "replicate": "int64",
    "status": "string",
    "attempts": "int64",
    "divergence_rate": "double",
    "rhat": "double",
    "ess_bulk": "double",
    "ess_tail": "double",
    "reason": "string",
    "sampler": "string",
    "pareto_k": "double",
}
_METRIC_COLUMNS: TableSchema = {
    "bias": "double",
    "bias_se": "double",
    "rmse": "double",
    "rmse_se": "double",
    "coverage": "double",
    "coverage_se": "double",
    "width": "double",
    "width_se": "double",
    "contraction": "double",
    "contraction_se": "double",
    "prior_bias": "double",
    "prior_bias_se": "double",
    "prior_rmse": "double",
    "prior_rmse_se": "double",
    "prior_coverage": "double",
    "prior_coverage_se": "double",
    "prior_width": "double",
}
_COUNT_COLUMNS: TableSchema = {"n_fits": "int64", "n_unconverged": "int64", "n_failed": "int64"}
SUMMARY_SCHEMA: TableSchema = {"parameter": "string", **_METRIC_COLUMNS, **_COUNT_COLUMNS}
FAMILIES_SCHEMA: TableSchema = {"family": "string", **_METRIC_COLUMNS, **_COUNT_COLUMNS}
CALIBRATION_SCHEMA: TableSchema = {
    "parameter": "string",
    "chi_squared": "double",
    "df": "int64",
    "p_value": "double",
    **_COUNT_COLUMNS,
}
#: The tables of a recovery study, by file name.
RECOVERY_TABLES = {
    "replicates.parquet": REPLICATES_SCHEMA,
    "fits.parquet": FITS_SCHEMA,
    "summary.csv": SUMMARY_SCHEMA,
    "families.csv": FAMILIES_SCHEMA,
    "calibration.csv": CALIBRATION_SCHEMA,
}

_QUANTITY_COLUMNS: TableSchema = {"kind": "string", "parameter": "string", "term": "string"}
MEASUREMENT_SCHEMA: TableSchema = {
    **_QUANTITY_COLUMNS,
    "primary": "int64",
    "measured": "int64",
    "n_entries": "int64",
    **{
        metric + suffix: "double"
        for metric in (
            *("bias", "rmse", "coverage", "width", "contraction"),
            *("correlation", "detection", "sign_error"),
        )
        for suffix in ("", "_se")
    },
    "prior_width": "double",
}
ESTIMATES_SCHEMA: TableSchema = {
    "replicate": "int64",
    **_QUANTITY_COLUMNS,
    "subject": "string",
    "truth": "double",
    "mean": "double",
    "q05": "double",
    "q95": "double",
}
#: The further tables of the recovery of a fit.
MEASUREMENT_FILE_NAME, ESTIMATES_FILE_NAME = "measurement.csv", "estimates.parquet"

MODEL_RECOVERY_FORMAT = "seulab-model-recovery"
MODEL_RECOVERY_FORMAT_VERSION = 1
MODEL_SCORES_SCHEMA: TableSchema = {
    "replicate": "int64",
    "true_model": "string",
    "model": "string",
    "elpd": "double",
    "difference": "double",
    "difference_se": "double",
    "selected": "int64",
    "verdict": "string",
    "status": "string",
}
CONFUSION_SCHEMA: TableSchema = {
    "true_model": "string",
    "model": "string",
    "p_selected": "double",
    "p_selected_se": "double",
    "p_true": "double",
    "p_true_se": "double",
    "p_clear": "double",
    "p_clear_se": "double",
    "elpd_difference": "double",
    "elpd_difference_se": "double",
    "pair_accuracy": "double",
    "pair_accuracy_se": "double",
    **_COUNT_COLUMNS,
}
#: The tables of a model recovery, by file name.
MODEL_RECOVERY_TABLES = {"scores.csv": MODEL_SCORES_SCHEMA, "confusion.csv": CONFUSION_SCHEMA}


def apply_schema(schema: TableSchema, columns: Columns) -> Columns:
    """Return `columns` in the order of `schema`. Raise `ValueError` if their names differ."""
    if mismatched := columns.keys() ^ schema.keys():
        raise ValueError(f"columns differ from the stored schema: {', '.join(sorted(mismatched))}")
    return {name: columns[name] for name in schema}
