"""Validate each row's alternative, and merge equal ones into the members of a pool."""

from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import pandas as pd

from seulab.arrays import BoolArray, FloatArray, IntArray
from seulab.data.choice_data import ChoiceData
from seulab.data.lotteries import find_invalid_ambiguity, rank_outcomes, spread_outcomes
from seulab.data.problems import MAX_CONSEQUENCES, find_invalid_lotteries
from seulab.data.readers.features import align_features, code_features
from seulab.data.readers.long_table import LongTable
from seulab.errors import InputError


class Pool(NamedTuple):
    """The distinct alternatives, as the fields of `Problems` with the same names."""

    features: FloatArray
    lotteries: FloatArray
    amounts: FloatArray | None
    ambiguity: FloatArray | None
    #: Per row of the table: its index in the pool.
    member: IntArray
    #: As in `ChoiceData`.
    feature_names: tuple[str, ...]
    feature_levels: dict[str, tuple[str, ...]]


def build_pool(
    table: LongTable,
    consequence_count: int | None,
    ambiguity_context: AbstractContextManager[None],
    fitted: ChoiceData | None,
) -> Pool:
    """Return the distinct alternatives. The ambiguity is validated within `ambiguity_context`."""
    p, x = table.probabilities, table.amounts
    if x is not None and np.isnan(x).all():
        x = None
    is_risky = ~np.isnan(p).all(axis=1)
    if x is None:
        p = _validate_probabilities(table, is_risky, consequence_count)
    else:
        p, x = _rank_lotteries(table, x, is_risky, consequence_count)
    coded = code_features(table, ~is_risky, fitted)
    ambiguity = None
    if table.ambiguity is not None:
        with ambiguity_context:
            ambiguity = _validate_ambiguity(table, table.ambiguity, p, is_risky)

    member = np.zeros(len(is_risky), int)
    frame = pd.DataFrame()
    if not is_risky.all():
        first_rows, member[~is_risky] = _find_distinct_rows(coded.values)
        frame = coded.expand_dummies(first_rows)
        frame = frame if fitted is None else align_features(frame, fitted)
    features = frame.to_numpy(float)
    keys = np.column_stack([values for values in (p, x, ambiguity) if values is not None])
    first_rows, member[is_risky] = _find_distinct_rows(keys)
    p = p[first_rows] + 0.0
    x, ambiguity = (None if values is None else values[first_rows] for values in (x, ambiguity))
    if x is not None and len(features):
        p, x = _spread_lotteries(table, p, x, is_risky, consequence_count)
    member += len(features) * is_risky
    return Pool(features, p, x, ambiguity, member, tuple(frame), coded.levels)


def _format_alternative(table: LongTable, index: int) -> str:
    return f" of '{table.ids['alternative'][index]}'" if "alternative" in table.ids else ""


def _validate_probabilities(
    table: LongTable, is_risky: BoolArray, consequence_count: int | None
) -> FloatArray:
    """Return the probabilities of the risky rows of a table with no amounts."""
    p, K = table.probabilities, table.probabilities.shape[1] or consequence_count
    if K is None:
        raise InputError("specify how many consequences there are, with --consequences K")
    if (consequence_count or K) != K:
        raise InputError(
            f"--consequences is {consequence_count}, but there are {K} probability columns"
        )
    is_blank = np.isnan(p)
    table.reject_rows(
        is_risky & is_blank.any(axis=1),
        lambda i: f"probability {is_blank[i].argmax() + 1} is empty; write 0 for none",
    )
    _validate_sums(table, is_risky)
    return p[is_risky] if p.size else np.zeros((0, K))


def _validate_sums(table: LongTable, is_risky: BoolArray) -> None:
    p = table.probabilities

    def format_cause(i: int) -> str:
        values = p[i][~np.isnan(p[i])]
        listed = f"the probabilities {', '.join(f'{value:g}' for value in values)}"
        fault = "include a negative one" if (values < 0).any() else f"sum to {values.sum():g}"
        return f"{listed} {fault}; they should be non-negative and sum to 1"

    table.reject_rows(is_risky & find_invalid_lotteries(p), format_cause)


def _rank_lotteries(
    table: LongTable, x: FloatArray, is_risky: BoolArray, consequence_count: int | None
) -> tuple[FloatArray, FloatArray]:
    """Return the probabilities and amounts of the risky rows, as `rank_outcomes` orders them."""
    p, has_amount = table.probabilities, ~np.isnan(x)
    lacks_probability, lacks_amount = has_amount & np.isnan(p), ~has_amount & (p > 0)
    table.reject_rows(
        lacks_probability.any(axis=1),
        lambda i: (
            f"the amount {x[i][lacks_probability[i]][0]:g}{_format_alternative(table, i)} has no "
            "probability; give it one, which is 1 for a sure amount, or leave both blank"
        ),
    )
    table.reject_rows(
        is_risky & ~has_amount.any(axis=1),
        lambda i: (
            f"the lottery{_format_alternative(table, i)} has no amounts, but others have; "
            "give amounts to all lotteries or to none"
        ),
    )
    table.reject_rows(
        lacks_amount.any(axis=1),
        lambda i: (
            f"the probability {p[i][lacks_amount[i]][0]:g}{_format_alternative(table, i)} has no "
            "amount; write 0 if that outcome pays nothing"
        ),
    )
    _validate_sums(table, is_risky)
    p, x = rank_outcomes(p[is_risky], x[is_risky])
    counts = np.zeros(len(is_risky), int)
    counts[is_risky] = np.count_nonzero(p, axis=1)
    table.reject_rows(
        counts > MAX_CONSEQUENCES,
        lambda i: f"the lottery has {counts[i]} outcomes, and the limit is {MAX_CONSEQUENCES}",
    )
    if is_risky.all() and consequence_count not in (None, table.probabilities.shape[1]):
        _validate_consequence_count(consequence_count, len(np.unique(x)))
    return p, x


def _spread_lotteries(
    table: LongTable,
    p: FloatArray,
    x: FloatArray,
    is_risky: BoolArray,
    consequence_count: int | None,
) -> tuple[FloatArray, FloatArray]:
    """Give the lotteries a column for each consequence that an uncertain alternative may have."""
    assert table.amounts is not None
    listed = np.sort(table.amounts[is_risky & ~table.is_outside])
    # Amounts that every lottery lists are consequences even if none pays them.
    consequences = np.union1d(x, listed[0] if (listed == listed[0]).all() else x)
    count = len(consequences)
    table.reject_rows(
        ~is_risky & (count > MAX_CONSEQUENCES),
        lambda _: (
            "this alternative has features, so its consequences are the table's distinct amounts; "
            f"there are {count:,}, and the limit is {MAX_CONSEQUENCES}"
        ),
    )
    _validate_consequence_count(consequence_count, count)
    return spread_outcomes(p, x, consequences)


def _validate_consequence_count(consequence_count: int | None, amount_count: int) -> None:
    if consequence_count not in (None, amount_count):
        raise InputError(
            f"--consequences is {consequence_count}, but there are {amount_count:,} distinct "
            "amounts; omit it"
        )


def _validate_ambiguity(
    table: LongTable, values: FloatArray, lotteries: FloatArray, is_risky: BoolArray
) -> FloatArray | None:
    """Return the ambiguity of the risky rows, which are `lotteries`, or None if all have 0."""
    values = np.where(is_risky, np.nan_to_num(values), 0) + 0.0
    is_percentage = values.min() >= 0 and values.max() <= 100
    advice = "; if it is a percentage, add a % sign, or write 'COLUMN / 100' in a wide mapping"
    table.reject_rows(
        (values < 0) | (values > 1),
        lambda i: (
            f"the ambiguity{_format_alternative(table, i)} is {values[i]:g}, but should be from "
            f"0 to 1{advice if is_percentage else ''}"
        ),
    )
    if (x := table.amounts) is not None:  # No odds matter to a sure amount.
        values[np.fmin.reduce(x, axis=1) == np.fmax.reduce(x, axis=1)] = 0
    is_invalid = np.zeros_like(is_risky)
    is_invalid[is_risky] = find_invalid_ambiguity(lotteries, values[is_risky])
    table.reject_rows(
        is_invalid,
        lambda i: (
            f"the ambiguity{_format_alternative(table, i)} is {values[i]:g}, which needs two "
            "outcomes of positive probability, but the lottery has "
            f"{np.count_nonzero(lotteries[is_risky[:i].sum()])}"
        ),
    )
    return values[is_risky] if values.any() else None


def _find_distinct_rows(rows: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the index of each distinct row, in sorted order, and each row's index among them."""
    index = pd.DataFrame(rows).groupby(list(range(rows.shape[1]))).ngroup().to_numpy(int)
    return np.unique(index, return_index=True)[1], index
