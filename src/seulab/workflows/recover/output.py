"""Write the tables, record and report of a parameter or model recovery."""

from collections.abc import Iterable
from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from seulab.arrays import Columns
from seulab.errors import SeulabError
from seulab.inference.options import FAILED
from seulab.io import files, manifests, schemas, spreadsheets
from seulab.reporting.images import FigureRenderer
from seulab.studies import tables
from seulab.studies.model_comparison import ModelComparison
from seulab.studies.records import build_study_record
from seulab.studies.replicate_fits import ReplicateFits
from seulab.studies.replicate_scores import ReplicateScores
from seulab.studies.study import Study
from seulab.workflows.recover import model_tables
from seulab.workflows.recover.contents import RecoveryContents
from seulab.workflows.recover.figures import MAX_PLOTTED_REPLICATES
from seulab.workflows.recover.measurement import tabulate_measurement
from seulab.workflows.recover.model_report import build_model_report
from seulab.workflows.recover.model_result import ModelRecoveryResult
from seulab.workflows.recover.report import build_recovery_report
from seulab.workflows.recover.result import read_tables
from seulab.workflows.recover.text import format_summary
from seulab.workflows.recover.verdicts import has_converged
lazy from seulab.workflows.recover.fit_recovery import FitRecovery


class RecoverySummary(NamedTuple):
    """What the command line reports of a finished parameter or model recovery."""

    text: str
    #: Whether at most `MAX_UNCONVERGED_FRACTION` of the fits are unconverged or failed.
    has_converged: bool


def write_recovery(
    directory: Path,
    recovered: Study | FitRecovery,
    blocks: Iterable[ReplicateFits],
    name: str = "",
    executor: Executor | None = None,
) -> RecoverySummary:
    """Write the results of `blocks` to `directory`.

    `name` is the study's, for the report. The processes of `executor` draw some of its images.
    """
    file_names = list(schemas.RECOVERY_TABLES)
    if isinstance(recovered, Study):
        study, record = recovered, build_study_record(recovered)
    else:
        study, record, fits = recovered.study, recovered.record, ReplicateFits.join(list(blocks))
        blocks = [fits.select_parameters(slice(study.parameter_index.size))]
    accumulator = tables.RecoveryAccumulator(study)
    with manifests.stage_files(directory) as staging_directory:
        plotted_fits = _write_blocks(staging_directory, accumulator, blocks)
        if accumulator.status_counts.keys() == {FAILED}:
            raise SeulabError(f"every fit failed. One of them reported: {plotted_fits.reason[0]}")
        _write_csv(staging_directory / "summary.csv", accumulator.tabulate_summary())
        _write_csv(staging_directory / "families.csv", accumulator.tabulate_families())
        _write_csv(staging_directory / "calibration.csv", accumulator.tabulate_calibration())
        if not isinstance(recovered, Study):
            file_names += _write_measurement(staging_directory, recovered, fits)
        study.design.save(staging_directory / "design.json")
        record = record | accumulator.count_fits() | ({"name": name} if name else {})
        record = manifests.write_record(staging_directory, record, file_names)
    first_replicates = pd.DataFrame(tables.tabulate_replicates(plotted_fits, accumulator.names))
    result = RecoveryContents(first_replicates, **read_tables(directory, record))
    rank_counts = pd.DataFrame(accumulator.ranks, accumulator.names)
    report = build_recovery_report(result, rank_counts, FigureRenderer(executor))
    files.write_text(directory / "report.html", report.render())
    return RecoverySummary(format_summary(result), has_converged(record))


def _write_measurement(directory: Path, recovery: FitRecovery, fits: ReplicateFits) -> list[str]:
    """Write the tables of the reported quantities, and return their file names."""
    measurement, estimates = tabulate_measurement(
        recovery.draw_prior_quantities(),
        recovery.data_model.data.subject.levels,
        fits.select_parameters(slice(recovery.study.parameter_index.size, None)),
    )
    spreadsheets.write_csv(directory / schemas.MEASUREMENT_FILE_NAME, measurement)
    table = pa.Table.from_pandas(estimates, pa.schema(schemas.ESTIMATES_SCHEMA), False)
    parquet.write_table(table, directory / schemas.ESTIMATES_FILE_NAME)
    return [schemas.MEASUREMENT_FILE_NAME, schemas.ESTIMATES_FILE_NAME]


def write_model_recovery(
    directory: Path, comparison: ModelComparison, scores: ReplicateScores, name: str = ""
) -> RecoverySummary:
    """Write the results of `scores` to `directory`. `name` is the study's, for the report."""
    tables = model_tables.tabulate_model_recovery(list(comparison.studies), scores)
    record = model_tables.build_comparison_record(comparison) | model_tables.count_fits(scores)
    record |= {"name": name} if name else {}
    with manifests.stage_files(directory) as staging_directory:
        for file_name, columns in tables.items():
            _write_csv(staging_directory / file_name, columns)
        comparison.study.design.save(staging_directory / "design.json")
        manifests.write_record(staging_directory, record, tables)
    result = ModelRecoveryResult.load(directory)
    files.write_text(directory / "report.html", build_model_report(result).render())
    return RecoverySummary(str(result), has_converged(record))


def _write_blocks(
    directory: Path, accumulator: tables.RecoveryAccumulator, blocks: Iterable[ReplicateFits]
) -> ReplicateFits:
    """Write and accumulate one block at a time. Return the first replicates, for plotting."""
    first_blocks: list[ReplicateFits] = []
    with (
        _open_parquet(directory / "replicates.parquet") as replicates_writer,
        _open_parquet(directory / "fits.parquet") as fits_writer,
    ):
        for block in blocks:
            if accumulator.status_counts.total() < MAX_PLOTTED_REPLICATES:
                first_blocks.append(block)
            accumulator.add(block)
            columns = tables.tabulate_replicates(block, accumulator.names)
            replicates_writer.write_table(pa.table(columns, replicates_writer.schema))
            fits_writer.write_table(pa.table(tables.tabulate_fits(block), fits_writer.schema))
    return ReplicateFits.join(first_blocks).select_rows(slice(MAX_PLOTTED_REPLICATES))


def _open_parquet(path: Path) -> parquet.ParquetWriter:
    """Return a writer with the stored schema of the table that `path` names."""
    schema = schemas.RECOVERY_TABLES[path.name]
    string_columns = [name for name, arrow_type in schema.items() if arrow_type == "string"]
    return parquet.ParquetWriter(path, pa.schema(schema), use_dictionary=string_columns)


def _write_csv(path: Path, columns: Columns) -> None:
    """Write the table that `path` names, with NaN as an empty field.

    Floats are rounded to 8 digits, beyond which a sum depends on the partition into blocks.
    """
    arrays = {}
    for name, arrow_type in (schemas.RECOVERY_TABLES | schemas.MODEL_RECOVERY_TABLES)[
        path.name
    ].items():
        column = columns[name]
        values = [float(f"{x:.8g}") for x in column] if arrow_type == "double" else column
        arrays[name] = pa.array(values, arrow_type, from_pandas=True)
    csv.write_csv(pa.table(arrays), path)
