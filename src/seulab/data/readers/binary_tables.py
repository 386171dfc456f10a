"""Read the formats that store one typed table: Parquet, Stata, SPSS and R."""

import io
import warnings
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
lazy import pyreadstat
lazy import rdata
lazy from pyarrow import parquet

from seulab.data.readers.archives import decompress_stream
from seulab.data.readers.header import require_column
from seulab.data.readers.parser_errors import translate_parser_errors
from seulab.data.readers.raw_table import (
    LABEL_SEPARATOR,
    MissingTableError,
    RawTable,
    normalize_column_name,
    validate_row_count,
    validate_table_size,
)
from seulab.errors import InputError

#: R compresses its files, whatever their suffix. These are the first bytes of each method.
_SIGNATURES = {".gz": b"\x1f\x8b", ".bz2": b"BZh", ".xz": b"\xfd7zXZ", ".zst": b"\x28\xb5\x2f\xfd"}


def read_parquet(content: bytes, required_column: str) -> RawTable:
    """Read a Parquet file."""
    with translate_parser_errors("Parquet format"):
        file = parquet.ParquetFile(io.BytesIO(content), page_checksum_verification=True)
        validate_table_size(file.metadata.num_rows, file.metadata.num_columns)
        table = file.read(use_pandas_metadata=True)
        table.validate(full=True)
        frame = table.to_pandas()
    return require_column(RawTable.from_frame(frame), required_column)


def read_stata(content: bytes, required_column: str) -> RawTable:
    """Read a .dta file."""
    return _read_labelled_table(content, required_column, pyreadstat.read_dta, "Stata's format")


def read_spss(content: bytes, required_column: str) -> RawTable:
    """Read a .sav or .zsav file. Its user-defined missing values are blank."""
    return _read_labelled_table(content, required_column, pyreadstat.read_sav, "SPSS's format")


def read_r_data(content: bytes, required_column: str) -> RawTable:
    """Read the data frame that has `required_column`, from an .rds or .RData file."""
    for suffix, signature in _SIGNATURES.items():
        if content.startswith(signature):
            content = decompress_stream(content, suffix)
    with translate_parser_errors("R's format"), warnings.catch_warnings(action="ignore"):
        # The warnings are about subclasses, such as tibbles, which are read as data frames.
        objects = rdata.conversion.convert(rdata.parser.parse_data(content))
    frames = {
        str(name): value.reset_index(drop=True)
        for name, value in (objects if isinstance(objects, dict) else {"": objects}).items()
        if isinstance(value, pd.DataFrame)
    }
    if not frames:
        raise MissingTableError("it holds no data frame")
    key = normalize_column_name(required_column)
    names = [name for name, frame in frames.items() if key in map(normalize_column_name, frame)]
    if len(names) > 1:
        raise InputError(
            f"the data frames {', '.join(names)} all hold choices; save one with saveRDS"
        )
    return require_column(RawTable.from_frame(frames[(names or [*frames])[0]]), required_column)


def _read_labelled_table(
    content: bytes, required_column: str, read_file: Any, format_name: str
) -> RawTable:
    with translate_parser_errors(format_name):
        _, metadata = read_file(io.BytesIO(content), metadataonly=True)
        validate_table_size(metadata.number_rows or 0, metadata.number_columns)
        frame, metadata = read_file(io.BytesIO(content))
    validate_row_count(len(frame))
    for name, storage_type in metadata.readstat_variable_types.items():
        if storage_type == "float" and frame[name].dtype.kind == "f":
            # Stata's default type stores 0.1 as 0.10000000149.
            distinct, codes = np.unique(frame[name].to_numpy(np.float32), return_inverse=True)
            frame[name] = distinct.astype(str).astype(float)[codes]
    for name, labels in metadata.variable_value_labels.items():
        frame[name] = _attach_labels(frame[name], labels)
    return require_column(RawTable.from_frame(frame), required_column)


def _attach_labels(column: pd.Series, labels: dict[Any, str]) -> pd.Series:
    """Return `column` as text in which each value that has a label is followed by it."""
    label_counts = Counter(labels.values())
    cells = {}
    for value in column.dropna().unique():
        cell = code = str(value).removesuffix(".0")
        if label := labels.get(value):
            cell += LABEL_SEPARATOR + label + f" ({code})" * (label_counts[label] > 1)
        cells[value] = cell
    return column.map(cells)
