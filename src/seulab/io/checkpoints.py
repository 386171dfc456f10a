"""Checkpoints: finished work in a `.npz` file, from which an interrupted run resumes.

A schema gives the stored name of each array, so renaming a Python attribute changes no file.
Writes are atomic, and a corrupt file reads as absent, so that its work is done again.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seulab.io import files


class StoredArray(NamedTuple):
    """One array of a checkpoint."""

    #: The name in the file. It never changes.
    name: str
    #: The attribute that holds the array in Python.
    attribute: str
    #: For an array that older checkpoints lack, the value to fill in. The result has the shape of
    #: the schema's first array. None if the array is required.
    default: str | float | None = None


type CheckpointSchema = Sequence[StoredArray]

#: The `Fit` of one data set, which must not have failed.
FIT_SCHEMA: CheckpointSchema = (
    StoredArray("status", "status"),
    StoredArray("attempts", "attempts"),
    StoredArray("draws", "draws"),
    # One row each for mean, sd, q05, q50, q95, rhat, ess_bulk and ess_tail, in that order.
    StoredArray("summary", "summary"),
    StoredArray("divergent", "divergent"),
    StoredArray("divergence_rate", "divergence_rate"),
    StoredArray("reason", "reason"),
    StoredArray("sampler", "sampler", default=""),
    StoredArray("pareto_k", "pareto_k", default=np.nan),
)
#: `ReplicateFits`: a block of `recover`, or a chunk of the pipeline.
REPLICATE_FITS_SCHEMA: CheckpointSchema = (
    StoredArray("replicate", "replicate"),
    StoredArray("status", "status"),
    StoredArray("reason", "reason"),
    StoredArray("attempts", "attempts"),
    StoredArray("divergence_rate", "divergence_rate"),
    StoredArray("truth", "truth"),
    StoredArray("mean", "mean"),
    StoredArray("sd", "sd"),
    StoredArray("q05", "q05"),
    StoredArray("q50", "q50"),
    StoredArray("q95", "q95"),
    StoredArray("rhat", "rhat"),
    StoredArray("ess_bulk", "ess_bulk"),
    StoredArray("ess_tail", "ess_tail"),
    StoredArray("rank", "rank"),
    StoredArray("delta_correlation", "delta_correlation"),
    StoredArray("sampler", "sampler", default=""),
    StoredArray("pareto_k", "pareto_k", default=np.nan),
)
#: `ReplicateScores`: a block of `recover --compare`.
REPLICATE_SCORES_SCHEMA: CheckpointSchema = (
    StoredArray("replicate", "replicate"),
    StoredArray("reason", "reason"),
    StoredArray("verdict", "verdict"),
    StoredArray("status", "fit_status"),
    StoredArray("elpd", "elpd"),
    StoredArray("difference_se", "difference_se"),
)
#: `StudyScores`: a block of `plan`.
STUDY_SCORES_SCHEMA: CheckpointSchema = (
    StoredArray("replicate", "replicate"),
    StoredArray("status", "status"),
    StoredArray("reason", "reason"),
    StoredArray("score", "score"),
)


def write_checkpoint(path: Path, schema: CheckpointSchema, source: object) -> None:
    """Write the attributes of `source` that `schema` lists to `path`, atomically."""
    arrays = {entry.name: getattr(source, entry.attribute) for entry in schema}
    with files.replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_checkpoint(path: Path, schema: CheckpointSchema) -> dict[str, Any] | None:
    """Return the values in `path` by attribute name, with scalars as Python objects.

    Return None if the file is missing or corrupt, or lacks an array that `schema` requires.
    """
    arrays = _read_arrays(path)
    if any(entry.name not in arrays and entry.default is None for entry in schema):
        return None
    values, shape = {}, arrays[schema[0].name].shape
    for entry in schema:
        array = arrays[entry.name] if entry.name in arrays else np.full(shape, entry.default)
        values[entry.attribute] = array if array.ndim else array.item()
    return values


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays in `path` by stored name, or none if the file is missing or corrupt."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return dict(archive)
    except PermissionError, MemoryError:
        raise  # The file may be intact, and callers delete or overwrite one that reads as absent.
    except Exception:  # Corrupt bytes raise many exception types, in both zipfile and NumPy.
        return {}
