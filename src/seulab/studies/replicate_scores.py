"""`ReplicateScores`: the leave-one-out scores of a model recovery's replicates, as arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from seulab.arrays import BoolArray, FloatArray, IntArray, LabelArray
from seulab.inference.options import FAILED, OK
from seulab.io import checkpoints

#: The stored verdicts, besides the statuses `UNCONVERGED` and `FAILED`.
CLEAR, UNCLEAR, UNRELIABLE = "clear", "unclear", "unreliable"


class ReplicateScores(NamedTuple):
    """One row per replicate. A failed fit's estimates are NaN."""

    replicate: IntArray
    #: The error message of one of the replicate's failed fits; empty if none failed.
    reason: LabelArray
    #: replicates x true models: the verdict on the best two models.
    verdict: LabelArray
    # From here on, the shape is replicates x true models x fitted models.
    fit_status: LabelArray
    elpd: FloatArray
    #: The standard error of the difference from the data set's highest `elpd`.
    difference_se: FloatArray

    @property
    def status(self) -> LabelArray:
        """`FAILED` for a replicate with any failed fit, and otherwise `OK`."""
        return np.where((self.fit_status == FAILED).any(axis=(1, 2)), FAILED, OK)

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        """Concatenate the rows of `blocks`."""
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

    def select_rows(self, index: BoolArray) -> Self:
        """Return the rows at `index`."""
        return type(self)(**{name: column[index] for name, column in self._asdict().items()})

    def save(self, path: Path) -> None:
        """Write a checkpoint to `path`, atomically."""
        checkpoints.write_checkpoint(path, checkpoints.REPLICATE_SCORES_SCHEMA, self)

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """Read the checkpoint at `path`, or return None if it is missing or corrupt."""
        columns = checkpoints.read_checkpoint(path, checkpoints.REPLICATE_SCORES_SCHEMA)
        return None if columns is None else cls(**columns)
