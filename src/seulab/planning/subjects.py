"""Give a design another number of subjects, or two conditions."""

import itertools
import math
from dataclasses import fields
from typing import Any

import numpy as np

from seulab.arrays import IntArray
from seulab.data.cell_layout import CellLayout
from seulab.data.factors import (
    CONDITION,
    SUBJECT,
    Factor,
    PredictorColumns,
    encode_treatment,
    join_levels,
    stack_predictors,
)
from seulab.data.problems import MAX_CELLS, Problems
from seulab.data.study_design import StudyDesign
from seulab.errors import InputError
lazy from seulab.data.readers.long_table import sort_naturally


def has_paired_cells(design: Problems) -> bool:
    """Return whether any subject of `design` meets several conditions."""
    return bool(np.bincount(CellLayout.find(design).subject).max() > 1)


def count_subjects(design: Problems) -> int:
    """Return the number of subjects per condition, rounded up."""
    groups = _list_groups(design)
    return math.ceil(sum(map(len, groups)) / len(groups))


def replicate_subjects(
    design: Problems, subject_count: int, condition_count: int = 1, *, is_paired: bool = False
) -> StudyDesign:
    """Return `subject_count` cells per new condition, which cycle through the subjects of `design`.

    Unless `is_paired`, each condition has subjects of its own, with distinct ids.
    """
    _validate_cell_count(cell_count := subject_count * condition_count)
    condition_indices, subject_indices = np.divmod(np.arange(cell_count), subject_count)
    subjects = list(itertools.chain(*_list_groups(design)))
    sources = [subjects[index] for index in select_evenly(len(subjects), subject_count)]
    return _copy_cells(
        design,
        np.array([own[index % len(own)] for index in range(condition_count) for own in sources]),
        subject_indices if is_paired else np.arange(cell_count),
        _build_numbered_factor(CONDITION, condition_indices),
    )


def cycle_subjects(design: Problems, subject_count: int) -> StudyDesign:
    """Return `subject_count` subjects per condition, which cycle through those of `design`."""
    condition = CellLayout.find(design).condition
    if condition is None:
        return replicate_subjects(design, subject_count)
    groups = _list_groups(design)
    _validate_cell_count(subject_count * len(groups))
    subjects = [group[i] for group in groups for i in select_evenly(len(group), subject_count)]
    _validate_cell_count(len(cells := np.concatenate(subjects)))
    subject_indices = np.repeat(np.arange(len(subjects)), list(map(len, subjects)))
    return _copy_cells(design, cells, subject_indices, condition.select_units(cells))


def copy_problems(design: Problems, indices: IntArray, **changes: Any) -> StudyDesign:
    """Return the problems at `indices`, which may repeat, with other fields from `changes`.

    They retain any variables of a table of trials, but get a new order and new positions.
    """
    sizes = design.sizes[indices]
    offsets = design.starts[indices] - (np.cumsum(sizes) - sizes)
    members = design.members[np.repeat(offsets, sizes) + np.arange(sizes.sum())]
    values = {item.name: getattr(design, item.name) for item in fields(Problems)}
    values |= {"members": members, "sizes": sizes, "cell": design.cell[indices], **changes}
    variables = {
        name: variable.select_units(indices) if isinstance(variable, Factor) else variable[indices]
        for name, variable in (design.variables if isinstance(design, StudyDesign) else {}).items()
    }
    return StudyDesign.from_problems(Problems(**values), variables=variables)


def select_evenly(item_count: int, count: int) -> IntArray:
    """Return `count` indices: every item as often as fits, and then evenly spaced ones."""
    cycle_count, remainder = divmod(count, max(item_count, 1))
    evenly_spaced = np.arange(remainder) * item_count // max(remainder, 1)
    return np.concatenate([np.tile(np.arange(item_count), cycle_count), evenly_spaced])


def sort_levels(design: StudyDesign) -> StudyDesign:
    """Put each factor's levels in natural order, so that its terms are those of a fit."""
    factors = tuple(map(_sort_factor, design.factors))
    if factors == design.factors:
        return design
    coded_names = {term.variable for term in design.predictor_terms if term.level is not None}
    columns = encode_treatment(factor for factor in factors if factor.name in coded_names)
    predictors, terms = stack_predictors(columns | _get_numeric_columns(design), design.cell_count)
    return copy_problems(
        design,
        np.arange(len(design.sizes)),
        factors=factors,
        predictors=predictors,
        predictor_terms=terms,
    )


def _sort_factor(factor: Factor) -> Factor:
    labels = sort_naturally(factor.labels)
    return Factor(factor.name, tuple(labels.categories), labels.codes.astype(int))


def _get_numeric_columns(design: Problems) -> PredictorColumns:
    columns = zip(design.predictor_terms, design.predictors.T, strict=True)
    return {term: values for term, values in columns if term.level is None}


def _list_groups(design: Problems) -> list[list[IntArray]]:
    """Return each subject's cells: by condition, or as one group if subjects are paired."""
    subject, condition = CellLayout.find(design)
    order = np.argsort(subject, kind="stable")
    cells = np.split(order, np.flatnonzero(np.diff(subject[order])) + 1)
    if condition is None or has_paired_cells(design):
        return [cells]
    levels = np.unique(condition.indices)
    return [[own for own in cells if condition.indices[own[0]] == level] for level in levels]


def _validate_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELLS:
        raise InputError(f"{cell_count:,} subjects exceed the limit of {MAX_CELLS:,}")


def _copy_cells(
    design: Problems, cells: IntArray, subject_indices: IntArray, condition: Factor
) -> StudyDesign:
    """Return a copy of each of `cells`, with its problems and its numeric predictors."""
    subject = _build_numbered_factor(SUBJECT, subject_indices)
    factors = (subject, condition) if len(condition.levels) > 1 else (subject,)
    columns = {term: values[cells] for term, values in _get_numeric_columns(design).items()}
    selections = [design.cell_problems[cell] for cell in cells]
    predictors, terms = stack_predictors(encode_treatment([condition]) | columns, len(cells))
    return copy_problems(
        design,
        np.concatenate(selections),
        cell=np.repeat(np.arange(len(cells)), list(map(len, selections))),
        predictors=predictors,
        predictor_terms=terms,
        cell_names=join_levels(factors),
        factors=factors,
    )


def _build_numbered_factor(name: str, indices: IntArray) -> Factor:
    return Factor(name, tuple(str(index + 1) for index in range(indices.max() + 1)), indices)
