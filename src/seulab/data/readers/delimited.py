"""Parse delimited text: CSV, TSV, and the output of R's write.table."""

import csv
import io
import itertools
import re

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seulab.data.readers.header import MAX_HEADER_ROW, find_header_indices
from seulab.data.readers.raw_table import MissingTableError, RawTable, validate_row_count
from seulab.errors import InputError
from seulab.io import files

_SEPARATORS = ",\t;|"
#: Columns are parsed beyond the header, so that the error for an extra cell can name its row.
_EXTRA_COLUMN_COUNT = 8
#: Short samples cannot distinguish the single-byte code pages, so only cp1252 is a candidate.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_NUMBER_PATTERN = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


class UnknownEncodingError(InputError):
    """A file is not text in any of the supported encodings."""


def decode_text(content: bytes) -> str:
    """Decode `content`, or raise `UnknownEncodingError`."""
    encoding = chardet.detect(
        content, max_bytes=files.MAX_BYTES, include_encodings=_ENCODINGS, no_match_encoding=None
    )["encoding"]
    if encoding is None:
        raise UnknownEncodingError("it is not text in a known encoding; save it as CSV in UTF-8")
    return content.decode(encoding)


def read_delimited(content: bytes, required_column: str) -> RawTable:
    """Read the table whose header has `required_column`, with any separator."""
    validate_row_count(content.count(b"\n") - 1)
    stream = io.StringIO(decode_text(content), newline=None)
    lines = list(itertools.islice(stream, MAX_HEADER_ROW + 1))
    column_count, separator, header_index = _find_header(lines, required_column)
    stream.seek(sum(map(len, lines[:header_index])))
    cells = pd.read_csv(
        stream,
        sep=separator,
        names=range(column_count + _EXTRA_COLUMN_COUNT),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        # write.table, whose default separator is a space, escapes a quote with a backslash.
        escapechar="\\" if separator == " " else None,
    )
    cells.index += header_index + 1
    if _has_row_names(cells, column_count, separator, "".join(lines[header_index + 1 :][:1])):
        header = cells.iloc[:1, :-1]
        cells = pd.concat([header, cells.iloc[1:, 1:].set_axis(header.columns, axis=1)])
    if b'"' in content:
        _validate_quotes(cells.iloc[:, :column_count], separator)
    _validate_cell_counts(cells, separator, column_count)
    decimal_mark = "," if separator == ";" else "."
    return RawTable.from_cells(cells.iloc[:, :column_count], decimal_mark=decimal_mark)


def _split_line(line: str, separator: str) -> list[str]:
    line = line[: csv.field_size_limit()]  # With a wrong separator, a whole line is one field.
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _find_header(lines: list[str], required_column: str) -> tuple[int, str, int]:
    """Return the header's number of cells, its separator, and its index in `lines`."""
    rows = {
        separator: [_split_line(line, separator) for line in lines[:MAX_HEADER_ROW]]
        for separator in _SEPARATORS
    }
    # Spaces are separators only where the next line agrees, since a title has them too.
    words = [_split_line(line.strip(), " ") for line in lines]
    spaced_rows = [
        row if len(following) - len(row) in (0, 1) and not set(_SEPARATORS) & set(line[:-1]) else []
        for line, row, following in zip(lines, words, words[1:], strict=False)
    ]
    try:
        indices = find_header_indices(rows, required_column)
    except MissingTableError:
        rows[" "] = spaced_rows
        indices = find_header_indices(rows, required_column)
    return max((len(rows[key][index]), key, index) for key, index in indices.items())


def _has_row_names(cells: pd.DataFrame, column_count: int, separator: str, first_line: str) -> bool:
    """Return whether each row starts with a distinct name that has no header, as R writes it."""
    if len(cells) < 2:
        return False
    name_count = int(np.flatnonzero(cells.iloc[0].fillna("") != "").max()) + 1
    names, last_cells = (cells[index].iloc[1:].fillna("") for index in (0, name_count))
    if not (is_filled := last_cells != "").any():
        return False
    is_named = names != ""
    is_complete = (is_filled == is_named).all()
    if name_count < column_count:  # A spreadsheet that saves the file again pads the header.
        return bool(is_complete and names[is_named].tolist() == _list_row_names(is_named.sum()))
    if separator == "," and not first_line.startswith('"'):
        return False  # Unquoted decimal commas also add a cell to every row.
    # With na = "", a row may end in an empty cell. R's default names tell it from a stray one.
    is_numbered = first_line.startswith('"1"') and is_filled.sum() > 1
    return bool(names[is_named].is_unique and (is_numbered or is_complete))


def _list_row_names(row_count: int) -> list[str]:
    return list(map(str, range(1, row_count + 1)))


def _validate_quotes(cells: pd.DataFrame, separator: str) -> None:
    """Raise for an unmatched quote, which joins rows. Other text may span several lines."""
    column_values: dict[int, set[str]] = {}

    def resembles_cell(text: str, index: int) -> bool:
        if index not in column_values:
            column_values[index] = set(cells[index].dropna().unique())
        return text in column_values[index] or bool(_NUMBER_PATTERN.fullmatch(text))

    def resembles_row(line: str, first_index: int, last_index: int) -> bool:
        parts = dict(enumerate(map(str.strip, line.split(separator)), first_index))
        if max(parts) != last_index or len(parts) < 2:
            return False
        return 2 * sum(resembles_cell(text, i) for i, text in parts.items()) >= len(parts)

    last_index = cells.shape[1] - 1
    for index, column in cells.items():
        if not pc.any(pc.match_substring(pa.array(column.array), "\n")).as_py():
            continue
        multiline = column[column.str.contains("\n", regex=False, na=False)].drop_duplicates()
        for row, text in multiline[multiline.str.count(re.escape(separator)) >= last_index].items():
            first, *inner, last = text.split("\n")
            if (
                resembles_row(first, index, last_index)
                or any(resembles_row(line, 0, last_index) for line in inner)
                or resembles_row(last, 0, index)
            ):
                raise InputError(f"row {row} opens a quote that encloses the following rows")


def _validate_cell_counts(cells: pd.DataFrame, separator: str, column_count: int) -> None:
    """Raise for a missing quote, which splits a cell."""
    has_extra_cells = np.zeros(len(cells) - 1, bool)
    for _, column in cells.iloc[1:, column_count:].items():
        has_extra_cells |= np.asarray(pc.fill_null(pc.not_equal(pa.array(column.array), ""), False))
    for row in cells.index[1:][has_extra_cells][:1]:
        raise InputError(
            f"row {row} has more cells than the header; "
            f"put text or numbers that contain {separator!r} in quotes"
        )
