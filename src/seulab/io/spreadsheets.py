"""CSV tables that escape user-supplied text, so that a spreadsheet never evaluates it."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from seulab.io import files


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write `table` atomically, with an apostrophe before any text that resembles a formula."""
    escaped_columns = {
        name: column.map(_escape_formula)
        for name, column in table.items()
        if column.dtype.kind == "O"
    }
    table = table.assign(**escaped_columns).rename(columns=_escape_formula)
    text = table.to_csv(index=False, lineterminator="\n")
    # Without a byte-order mark, Excel reads UTF-8 as cp1252.
    files.write_text(path, text if text.isascii() else f"\N{BYTE ORDER MARK}{text}")


def get_dtypes(table: pd.DataFrame) -> dict[str, str]:
    """Return the `dtypes` with which `read_csv` restores `table`.

    A non-empty object column is omitted, because its dtype does not determine how to parse it.
    """
    dtypes = table.dtypes.astype(str).items()
    return {str(name): dtype for name, dtype in dtypes if dtype != "object" or table.empty}


def read_csv(path: Path, dtypes: Mapping[str, str]) -> pd.DataFrame:
    """Read what `write_csv` wrote, inferring the dtype of any column that `dtypes` omits.

    Text is never parsed as a number or a missing value, even if it is "001" or "None".
    """
    path = path.absolute()  # pandas would expand a leading "~".
    names = [_unescape_formula(name) for name in pd.read_csv(path, nrows=0).columns]
    text_columns = [name for name in names if dtypes.get(name) in ("str", "string")]
    table = pd.read_csv(
        path,
        header=0,
        names=names,
        dtype=dict(dtypes),
        keep_default_na=False,
        na_values={name: [""] for name in names if name not in text_columns},
    )
    for name in text_columns:
        table[name] = table[name].map(_unescape_formula).astype(dtypes[name])
    return table


def _escape_formula(value: object) -> object:
    is_formula = (
        isinstance(value, str)
        and re.match(r"'*[=+@\t\r-]", value)
        and not re.fullmatch(r"-[\d.]+", value)
    )
    return f"'{value}" if is_formula else value


def _unescape_formula(value: str) -> str:
    return re.sub(r"^'(?='*[=+@\t\r-])", "", value)
