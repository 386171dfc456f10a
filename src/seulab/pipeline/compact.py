"""Write tables small enough to commit, rounded to about four significant digits."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from seulab.arrays import Columns, FloatArray
from seulab.io import files

_ZEROED_MANTISSA_BITS = 12


def write_compact_table(path: Path, columns: Columns) -> None:
    """Write `columns` as CSV or Parquet, according to the suffix of `path`."""
    float_columns = [name for name, column in columns.items() if column.dtype.kind == "f"]
    with files.replace_atomically(path) as temporary_path:
        if path.suffix == ".csv":
            rounded = {name: [float(f"{x:.5g}") for x in columns[name]] for name in float_columns}
            csv.write_csv(pa.table(columns | rounded), temporary_path)
            return
        counter_columns = [name for name in ("replicate", "draw") if name in columns]
        parquet.write_table(
            pa.table(columns | {name: _round_mantissa(columns[name]) for name in float_columns}),
            temporary_path,
            compression="zstd",
            compression_level=15,
            use_dictionary=[
                name for name in columns if name not in (*float_columns, *counter_columns)
            ],
            column_encoding=dict.fromkeys(float_columns, "BYTE_STREAM_SPLIT")
            | dict.fromkeys(counter_columns, "DELTA_BINARY_PACKED"),
            write_statistics=False,
            store_schema=False,
        )


def _round_mantissa(column: FloatArray) -> FloatArray:
    """Round to float32 with the low mantissa bits zeroed, which compresses well."""
    bits = column.astype(np.float32).view(np.uint32)
    bits += 1 << (_ZEROED_MANTISSA_BITS - 1)
    return (bits >> _ZEROED_MANTISSA_BITS << _ZEROED_MANTISSA_BITS).view(np.float32)
