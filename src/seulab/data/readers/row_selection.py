"""Select the rows of a table that are trials: by the user's filters, and by their blank cells."""

import math
import operator
import re
import shlex
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from seulab.arrays import BoolArray, IntArray
from seulab.data.readers.filter_syntax import RowFilter, parse_number
from seulab.data.readers.raw_table import RawTable
from seulab.errors import InputError, prefix_errors

NON_TRIAL_REASON = "that describe no trial"
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MAX_VALUES_LISTED = 8
_NO_PROBLEM = -1


def apply_filters(
    table: RawTable,
    filters: Sequence[RowFilter],
    problem_columns: Sequence[str] = (),
    *,
    may_split_problems: bool = True,
) -> tuple[RawTable, list[str]]:
    """Return the rows that match all `filters`, and notes.

    `problem_columns` identify a problem of a long table, its own id first. A wide one has none.
    """
    notes, splits = [], []
    problem = _index_problems(table, problem_columns if filters else ())
    for row_filter in filters:
        with prefix_errors(f"--filter {shlex.quote(str(row_filter))}"):
            is_match = match_filter(table, row_filter)
            if not is_match.any():
                raise InputError(_format_empty_result(table, row_filter))
        notes += [
            f"The filter {row_filter} names '{value}', which no row has."
            for value in ([] if row_filter.is_numeric else row_filter.values)
            if value and not _match_entry(table, row_filter.column, value).any()
        ]
        splits.append(np.intersect1d(problem[is_match], problem[~is_match]))
        table = table.skip_rows(~is_match, f"by the filter {row_filter}")
        problem = problem[is_match]
    problem_ids, sizes = np.unique(problem[problem != _NO_PROBLEM], return_counts=True)
    for row_filter, split_ids in zip(filters, splits, strict=True):
        split_sizes = sizes[np.isin(problem_ids, split_ids)]
        if len(split_sizes):
            notes.append(_format_split_note(row_filter, split_sizes, may_split_problems))
    return table, notes


def match_filter(table: RawTable, row_filter: RowFilter) -> BoolArray:
    """Return a mask of the rows that match. A missing value fails every comparison by order."""
    column = row_filter.column
    if row_filter.is_numeric:
        compare = _COMPARISONS[row_filter.operator]
        return np.asarray(compare(table.read_numbers(column), parse_number(row_filter.value)))
    is_listed = np.any([_match_entry(table, column, value) for value in row_filter.values], axis=0)
    return np.asarray(is_listed == (row_filter.operator == "="))


def find_blank_rows(table: RawTable, names: Iterable[str]) -> BoolArray:
    """Return a mask of the rows in which all the columns `names` are missing, if there are any."""
    is_blank = np.zeros(len(table), bool)
    for index, name in enumerate(names):
        is_blank = table.find_missing(name) & (is_blank | (index == 0))
        if not is_blank.any():
            break
    return is_blank


def suggest_filter(table: RawTable, is_trial: BoolArray, trial_columns: Sequence[str]) -> str:
    """Return an option that retains the rows in `is_trial`.

    It names a label that only they have, or else one of `trial_columns` that only they fill.
    """
    labels = {name: table.read_text(name).iloc[is_trial.argmax()] for name in table.readable_names}
    candidates = [
        RowFilter(name, "=", label)
        for name, label in labels.items()
        if re.fullmatch(r"[\w. ]+", name) and re.fullmatch(r"[^\W\d][\w-]*", label)
    ]
    candidates += [RowFilter(name, "!=", "") for name in trial_columns]
    for candidate in candidates:
        if np.array_equal(match_filter(table, candidate), is_trial):
            return f"--filter {shlex.quote(str(candidate))}"
    return "--filter"


def _match_entry(table: RawTable, column: str, value: str) -> BoolArray:
    if not value:
        return table.find_missing(column)
    is_match = table.match_value(column, value)
    number = parse_number(value)
    # 0.5 matches 0.50. But 7 matches 07 only if no row has 7, since they may be different ids.
    if math.isfinite(number) and not (number.is_integer() and is_match.any()):
        return np.asarray(is_match | (table.parse_numbers(column)[0] == number))
    return is_match


def _format_empty_result(table: RawTable, row_filter: RowFilter) -> str:
    name = row_filter.column
    if row_filter.is_numeric and not np.isnan(numbers := table.read_numbers(name)).all():
        content = f"runs from {np.nanmin(numbers):g} to {np.nanmax(numbers):g}"
    else:
        values = [f"'{value[:40]}'" for value in table.read_text(name).unique()]
        ellipsis = ", …" * (len(values) > _MAX_VALUES_LISTED)
        content = f"is {', '.join(values[:_MAX_VALUES_LISTED])}{ellipsis}"
    if not any(reason.startswith("by the filter") for reason in table.skipped_counts):
        return f"no row matches; {name} {content}"
    return (
        f"no row matches; in the rows that the earlier filters retain, {name} {content}. A row "
        "must match every filter; for any of several values, list them with commas"
    )


def _index_problems(table: RawTable, problem_columns: Sequence[str]) -> IntArray:
    """Return an index that the rows of one problem share, or `_NO_PROBLEM` if a row has no id."""
    if not problem_columns:
        return np.full(len(table), _NO_PROBLEM)
    table = table.ignore_error_cells()  # A filter may remove their rows.
    keys = [table.read_text(name).to_numpy() for name in problem_columns]
    keys.append(table.sources.locate_rows(table.row_numbers)[0])
    indices = pd.Series(table.row_numbers).groupby(keys).ngroup()
    return np.where(keys[0] == "", _NO_PROBLEM, indices)


def _format_split_note(row_filter: RowFilter, sizes: IntArray, may_split_problems: bool) -> str:
    """Describe the menus that a filter shortens to `sizes`, or raise if they cannot be fitted."""
    cause = f"filter {row_filter} removes only some alternatives from {len(sizes):,} of the menus"
    if not may_split_problems:
        raise InputError(
            f"the {cause}; with --outside-option, it must retain or remove whole "
            "problems, since a removed choice would count as one of that option"
        )
    if count := int((sizes == 1).sum()):
        raise InputError(
            f"the {cause}, and leaves {count:,} with only one. To remove whole problems, give "
            f"{row_filter.column} the same value in all of a problem's rows"
        )
    return (
        f"The {cause}, which are fitted as if those had not been offered. A menu whose choice it "
        "removes counts as unanswered."
    )
