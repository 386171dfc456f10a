"""Read choices from a long table, a wide table or plain Stan data."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from seulab.data import design_files
from seulab.data.choice_data import OUTSIDE_OPTION_NAME, ChoiceData
from seulab.data.factors import ID_FACTORS
from seulab.data.readers import long, wide
from seulab.data.readers.assembly import assemble_choices
from seulab.data.readers.column_notes import format_column_notes
from seulab.data.readers.column_use import ColumnErrorHandler, ColumnUse
from seulab.data.readers.counts import expand_counts
from seulab.data.readers.features import format_level_notes
from seulab.data.readers.file_set import read_file_set
from seulab.data.readers.filter_syntax import RowFilter
from seulab.data.readers.json_tables import holds_records
from seulab.data.readers.long_table import LongTable
from seulab.data.readers.options import COUNT, ReaderOptions
from seulab.data.readers.outside_option import add_outside_rows, describe_outside_option
from seulab.data.readers.paths import PATH_SOURCE_TYPES, PathSource, expand_paths
from seulab.data.readers.positions import validate_positions
from seulab.data.readers.purpose import FOR_FITTING, ReadPurpose
from seulab.data.readers.qualtrics import skip_qualtrics_headers
from seulab.data.readers.raw_table import RawTable, normalize_column_name
from seulab.data.readers.restarts import resolve_restarts
from seulab.data.readers.row_selection import apply_filters
from seulab.data.readers.table_files import read_raw_table
from seulab.data.readers.variation import check_menu_variation
from seulab.data.readers.wide_mapping import WideMapping
from seulab.data.trials import POSITION, TRIAL
from seulab.errors import InputError, prefix_errors
from seulab.io import files


def read_choices(
    source: pd.DataFrame | PathSource,
    options: ReaderOptions,
    *,
    variable_names: Collection[str] = (),
    position_use: ColumnUse = "automatic",
    ambiguity_use: ColumnUse = "automatic",
    purpose: ReadPurpose = FOR_FITTING,
) -> ChoiceData:
    """Read a long or wide table, in files or a data frame, or plain Stan data.

    `variable_names` are further columns with one value per problem. Each is stored in the
    result's `covariates` if it is numeric, and otherwise in its `factors`. Invalid positions are
    an error, or only a note if `position_use` is "optional"; likewise for `ambiguity_use`.
    """
    paths = _list_paths(source, options)
    is_single_file = len(paths) == 1 and not (paths[0].is_dir() or options.path_pattern)
    path = paths[0] if is_single_file else None
    if path and _is_stan_data(path):
        return _read_stan_data(path, options, variable_names, purpose.needs_choices)
    mapping = _read_mapping(options, purpose.needs_choices)
    position_handler = ColumnErrorHandler(position_use, "positions", "position_bias")
    ambiguity_handler = ColumnErrorHandler(ambiguity_use, "ambiguity levels", "ambiguity_aversion")
    required_column = options.get_column_name("chosen" if purpose.needs_choices else "problem")
    if mapping:
        required_column = wide.get_header_column(mapping, purpose.needs_choices)
    notes: list[str] = []
    with prefix_errors(path):
        if path:
            raw_table = read_raw_table(path, required_column, options.sheet)
        elif isinstance(source, pd.DataFrame):
            raw_table = skip_qualtrics_headers(RawTable.from_frame(source))
        else:
            raw_table, notes = read_file_set(paths, required_column, options)
        options = _drop_absent_columns(options, raw_table, purpose.optional_roles)
        consequence_count = _get_consequence_count(options, raw_table.consequence_count)
        raw_table, selection_notes = _select_trials(raw_table, mapping, options, purpose)
        id_roles = _match_id_columns(raw_table, options, variable_names)
        variable_names = [name for name in variable_names if name not in id_roles]
        handlers = position_handler, ambiguity_handler
        table = _read_table(raw_table, mapping, options, variable_names, purpose, *handlers)
        names = [name for name in raw_table.column_names if name not in options.columns.values()]
        del raw_table  # This lowers peak memory.
        table, expansion_notes = _expand_rows(table, options, purpose)
        required_names = {*variable_names, *options.columns.keys() & {TRIAL}}
        data = assemble_choices(
            table, consequence_count, required_names, ambiguity_handler.handle_errors(), purpose
        )
        is_declared = bool(mapping) or POSITION in options.columns
        data = validate_positions(data, position_handler, table.sources, is_declared)
        notes += [*selection_notes, *expansion_notes, *data.notes]
        notes += [*position_handler.notes, *ambiguity_handler.notes]
        if purpose.needs_choices:
            if options.features and set(data.feature_names) <= {OUTSIDE_OPTION_NAME}:
                raise InputError("every row has probabilities, so --features would be ignored")
            notes += format_level_notes(data.feature_levels) + check_menu_variation(data)
    notes += format_column_notes(names, table, data, mapping, options, variable_names)
    factors = data.factors | {name: data.factors[role] for name, role in id_roles.items()}
    consequence_names = options.probabilities if data.problems.amounts is None else ()
    return replace(data, factors=factors, notes=tuple(notes), consequence_names=consequence_names)


def _drop_absent_columns(
    options: ReaderOptions, table: RawTable, roles: Collection[str]
) -> ReaderOptions:
    """Return `options` without those of `roles` whose columns `table` lacks."""
    columns = {r: name for r, name in options.columns.items() if r not in roles or name in table}
    return options.model_copy(update={"columns": columns})


def _select_trials(
    table: RawTable, mapping: WideMapping | None, options: ReaderOptions, purpose: ReadPurpose
) -> tuple[RawTable, list[str]]:
    """Return the rows that match the filters and are trials, and notes on the others."""
    filters = list(map(RowFilter.parse, options.filter))
    notes: list[str] = []
    if mapping:
        if mapping.questions:  # A filter may also name a column that the questions add.
            table, notes = apply_filters(table, [f for f in filters if f.column in table])
            filters = [f for f in filters if f.column not in table]
            table = wide.stack_questions(table, mapping)
        table, filter_notes = apply_filters(table, filters)
        table = wide.skip_wide_non_trials(table, mapping, purpose.needs_choices)
    else:
        id_names = [options.get_column_name(role) for role in ("problem", *ID_FACTORS)]
        problem_columns = [name for name in id_names if name in table and id_names[0] in table]
        table, filter_notes = apply_filters(
            table, filters, problem_columns, may_split_problems=options.outside_option is None
        )
        table = long.skip_long_non_trials(table, options)
    counts = [f"{count:,} {reason}" for reason, count in table.skipped_counts.items()]
    return table, [f"Rows skipped: {'; '.join(counts)}."] * bool(counts) + notes + filter_notes


def _expand_rows(
    table: LongTable, options: ReaderOptions, purpose: ReadPurpose
) -> tuple[LongTable, list[str]]:
    """Return `table` with distinct problems, any outside option and any counts written out."""
    table, notes = resolve_restarts(table)
    if options.outside_option is not None:
        table, addition_notes = add_outside_rows(table, options.outside_option, purpose)
        notes += addition_notes
    table, outside_notes = describe_outside_option(table)
    table, count_notes = expand_counts(table)
    return table, [*notes, *outside_notes, *count_notes]


def _get_consequence_count(options: ReaderOptions, stated_count: int | None) -> int | None:
    """Return K, from the options or as Stan data state it, and raise if the two differ."""
    if stated_count and options.consequences not in (None, stated_count):
        raise InputError(f"--consequences is {options.consequences}, but K is {stated_count}")
    return options.consequences or stated_count


def _list_paths(source: pd.DataFrame | PathSource, options: ReaderOptions) -> list[Path]:
    if isinstance(source, pd.DataFrame):
        if options.path_pattern:
            raise InputError("path_pattern is for files, and this is a data frame")
        return []
    if not isinstance(source, PATH_SOURCE_TYPES):
        raise InputError(f"expected a path or a pandas DataFrame, got {type(source).__name__}")
    return expand_paths(source)


def _match_id_columns(
    table: RawTable, options: ReaderOptions, variable_names: Collection[str]
) -> dict[str, str]:
    """Return the role of each of `variable_names` that is an id factor, or the column of one."""
    roles = [role for role in ID_FACTORS if role in options.columns or role in table]
    roles_by_key = {normalize_column_name(options.get_column_name(role)): role for role in roles}
    roles_by_key |= {role: role for role in roles}
    keys = {name: normalize_column_name(name) for name in variable_names}
    return {name: roles_by_key[key] for name, key in keys.items() if key in roles_by_key}


def _read_table(
    raw_table: RawTable,
    mapping: WideMapping | None,
    options: ReaderOptions,
    variable_names: Collection[str],
    purpose: ReadPurpose,
    position_handler: ColumnErrorHandler,
    ambiguity_handler: ColumnErrorHandler,
) -> LongTable:
    position = ambiguity = None
    if mapping:
        table = wide.read_wide_table(raw_table, mapping, options, variable_names, purpose)
        with position_handler.handle_errors():
            position = wide.read_wide_positions(raw_table, mapping)
        with ambiguity_handler.handle_errors():
            ambiguity = wide.read_wide_ambiguity(raw_table, mapping)
    else:
        table = long.read_long_table(raw_table, options, variable_names, purpose)
        with position_handler.handle_errors():
            position = long.read_long_positions(raw_table, options)
        with ambiguity_handler.handle_errors():
            is_risky = ~np.isnan(table.probabilities).all(axis=1)
            ambiguity = long.read_long_ambiguity(raw_table, options, variable_names, is_risky)
    return table._replace(position=position, ambiguity=ambiguity)


def _read_mapping(options: ReaderOptions, needs_choices: bool) -> WideMapping | None:
    if options.wide is None:
        return None
    mapping = WideMapping.read(options.wide)
    if options.features or options.probabilities or options.amounts:
        raise InputError("a wide table's features, amounts and probabilities belong in its mapping")
    if options.outside_option is not None:
        raise InputError(
            "a wide table's outside option belongs in its mapping: outside_option: true"
        )
    for role in sorted(options.columns.keys() - {*ID_FACTORS, TRIAL, COUNT}):
        raise InputError(f"a wide table has no '{role}' column; its mapping defines that")
    # Menus without answers have a row per trial, with the columns that the questions would fill.
    return mapping if needs_choices else mapping.model_copy(update={"questions": {}})


def _is_stan_data(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return False
    with prefix_errors(path):
        content = files.read_bytes(path)
    return not holds_records(content) and b'"K"' in content


def _read_stan_data(
    path: Path, options: ReaderOptions, variable_names: Collection[str], needs_choices: bool
) -> ChoiceData:
    problems, _, chosen, _ = design_files.read_design(path)
    with prefix_errors(path):
        if not needs_choices:
            chosen = np.zeros_like(problems.sizes)
        elif chosen is None:
            raise InputError("it has no choices: expected y, or z for risky problems")
        _get_consequence_count(options, problems.K)
        for option in options.model_dump(exclude_defaults=True).keys() - {"consequences"}:
            raise InputError(f"'{option}' is for tables, and this is Stan data")
        for name in variable_names:
            raise InputError(f"there is no column '{name}', since this is Stan data")
    data = ChoiceData(
        problems,
        chosen,
        alternative_names=design_files.list_alternative_names(problems),
        feature_names=tuple(f"w{d + 1}" for d in range(problems.D)),
        problem_names=pd.Series(np.arange(1, len(chosen) + 1)).astype(str),
    )
    with prefix_errors(path):
        return replace(data, notes=tuple(check_menu_variation(data) if needs_choices else ()))
