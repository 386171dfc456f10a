"""`ChoiceData`: problems, their choices, and the other columns of the table that they came from."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray, IntArray, LabelArray
from seulab.data.factors import CONDITION, ID_FACTORS, SUBJECT, Factor
from seulab.data.problems import Problems
from seulab.data.standardization import FeatureScaling, standardize_features
from seulab.data.trials import TRIAL, Trials

INTERCEPT_NAME = "(intercept)"
#: The feature that is 1 for a "none of these" alternative, whose other features are all 0.
OUTSIDE_OPTION_NAME = "(outside option)"


@dataclass(frozen=True)
class ChoiceData:
    """Answered problems, sorted by subject, condition and problem id, whatever the row order.

    Values are stored per cell, per problem, or per slot, which is an entry of `problems.members`.
    A slot's features or probabilities are its member's row of `problems.features` or
    `problems.lotteries`. Positions do not distinguish the members of the pool.
    """

    problems: Problems
    #: Per problem: the index, from 0, of the chosen slot within the menu.
    chosen: IntArray
    #: Per member of the pool.
    alternative_names: LabelArray
    feature_names: tuple[str, ...]
    #: Per problem: its id, as text. Ids are unique within a subject and condition.
    problem_names: pd.Series
    #: Per problem: `subject` and `condition` if the table has them, and categorical variables.
    factors: dict[str, Factor] = field(default_factory=dict)
    #: Per problem: predictors and numeric variables, in their original units. NaN is missing.
    covariates: dict[str, FloatArray] = field(default_factory=dict)
    #: Per slot: where it was displayed. The levels are in natural order: 1, 2, or left, right.
    position: Factor | None = None
    #: The SD by which each numeric predictor was divided, after centring.
    predictor_scales: dict[str, float] = field(default_factory=dict)
    #: Sentences for the user on what was excluded or merged.
    notes: tuple[str, ...] = ()
    unanswered_count: int = 0
    #: The probability columns, worst first, if the user named them and there are no amounts.
    consequence_names: tuple[str, ...] = ()
    #: Per slot: its row number in the table, continued over files. None for plain Stan data.
    table_rows: IntArray | None = None
    #: How the features were standardised; None if they are in their original units.
    feature_scaling: FeatureScaling | None = None
    #: The levels of each text feature. Each but the first has a dummy, named NAME=LEVEL.
    feature_levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: Per slot: its `alternative` id, or its name in a wide mapping. None if there is neither.
    slot_alternatives: Factor | None = None

    @property
    def trial(self) -> FloatArray | None:
        """Per problem: its trial number, or NaN if that is blank or differs between its rows.

        None unless the table has a numeric `trial` column. One with text is in `factors`.
        """
        return self.covariates.get(TRIAL)

    @property
    def trials(self) -> Trials:
        """The positions and per-problem variables, as a model reads them."""
        return Trials(self.position, self.factors | self.covariates)

    @property
    def subject(self) -> Factor:
        """Per problem: its subject. A table without that column has the single level "1"."""
        return self._get_problem_factor(SUBJECT)

    @property
    def condition(self) -> Factor:
        """Per problem: its condition. A table without that column has the single level "1"."""
        return self._get_problem_factor(CONDITION)

    @property
    def cell_subject(self) -> Factor:
        """Per cell: its subject, with the levels of `subject` unless the cells are pooled."""
        return self._get_cell_factor(SUBJECT)

    @property
    def cell_condition(self) -> Factor:
        """Per cell: its condition, with the levels of `condition` unless the cells are pooled."""
        return self._get_cell_factor(CONDITION)

    @property
    def problem_ids(self) -> pd.DataFrame:
        """A row per problem: its `subject` and `condition` if the table has them, and `problem`."""
        ids = {name: self.factors[name].labels for name in ID_FACTORS if name in self.factors}
        return pd.DataFrame(ids | {"problem": self.problem_names}, dtype=str)

    @property
    def cell_ids(self) -> pd.DataFrame:
        """A row per cell: its `subject` and `condition`, each only if it varies."""
        ids = {factor.name: factor.labels for factor in self.problems.factors}
        return pd.DataFrame(ids, index=range(self.problems.cell_count), dtype=str)

    def standardize(self, scaling: FeatureScaling | None = None) -> Self:
        """Centre and scale the features, append an intercept, and add a note.

        `scaling` is that of a fit whose parameters are to be applied to these problems.
        """
        names = self.feature_names
        outside_index = names.index(OUTSIDE_OPTION_NAME) if OUTSIDE_OPTION_NAME in names else None
        problems, scaling = standardize_features(self.problems, scaling, outside_index)
        note = "The features are centred and scaled over the table, with an intercept."
        return replace(
            self,
            problems=problems,
            feature_names=(*self.feature_names, INTERCEPT_NAME),
            feature_scaling=scaling,
            notes=(*self.notes, note),
        )

    def pool_cells(self) -> Self:
        """Merge all cells into one, and add a note. Per-problem values are unchanged."""
        problems = self.problems
        if problems.cell_count == 1:
            return self
        counts = " and ".join(f"{len(factor.levels)} {factor.name}s" for factor in problems.factors)
        return replace(
            self,
            problems=problems.replace_menus(problems.members, problems.sizes),
            predictor_scales={},
            notes=(*self.notes, f"The {counts} are pooled, as if they were one decision maker."),
        )

    def _get_problem_factor(self, name: str) -> Factor:
        return self.factors.get(name) or Factor(name, ("1",), np.zeros_like(self.chosen))

    def _get_cell_factor(self, name: str) -> Factor:
        if factor := self.problems.get_factor(name):
            return factor
        levels = self._get_problem_factor(name).levels
        indices = np.zeros(self.problems.cell_count, int)
        return Factor(name, levels if len(levels) == 1 else ("1",), indices)
