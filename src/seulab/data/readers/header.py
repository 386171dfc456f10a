"""Find a table's header row, below any titles and notes."""

import itertools
from collections.abc import Iterable, Sequence

from seulab.data.readers.options import COUNT
from seulab.data.readers.raw_table import MissingTableError, RawTable, normalize_column_name
from seulab.errors import format_suggestion

#: The header must be within this many rows of the start of a file or sheet.
MAX_HEADER_ROW = 50
_MAX_NAMES_LISTED = 12


def find_header_indices(
    candidates: dict[str, list[list[str]]], required_column: str
) -> dict[str, int]:
    """Return the index of the first row with `required_column`, for each candidate that has one.

    `candidates` maps each sheet name, or each separator, to the leading rows that it gives.
    """
    indices: dict[str, int] = {}
    for name, rows in candidates.items():
        for index, row in enumerate(rows):
            keys = [normalize_column_name(cell) for cell in row]
            if normalize_column_name(required_column) in keys and sum(map(bool, keys)) > 1:
                indices[name] = index
                break
    if not indices:
        raise build_missing_header_error(required_column, itertools.chain(*candidates.values()))
    return indices


def build_missing_header_error(
    required_column: str, rows: Iterable[Sequence[str]]
) -> MissingTableError:
    """Return the error for leading `rows` of which none has `required_column`."""
    # The first row of about the greatest width, since a row of data may have a few more cells.
    widths = [(sum(map(bool, row)), row) for row in rows]
    max_width = max((width for width, _ in widths), default=0)
    widest_row = next((row for width, row in widths if 3 * width >= 2 * max_width), [])
    names = [cell.strip() for cell in widest_row if cell.strip()]
    if not names:
        return MissingTableError("the file is empty")
    ellipsis = ", …" * (len(names) > _MAX_NAMES_LISTED)
    listed = ", ".join(name[:40] for name in names[:_MAX_NAMES_LISTED]) + ellipsis
    message = f"there is no column '{required_column}' among {listed}"
    suggestion = format_suggestion(required_column, names)
    if is_misspelt := suggestion.startswith("did you mean") and required_column != "chosen":
        message = f"there is no column '{required_column}'; {suggestion}"
    if required_column in ("chosen", "problem"):
        message += "." * (not is_misspelt)
        message += (
            f" Use --column {required_column}=NAME, or --wide for a table with a row per trial"
        )
    if required_column == "chosen" and COUNT in map(normalize_column_name, names):
        message += f". If {COUNT} is how often each row was chosen, use --column chosen={COUNT}"
    return MissingTableError(message)


def require_column(table: RawTable, name: str) -> RawTable:
    """Return `table`, or raise `MissingTableError` if it has no column `name`."""
    if name not in table:
        raise build_missing_header_error(name, [table.column_names])
    return table
