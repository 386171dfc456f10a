"""Stream the non-empty cells of an .xlsx workbook.

openpyxl's public row iterators pad each row and column up to the last cell, so this module uses
the parser underneath them, which yields only the cells that the file stores.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from seulab.data.readers.archives import validate_archive_size
from seulab.data.readers.parser_errors import translate_parser_errors
from seulab.errors import InputError

_FORMAT_NAME = ".xlsx format"


class CellError(NamedTuple):
    """The value of a cell that holds an error, or a formula without a result."""

    message: str

    @classmethod
    def from_code(cls, code: str) -> Self:
        """Return the value of a cell with the error `code`, such as #N/A, or "" if unknown."""
        return cls(
            f"holds {f'the error {code}' if code else 'an error'}; correct or clear the cell"
        )


class SparseRow(NamedTuple):
    """A row that has at least one non-empty cell."""

    number: int
    #: The non-empty cells' values, by column number. Rows and columns count from 1.
    values: dict[int, Any]


class _CellParser(WorkSheetParser):  # type: ignore[misc]
    """A parser that distinguishes errors and uncalculated formulas from empty cells."""

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        value, data_type = cell["value"], cell["data_type"]
        if data_type == "e":
            cell["value"] = CellError.from_code(value)
        elif value is None and data_type == "n" and element.find(FORMULA_TAG) is not None:
            cell["value"] = CellError(
                "holds a formula with no saved result; recalculate and save the workbook"
            )
        elif isinstance(value, float) and value.is_integer():
            cell["value"] = int(value)
        return cell


@contextmanager
def ignore_format_warnings() -> Iterator[None]:
    """Ignore openpyxl's warnings about styles and extensions that it could not write back."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
        yield


class WorkbookReader:
    """A workbook whose sheets are parsed on demand."""

    def __init__(self, content: bytes) -> None:
        with translate_parser_errors(_FORMAT_NAME, "the workbook"):
            reader = ExcelReader(
                io.BytesIO(content), read_only=True, data_only=True, keep_links=False
            )
            validate_archive_size(reader.archive)
            reader.read()
        self._workbook = reader.wb
        for sheet in reader.parser.sheets:
            if sheet.id and sheet.name not in self._workbook.sheetnames:
                raise InputError(f"the workbook is corrupt: the sheet '{sheet.name}' is missing")
        self.sheet_names: list[str] = [sheet.title for sheet in self._workbook.worksheets]

    def iterate_rows(self, sheet_name: str) -> Iterator[SparseRow]:
        """Yield a sheet's non-empty rows, regardless of the dimensions that it declares."""
        workbook, sheet = self._workbook, self._workbook[sheet_name]
        part = f"the sheet '{sheet_name}'"
        with translate_parser_errors(_FORMAT_NAME, part), sheet._get_source() as source:
            parser = _CellParser(
                source,
                sheet._shared_strings,
                data_only=True,
                epoch=workbook.epoch,
                date_formats=workbook._date_formats,
                timedelta_formats=workbook._timedelta_formats,
            )
            for number, cells in parser.parse():
                values = {c["column"]: c["value"] for c in cells if c["value"] not in (None, "")}
                if values:
                    yield SparseRow(number, values)
