"""Read JSON as a table: an array of objects, JSON Lines, or plain Stan data."""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from seulab.data import design_files
from seulab.data.readers.delimited import decode_text
from seulab.data.readers.header import require_column
from seulab.data.readers.raw_table import (
    MissingTableError,
    RawTable,
    validate_row_count,
    validate_table_size,
)
from seulab.errors import InputError

#: An array, or an object on one line that another follows.
_RECORDS_PATTERN = re.compile(rb"(\xef\xbb\xbf)?\s*(\[|\{[^\n]*\}\s*\n\s*\{)")
#: Objects within a record become columns, with dotted names, down to this depth.
_MAX_DEPTH = 3


def holds_records(content: bytes) -> bool:
    """Return whether JSON `content` is an array or JSON Lines, rather than one object."""
    return bool(_RECORDS_PATTERN.match(content))


def read_json(content: bytes, required_column: str) -> RawTable:
    """Read records, or Stan data as the long table with the same choices."""
    if holds_records(content):
        return read_json_records(content, required_column)
    document = _parse_json(decode_text(content))
    if not (isinstance(document, dict) and "K" in document and document.keys() & {"y", "z"}):
        raise MissingTableError("it is neither an array of objects nor Stan data with choices")
    return require_column(_tabulate_stan_data(document), required_column)


def read_json_records(content: bytes, required_column: str) -> RawTable:
    """Read an array of objects, or lines that each hold an object or such an array."""
    columns: dict[str, dict[int, str]] = {}
    row_numbers = []
    for number, record in _iterate_records(decode_text(content)):
        if not isinstance(record, dict):
            raise MissingTableError(f"row {number} is not a JSON object, in braces")
        row_numbers.append(number)
        for name, text in _flatten_record(record, "", _MAX_DEPTH):
            columns.setdefault(name, {})[number] = text
        validate_table_size(len(row_numbers), len(columns))
    if not columns:
        raise MissingTableError("the file is empty")
    frame = pd.DataFrame(
        {name: pd.Series(cells, dtype=str) for name, cells in columns.items()}, row_numbers
    )
    return require_column(RawTable(frame), required_column)


def _iterate_records(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each record with its row number, which in JSON Lines is its line number."""
    decoder, whitespace = json.JSONDecoder(), re.compile(r"\s*")
    start = end = row_number = 0
    line_number = 1
    while (match := whitespace.match(text, end)) and match.end() < len(text):
        line_number += text.count("\n", start, start := match.end())
        value, end = _parse_json(text, decoder, start)
        if isinstance(value, list):
            yield from enumerate(value, row_number + 1)
            row_number += len(value)
        else:
            yield (row_number := max(row_number + 1, line_number)), value


def _parse_json(text: str, decoder: json.JSONDecoder | None = None, start: int = 0) -> Any:
    """Return the whole document, or with `decoder` the value at `start` and its end index."""
    try:
        return decoder.raw_decode(text, start) if decoder else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None


def _flatten_record(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict) and depth:
            yield from _flatten_record(value, f"{prefix}{key}.", depth - 1)
        elif isinstance(value, list | dict):
            yield prefix + key, json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        else:
            yield prefix + key, "" if value is None else str(value)


def _tabulate_stan_data(document: dict[str, Any]) -> RawTable:
    problems, _, chosen, _ = design_files.parse_design(document)
    if chosen is None:
        raise MissingTableError("it has no choices: expected y, or z for risky problems")
    validate_row_count(len(members := problems.members))
    validate_table_size(len(members), problems.D + problems.K)
    features = pd.DataFrame(problems.features, columns=[f"w{d + 1}" for d in range(problems.D)])
    lotteries = pd.DataFrame(problems.lotteries, columns=[f"p{k + 1}" for k in range(problems.K)])
    pool = pd.concat([part for part in (features, lotteries) if len(part)], ignore_index=True)
    frame = pool.take(members).assign(
        problem=problems.slot_problem + 1,
        alternative=design_files.list_alternative_names(problems)[members],
        chosen=np.isin(np.arange(len(members)), problems.starts + chosen),
    )
    table = RawTable.from_frame(frame)
    table.consequence_count = problems.K
    return table
