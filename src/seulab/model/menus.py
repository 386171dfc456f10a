"""`Menus`: the arrays in which the likelihood reads a design."""

from typing import Any, NamedTuple, Self

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.model.grid import Grid
from seulab.model.outcomes import Amounts, Outcomes


class History(NamedTuple):
    """Per slot: its menu's index among the showings of the same alternatives."""

    showing: FloatArray
    multiplicity: FloatArray  #: how many slots of the menu hold the same alternative


class MenuGroup(NamedTuple):
    """Distinct menus of about one size, as one row of a grid with a column for each."""

    options: IntArray  #: 1 x slots x menus: as in `Menus.slot_option`; padding repeats a real one
    mask: FloatArray | None  #: 1 x slots x menus x 1: 0 for padding, if there is any
    repeats: FloatArray  #: 1 x menus x 1
    cell: IntArray  #: 1 x menus


class Menus(NamedTuple):
    """Distinct menus over each cell's options. A slot is one option on one distinct menu.

    A cell's options are its uncertain alternatives, its lotteries, and, if all-risky menus have
    their own sensitivity, its lotteries again. Cells are padded to one size. In a compiled
    program, the arrays are traced.
    """

    features: FloatArray  #: cells x uncertain alternatives x D
    lotteries: FloatArray  #: cells x lotteries x K
    offered: FloatArray  #: cells x options: 1 where some menu offers the option
    slot_option: IntArray  #: each slot's index into the flattened cells x options
    slot_menu: IntArray  #: each slot's menu, ascending
    slot_menu_size: FloatArray  #: the number of slots on each slot's menu, as a float
    menu_cell: IntArray  #: each menu's cell, ascending
    repeats: FloatArray  #: the number of problems with each menu
    repeats_norm: np.floating  #: their Euclidean norm, by which they multiply rounding errors
    # Each of these is present only if the model reads it.
    slot_position: FloatArray | None  #: slots x positions but the first: 1 where it is shown
    history: History | None
    slot_predictors: dict[str, FloatArray]  #: by link: slots x trial-level terms
    outcomes: Outcomes | None = None  #: of the lotteries
    consequences: Amounts | None = None  #: K x 1; see `list_consequence_amounts`
    #: The same menus for the count form.
    groups: tuple[MenuGroup, ...] = ()
    #: The same menus for the per-trial form, and each slot's index among all the grids' entries.
    grids: tuple[Grid, ...] = ()
    grid_index: IntArray | None = None

    @classmethod
    def from_alternatives(cls, **arrays: Any) -> Self:
        """Return only some fields, for the steps before the choice rule, which read no menu."""
        return cls._make(map(arrays.get, cls._fields))

    @property
    def starts(self) -> IntArray:
        """Each menu's first slot."""
        return np.searchsorted(self.slot_menu, np.arange(len(self.repeats)))
