"""Open a file in any supported format, and find its table."""

import csv
from collections.abc import Callable
from pathlib import Path

from seulab.data.readers import binary_tables, json_tables
from seulab.data.readers.archives import COMPRESSION_SUFFIXES, unpack_file
from seulab.data.readers.delimited import UnknownEncodingError, read_delimited
from seulab.data.readers.qualtrics import skip_qualtrics_headers
from seulab.data.readers.raw_table import MissingTableError, RawTable
from seulab.errors import InputError
from seulab.io import files
lazy from seulab.data.readers.workbook import read_workbook

_READERS: dict[str, Callable[[bytes, str], RawTable]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_delimited),
    **dict.fromkeys((".parquet", ".pq"), binary_tables.read_parquet),
    **dict.fromkeys((".jsonl", ".ndjson"), json_tables.read_json_records),
    ".json": json_tables.read_json,
    ".dta": binary_tables.read_stata,
    **dict.fromkeys((".sav", ".zsav"), binary_tables.read_spss),
    **dict.fromkeys((".rds", ".rdata", ".rda"), binary_tables.read_r_data),
}
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
#: The files that are read from a directory, in order of preference.
TABLE_SUFFIXES = (*_READERS, *_WORKBOOK_SUFFIXES)
_FORMAT_LIST = (
    "The formats that are read are CSV, TSV, Excel, .ods, Parquet, JSON, JSON Lines, Stata, SPSS "
    "and R data"
)


def is_table_path(path: Path) -> bool:
    """Return whether the suffix of `path` is that of a table. A .json file may be a design."""
    return path.suffix.lower() in {*TABLE_SUFFIXES, *COMPRESSION_SUFFIXES} - {".json"}


def read_raw_table(path: Path, required_column: str, sheet_name: str | None = None) -> RawTable:
    """Read the table whose header has the column `required_column`."""
    content, suffix = unpack_file(files.read_bytes(path), path)
    if sheet_name is not None and suffix not in _WORKBOOK_SUFFIXES:
        raise InputError("--sheet is for workbooks (.xlsx, .xls and .ods), and this is not one")
    try:
        if suffix in _WORKBOOK_SUFFIXES:
            table = read_workbook(content, suffix, required_column, sheet_name)
        elif suffix in (".txt", "") and content.startswith((b'[{"', b'{"')):  # As JATOS saves it.
            table = json_tables.read_json_records(content, required_column)
        elif suffix in _READERS:
            table = _READERS[suffix](content, required_column)
        else:
            table = _read_unknown_format(content, suffix, required_column)
    except InputError:
        raise
    except (ValueError, KeyError, OSError, csv.Error) as error:
        raise InputError(f"cannot read it as a table: {str(error).strip()}") from None
    return skip_qualtrics_headers(table)


def _read_unknown_format(content: bytes, suffix: str, required_column: str) -> RawTable:
    """Read a file such as data.dat as delimited text, or raise an error that names its format."""
    try:
        return read_delimited(content, required_column)
    except (UnknownEncodingError, MissingTableError) as error:
        cause = f"unknown format '{suffix}'" if suffix else "unknown format, with no suffix"
        is_text = isinstance(error, MissingTableError) and b"\0" not in content[:4096]
        detail = f". As delimited text, {error}" * is_text
        raise InputError(f"{cause}. {_FORMAT_LIST}{detail}") from None
