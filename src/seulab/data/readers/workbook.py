"""Find the table of choices in a workbook."""

import itertools

import numpy as np
import pandas as pd
from openpyxl.utils import get_column_letter

from seulab.data.readers.header import MAX_HEADER_ROW, find_header_indices
from seulab.data.readers.raw_table import RawTable
from seulab.data.readers.workbook_cells import (
    CellError,
    SparseRow,
    WorkbookReader,
    ignore_format_warnings,
)
from seulab.errors import InputError, format_suggestion
lazy from seulab.data.readers.calamine_cells import CalamineReader

#: A table may have this many cells, plus `_MAX_CELLS_PER_VALUE` for each non-empty cell.
_BASE_CELL_LIMIT = 2_000_000
_MAX_CELLS_PER_VALUE = 50
#: The last row and column of the .xlsx format.
_MAX_ROW, _MAX_COLUMN = 1_048_576, 16_384


@ignore_format_warnings()
def read_workbook(
    content: bytes, suffix: str, required_column: str, sheet_name: str | None
) -> RawTable:
    """Read the table whose header has `required_column`, from `sheet_name` or from any sheet."""
    uses_calamine = suffix in (".xls", ".ods")
    reader = CalamineReader(content, suffix) if uses_calamine else WorkbookReader(content)
    if sheet_name is not None and sheet_name not in reader.sheet_names:
        raise InputError(
            f"there is no sheet '{sheet_name}'; {format_suggestion(sheet_name, reader.sheet_names)}"
        )
    candidates = {
        name: [
            list(map(_format_header_cell, row.values.values()))
            for row in itertools.islice(reader.iterate_rows(name), MAX_HEADER_ROW)
        ]
        for name in (reader.sheet_names if sheet_name is None else [sheet_name])
    }
    header_indices = find_header_indices(candidates, required_column)
    if len(header_indices) > 1:
        raise InputError(
            f"the sheets {', '.join(header_indices)} all hold choices; name one with --sheet"
        )
    ((name, header_index),) = header_indices.items()
    rows: list[SparseRow] = []
    for row in itertools.islice(reader.iterate_rows(name), header_index, None):
        previous_number = rows[-1].number if rows else 0
        if not previous_number < row.number <= _MAX_ROW or max(row.values) > _MAX_COLUMN:
            raise InputError(
                f"the sheet '{name}' is corrupt: row {row.number} is out of order, or is beyond "
                f"the limit of {_MAX_ROW:,} rows and {_MAX_COLUMN:,} columns"
            )
        rows.append(row)
    return _build_table(name, rows[0], rows[1:])


def _format_header_cell(value: object) -> str:
    return "" if isinstance(value, CellError) else str(value)


def _build_table(sheet_name: str, header: SparseRow, rows: list[SparseRow]) -> RawTable:
    """Collect the cells of the columns that have a header; no option can select the others."""
    column_indices = {column: index for index, column in enumerate(header.values)}
    value_count = sum(len(row.values) for row in rows)
    cell_limit = _BASE_CELL_LIMIT + _MAX_CELLS_PER_VALUE * value_count
    if len(rows) * len(column_indices) > cell_limit:
        raise InputError(
            f"the sheet '{sheet_name}' has only {value_count:,} values in {len(rows):,} rows x "
            f"{len(column_indices):,} columns, which exceeds the limit of {cell_limit:,} cells; "
            "delete the unused columns"
        )
    cells = np.full((len(rows), len(column_indices)), "", object)
    messages: dict[int, dict[int, str]] = {}
    for row_index, row in enumerate(rows):
        for column, value in row.values.items():
            if (column_index := column_indices.get(column)) is None:
                continue
            if isinstance(value, CellError):
                location = f"sheet '{sheet_name}', cell {get_column_letter(column)}{row.number}"
                message = f"{location}: {header.values[column]} {value.message}"
                messages.setdefault(column_index, {})[row.number] = message
            else:
                cells[row_index, column_index] = value
    names = list(map(_format_header_cell, header.values.values()))
    frame = pd.DataFrame(cells, [row.number for row in rows], names, dtype=object)
    return RawTable(frame, column_errors={i: pd.Series(by_row) for i, by_row in messages.items()})
