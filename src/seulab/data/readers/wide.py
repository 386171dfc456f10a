"""Parse a wide table, with a row per trial, through a mapping that the user declares."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from seulab.arrays import BoolArray, FloatArray, LabelArray
from seulab.data.factors import ID_FACTORS
from seulab.data.readers.counts import find_count_column, read_counts
from seulab.data.readers.features import format_category_advice, is_categorical
from seulab.data.readers.filter_syntax import RowFilter
from seulab.data.readers.header import require_column
from seulab.data.readers.long import read_availability, read_optional_ids, read_variables
from seulab.data.readers.long_table import LongTable
from seulab.data.readers.options import ReaderOptions, parse_feature_name
from seulab.data.readers.positions import WORD_RANKS
from seulab.data.readers.purpose import ReadPurpose
from seulab.data.readers.raw_table import RawTable, normalize_column_name, validate_row_count
from seulab.data.readers.row_selection import (
    NON_TRIAL_REASON,
    find_blank_rows,
    match_filter,
    suggest_filter,
)
from seulab.data.readers.wide_mapping import (
    NUMBER_PATTERN,
    QUESTION,
    REST,
    AlternativeMapping,
    WideMapping,
)
from seulab.errors import InputError

#: A term's column, between any minus sign and any divisor.
_TERM_PATTERN = re.compile(r"[-\N{MINUS SIGN}\s]*(.*?)\s*(/\s*[1-9]\d*\s*)*", re.DOTALL)


def get_header_column(mapping: WideMapping, needs_choices: bool) -> str:
    """Return a column by which the header of a table for `mapping` is found."""
    if needs_choices:
        return next(iter(mapping.questions), mapping.choice)
    names = (_strip_term(term) for term in _list_terms(mapping))
    return next((name for name in names if not NUMBER_PATTERN.fullmatch(name)), mapping.choice)


def stack_questions(table: RawTable, mapping: WideMapping) -> RawTable:
    """Return a row for each row of `table` and each of the mapping's `questions`."""
    for name in mapping.questions:
        require_column(table, name)
    blocks = [{mapping.choice: name} | (terms or {}) for name, terms in mapping.questions.items()]
    return table.stack_columns(blocks, {QUESTION: list(mapping.questions)})


def skip_wide_non_trials(table: RawTable, mapping: WideMapping, needs_choices: bool) -> RawTable:
    """Skip the rows, such as instructions, that have neither an answer nor any mapped value."""
    if all(map(_is_valid_when_blank, mapping.alternatives.values())):
        return table
    names = _list_columns(table, mapping)
    is_blank = find_blank_rows(table, [name for name in names if name in table])
    if needs_choices and is_blank.any():
        is_ambiguous = is_blank & ~_find_unanswered(table, mapping)
        # A mapping that names an absent column gets the error about that instead.
        if is_ambiguous.any() and all(name in table for name in names):
            listed = ", ".join(names[:3]) + ", …" * (len(names) > 3)
            cause = f"is '{{}}', but the row has no value for {listed}"
            if not is_blank.all():
                option = suggest_filter(table, ~is_blank, names)
                cause += f". If such rows are not trials, select those that are with {option}"
            table.reject_rows(is_ambiguous, mapping.choice, lambda cell: cause.replace("{}", cell))
        is_blank &= ~is_ambiguous
    return table.skip_rows(is_blank, NON_TRIAL_REASON)


def read_wide_table(
    table: RawTable,
    mapping: WideMapping,
    options: ReaderOptions,
    variable_names: Collection[str],
    purpose: ReadPurpose,
) -> LongTable:
    """Expand each row of `table`, which is one problem, to a row per alternative."""
    alternatives = list(mapping.alternatives.values())
    validate_row_count(len(table) * len(alternatives), "trials x alternatives")
    K = max(len(alternative.probabilities) for alternative in alternatives)
    is_unanswered, counts = np.zeros(len(table), bool), None
    chosen = np.zeros((len(alternatives), len(table)), bool)
    if purpose.needs_choices:
        is_unanswered = _find_unanswered(table, mapping)
        chosen = _read_chosen(table, mapping, is_unanswered)
    available = [
        _read_available(table, name, alternative.available, is_chosen)
        for (name, alternative), is_chosen in zip(mapping.alternatives.items(), chosen, strict=True)
    ]
    lotteries = [
        _read_lottery(table, alternative, K, is_available & ~is_unanswered)
        for alternative, is_available in zip(alternatives, available, strict=True)
    ]
    features = {
        parse_feature_name(feature)[0]: _read_feature(table, mapping, feature, purpose)
        for feature in dict.fromkeys(name for a in alternatives for name in a.features)
    }
    used_names = (*options.used_names, *variable_names, *_list_mapped_names(mapping))
    if purpose.needs_choices and (name := find_count_column(table, options, used_names)):
        counts = read_counts(table, name, options)
    ids = read_optional_ids(table, options, *ID_FACTORS)
    ids["problem"] = _build_problem_ids(table, mapping)
    probabilities, amounts = map(np.concatenate, zip(*lotteries, strict=True))
    source_rows = np.tile(np.arange(len(table)), len(alternatives))
    return LongTable(
        row_numbers=table.row_numbers[source_rows],
        sources=table.sources,
        ids={role: values[source_rows] for role, values in ids.items()}
        | {"alternative": pd.Categorical(list(mapping.alternatives)).repeat(len(table))},
        chosen=chosen.ravel(),
        counts=None if counts is None else counts[source_rows],
        available=np.concatenate(available),
        probabilities=probabilities,
        amounts=amounts if any(a.x for a in alternatives) else None,
        is_outside=np.repeat([a.outside_option for a in alternatives], len(table)),
        features=features,
        predictors={name: table.read_numbers(name)[source_rows] for name in options.predictors},
        variables={
            name: values[source_rows]
            for name, values in read_variables(table, options, variable_names).items()
        },
    )


def read_wide_ambiguity(table: RawTable, mapping: WideMapping) -> FloatArray | None:
    """Read the ambiguity of each row of `read_wide_table`, or return None if none is mapped."""
    terms = [alternative.ambiguity for alternative in mapping.alternatives.values()]
    return np.concatenate([_evaluate_term(table, term) for term in terms]) if any(terms) else None


def read_wide_positions(table: RawTable, mapping: WideMapping) -> pd.Categorical | None:
    """Read a position for each row of `read_wide_table`, or return None if none are mapped."""
    terms = [alternative.position for alternative in mapping.alternatives.values()]
    if not any(terms):
        return None
    labels = np.full((len(terms), len(table)), None, object)
    for index, term in enumerate(terms):
        if not term:
            continue
        if NUMBER_PATTERN.fullmatch(term) or (term.casefold() in WORD_RANKS and term not in table):
            labels[index] = term
        elif term != REST:
            labels[index] = table.read_labels(term)
    if REST in terms:
        labels[[term == REST for term in terms]] = _find_remaining_positions(labels)
    return pd.Categorical(labels.ravel())


def _find_remaining_positions(labels: LabelArray) -> LabelArray:
    """Return, per column of alternatives x rows `labels`, the one position that it lacks."""
    codes, levels = pd.factorize(pd.Series(labels.ravel(), dtype=str).str.lower())
    position_count = int((codes.reshape(labels.shape) >= 0).sum(axis=0).max()) + 1
    if len(levels) != position_count:
        raise InputError(
            f"position: '{REST}' needs the other alternatives to take {position_count} positions "
            f"over the table, but they take {len(levels):,}"
        )
    is_free = np.array([(codes.reshape(labels.shape) != i).all(axis=0) for i in range(len(levels))])
    remaining = levels.to_numpy(object)[is_free.argmax(axis=0)]
    remaining[is_free.sum(axis=0) > 1] = None
    return np.asarray(remaining)


def _find_unanswered(table: RawTable, mapping: WideMapping) -> BoolArray:
    """Return a mask of the rows whose choice column holds no answer.

    An empty cell is never an answer. A missing-value marker, such as NA or none, is an answer
    only if some alternative's rule names it as a value of the choice column.
    """
    is_unanswered = table.find_missing(mapping.choice)
    for name in mapping.alternatives:
        for rule in _list_rules(mapping, name):
            for column, value in rule.items():
                if value and normalize_column_name(column) == normalize_column_name(mapping.choice):
                    is_unanswered &= ~table.match_value(mapping.choice, value)
    for value in mapping.unanswered:
        is_unanswered |= table.match_value(mapping.choice, value)
    return is_unanswered


def _read_chosen(table: RawTable, mapping: WideMapping, is_unanswered: BoolArray) -> BoolArray:
    """Return an alternatives x rows mask, and raise unless each answer matches one alternative."""
    chosen = np.array([_match_rules(table, mapping, name) for name in mapping.alternatives])
    chosen &= ~is_unanswered
    for mask, quantity in (
        (~is_unanswered & ~chosen.any(axis=0), "no"),
        (chosen.sum(axis=0) > 1, "more than one"),
    ):
        cause = (
            f"is '{{}}', which chooses {quantity} alternative of the mapping; "
            "see its chosen_if and unanswered, or skip rows that are not trials with --filter"
        )
        table.reject_rows(mask, mapping.choice, cause.format)
    return chosen


def _list_rules(mapping: WideMapping, name: str) -> list[dict[str, str]]:
    """Return the `chosen_if` rules of the alternative `name`, each as values by column name."""
    rules = mapping.alternatives[name].chosen_if or (name,)
    return [rule if isinstance(rule, dict) else {mapping.choice: rule} for rule in rules]


def _match_rules(table: RawTable, mapping: WideMapping, name: str) -> BoolArray:
    matches = [
        np.all([table.match_value(column, value) for column, value in rule.items()], axis=0)
        for rule in _list_rules(mapping, name)
    ]
    return np.asarray(np.any(matches, axis=0))


def _build_problem_ids(table: RawTable, mapping: WideMapping) -> pd.Categorical:
    """Return each row's number in its file, with its question if the mapping has any."""
    numbers = pd.Categorical(table.sources.locate_rows(table.row_numbers)[1]).rename_categories(str)
    if not mapping.questions:
        return numbers
    return pd.Categorical(numbers.astype(object) + ":" + table.read_text(QUESTION).to_numpy(object))


def _is_valid_when_blank(alternative: AlternativeMapping) -> bool:
    """Return whether `alternative` reads columns only for outcomes that a row may lack."""

    def is_constant(term: str) -> bool:
        return term == REST or bool(NUMBER_PATTERN.fullmatch(term))

    if alternative.available:
        return False
    if not alternative.x:
        return all(map(is_constant, (*alternative.p, *alternative.features.values())))
    has_constant_amount = [*map(is_constant, alternative.x)]
    has_constant_probability = [*map(is_constant, alternative.probabilities)]
    return any(has_constant_amount) and has_constant_amount == has_constant_probability


def _list_terms(mapping: WideMapping) -> Iterator[str]:
    """Yield the terms that describe the alternatives or their availability."""
    for a in mapping.alternatives.values():
        yield from (term for term in (*a.p, *a.x, *a.features.values()) if term != REST)
    for a in mapping.alternatives.values():
        if a.available:
            yield re.split(r"[=<>!]", a.available)[0]


def _list_mapped_names(mapping: WideMapping) -> Iterator[str]:
    """Yield every name that the mapping may read as a column."""
    yield from map(_strip_term, _list_terms(mapping))
    yield mapping.choice
    for name, alternative in mapping.alternatives.items():
        yield from map(_strip_term, filter(None, (alternative.position, alternative.ambiguity)))
        yield from (column for rule in _list_rules(mapping, name) for column in rule)


def _strip_term(term: str) -> str:
    match = _TERM_PATTERN.fullmatch(term)
    return match[1] if match else term


def _list_columns(table: RawTable, mapping: WideMapping) -> list[str]:
    """Return the columns that the mapping's terms name, which `table` may lack."""
    terms = (term for term in _list_terms(mapping) if not NUMBER_PATTERN.fullmatch(term))
    names = (term if term in table else _strip_term(term) for term in terms)
    return [name for name in dict.fromkeys(names) if not NUMBER_PATTERN.fullmatch(name)]


def _read_available(
    table: RawTable, name: str, term: str | None, is_chosen: BoolArray
) -> BoolArray:
    """Return where the alternative `name` was on offer, and raise if it was chosen elsewhere."""
    if not term:
        return np.ones(len(table), bool)
    if term not in table and re.search(r"[=<>]", term):
        row_filter = RowFilter.parse(term)
        column, is_available = row_filter.column, match_filter(table, row_filter)
    else:
        column, is_available = term, read_availability(table, term)
    table.reject_rows(
        is_chosen & ~is_available,
        column,
        lambda cell: f"is '{cell}', so the chosen '{name}' is unavailable (available: {term})",
    )
    return is_available


def _read_feature(
    table: RawTable, mapping: WideMapping, feature: str, purpose: ReadPurpose
) -> FloatArray | pd.Categorical:
    """Read `feature` for each alternative in turn, as numbers or as categories."""
    terms = [alternative.features.get(feature) for alternative in mapping.alternatives.values()]
    columns = [t for t in terms if t and t in table and not NUMBER_PATTERN.fullmatch(t)]
    if not is_categorical(table, feature, columns, np.ones(len(table), bool), purpose.fitted):
        advice = format_category_advice(feature, purpose.fitted)
        return np.concatenate([_evaluate_term(table, term, advice=advice) for term in terms])
    # Text is a level only if no term is a column, so that a misspelt column is an error.
    labels = np.full((len(terms), len(table)), None, object)
    for index, term in enumerate(terms):
        is_column = term and columns and not NUMBER_PATTERN.fullmatch(term)
        labels[index] = table.read_labels(term) if term and is_column else term
    return pd.Categorical(labels.ravel())


def _evaluate_term(
    table: RawTable, term: str | None, *, is_amount: bool = False, advice: str = ""
) -> FloatArray:
    """Evaluate a number or a column, perhaps negated and divided by an integer. None gives NaN."""
    if term is None or NUMBER_PATTERN.fullmatch(term):
        return np.full(len(table), float(term or "nan"))
    if term not in table:
        if term.startswith(("-", "\N{MINUS SIGN}")):
            name = term[1:].strip()
            values = _evaluate_term(table, name, is_amount=is_amount)
            if is_amount and not (values > 0).any():
                for index in np.flatnonzero(values < 0)[:1]:
                    raise InputError(
                        f"{table.format_row(index)}: {name} is already negative, so "
                        f"'{term}' would be a gain; remove the minus sign from the mapping"
                    )
            return -values
        if quotient := re.fullmatch(r"(.+)/\s*([1-9]\d*)\s*", term):
            name = quotient[1].strip()
            if name in table:
                is_percentage = table.read_text(name).str.endswith("%")
                cause = "is '{}', which is already a fraction; do not divide it"
                table.reject_rows(is_percentage, name, cause.format)
            return _evaluate_term(table, name, is_amount=is_amount) / int(quotient[2])
    return table.read_amounts(term) if is_amount else table.read_numbers(term, advice=advice)


def _read_lottery(
    table: RawTable, alternative: AlternativeMapping, K: int, is_required: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return rows x K probabilities and amounts. Where `is_required`, raise if one is missing.

    An outcome of a lottery with amounts is absent from a row in which both are blank.
    """
    p, x = np.full((2, len(table), K), np.nan)
    terms = alternative.probabilities
    for k, term in enumerate(alternative.x):
        x[:, k] = _evaluate_term(table, term, is_amount=True)
    for k, term in enumerate(terms):
        p[:, k] = 0 if term == REST else _evaluate_term(table, term)
        is_listed = ~np.isnan(x[:, k]) if alternative.x else True
        for index in np.flatnonzero(is_required & is_listed & np.isnan(p[:, k]))[:1]:
            raise InputError(f"{table.format_row(index)}: the probability '{term}' is empty")
    if REST in terms:
        p[:, terms.index(REST)] = (1 - np.nansum(p, axis=1)).round(12)
    for k, term in enumerate(alternative.x):
        for index in np.flatnonzero(is_required & (p[:, k] > 0) & np.isnan(x[:, k]))[:1]:
            raise InputError(f"{table.format_row(index)}: the amount '{term}' is empty")
    return p, x
