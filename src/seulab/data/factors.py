"""Factors, predictor terms and treatment coding, shared by designs and tables of choices."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from seulab.arrays import FloatArray, IntArray, LabelArray

#: The factors that have an id column of their own in a table of choices.
ID_FACTORS = SUBJECT, CONDITION = "subject", "condition"
#: What joins the levels in a cell's name: in a generated design, and in one read from a table.
DESIGN_SEPARATOR, TABLE_SEPARATOR = "/", " / "
#: The level index of a unit whose level is unknown.
MISSING_LEVEL = -1
#: A variable's name that needs no backticks in a formula.
PLAIN_NAME_PATTERN = r"[^\W\d][\w.]*"


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical variable over some units: cells, problems or menu slots."""

    #: Empty for a factor that only distinguishes cells, and has no predictor terms.
    name: str
    #: The level names. The first is the reference level.
    levels: tuple[str, ...]
    #: Each unit's index into `levels`, or `MISSING_LEVEL`. A cell's level is never missing.
    indices: IntArray

    @property
    def labels(self) -> LabelArray:
        """Each unit's level name, or "" if it is missing."""
        return np.array([*self.levels, ""], object)[self.indices]

    def parse_levels(self) -> FloatArray:
        """Return each level as a number, or NaN if it is text."""
        numbers = np.full(len(self.levels), np.nan)
        for index, level in enumerate(self.levels):
            with suppress(ValueError):
                numbers[index] = float(level.replace("_", "?"))  # Python reads 1_2 as 12.
        return numbers

    def select_units(self, units: IntArray) -> Self:
        """Return the factor over the units at the indices `units`, with the same levels."""
        return type(self)(self.name, self.levels, self.indices[units])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Factor)
            and (self.name, self.levels) == (other.name, other.levels)
            and np.array_equal(self.indices, other.indices)
        )


class PredictorTerm(NamedTuple):
    """What a column of predictors holds: a covariate, or the indicator of a factor's level."""

    #: The name of the covariate or factor.
    variable: str
    #: None for a covariate.
    level: str | None = None

    @property
    def name(self) -> str:
        """The label in results and design files."""
        return self.variable if self.level is None else f"{self.variable}={self.level}"

    @property
    def is_id_level(self) -> bool:
        """Whether the term codes a subject or condition, which a table has as an id column."""
        return self.level is not None and self.variable in ID_FACTORS


type PredictorColumns = dict[PredictorTerm, FloatArray]


def quote_name(name: str) -> str:
    """Return a variable's `name` as a formula writes it."""
    return name if re.fullmatch(PLAIN_NAME_PATTERN, name) else f"`{name}`"


def encode_treatment(factors: Iterable[Factor]) -> PredictorColumns:
    """Return an indicator column for every level but the first, of each factor that has a name."""
    return {
        PredictorTerm(factor.name, level): (factor.indices == index).astype(float)
        for factor in factors
        if factor.name
        for index, level in enumerate(factor.levels[1:], start=1)
    }


def stack_predictors(
    columns: PredictorColumns, cell_count: int
) -> tuple[FloatArray, tuple[PredictorTerm, ...]]:
    """Return the cells x terms matrix and its terms. Of terms with one name, the last is used."""
    terms = tuple({term.name: term for term in columns}.values())
    return np.array([columns[term] for term in terms]).reshape(-1, cell_count).T, terms


def cross_factors(levels_by_name: Mapping[str, Sequence[str]]) -> tuple[Factor, ...]:
    """Return factors over every combination of levels. The last factor varies fastest."""
    ranges = [range(len(levels)) for levels in levels_by_name.values()]
    indices = np.array(list(itertools.product(*ranges)), int).T
    return tuple(
        Factor(name, tuple(levels), row)
        for (name, levels), row in zip(levels_by_name.items(), indices, strict=True)
    )


def join_levels(factors: Iterable[Factor], separator: str = DESIGN_SEPARATOR) -> tuple[str, ...]:
    """Return a name for each unit: its level of each factor, joined by `separator`."""
    return tuple(map(separator.join, zip(*(factor.labels for factor in factors), strict=True)))
