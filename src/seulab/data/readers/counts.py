"""Read a `count` column, and repeat each problem for every choice that its rows stand for."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from seulab.arrays import FloatArray
from seulab.data.problems import MAX_PROBLEMS
from seulab.data.readers.long_table import COPY, LongTable
from seulab.data.readers.options import COUNT, ReaderOptions
from seulab.data.readers.raw_table import RawTable, normalize_column_name, validate_row_count
from seulab.errors import InputError

_OPT_OUT = f"If the column is not a number of choices, use --column {COUNT}=none"
#: A column that rises by 1 in this fraction of at least this many changes numbers the trials.
_MIN_COUNTER_FRACTION, _MIN_COUNTER_STEPS = 0.8, 5
#: In any other order, its distinct values need this many steps, and mostly equal frequencies.
_MIN_SORTED_STEPS = 9


def find_count_column(
    table: RawTable, options: ReaderOptions, used_names: Iterable[str]
) -> str | None:
    """Return the name of the column of counts, unless there is none or it is in `used_names`."""
    if (name := options.columns.get(COUNT)) is not None:
        return None if name == "none" else name
    return COUNT if COUNT in table and COUNT not in map(normalize_column_name, used_names) else None


def read_counts(table: RawTable, name: str, options: ReaderOptions) -> FloatArray:
    """Read a column of non-negative integers, with NaN where it is missing."""
    counts, is_invalid = table.parse_numbers(name)
    is_invalid |= (counts < 0) | (counts % 1 > 0)
    is_declared = name in options.columns.values()
    cause = "is '{}', which is not a non-negative integer" + f". {_OPT_OUT}" * (not is_declared)
    table.reject_rows(is_invalid, name, cause.format)
    if not is_declared and _is_counter(counts[~np.isnan(counts)]):
        raise InputError(
            f"the column {name} has consecutive values, like a trial number. {_OPT_OUT}; if "
            f"it is, use --column {COUNT}={name}"
        )
    return counts


def _is_counter(values: FloatArray) -> bool:
    """Return whether `values` rise by 1 from row to row, or would if the rows were sorted."""

    def has_unit_steps(steps: FloatArray, min_count: int) -> bool:
        return bool(len(steps) >= min_count and (steps == 1).mean() >= _MIN_COUNTER_FRACTION)

    steps = np.diff(values)
    distinct, frequencies = np.unique(values, return_counts=True)
    return has_unit_steps(steps[steps != 0], _MIN_COUNTER_STEPS) or bool(
        has_unit_steps(np.diff(distinct), _MIN_SORTED_STEPS)
        and (frequencies == np.median(frequencies)).mean() >= _MIN_COUNTER_FRACTION
    )


def expand_counts(table: LongTable) -> tuple[LongTable, list[str]]:
    """Return `table` with a copy of a problem for each choice, and a note.

    A chosen row's count is how often it was chosen. Another row's is blank, 0, or the same.
    """
    if (counts := table.counts) is None:
        return table, []
    problem = table.index_problems()
    table.reject_rows(table.chosen & np.isnan(counts), lambda _: f"{COUNT} is empty. {_OPT_OUT}")
    is_answered = np.bincount(problem, table.chosen) > 0
    totals = np.bincount(problem, np.where(table.chosen, counts, 0))
    table.reject_rows(
        is_answered[problem] & ~table.chosen & (counts > 0) & (counts != totals[problem]),
        lambda i: (
            f"{COUNT} is {counts[i]:g}, but the row is not chosen. If it is how often each "
            f"alternative was chosen, use --column chosen={COUNT}. {_OPT_OUT}"
        ),
    )
    order = np.argsort(problem, kind="stable")
    sizes = np.bincount(problem)
    starts = np.cumsum(sizes) - sizes
    # Each chosen row is a source of copies, and so is the first row of an unanswered problem.
    sources = np.concatenate([order[table.chosen[order]], order[starts[~is_answered]]])
    copy_counts = np.nan_to_num(counts[sources], nan=1)
    if not 0 < (total := copy_counts.sum()) <= MAX_PROBLEMS:
        raise InputError(f"the counts sum to {total:,.0f}, but should be 1 to {MAX_PROBLEMS:,}")
    validate_row_count(int(copy_counts @ sizes[problem[sources]]), "counts x alternatives")

    sources = sources.repeat(copy_counts.astype(int))
    copy_problem = problem[sources]
    copy_numbers = pd.Series(copy_problem).groupby(copy_problem).cumcount().to_numpy()
    copy = np.arange(len(sources)).repeat(sizes[copy_problem])
    offsets = np.arange(len(copy)) - np.searchsorted(copy, copy)
    rows = order[starts[copy_problem[copy]] + offsets]
    expanded = table.take_rows(rows)
    copy_ids = pd.Categorical(copy_numbers[copy] + 1).rename_categories(str)
    note = (
        f"Each row stands for as many choices as its {COUNT}: {len(sources):,} in all, from "
        f"{len(np.unique(table.row_numbers)):,} rows."
    )
    chosen = expanded.chosen & (rows == sources[copy])
    return expanded._replace(ids=expanded.ids | {COPY: copy_ids}, chosen=chosen), [note]
