"""`ReplicateFits`: the status and estimates of many replicates, as arrays."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from seulab.arrays import BoolArray, FloatArray, IntArray, LabelArray
from seulab.io import checkpoints
lazy from seulab.inference.retries import Fit
lazy from seulab.inference.summary import Summary

#: A truth is ranked among this many thinned draws, so ranks run from 0 to this number.
RANKED_DRAW_COUNT = 99


class Estimates(NamedTuple):
    """What is retained of one fit, with a value per parameter. None means unavailable."""

    #: The fields of `Summary` x parameters.
    summary: FloatArray | None = None
    truth: FloatArray | None = None
    rank: IntArray | None = None
    delta_correlation: FloatArray | None = None


class ReplicateFits(NamedTuple):
    """One row per replicate. The estimates of a failed fit are NaN, and its ranks are -1."""

    replicate: IntArray
    status: LabelArray
    reason: LabelArray
    attempts: IntArray
    divergence_rate: FloatArray
    # From `truth` to `delta_correlation`, the shape is replicates x parameters.
    truth: FloatArray
    mean: FloatArray
    sd: FloatArray
    q05: FloatArray
    q50: FloatArray
    q95: FloatArray
    rhat: FloatArray
    ess_bulk: FloatArray
    ess_tail: FloatArray
    rank: IntArray
    #: The posterior correlation with delta[1].
    delta_correlation: FloatArray
    #: As in `Fit`. Empty and NaN for a fit from a checkpoint that lacks them.
    sampler: LabelArray
    pareto_k: FloatArray

    @classmethod
    def from_fits(
        cls,
        fits: Iterable[tuple[int, Fit, Estimates]],
        replicate_numbers: Sequence[int],
        parameter_count: int,
        on_fit: Callable[[], object] = lambda: None,
    ) -> Self:
        """Collect `fits` into rows, in the order of `replicate_numbers`.

        `fits` yields each replicate's number, fit and estimates, in any order. No draws are
        retained, and `on_fit` is called after each fit.
        """
        missing = np.full(parameter_count, np.nan)
        missing_summary = np.full((len(Summary._fields), parameter_count), np.nan)
        missing_rank = np.full(parameter_count, -1)
        rows = {}
        for number, fit, (summary, truth, rank, correlation) in fits:
            rows[number] = {
                "replicate": number,
                "status": fit.status,
                "reason": fit.reason,
                "attempts": fit.attempts,
                "divergence_rate": fit.divergence_rate,
                "truth": missing if truth is None else truth,
                **Summary(*(missing_summary if summary is None else summary))._asdict(),
                "rank": missing_rank if rank is None else rank,
                "delta_correlation": missing if correlation is None else correlation,
                "sampler": fit.sampler,
                "pareto_k": fit.pareto_k,
            }
            on_fit()
        return cls._make(
            np.array([rows[number][field] for number in replicate_numbers]) for field in cls._fields
        )

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        """Concatenate the rows of `blocks`."""
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

    def select_rows(self, index: slice | BoolArray | list[int]) -> Self:
        """Return the rows at `index`."""
        return type(self)(**{name: column[index] for name, column in self._asdict().items()})

    def select_parameters(self, index: slice) -> Self:
        """Return the parameters at `index`, of every replicate."""
        columns = self._asdict().items()
        return type(self)(**{name: x[:, index] if x.ndim == 2 else x for name, x in columns})

    def save(self, path: Path) -> None:
        """Write a checkpoint to `path`, atomically."""
        checkpoints.write_checkpoint(path, checkpoints.REPLICATE_FITS_SCHEMA, self)

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """Read the checkpoint at `path`, or return None if it is missing or corrupt."""
        columns = checkpoints.read_checkpoint(path, checkpoints.REPLICATE_FITS_SCHEMA)
        return None if columns is None else cls(**columns)
