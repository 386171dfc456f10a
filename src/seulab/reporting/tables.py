"""Format a numeric table as text, for reports and site pages."""

import math

import numpy as np
import pandas as pd

from seulab.formatting import format_significant, format_with_error
from seulab.reporting.labels import get_label

#: Columns whose values are parameter or metric names, which are displayed as labels.
_LABELLED_COLUMNS = ("parameter", "family", "Metric")
#: The characters that fit beside the row labels in a window 1,024 pixels wide.
_MAX_TABLE_WIDTH = 96


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` as strings. A column `x_se` is merged into `x` as its standard error."""
    columns = {}
    for name, column in table.items():
        if f"{name}_se" in table:
            cells = list(map(format_with_error, column, table[f"{name}_se"], strict=True))
        elif str(name).removesuffix("_se") in table and str(name).endswith("_se"):
            continue
        elif column.dtype.kind == "f":
            cells = list(map(format_significant, column))
        elif column.dtype.kind in "iu":
            cells = [f"{number:,}" for number in column]
        else:
            format_cell = get_label if name in _LABELLED_COLUMNS else str
            cells = [format_cell(str(cell)) for cell in column]
        columns[get_label(str(name))] = cells
    return pd.DataFrame(columns)


def join_estimates(table: pd.DataFrame) -> pd.DataFrame:
    """Put no-break spaces in each interval and error of a formatted table, but not its labels."""
    values = table.iloc[:, 1:].replace(
        {r"(?<=[\d%]) to (?=-?\d)": "\xa0to\xa0", "± ": "±\xa0"}, regex=True
    )
    return pd.concat([table.iloc[:, :1], values], axis=1)


def split_wide_table(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Split a formatted table into parts of similar width, each with the first column."""
    # A cell wraps at spaces, and has padding of about 2 characters.
    widths = [
        2 + max(len(word) for cell in (str(name), *column) for word in cell.split(" "))
        for name, column in table.iloc[:, 1:].items()
    ]
    if sum(widths) <= _MAX_TABLE_WIDTH:
        return [table]
    part_count = math.ceil(len(widths) / max(1, _MAX_TABLE_WIDTH // max(widths)))
    parts = np.array_split(np.arange(1, table.shape[1]), part_count)
    return [table.iloc[:, [0, *indices]] for indices in parts]
