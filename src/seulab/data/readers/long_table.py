"""`LongTable`: a long or wide table after parsing, with one row per alternative on a menu."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from seulab.arrays import BoolArray, FloatArray, IntArray, LabelArray
from seulab.data.factors import ID_FACTORS, MISSING_LEVEL
from seulab.data.readers.row_sources import SINGLE_SOURCE, RowSources
from seulab.errors import InputError

#: Keys of `LongTable.ids`: the file within which a problem id is unique, and the number of each
#: copy of a problem that has a count.
FILE, COPY = "file", "copy"
#: Together, these ids identify a problem.
PROBLEM_KEY = (*ID_FACTORS, FILE, "problem", COPY)


class LongTable(NamedTuple):
    """Parallel arrays. Missing values are NaN."""

    #: The row number in the user's table; see `sources`.
    row_numbers: IntArray
    #: `problem`, and those of `subject`, `condition` and `alternative` that the table has; and
    #: `FILE` if problem ids restart in each, and `COPY` once counts are expanded.
    ids: dict[str, pd.Categorical]
    chosen: BoolArray
    available: BoolArray
    #: Rows x K, with no columns if there are no lotteries.
    probabilities: FloatArray
    #: Whether the row is a "none of these" alternative.
    is_outside: BoolArray
    features: dict[str, FloatArray | pd.Categorical]
    predictors: dict[str, FloatArray]
    #: Columns with one value per problem: `trial`, and those that the caller requested.
    variables: dict[str, FloatArray | pd.Categorical]
    position: pd.Categorical | None = None
    #: Rows x K: the amount beside each probability.
    amounts: FloatArray | None = None
    ambiguity: FloatArray | None = None
    #: How many choices the row stands for.
    counts: FloatArray | None = None
    #: For a long table: whether `chosen` is "no", rather than "yes" or blank.
    is_declined: BoolArray | None = None
    sources: RowSources = SINGLE_SOURCE

    @property
    def is_wide(self) -> bool:
        """Whether the user's table has a row per trial."""
        return self.is_declined is None

    def index_problems(self) -> IntArray:
        """Return an index from 0 for each row, which the rows of one problem share."""
        ids = pd.DataFrame({role: self.ids[role].codes for role in PROBLEM_KEY if role in self.ids})
        return np.asarray(ids.groupby(list(ids)).ngroup())

    def reject_rows(self, mask: ArrayLike, format_cause: Callable[[int], str]) -> None:
        """Raise for the lowest row number in `mask`. `format_cause` receives that row's index."""
        indices = np.flatnonzero(mask)
        if len(indices):
            index = int(indices[self.row_numbers[indices].argmin()])
            raise InputError(
                f"{self.sources.format_row(self.row_numbers[index])}: {format_cause(index)}"
            )

    def select_rows(self, mask: BoolArray) -> LongTable:
        """Return the rows at which `mask` is true."""
        return self if mask.all() else self.take_rows(np.flatnonzero(mask))

    def take_rows(self, indices: IntArray) -> LongTable:
        """Return a copy of the rows at `indices`."""

        def take_values(values: np.ndarray | dict[str, np.ndarray] | RowSources | None) -> object:
            if isinstance(values, dict):
                return {name: column[indices] for name, column in values.items()}
            return values if isinstance(values, RowSources | None) else values[indices]

        return LongTable._make(map(take_values, self))


def sort_naturally(labels: LabelArray | pd.Categorical) -> pd.Categorical:
    """Order the categories as numbers if they all are, and otherwise so that s2 precedes s10."""
    labels = pd.Categorical(labels).remove_unused_categories()
    text = pd.Series(labels.categories, dtype=str)
    key = pd.to_numeric(text, errors="coerce")
    if key.isna().any():
        key = text.str.casefold().str.replace(r"\d+", lambda match: match[0].zfill(20), regex=True)
    order = pd.DataFrame({"key": key, "text": text}).sort_values(["key", "text"]).index
    codes = np.append(np.argsort(order), MISSING_LEVEL)[labels.codes]
    return pd.Categorical.from_codes(codes, text[order], ordered=True)
