"""Read several files, or those of a directory, as one table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from seulab.data.readers.archives import strip_compression_suffix
from seulab.data.readers.options import ReaderOptions
from seulab.data.readers.paths import list_directory, match_path
from seulab.data.readers.raw_table import MissingTableError, RawTable, validate_row_count
from seulab.data.readers.table_files import TABLE_SUFFIXES, read_raw_table
from seulab.errors import InputError, prefix_errors

_MAX_NAMES_LISTED = 5


def read_file_set(
    paths: Sequence[Path], required_column: str, options: ReaderOptions
) -> tuple[RawTable, list[str]]:
    """Return the table of the files and directories in `paths`, and notes on what was read.

    A file that was found in a directory is skipped if it is not a table of choices, or does not
    match the path pattern. For a file that `paths` names, that is an error.
    """
    pattern = re.compile(options.path_pattern or "")
    tables: dict[Path, RawTable] = {}
    path_columns = []
    skipped: dict[str, list[str]] = defaultdict(list)
    row_count = 0
    read_stems = set()
    missing_errors = []
    for path, directory in _list_files(paths):
        columns, table = match_path(pattern, path), None
        stem = strip_compression_suffix(path).with_suffix("")
        if directory and _get_format_rank(path) == len(TABLE_SUFFIXES):
            reason = "not in a table format"
        elif directory and stem in read_stems:
            reason = "another format of a file that was read"
        elif columns is None:
            if not directory:
                raise InputError(f"{path}: it does not match --path-pattern '{pattern.pattern}'")
            reason = "no match of --path-pattern"
        else:
            with prefix_errors(path):
                try:
                    table = read_raw_table(path, required_column, options.sheet)
                except MissingTableError as error:
                    if not directory:
                        raise
                    missing_errors.append(f"In {path.name}, {error}")
            reason = f"no rows under a column '{required_column}'"
        if table is None:
            skipped[reason].append(path.relative_to(directory or "").as_posix())
            continue
        tables[path] = table
        read_stems.add(stem)
        path_columns.append(columns or {})
        validate_row_count(row_count := row_count + len(table))
    notes = [
        f"Files not read ({reason}): {_format_names(names)}." for reason, names in skipped.items()
    ]
    if not tables:
        # The error with the longest list of columns is most likely about a file of trials.
        notes += [max(missing_errors, key=len)] if missing_errors else []
        raise InputError(" ".join([f"{paths[0]}: it holds no table of choices.", *notes]))
    combined = RawTable.concatenate(tables, path_columns)
    combined.consequence_count = _find_consequence_count(tables)
    counts = [
        f"{len({row[name] for row in path_columns}):,} for {name}" for name in path_columns[0]
    ]
    values = f" Distinct values in their paths: {', '.join(counts)}." * bool(counts)
    notes.insert(0, f"Files read: {len(tables):,}, with {row_count:,} rows.{values}")
    notes += [
        f"The files' own column {name} is replaced by the values in their paths."
        for name in pattern.groupindex
        if any(name in table for table in tables.values())
    ]
    return combined, notes + _format_copy_notes(list(tables), path_columns)


def _list_files(paths: Sequence[Path]) -> list[tuple[Path, Path | None]]:
    """Return each distinct file, with the one of `paths` in which it was found, if any."""
    entries: dict[Path, tuple[Path, Path | None]] = {}
    for path in paths:
        if path.is_dir():
            for file in _sort_formats(list_directory(path)):
                entries.setdefault(file.resolve(), (file, path))
        else:
            entries[path.resolve()] = path, None
    return list(entries.values())


def _get_format_rank(path: Path) -> int:
    """Return the index of the format of `path` in `TABLE_SUFFIXES`, or their count if absent."""
    suffix = strip_compression_suffix(path).suffix.lower()
    return TABLE_SUFFIXES.index(suffix) if suffix in TABLE_SUFFIXES else len(TABLE_SUFFIXES)


def _sort_formats(paths: list[Path]) -> list[Path]:
    """Return `paths` in the same order, but that those with one stem are in order of preference."""
    groups = defaultdict(list)
    for path in paths:
        groups[strip_compression_suffix(path).with_suffix("")].append(path)
    return [path for group in groups.values() for path in sorted(group, key=_get_format_rank)]


def _find_consequence_count(tables: dict[Path, RawTable]) -> int | None:
    """Return the K of any files of Stan data, and raise if they differ in it."""
    paths = {table.consequence_count: path for path, table in tables.items()}
    paths.pop(None, None)
    if len(paths) > 1:
        listed = " and ".join(f"{count} in {path}" for count, path in paths.items())
        raise InputError(f"the files differ in K, which is {listed}; fit them separately")
    return next(iter(paths), None)


def _format_copy_notes(paths: list[Path], path_columns: list[dict[str, str]]) -> list[str]:
    """Report files that nothing tells apart, since their choices count twice."""
    originals: dict[object, Path] = {}
    copies = []
    for path, columns in zip(paths, path_columns, strict=True):
        original = originals.setdefault((hash(path.read_bytes()), *columns.values()), path)
        if original != path:
            copies.append(f"{path.name} = {original.name}")
    return [f"Identical files, whose choices count twice: {_format_names(copies)}."] * bool(copies)


def _format_names(names: list[str]) -> str:
    remaining_count = len(names) - _MAX_NAMES_LISTED
    suffix = f" and {remaining_count:,} more" if remaining_count > 0 else ""
    return ", ".join(names[:_MAX_NAMES_LISTED]) + suffix
