"""Stream the non-empty cells of an .xls or .ods workbook."""

import io
import zipfile
from collections.abc import Iterator
from xml.parsers import expat

import python_calamine

from seulab.data.readers.archives import validate_archive_size
from seulab.data.readers.parser_errors import translate_parser_errors
from seulab.data.readers.workbook_cells import CellError, SparseRow
from seulab.errors import InputError

#: Calamine allocates every cell up to the last one used. An .xls sheet cannot have more.
_MAX_CELL_COUNT = 2**24
_CELL_TAGS = ("table:table-cell", "table:covered-table-cell")


class CalamineReader:
    """A workbook in the format of `suffix`."""

    def __init__(self, content: bytes, suffix: str) -> None:
        self._format_name, scanner = f"{suffix} format", _OdsScanner()
        with translate_parser_errors(self._format_name, "the workbook"):
            if zipfile.is_zipfile(io.BytesIO(content)):
                with zipfile.ZipFile(io.BytesIO(content)) as archive:
                    validate_archive_size(archive)
                    scanner.scan_archive(archive)
            try:
                self._workbook = python_calamine.load_workbook(io.BytesIO(content))
            except python_calamine.PasswordError:
                raise InputError("the workbook needs a password; save it without one") from None
        self._error_cells = scanner.error_cells
        self.sheet_names = self._workbook.sheet_names

    def iterate_rows(self, sheet_name: str) -> Iterator[SparseRow]:
        """Yield a sheet's non-empty rows."""
        with translate_parser_errors(self._format_name, f"the sheet '{sheet_name}'"):
            sheet = self._workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        errors = self._error_cells.get(sheet_name, {})
        for number in sorted({*range(1, len(rows) + 1), *errors}):
            cells = enumerate(rows[number - 1] if number <= len(rows) else (), 1)
            values = {column: _convert_cell(cell) for column, cell in cells if cell != ""}
            values |= dict.fromkeys(errors.get(number, ()), CellError.from_code(""))
            if values:
                yield SparseRow(number, values)


def _convert_cell(cell: object) -> object:
    if isinstance(cell, python_calamine.CellError):
        return CellError.from_code(cell.value)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


class _OdsScanner:
    """Checks the size of each sheet before calamine allocates it, and finds the error cells.

    LibreOffice stores an error as an empty string with a flag, which calamine does not report.
    """

    def __init__(self) -> None:
        #: By sheet name and row number: the column numbers.
        self.error_cells: dict[str, dict[int, list[int]]] = {}
        self._start_sheet("")

    def scan_archive(self, archive: zipfile.ZipFile) -> None:
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._handle_element
        with archive.open("content.xml") as file:
            parser.ParseFile(file)

    def _start_sheet(self, name: str) -> None:
        self._sheet_name = name
        self._rows = self._columns = range(1, 1)
        self._width = 0

    def _handle_element(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            self._start_sheet(attributes.get("table:name", ""))
        elif tag == "table:table-row":
            count = int(attributes.get("table:number-rows-repeated", 1))
            self._rows, self._columns = range(self._rows.stop, self._rows.stop + count), range(1, 1)
        elif tag in _CELL_TAGS:
            count = int(attributes.get("table:number-columns-repeated", 1))
            self._columns = range(self._columns.stop, self._columns.stop + count)
            if "office:value-type" in attributes or "table:formula" in attributes:
                self._add_cells(is_error=attributes.get("calcext:value-type") == "error")

    def _add_cells(self, *, is_error: bool) -> None:
        height, self._width = self._rows.stop - 1, max(self._width, self._columns.stop - 1)
        if height * self._width > _MAX_CELL_COUNT:
            raise InputError(
                f"the sheet '{self._sheet_name}' extends to row {height:,} and column "
                f"{self._width:,}, which exceeds the limit of {_MAX_CELL_COUNT:,} cells; delete "
                "any stray cells, or save it as CSV"
            )
        for row in self._rows if is_error else ():
            errors = self.error_cells.setdefault(self._sheet_name, {})
            errors.setdefault(row, []).extend(self._columns)
