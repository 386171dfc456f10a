"""Restore the factors and predictor terms of a design file.

Files written by release 0.8.0 or earlier have only labels, and any file may have been edited.
This is the only module that interprets a label, once, when such a file is loaded.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from seulab.arrays import FloatArray
from seulab.data.factors import (
    DESIGN_SEPARATOR,
    TABLE_SEPARATOR,
    Factor,
    PredictorTerm,
    join_levels,
)


def restore_factors(
    candidates: Iterable[tuple[Factor, ...]],
    cell_names: tuple[str, ...],
    predictor_names: Sequence[str],
    predictors: FloatArray,
) -> tuple[Factor, ...]:
    """Return the first of `candidates` that gives `cell_names`, or else factors from the labels."""
    for factors in candidates:
        if cell_names in (join_levels(factors), join_levels(factors, TABLE_SEPARATOR)):
            return factors
    split_count = min((name.count(DESIGN_SEPARATOR) for name in cell_names), default=0)
    parts = [name.split(DESIGN_SEPARATOR, split_count) for name in cell_names]
    columns = dict(zip(predictor_names, predictors.T, strict=True))
    return tuple(_infer_factor(labels, columns) for labels in zip(*parts, strict=True))


def match_terms(
    factors: Iterable[Factor], predictor_names: Sequence[str], predictors: FloatArray
) -> tuple[PredictorTerm, ...]:
    """Identify each predictor: a factor's level if name and values match, else a covariate."""
    levels_by_name = {
        PredictorTerm(factor.name, level).name: (factor, index)
        for factor in factors
        if factor.name
        for index, level in enumerate(factor.levels[1:], start=1)
    }

    def match_term(name: str, column: FloatArray) -> PredictorTerm:
        factor, index = levels_by_name.get(name, (None, 0))
        if factor and np.array_equal(factor.indices == index, column):
            return PredictorTerm(factor.name, factor.levels[index])
        return PredictorTerm(name)

    return tuple(map(match_term, predictor_names, predictors.T, strict=True))


def _infer_factor(labels: Sequence[str], columns: dict[str, FloatArray]) -> Factor:
    """Build a factor from one part of the cell names. Any indicators in `columns` name it."""
    factor_name, coded_levels, label_array = "", set(), np.array(labels, object)
    for name, column in columns.items():
        level = label_array[column.argmax()]
        if name.endswith(f"={level}") and np.array_equal(column, label_array == level):
            factor_name = factor_name or name.removesuffix(f"={level}")
            coded_levels.add(level)
    # The reference level has no indicator, and sorts first.
    levels = sorted(dict.fromkeys(labels), key=coded_levels.__contains__)
    indices = {level: index for index, level in enumerate(levels)}
    return Factor(factor_name, tuple(levels), np.array([indices[label] for label in labels]))
