"""A directory of checkpoints, each a block of consecutive replicates named by its range."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from seulab.arrays import BoolArray, IntArray, LabelArray
from seulab.inference.options import FAILED


class Block(Protocol):
    """A table with one row per replicate: `ReplicateFits` or `ReplicateScores`."""

    @property
    def replicate(self) -> IntArray:
        """Each row's replicate number."""

    @property
    def status(self) -> LabelArray:
        """Each row's status. A row that is `FAILED` is computed again by the next run."""

    def select_rows(self, index: BoolArray) -> Self:
        """Return the rows at `index`."""

    def save(self, path: Path) -> None:
        """Write a checkpoint to `path`, atomically."""

    @classmethod
    def load(cls, path: Path) -> Self | None:
        """Read the checkpoint at `path`, or return None if it is missing or corrupt."""


def get_block_path(directory: Path, replicate_numbers: range) -> Path:
    """Return the path of a block. Paths sort by their first replicate."""
    return directory / f"{replicate_numbers[0]:07d}-{replicate_numbers[-1]:07d}.npz"


def load_blocks[B: Block](
    directory: Path, replicate_numbers: range, block_type: type[B]
) -> Iterator[B]:
    """Yield those of `replicate_numbers` that `directory` holds, in order and each only once."""
    start, stop = replicate_numbers.start, replicate_numbers.stop
    for path in sorted(directory.glob("*.npz")):
        if (block := block_type.load(path)) is not None:
            block = block.select_rows((block.replicate >= start) & (block.replicate < stop))
            if len(block.replicate):
                start = block.replicate[-1] + 1
                yield block


def save_completed_fits(directory: Path, fits: Block | None) -> None:
    """Save `fits` as blocks. Failed fits are omitted, because the cause may be transient."""
    if fits is not None:
        for numbers in split_into_ranges(fits.replicate[fits.status != FAILED]):
            block = fits.select_rows(np.isin(fits.replicate, numbers))
            block.save(get_block_path(directory, numbers))


def discard_failed_fits(directory: Path, block_type: type[Block]) -> None:
    """Delete the corrupt blocks and failed fits in `directory`, so that they are fitted again."""
    for path in directory.glob("*.npz"):
        if (block := block_type.load(path)) is None or FAILED in block.status:
            save_completed_fits(directory, block)
            path.unlink(missing_ok=True)


def find_missing_replicates(
    directory: Path, replicate_numbers: range, block_type: type[Block]
) -> IntArray:
    """Return those of `replicate_numbers` that no block in `directory` holds."""
    is_missing = np.ones(len(replicate_numbers), bool)
    for block in load_blocks(directory, replicate_numbers, block_type):
        is_missing[block.replicate - replicate_numbers.start] = False
    return np.flatnonzero(is_missing) + replicate_numbers.start


def split_into_ranges(numbers: IntArray) -> list[range]:
    """Split increasing `numbers` into maximal ranges of consecutive integers."""
    segments = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return [range(segment[0], segment[-1] + 1) for segment in segments if len(segment)]
