"""Parse a long table: a row per alternative on a menu."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from seulab.arrays import BoolArray, FloatArray
from seulab.data.readers.counts import find_count_column, read_counts
from seulab.data.readers.features import format_category_advice, is_categorical
from seulab.data.readers.header import build_missing_header_error
from seulab.data.readers.long_table import LongTable
from seulab.data.readers.options import AMBIGUITY, NO_AMOUNTS, ReaderOptions, parse_feature_name
from seulab.data.readers.purpose import ReadPurpose
from seulab.data.readers.raw_table import RawTable, normalize_column_name
from seulab.data.readers.row_selection import NON_TRIAL_REASON, find_blank_rows
from seulab.data.trials import POSITION, TRIAL
from seulab.errors import InputError

#: For each prefix of numbered columns, the option that selects other columns instead.
OPTIONS_BY_PREFIX = {
    "p": "--probabilities",
    "w": "--features",
    "x": "--amounts, or use --amounts none",
}
#: A p or x column is unrelated, as p95 is, if its number exceeds the count of its kind by more.
_MAX_NUMBER_GAP = 10


def skip_long_non_trials(table: RawTable, options: ReaderOptions) -> RawTable:
    """Skip the rows, such as instructions, that have no problem id, choice or description."""
    if "problem" not in table and "problem" not in options.columns:
        raise build_missing_header_error("problem", [table.column_names])
    probabilities, features = _find_description_columns(table, options)
    chosen = options.get_column_name("chosen")
    names = [*[chosen] * (chosen in table), options.get_column_name("problem"), *probabilities]
    names += (parse_feature_name(feature)[0] for feature in features)
    return table.skip_rows(find_blank_rows(table, names), NON_TRIAL_REASON)


def read_long_table(
    table: RawTable, options: ReaderOptions, variable_names: Collection[str], purpose: ReadPurpose
) -> LongTable:
    """Parse the columns that have a role, and those in `variable_names`."""
    ids = {"problem": table.read_ids(options.get_column_name("problem"))}
    ids |= read_optional_ids(table, options, "subject", "condition", "alternative")
    available = np.ones(len(table), bool)
    if "available" in options.columns or "available" in table:
        available = read_availability(table, options.get_column_name("available"))
    probabilities, features = _find_description_columns(table, options)
    if not (features or probabilities):
        raise InputError(
            "name the alternatives' features with --features, or give lotteries the columns "
            f"p1, p2, ... The columns are {', '.join(filter(None, table.column_names))}"
        )
    flags, counts = np.full(len(table), np.nan), None
    if purpose.needs_choices:
        flags, counts = _read_answers(table, options, variable_names)
    p = np.array([*map(table.read_numbers, probabilities)]).reshape(-1, len(table)).T
    amounts: tuple[str, ...] = ()
    if options.amounts or not np.isnan(p).all():
        amounts = _find_amount_columns(table, options, probabilities, variable_names)
    is_outside = _find_outside_rows(table, options, probabilities, features)
    return LongTable(
        row_numbers=table.row_numbers,
        sources=table.sources,
        ids=ids,
        chosen=flags == 1,
        is_declined=flags == 0,
        counts=counts,
        available=available,
        probabilities=p,
        is_outside=is_outside,
        features={
            parse_feature_name(feature)[0]: _read_feature(table, feature, ~is_outside, purpose)
            for feature in features
        },
        predictors={name: table.read_numbers(name) for name in options.predictors},
        variables=read_variables(table, options, variable_names),
        amounts=np.column_stack([*map(table.read_amounts, amounts)]) if amounts else None,
    )


def _find_description_columns(
    table: RawTable, options: ReaderOptions
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the probability columns, and the features as the user wrote them."""
    probabilities = options.probabilities or _find_series(table, "p", options.feature_columns)
    return probabilities, options.features or _find_series(table, "w", probabilities)


def _read_answers(
    table: RawTable, options: ReaderOptions, variable_names: Collection[str]
) -> tuple[FloatArray, FloatArray | None]:
    """Return the flags in `chosen`, and any counts. One column may serve as both."""
    name = options.get_column_name("chosen")
    used_names = [used for used in (*options.used_names, *variable_names) if used != name]
    count_name = find_count_column(table, options, used_names)
    if count_name is None:
        return table.read_flags(name), None
    counts = read_counts(table, count_name, options)
    if normalize_column_name(count_name) == normalize_column_name(name):
        return np.sign(counts), counts
    return table.read_flags(name), counts


def _find_outside_rows(
    table: RawTable,
    options: ReaderOptions,
    probabilities: tuple[str, ...],
    features: tuple[str, ...],
) -> BoolArray:
    """Return a mask of the outside option's rows: by id, or without ids by their blank cells."""
    if options.outside_option is None:
        return np.zeros(len(table), bool)
    if (name := options.get_column_name("alternative")) in table:
        return table.match_value(name, options.outside_option)
    return find_blank_rows(table, [*probabilities, *(parse_feature_name(f)[0] for f in features)])


def _read_feature(
    table: RawTable, feature: str, is_used: BoolArray, purpose: ReadPurpose
) -> FloatArray | pd.Categorical:
    name, _ = parse_feature_name(feature)
    if is_categorical(table, feature, [name], is_used, purpose.fitted):
        return table.read_labels(name)
    return table.read_numbers(name, is_used, format_category_advice(name, purpose.fitted))


def read_optional_ids(
    table: RawTable, options: ReaderOptions, *roles: str
) -> dict[str, pd.Categorical]:
    """Read the id column of each of `roles` that is in `table` or is named in `options`."""
    return {
        role: table.read_ids(options.get_column_name(role))
        for role in roles
        if role in options.columns or role in table
    }


def read_availability(table: RawTable, name: str) -> BoolArray:
    """Read a column of flags that are true where the alternative was on the menu."""
    flags = table.read_flags(name)
    table.reject_rows(np.isnan(flags), name, lambda _: "is empty")
    return flags == 1


def read_variables(
    table: RawTable, options: ReaderOptions, names: Collection[str]
) -> dict[str, FloatArray | pd.Categorical]:
    """Read the columns `names`, and the trial numbers if they are declared or can be parsed."""
    variables = {name: table.read_variable(name) for name in names if name != TRIAL}
    if TRIAL in options.columns:
        variables[TRIAL] = table.read_numbers(options.columns[TRIAL])
    elif TRIAL in names:
        variables[TRIAL] = table.read_variable(TRIAL)
    else:
        with suppress(InputError):
            variables[TRIAL] = table.read_variable(TRIAL)
    return variables


def read_long_positions(table: RawTable, options: ReaderOptions) -> pd.Categorical | None:
    """Read the positions as labels, or return None if the table has no such column."""
    if POSITION in options.columns or POSITION in table:
        return table.read_labels(options.get_column_name(POSITION))
    return None


def read_long_ambiguity(
    table: RawTable, options: ReaderOptions, variable_names: Collection[str], is_risky: BoolArray
) -> FloatArray | None:
    """Read the ambiguity of the rows in `is_risky`, unless that column has another meaning."""
    used_keys = map(normalize_column_name, (*options.used_names, *variable_names))
    if AMBIGUITY not in options.columns and (
        AMBIGUITY not in table or AMBIGUITY in used_keys or not is_risky.any()
    ):
        return None
    return table.read_numbers(options.get_column_name(AMBIGUITY), is_risky)


def _find_amount_columns(
    table: RawTable,
    options: ReaderOptions,
    probabilities: tuple[str, ...],
    variable_names: Collection[str],
) -> tuple[str, ...]:
    """Return the amount column of each of `probabilities`, or none."""
    if options.amounts == NO_AMOUNTS:
        return ()
    names = options.amounts or _find_series(table, "x", (*options.used_names, *variable_names))
    keys = list(map(normalize_column_name, probabilities))
    if names and not options.amounts and all(re.fullmatch(r"p[0-9]+", key) for key in keys):
        paired = tuple(f"x{key[1:]}" for key in keys)  # The user may have reordered them.
        if set(paired) <= set(names) and (options.probabilities or len(names) == len(keys)):
            return paired
    if names and len(names) != len(probabilities):
        advice = f"; name the intended columns with {OPTIONS_BY_PREFIX['x']}"
        raise InputError(
            f"each probability needs one amount, but the amounts are {', '.join(names)} and the "
            f"probabilities are {', '.join(probabilities) or 'absent'}"
            + advice
            * (not options.amounts)
        )
    return names


def find_numbered_columns(
    names: Iterable[str], prefix: str, used_names: Iterable[str]
) -> list[str]:
    """Return the `names` that are `prefix` and a number, sorted by number, except `used_names`."""
    used_keys = set(map(normalize_column_name, used_names))
    keys = {name: key for name in names if (key := normalize_column_name(name)) not in used_keys}
    matches = [name for name, key in keys.items() if re.fullmatch(rf"{prefix}[0-9]+", key)]
    return sorted(matches, key=lambda name: float(keys[name][1:]))


def _find_series(table: RawTable, prefix: str, used_names: Iterable[str]) -> tuple[str, ...]:
    """Return the columns named `prefix` and 1, 2, ..., and raise if the numbers have a gap."""
    names = find_numbered_columns(table.column_names, prefix, used_names)
    if prefix != "w":  # Excluding a probability or an amount that belongs would give an error.
        max_number = len(names) + _MAX_NUMBER_GAP
        names = [name for name in names if float(normalize_column_name(name)[1:]) <= max_number]
    keys = [normalize_column_name(name) for name in names]
    if not any(key[1:].lstrip("0") == "1" for key in keys):
        return ()
    if keys != [f"{prefix}{i + 1}" for i in range(len(keys))]:
        raise InputError(
            f"expected the columns {prefix}1, {prefix}2, ... with no gap, found "
            f"{', '.join(names)}; name the intended columns with {OPTIONS_BY_PREFIX[prefix]}"
        )
    return tuple(keys)
