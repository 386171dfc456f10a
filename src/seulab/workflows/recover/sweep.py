"""Run every condition of a study file into one output directory."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

lazy import pandas as pd

from seulab.errors import InputError
from seulab.io import files, manifests, schemas
from seulab.studies.study_file import DEFAULT_CONDITION, Condition, read_study_file
from seulab.studies.study_sources import is_fit
from seulab.workflows.recover.runner import prepare_study_directory, run_recovery
lazy from seulab.workflows.recover.fit_recovery import build_fit_recovery
lazy from seulab.workflows.recover.output import RecoverySummary

_INDEX_FILE_NAME = "conditions.json"


def recover_conditions(
    source: Path,
    overrides: Mapping[str, Any],
    directory: Path,
    *,
    cores: int | None,
    progress: bool,
) -> Iterator[RecoverySummary]:
    """Run each condition of `source` into a subdirectory of `directory`, and yield its summary.

    A fit, or a study without named conditions or sweeps, is written to `directory` itself.
    """
    run_condition = partial(run_recovery, cores=cores, progress=progress)
    if is_fit(source):
        yield run_condition(build_fit_recovery(source, overrides), directory)
        return
    conditions = read_study_file(source, overrides)
    if list(conditions) == [DEFAULT_CONDITION]:
        yield run_condition(conditions[DEFAULT_CONDITION].recovered, directory, name=source.name)
        return
    _validate_index(directory, conditions)  # An unrelated directory must not get a lock file.
    with manifests.lock_directory(directory):
        _prepare_conditions(directory, conditions)
        for name, condition in conditions.items():
            study_name = f"{source.name}, condition {name}"
            summary = run_condition(condition.recovered, directory / name, name=study_name)
            yield summary._replace(text=f"{name}\n{summary.text}")
        for file_name in ("summary.csv", "families.csv", "confusion.csv"):
            _concatenate_tables(directory, list(conditions), file_name)


def _validate_index(directory: Path, conditions: Mapping[str, Condition]) -> None:
    """Raise `InputError` unless `directory` is empty or holds a subset of `conditions`."""
    if not (index_path := directory / _INDEX_FILE_NAME).exists():
        manifests.require_empty_directory(directory)
    elif removed := set(files.read_json(index_path).get("conditions", ())) - set(conditions):
        raise InputError(
            f"{directory} holds a study with the condition '{min(removed)}'; "
            "choose another directory"
        )


def _prepare_conditions(directory: Path, conditions: Mapping[str, Condition]) -> None:
    """Validate every condition's subdirectory before any sampling, and write the index."""
    _validate_index(directory, conditions)
    for name, condition in conditions.items():
        if (directory / name).exists():
            with prepare_study_directory(directory / name, condition.recovered):
                pass
    index = {
        "format": schemas.CONDITIONS_FORMAT,
        "format_version": schemas.CONDITIONS_FORMAT_VERSION,
        "conditions": list(conditions),
    }
    files.write_json(directory / _INDEX_FILE_NAME, index)


def _concatenate_tables(directory: Path, condition_names: list[str], file_name: str) -> None:
    """Concatenate the `file_name` of each condition that has one, with a column `condition`."""
    paths = {name: directory / name / file_name for name in condition_names}
    tables = {name: pd.read_csv(path, dtype=str) for name, path in paths.items() if path.exists()}
    if not tables:
        return
    table = pd.concat(tables, names=["condition"]).reset_index(level=0)
    files.write_text(directory / file_name, table.to_csv(index=False, lineterminator="\n"))
