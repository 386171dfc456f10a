"""`Problems`: the menus of a study, their alternatives, and the cell that each belongs to."""

import hashlib
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import ClassVar

import numpy as np

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.data.factors import Factor, PredictorTerm
from seulab.data.lotteries import find_invalid_ambiguity, spread_outcomes
from seulab.data.slot_layout import SlotLayout
from seulab.errors import InputError

MAX_CONSEQUENCES = 20
MAX_FEATURES = 500
MAX_CELLS = 20_000
#: The limit on the conditions of a table, and on the predictor terms of a design.
MAX_CONDITIONS = 1_000
MAX_PROBLEMS = 1_000_000
#: A slot is one alternative on one menu: a row of a long table.
MAX_SLOTS = 3_000_000
#: The rounding error allowed in each probability, since published lotteries are rounded.
_PROBABILITY_TOLERANCE = 0.005 + 1e-9
_ARRAY_DTYPES = {
    **dict.fromkeys(("features", "lotteries", "predictors", "amounts", "ambiguity"), float),
    **dict.fromkeys(("members", "sizes", "cell"), int),
}


@dataclass(frozen=True, eq=False)
class Problems:
    """Choice problems over one pool of alternatives.

    The pool lists the R uncertain alternatives and then the S risky ones. A single-level
    study has one cell. Cells have separate alternatives by using different members of the pool.
    """

    max_feature_count: ClassVar[int] = MAX_FEATURES

    #: R x D: the features of each uncertain alternative.
    features: FloatArray
    #: S x K: the probabilities of each risky alternative, worst consequence first.
    lotteries: FloatArray
    #: The pool index, from 0, of each slot: the members of all menus, concatenated.
    members: IntArray
    #: The number of members of each menu.
    sizes: IntArray
    #: The cell index, from 0, of each menu.
    cell: IntArray
    #: Cells x predictors of log alpha.
    predictors: FloatArray = field(default_factory=lambda: np.zeros((1, 0)))
    #: What each column of `predictors` holds.
    predictor_terms: tuple[PredictorTerm, ...] = ()
    cell_names: tuple[str, ...] = ("1",)
    #: The factors that distinguish the cells, each with a level index per cell.
    factors: tuple[Factor, ...] = ()
    #: S x K: the amount of each lottery's outcomes, in ascending order; see `rank_outcomes`. With
    #: uncertain alternatives all rows are equal, and are the consequences that beliefs are over.
    amounts: FloatArray | None = None
    #: S: the fraction of each lottery's odds that is hidden.
    ambiguity: FloatArray | None = None

    def __post_init__(self) -> None:
        for name, dtype in _ARRAY_DTYPES.items():
            if getattr(self, name) is None:
                continue
            array: np.ndarray = np.array(getattr(self, name), dtype=dtype)
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        self._validate_sizes()
        self._validate_alternatives()
        self._validate_menus()
        self._validate_amounts()
        self._validate_ambiguity()

    @property
    def K(self) -> int:
        """The number of consequences, or with `amounts` the most outcomes of any lottery."""
        return int(self.lotteries.shape[1])

    @property
    def D(self) -> int:
        """The number of features."""
        return int(self.features.shape[1])

    @property
    def R(self) -> int:
        """The number of uncertain alternatives."""
        return len(self.features)

    @property
    def S(self) -> int:
        """The number of risky alternatives."""
        return len(self.lotteries)

    @property
    def N(self) -> int:
        """The number of all-risky problems, over all cells."""
        return int(self.all_risky.sum())

    @property
    def M(self) -> int:
        """The number of problems with an uncertain alternative, over all cells."""
        return len(self.sizes) - self.N

    @property
    def cell_count(self) -> int:
        """The number of cells."""
        return len(self.cell_names)

    @property
    def predictor_names(self) -> tuple[str, ...]:
        """The label of each column of `predictors`."""
        return tuple(term.name for term in self.predictor_terms)

    def get_factor(self, name: str) -> Factor | None:
        """Return the factor `name` over the cells, or None if there is none."""
        return next((factor for factor in self.factors if factor.name == name), None)

    @property
    def offers_lotteries(self) -> bool:
        """Whether any menu has a risky alternative."""
        return bool((self.members >= self.R).any())

    @cached_property
    def offered_lotteries(self) -> IntArray:
        """The index in `lotteries` of each one that some menu has."""
        return np.unique(self.members[self.members >= self.R]) - self.R

    @cached_property
    def distinct_amounts(self) -> FloatArray:
        """The amounts of the lotteries that are offered, in ascending order, if they have any."""
        if self.amounts is None:
            return np.zeros(0)
        return np.unique(self.amounts[0 if self.R else self.offered_lotteries])

    @property
    def signs(self) -> tuple[bool, bool]:
        """Whether any amount is a gain, and whether any is a loss."""
        return bool((self.distinct_amounts > 0).any()), bool((self.distinct_amounts < 0).any())

    def spread_amounts(self) -> Problems:
        """Return these problems with a consequence for each of the `distinct_amounts`.

        A lottery with any other amount is on no menu, and is replaced by one that is.
        """
        if self.amounts is None or (self.amounts == self.amounts[0]).all():
            return self
        if (count := len(self.distinct_amounts)) > MAX_CONSEQUENCES:
            raise InputError(
                f"there are {count:,} distinct amounts, and the limit for a free utility of each "
                f"is {MAX_CONSEQUENCES}"
            )
        arrays = {item.name: getattr(self, item.name) for item in fields(Problems)}
        is_valid = np.isin(self.amounts, self.distinct_amounts).all(axis=1)
        rows = np.where(is_valid, np.arange(self.S), self.offered_lotteries[0])
        arrays["ambiguity"] = None if self.ambiguity is None else self.ambiguity[rows]
        arrays["lotteries"], arrays["amounts"] = spread_outcomes(
            self.lotteries[rows], self.amounts[rows]
        )
        return Problems(**arrays)

    def replace_menus(self, members: IntArray, sizes: IntArray) -> Problems:
        """Return other menus over the same pool, in a single cell."""
        return Problems(
            self.features,
            self.lotteries,
            members,
            sizes,
            np.zeros_like(sizes),
            amounts=self.amounts,
            ambiguity=self.ambiguity,
        )

    @cached_property
    def starts(self) -> IntArray:
        """The index in `members` of each menu's first slot."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def slot_problem(self) -> IntArray:
        """The problem index of each slot."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def slot_layout(self) -> SlotLayout:
        """The order of the slots for arrays of draws x slots."""
        return SlotLayout(self.sizes)

    @cached_property
    def cell_problems(self) -> list[IntArray]:
        """The indices of each cell's problems."""
        ends = np.cumsum(np.bincount(self.cell, minlength=self.cell_count))
        return np.split(np.argsort(self.cell, kind="stable"), ends[:-1])

    @cached_property
    def all_risky(self) -> BoolArray:
        """Whether each menu holds lotteries only."""
        return np.logical_and.reduceat(self.members >= self.R, self.starts)

    @property
    def menus(self) -> list[list[int]]:
        """The pool indices of each menu's members."""
        return [menu.tolist() for menu in np.split(self.members, self.starts[1:])]

    @cached_property
    def digest(self) -> str:
        """A hash of the arrays that a fit depends on, with floats rounded to single precision."""
        digest = hashlib.sha256()
        for array in (self.features, self.lotteries, self.predictors):
            digest.update(f"{array.shape}".encode() + array.astype("<f4").tobytes())
        for indices in (self.members, self.sizes, self.cell):
            digest.update(indices.astype("<i8").tobytes())
        for name in ("amounts", "ambiguity"):
            if (values := getattr(self, name)) is not None:
                digest.update(name.encode() + values.astype("<f4").tobytes())
        return digest.hexdigest()

    def __eq__(self, other: object) -> bool:
        # The factors are compared through the names, which every design has.
        return isinstance(other, Problems) and all(
            np.array_equal(getattr(self, name), getattr(other, name))
            for name in (*_ARRAY_DTYPES, "predictor_names", "cell_names")
        )

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self.dimensions.items())
        return f"{type(self).__name__}({sizes})"

    @property
    def dimensions(self) -> dict[str, int]:
        """The design's sizes, by their names in a study file."""
        return {name: getattr(self, name) for name in "MKDRNS"} | {"cells": self.cell_count}

    def _validate_sizes(self) -> None:
        for description, size, min_size, max_size in (
            ("K, the number of consequences,", self.K, 2, MAX_CONSEQUENCES),
            ("D, the number of features,", self.D, min(self.R, 1), self.max_feature_count),
            ("the number of cells", self.cell_count, 1, MAX_CELLS),
            ("the number of problems", len(self.sizes), 1, MAX_PROBLEMS),
            ("the number of menu slots", len(self.members), 0, MAX_SLOTS),
        ):
            if not min_size <= size <= max_size:
                raise InputError(
                    f"{description} should be from {min_size} to {max_size:,}, got {size:,}"
                )
        if self.predictors.shape != (self.cell_count, len(self.predictor_terms)):
            raise InputError("predictors should have one row per cell and one column per term")
        if any(len(factor.indices) != self.cell_count for factor in self.factors):
            raise InputError("each factor should have one level index per cell")

    def _validate_alternatives(self) -> None:
        for row, column, values in (
            ("alternative", "feature", self.features),
            ("lottery", "probability", self.lotteries),
            ("cell", "predictor", self.predictors),
        ):
            for i, j in np.argwhere(~np.isfinite(values))[:1]:
                raise InputError(
                    f"{column} {j + 1} of {row} {i + 1} is {values[i, j]}, not a finite number"
                )
        for i in np.flatnonzero(find_invalid_lotteries(self.lotteries))[:1]:
            raise InputError(
                f"the probabilities of lottery {i + 1} should be non-negative and sum to 1, "
                f"got {self.lotteries[i].tolist()}"
            )

    def _validate_menus(self) -> None:
        pool_size = self.R + self.S
        if len(self.cell) != len(self.sizes) or self.sizes.sum() != len(self.members):
            raise InputError("every problem needs one menu and one cell")
        for m in np.flatnonzero(self.sizes < 2)[:1]:
            raise InputError(f"problem {m + 1} has a menu of {self.sizes[m]}; a choice needs 2")
        for m in np.flatnonzero((self.cell < 0) | (self.cell >= self.cell_count))[:1]:
            raise InputError(f"problem {m + 1} belongs to none of the {self.cell_count} cells")
        for m in self.slot_problem[(self.members < 0) | (self.members >= pool_size)][:1]:
            raise InputError(
                f"problem {m + 1} offers an alternative outside the pool of {pool_size}"
            )

    def _validate_amounts(self) -> None:
        if (amounts := self.amounts) is None:
            return
        if amounts.shape != self.lotteries.shape or not self.S:
            raise InputError("amounts should have one row per lottery and one per probability")
        for i in np.flatnonzero(~np.isfinite(amounts).all(axis=1))[:1]:
            raise InputError(f"the amounts of lottery {i + 1} should be finite numbers")
        for i in np.flatnonzero((np.diff(amounts) < 0).any(axis=1))[:1]:
            raise InputError(f"the amounts of lottery {i + 1} should be in ascending order")
        if self.R and (amounts != amounts[0]).any():
            raise InputError("with uncertain alternatives, all lotteries need the same amounts")
        if len(self.distinct_amounts) < 2:
            raise InputError(f"every amount is {self.distinct_amounts[0]:g}, so none is better")

    def _validate_ambiguity(self) -> None:
        if (ambiguity := self.ambiguity) is None:
            return
        if ambiguity.shape != (self.S,):
            raise InputError("ambiguity should have one value per lottery")
        for i in np.flatnonzero(~((ambiguity >= 0) & (ambiguity <= 1)))[:1]:
            raise InputError(
                f"the ambiguity of lottery {i + 1} should be from 0 to 1, got {ambiguity[i]:g}"
            )
        for i in np.flatnonzero(find_invalid_ambiguity(self.lotteries, ambiguity))[:1]:
            raise InputError(f"lottery {i + 1} has ambiguity, so it needs two possible outcomes")


def find_invalid_lotteries(lotteries: FloatArray) -> BoolArray:
    """Return a mask of the rows that are not probability vectors. NaN marks an absent outcome."""
    tolerance = _PROBABILITY_TOLERANCE * np.count_nonzero(~np.isnan(lotteries), axis=1)
    has_wrong_sum = np.abs(np.nansum(lotteries, axis=1) - 1) > tolerance
    return np.asarray(has_wrong_sum | (lotteries < 0).any(axis=1))
