"""`RecoveryResult`: the tables of a recovery study."""

from pathlib import Path
from typing import Any, Self

import pandas as pd

from seulab.errors import InputError
from seulab.io import manifests, schemas, spreadsheets
from seulab.workflows.recover.contents import RecoveryContents
from seulab.workflows.recover.text import format_summary
lazy from seulab.workflows.recover.report import build_recovery_report

_PANDAS_DTYPES = {"string": "str", "int64": "int64", "double": "float64"}


class RecoveryResult(RecoveryContents):
    """The tables of a completed recovery study. It prints as a summary.

    Parameters
    ----------
    replicates : pandas.DataFrame
        One row per replicate and parameter: the truth, estimates, rank and diagnostics.
    fits : pandas.DataFrame
        One row per replicate: the sampler, its status and its diagnostics.
    summary : pandas.DataFrame
        One row per parameter: the metrics, their Monte Carlo errors and the prior's baseline.
    families : pandas.DataFrame
        The metrics of `summary`, averaged over each family of parameters.
    calibration : pandas.DataFrame
        One row per parameter: a test that its ranks are uniform.
    record : dict
        The settings, seed and versions, and the numbers of unconverged and failed fits.
    measurement : pandas.DataFrame or None
        For the recovery of a fit: one row per quantity that the fit reports, with its metrics.
    estimates : pandas.DataFrame or None
        For the recovery of a fit: each replicate's truth and estimate of those quantities.

    Examples
    --------
    >>> result = RecoveryResult.load("recovery")  # doctest: +SKIP
    >>> result.summary[["parameter", "rmse", "coverage"]]  # doctest: +SKIP
    """

    @classmethod
    def load(cls, directory: str | Path) -> Self:
        """Read the results of a recovery study.

        Parameters
        ----------
        directory : str or Path
            The output directory of ``seulab recover`` or `ParameterRecovery.run`.

        Returns
        -------
        RecoveryResult

        Raises
        ------
        InputError
            If the results are incomplete, corrupt, of another kind or from a later format version.

        Examples
        --------
        >>> print(RecoveryResult.load("recovery"))  # doctest: +SKIP
        """
        directory = Path(directory)
        record = manifests.read_record(
            directory, schemas.RECOVERY_FORMAT, schemas.RECOVERY_FORMAT_VERSION
        )
        try:
            replicates = pd.read_parquet(directory / "replicates.parquet")
            return cls(replicates, **read_tables(directory, record))
        except OSError, ValueError:
            raise InputError(f"{directory}: the tables are corrupt; run the study again") from None

    def __repr__(self) -> str:
        return format_summary(self)

    def _repr_html_(self) -> str:
        return build_recovery_report(self).render_for_notebook()


def read_tables(directory: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of `RecoveryContents` but `replicates`, which may not fit in memory."""
    directory = directory.absolute()  # pandas would expand a leading "~".
    tables = {
        name: pd.read_csv(directory / f"{name}.csv")
        for name in ("summary", "families", "calibration")
    }
    tables["fits"] = pd.read_parquet(directory / "fits.parquet")
    if schemas.MEASUREMENT_FILE_NAME in record.get("files", ()):
        dtypes = {name: _PANDAS_DTYPES[kind] for name, kind in schemas.MEASUREMENT_SCHEMA.items()}
        measurement = spreadsheets.read_csv(directory / schemas.MEASUREMENT_FILE_NAME, dtypes)
        tables["measurement"] = measurement.fillna({"term": ""})
        tables["estimates"] = pd.read_parquet(directory / schemas.ESTIMATES_FILE_NAME)
    return tables | {"record": record}
