"""`RowSources`: the file that each row of a table came from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from seulab.arrays import IntArray
from seulab.data.readers.paths import find_common_parts


@dataclass(frozen=True)
class RowSources:
    """In a table of several files, a row's number is its own plus its file's offset."""

    #: Empty for a data frame or a single file, whose path the caller adds to any error.
    paths: tuple[Path, ...] = ()
    offsets: tuple[int, ...] = (0,)

    @property
    def labels(self) -> list[str]:
        """Each file's path below the directory that holds them all."""
        paths = [path.absolute() for path in self.paths]
        start = len(find_common_parts(path.parent for path in paths))
        return [Path(*path.parts[start:]).as_posix() for path in paths]

    def locate_rows(self, row_numbers: ArrayLike) -> tuple[IntArray, IntArray]:
        """Return each row's file index, and its number within that file."""
        indices = np.searchsorted(self.offsets, row_numbers) - 1
        return indices, np.asarray(row_numbers - np.take(self.offsets, indices))

    def format_row(self, row_number: int) -> str:
        """Return the location with which an error about the row starts."""
        index, own_number = self.locate_rows(row_number)
        return f"{self.paths[index]}: row {own_number}" if self.paths else f"row {own_number}"


SINGLE_SOURCE = RowSources()
