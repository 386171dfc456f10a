"""`FitResult`: a fit's tables and draws, and their storage in a directory."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import pandas as pd

from seulab.data.choice_files import read_choice_data, write_choice_data
from seulab.data.readers.paths import PathSource
from seulab.errors import InputError
from seulab.io import files, manifests, spreadsheets
from seulab.io.netcdf import read_netcdf, write_netcdf
from seulab.workflows.fit import schema, text
from seulab.workflows.fit.contents import FitContents
from seulab.workflows.keywords import drop_unset_keywords
lazy from seulab.reporting.images import FigureRenderer
lazy from seulab.workflows.fit.prediction import predict_choices
lazy from seulab.workflows.fit.report import build_fit_report, render_fit_report
lazy from seulab.workflows.fit.startup import start_prediction_worker

#: Matplotlib is not thread-safe, and the directory lock is per thread.
_IO_LOCK = threading.Lock()


class FitResult(FitContents):
    """The estimates, checks and draws of one fit. Printing it gives a text summary.

    `seulab.fit` and `FitResult.load` return one. Each parameter is also an attribute.

    Parameters
    ----------
    record : dict
        The model, priors, seed and versions; the `status` and the `sampler`; and the `notes` and
        identifiability warnings (`limits`).
    posterior : xarray.DataTree
        The draws, in ArviZ's groups. On large data they are thinned, and `draws` has them all.
    summary : DataFrame
        Each parameter's posterior mean, SD, quantiles, R-hat and effective sample sizes.
    priors : DataFrame
        Each parameter's prior mean, SD and 90% interval.
    cells : DataFrame
        Alpha, alpha times sd(eta), and the probability of a best choice, by subject and condition.
    utilities : DataFrame
        Each consequence's or amount's utility, worst first.
    alternatives : DataFrame
        Each alternative's expected utility.
    ratios : DataFrame
        Ratios of sensitivity, by predictor, condition or subject.
    checks : DataFrame
        The posterior predictive checks.
    sensitivity : DataFrame
        The shift of each posterior mean under a changed prior.
    comparison : DataFrame
        The leave-one-out comparison; empty unless `compare` was set.
    subjects : DataFrame
        Each subject's trial count, `low_information` flag, alpha, utilities and other parameters.
    effects : DataFrame
        Every coefficient of every parameter, on its link scale, per original unit of its predictor.
        This and `subjects` are empty in a fit that 0.9.0 or an earlier release stored.
    subject_comparison : DataFrame
        Each compared model's difference from the fitted one, by subject; empty unless `compare`
        was set.
    certainty_equivalents : DataFrame
        The sure amount that each lottery is worth to the population, and each reference gamble to
        each subject; empty without power utility.
    data : ChoiceData, optional
        The choices as they were read, from which the model is rebuilt. None in a fit that 0.11.0
        or an earlier release stored.

    Examples
    --------
    >>> result = FitResult.load("fit")  # doctest: +SKIP
    >>> result.summary.set_index("parameter").loc["alpha", ["q05", "q95"]]  # doctest: +SKIP
    """

    def __repr__(self) -> str:
        return "\n".join(
            [
                *text.format_warnings(self),
                *text.format_summary(self),
                *text.format_caveats(self),
                *text.format_check_results(self),
            ]
        )

    def _repr_html_(self) -> str:
        with _IO_LOCK:
            return build_fit_report(self).render_for_notebook()

    def predict(
        self,
        menus: pd.DataFrame | PathSource,
        *,
        columns: Mapping[str, str] | None = None,
        wide: str | Path | Mapping[str, Any] | None = None,
        sheet: str | None = None,
    ) -> pd.DataFrame:
        """Return the probability of choosing each alternative of new menus, with an interval.

        Parameters
        ----------
        menus : DataFrame, str, Path or list of paths
            A table laid out like the fitted one, with any columns that its formulas read. It needs
            no choices. A subject that the fit lacks is a new one from the same population, as is
            every row's without a subject column. Without a condition column, each menu is
            predicted in every condition. Without positions, none is favoured.
        columns : dict, optional
            The table's column name for any role, if it differs from the fitted table's.
        wide : str, Path or dict, optional
            A wide mapping to use in place of the fit's layout.
        sheet : str, optional
            The sheet to read from a workbook.

        Returns
        -------
        DataFrame
            A row per alternative on a menu, in the table's order: its ids, its `row` in the table,
            and the posterior mean (`probability`) and quantiles of its choice probability. For a
            new subject, the quantiles include the differences between subjects.

        Raises
        ------
        InputError
            If the table is invalid, or has a condition, position, category or kind of outcome for
            which the fit has no parameter.

        Examples
        --------
        >>> result.predict("menus.csv")[["problem", "probability", "q05", "q95"]]  # doctest: +SKIP
        """
        start_prediction_worker()  # Before the imports of `predict_choices`.
        layout = drop_unset_keywords(columns=columns, wide=wide, sheet=sheet)
        return predict_choices(self, menus, layout)

    def save(self, directory: str | Path, *, overwrite: bool = False) -> None:
        """Write the tables, `posterior.nc`, `data.npz` and `report.html`.

        Parameters
        ----------
        directory : str or Path
            The output directory. It must be new, empty, or hold this same fit.
        overwrite : bool, default False
            Whether it may hold a different fit, which is replaced once this one is written.

        Examples
        --------
        >>> seulab.fit("choices.csv").save("fit")  # doctest: +SKIP
        """
        save_fit(self, Path(directory), None, overwrite=overwrite)

    @classmethod
    def load(cls, directory: str | Path) -> Self:
        """Read a stored fit.

        Parameters
        ----------
        directory : str or Path
            A directory that ``seulab fit``, `seulab.fit` or `save` wrote.

        Returns
        -------
        FitResult
            The fit, with all draws in memory.

        Raises
        ------
        InputError
            If the directory holds no finished fit, or a file fails its checksum.

        Examples
        --------
        >>> print(FitResult.load("fit"))  # doctest: +SKIP
        """
        directory = Path(directory)
        with _IO_LOCK:
            record = manifests.read_record(directory, schema.FORMAT, schema.VERSION)
            try:
                tables = {name: read_table(directory, record, name) for name in schema.TABLES}
                record.pop(schema.DTYPES_KEY, None)
                posterior = read_netcdf(directory / schema.POSTERIOR_FILE_NAME)
                has_data = schema.DATA_FILE_NAME in record.get("files", ())
                data = read_choice_data(directory / schema.DATA_FILE_NAME) if has_data else None
                return cls(record, posterior, **tables, data=data)
            except OSError, ValueError:
                raise InputError(f"{directory}: the fit is corrupt; run it again") from None


def save_fit(
    result: FitResult, directory: Path, renderer: FigureRenderer | None, *, overwrite: bool = False
) -> None:
    """Do the work of `FitResult.save`. `renderer` draws the report's figures."""
    tables = {name: getattr(result, name) for name in schema.TABLES}
    dtypes = {name: spreadsheets.get_dtypes(table) for name, table in tables.items()}
    file_names = [table_schema.file_name for table_schema in schema.TABLES.values()]
    with (
        _IO_LOCK,
        manifests.prepare_output_directory(directory, result.record, overwrite=overwrite) as old,
        ThreadPoolExecutor(1) as executor,
    ):
        # Compression, output and checksums release the GIL, so they overlap with the figures.
        report = executor.submit(render_fit_report, result, renderer)
        with manifests.stage_files(directory) as staging_directory:
            for file_name, table in zip(file_names, tables.values(), strict=True):
                spreadsheets.write_csv(staging_directory / file_name, table)
            write_netcdf(staging_directory / schema.POSTERIOR_FILE_NAME, result.posterior)
            if result.data is not None:
                write_choice_data(staging_directory / schema.DATA_FILE_NAME, result.data)
                file_names.append(schema.DATA_FILE_NAME)
            manifests.write_record(
                staging_directory,
                result.record | {schema.DTYPES_KEY: dtypes},
                [schema.POSTERIOR_FILE_NAME, *file_names],
            )
        if old.get("key") != result.record["key"]:  # Leave nothing that describes the other fit.
            for name in {schema.REPORT_FILE_NAME, schema.DATA_FILE_NAME} - set(file_names):
                (directory / name).unlink(missing_ok=True)
        files.write_text(directory / schema.REPORT_FILE_NAME, report.result())


def read_table(directory: Path, record: dict[str, Any], name: str) -> pd.DataFrame:
    """Read the table `name` of the fit with `record`. An optional one that it lacks is empty."""
    table_schema = schema.TABLES[name]
    if table_schema.is_optional and table_schema.file_name not in record.get("files", ()):
        return table_schema.create_empty_table()
    dtypes = record.get(schema.DTYPES_KEY, {}).get(name, schema.LABEL_DTYPES)
    return spreadsheets.read_csv(directory / table_schema.file_name, dtypes)
