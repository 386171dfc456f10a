"""Notes on the columns of a table that the user may have meant to be read otherwise."""

import re
from collections.abc import Collection

from seulab.data.choice_data import ChoiceData
from seulab.data.factors import CONDITION, SUBJECT
from seulab.data.readers.long import OPTIONS_BY_PREFIX, find_numbered_columns
from seulab.data.readers.long_table import LongTable
from seulab.data.readers.options import AMBIGUITY, ReaderOptions
from seulab.data.readers.raw_table import normalize_column_name
from seulab.data.readers.wide_mapping import WideMapping

_SUBJECT_LIKE = re.compile(
    r"subj|particip|respond[ea]nt|response_?id|prolific|worker_?id|person|agent|user|^(p|s|sub)?_?id$",
    re.I,
)
_CONDITION_LIKE = re.compile(r"(?<!se)cond(?!uct)|treat|group|session|temperature|^arm$", re.I)
_AVAILABLE_LIKE = re.compile(r"^(is)?(av|avail|available|availability|offered)$")
_LOSS_LIKE = re.compile(r"(?<![a-z])(loss|lose)", re.I)
_MAX_CONDITION_NOTES = 3


def format_column_notes(
    names: list[str],
    table: LongTable,
    data: ChoiceData,
    mapping: WideMapping | None,
    options: ReaderOptions,
    variable_names: Collection[str],
) -> list[str]:
    """Return notes on the columns `names`, which `table` and `data` were read from."""
    used_keys = set(
        map(normalize_column_name, (*options.predictors, *table.features, *variable_names))
    )
    unused_names = [name for name in names if normalize_column_name(name) not in used_keys]
    if mapping:
        notes = _format_mapping_notes(unused_names, mapping, data)
    else:
        notes = _format_numbered_notes(names, options, data)
        notes += _format_amount_notes(unused_names, table, options, data)
        notes += _format_availability_notes(names, options)
        other_keys = {*used_keys, *map(normalize_column_name, options.columns.values())}
        if AMBIGUITY in other_keys and AMBIGUITY not in options.columns and data.problems.S:
            notes.append(
                f"The column {AMBIGUITY} has another use, so no lottery's odds count as hidden. If "
                f"it is also the hidden fraction, use --column {AMBIGUITY}={AMBIGUITY}."
            )
    if SUBJECT not in table.ids:
        notes.append(_format_subject_note(names, len(table.sources.paths)))
    if CONDITION not in table.ids:
        notes += _format_condition_notes(unused_names)
    return notes


def _format_mapping_notes(names: list[str], mapping: WideMapping, data: ChoiceData) -> list[str]:
    alternatives, notes = mapping.alternatives.values(), []
    loss_terms = [term for a in alternatives for term in a.x if _LOSS_LIKE.search(term)]
    if loss_terms and not data.problems.signs[1]:
        notes.append(
            f"No amount is negative, so {loss_terms[0]} is read as a gain. If it is the size of a "
            f"loss, write -{loss_terms[0]} in the mapping."
        )
    is_mapped = any(a.ambiguity or a.features for a in alternatives)
    if AMBIGUITY in map(normalize_column_name, names) and not is_mapped:
        notes.append("The column ambiguity is not used, since the mapping gives it to no lottery.")
    return notes


def _format_amount_notes(
    names: list[str], table: LongTable, options: ReaderOptions, data: ChoiceData
) -> list[str]:
    x = find_numbered_columns(names, "x", options.used_names)
    if not (x and data.problems.S) or options.amounts or table.amounts is not None:
        return []
    return [f"Not used, since no x1 is an amount: {', '.join(x)}. Name any amounts with --amounts."]


def _format_numbered_notes(names: list[str], options: ReaderOptions, data: ChoiceData) -> list[str]:
    """Report unused columns such as p2 or w1, unless `options` selects other columns instead."""
    used_names = (*options.feature_columns, *options.probabilities, *options.predictors)
    p, w = (find_numbered_columns(names, prefix, used_names) for prefix in "pw")
    notes = []
    if p and not options.probabilities and "p1" not in map(normalize_column_name, p):
        notes.append(
            f"Not used, since there is no p1: {', '.join(p)}. Name any probabilities with "
            f"{OPTIONS_BY_PREFIX['p']}."
        )
    if w and not options.features and not data.problems.R:
        notes.append(f"Not used, since every alternative has probabilities: {', '.join(w)}.")
    return notes


def _format_availability_notes(names: list[str], options: ReaderOptions) -> list[str]:
    names_by_key = {normalize_column_name(name): name for name in names}
    if "available" in options.columns or "available" in names_by_key:
        return []
    return [
        f"The column {name} is not used, so every row counts as on offer. If it says which were, "
        f"use --column available={name}."
        for key, name in names_by_key.items()
        if _AVAILABLE_LIKE.match(key)
        and key not in map(normalize_column_name, options.feature_columns)
    ]


def _format_subject_note(names: list[str], file_count: int) -> str:
    candidate = next(filter(_SUBJECT_LIKE.search, names), "NAME")
    option = f"--column subject={candidate}"
    if file_count > 1 and candidate == "NAME":
        option = r"an option like --path-pattern 'sub-(?P<subject>\d+)'"
    return (
        "There is no subject column, so all choices count as one decision maker's. If they are "
        f"not, use {option}."
    )


def _format_condition_notes(names: list[str]) -> list[str]:
    return [
        f"The column {name} is not used, so any conditions in it are pooled. To tell them "
        f"apart, use --column condition={name}."
        for name in filter(_CONDITION_LIKE.search, names)
    ][:_MAX_CONDITION_NOTES]
