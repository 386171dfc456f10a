"""Error cells, distant cells and corruption in workbooks and Parquet files."""

import io
import re
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from capabilities import requires_memory_limit
from pyarrow import parquet

from seulab import InputError
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions

ROWS = [
    ["problem", "chosen", "p1", "p2", "subject", "note"],
    [1, 1, 0.25, 0.75, "ann"],
    [1, 0, 0.5, 0.5, "ann"],
    [2, 0, 0.25, 0.75, "ann"],
    [2, 1, 0.5, 0.5, "ann"],
]
EXPECTED_CHOSEN = [0, 1]
SHEET_PART = "xl/worksheets/sheet1.xml"


def build_workbook(cells=None, other_sheet_cells=None):
    workbook = openpyxl.Workbook()
    workbook.active.title = "trials"
    for row in ROWS:
        workbook.active.append(row)
    for sheet, values in ((workbook.active, cells), (workbook.create_sheet(), other_sheet_cells)):
        for coordinate, value in (values or {}).items():
            sheet[coordinate] = value
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def edit_part(part, pattern, replacement):
    """Return a workbook with `pattern` replaced in `part`, or without `part` if it is None."""
    source = zipfile.ZipFile(io.BytesIO(build_workbook()))
    parts = {name: source.read(name) for name in source.namelist()}
    original = parts.pop(part)
    if pattern is not None:
        parts[part] = re.sub(pattern, replacement, original, count=1)
        assert parts[part] != original
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return content.getvalue()


def read_content(directory, content, name="choices.xlsx", **options):
    (path := directory / name).write_bytes(content)
    return read_choices(path, ReaderOptions.parse(options))


@pytest.mark.parametrize("error", ["#VALUE!", "#DIV/0!", "#N/A", "#REF!", "#NAME?", "#NUM!"])
@pytest.mark.parametrize(("cell", "column"), [("B5", "chosen"), ("C2", "p1"), ("E3", "subject")])
def test_read_workbook_names_error_cell_in_used_column(error, cell, column, tmp_path):
    message = f"sheet 'trials', cell {cell}: {column} holds the error {error}"
    with pytest.raises(InputError, match=re.escape(message)):
        read_content(tmp_path, build_workbook({cell: error}))


def test_read_workbook_rejects_error_cell_in_wide_choice_column(tmp_path):
    wide = {"choice": "chosen", "alternatives": {0: {"p": ["p1", "p2"]}, 1: {"p": [0, 1]}}}
    with pytest.raises(InputError, match="cell B4: chosen holds the error #N/A"):
        read_content(tmp_path, build_workbook({"B4": "#N/A"}), wide=wide)


def test_read_workbook_rejects_formula_without_result(tmp_path):
    with pytest.raises(InputError, match="cell B5: chosen holds a formula with no saved result"):
        read_content(tmp_path, build_workbook({"B5": "=1-B4"}))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [(b'<c r="B5"><f>1-B4</f><v>1</v></c>', [0, 1]), (b'<c r="B5" t="str"><f>""</f><v/></c>', [0])],
)
def test_read_workbook_uses_saved_formula_result(cell, expected, tmp_path):
    content = edit_part(SHEET_PART, rb'<c r="B5".*?</c>', cell)
    assert read_content(tmp_path, content).chosen.tolist() == expected


@pytest.mark.parametrize("path_pattern", [None, "(?P<condition>choices)"])
def test_filter_removes_error_cells_with_their_rows(path_pattern, tmp_path):
    cells = {"A2": "#REF!", "C3": "#DIV/0!", "F2": "practice", "F3": "practice"}
    options = {"filter": "note!=practice", "path_pattern": path_pattern}
    assert len(read_content(tmp_path, build_workbook(cells), **options).chosen) == 1
    with pytest.raises(InputError, match="cell C5: p1 holds the error #N/A"):
        read_content(tmp_path, build_workbook(cells | {"C5": "#N/A"}), **options)


def test_read_workbook_ignores_error_cells_in_unused_columns(tmp_path):
    content = build_workbook({"F2": "#REF!", "F9": "#N/A", "H3": "#NUM!"}, {"A1": "#N/A"})
    assert read_content(tmp_path, content).chosen.tolist() == EXPECTED_CHOSEN


CORRUPT_WORKBOOKS = {
    "empty": lambda: b"",
    "not a zip": lambda: b"problem,chosen\n1,1\n",
    "truncated": lambda: build_workbook()[:2000],
    "sheet XML": lambda: edit_part(SHEET_PART, b"</sheetData>", b""),
    "number": lambda: edit_part(SHEET_PART, b"<v>0.25</v>", b"<v>x</v>"),
    "string index": lambda: edit_part(SHEET_PART, b't="n"><v>1<', b't="s"><v>999<'),
    "row order": lambda: edit_part(SHEET_PART, b'<row r="4"', b'<row r="2"'),
    "row number": lambda: edit_part(SHEET_PART, b'<row r="5"', b'<row r="5000000000"'),
    "workbook XML": lambda: edit_part("xl/workbook.xml", b"<sheets>", b"<sheets"),
    "styles XML": lambda: edit_part("xl/styles.xml", b"</fonts>", b""),
    "style attribute": lambda: edit_part("xl/styles.xml", b"<xf ", b'<xf unknown="1" '),
    "style index": lambda: edit_part("xl/styles.xml", b'fontId="0"', b'fontId="99"'),
    "no sheet": lambda: edit_part(SHEET_PART, None, None),
    "no workbook": lambda: edit_part("xl/workbook.xml", None, None),
    "no relationships": lambda: edit_part("xl/_rels/workbook.xml.rels", None, None),
    "no manifest": lambda: edit_part("[Content_Types].xml", None, None),
}


@pytest.mark.parametrize("name", CORRUPT_WORKBOOKS)
def test_read_workbook_rejects_corrupt_file(name, tmp_path):
    with pytest.raises(InputError, match=r"choices\.xlsx: .*corrupt"):
        read_content(tmp_path, CORRUPT_WORKBOOKS[name]())


def build_parquet(pandas_metadata=None):
    table = pa.Table.from_pandas(pd.DataFrame(ROWS[1:], columns=ROWS[0][:-1]))
    if pandas_metadata:
        table = table.replace_schema_metadata({"pandas": pandas_metadata})
    parquet.write_table(table, content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize("metadata", ["{", "[]", "{}", '{"columns": 1, "index_columns": []}'])
def test_read_choices_rejects_corrupt_parquet_metadata(metadata, tmp_path):
    with pytest.raises(InputError, match=r"choices\.parquet: .*corrupt"):
        read_content(tmp_path, build_parquet(metadata), "choices.parquet")


@pytest.mark.parametrize(
    ("suffix", "build"), [("xlsx", build_workbook), ("parquet", build_parquet)]
)
def test_read_choices_raises_only_input_error_for_changed_bytes(suffix, build, tmp_path):
    content, rng, error_count = build(), np.random.default_rng(0), 0
    for index in range(0, len(content), 29):
        changed = content[:index] + rng.bytes(2) + content[index + 2 :]
        try:
            read_content(tmp_path, changed, f"choices.{suffix}")
        except InputError:
            error_count += 1
    assert error_count > 10


SPARSE_WORKBOOKS = {
    "cell": lambda: build_workbook({"XFD1048576": "x"}),
    "row": lambda: build_workbook({"G1048576": "x", "F1048575": " "}),
    "column": lambda: build_workbook({"XFD1": "x"}),
    "column in many rows": lambda: build_workbook({f"XFD{row}": 1 for row in range(2, 20_000)}),
    "other sheet": lambda: build_workbook(None, {"A1": "notes", "XFD1048576": "x"}),
    "large dimension": lambda: edit_part(SHEET_PART, b'ref="A1:F5"', b'ref="A1:XFD1048576"'),
    "small dimension": lambda: edit_part(SHEET_PART, b'ref="A1:F5"', b'ref="A1:B2"'),
    "merged range": lambda: edit_part(
        SHEET_PART,
        b"</sheetData>",
        b'</sheetData><mergeCells><mergeCell ref="H7:XFD1048576"/></mergeCells>',
    ),
}


def run_with_resource_limits(*arguments):
    command = ["bash", "-c", 'ulimit -d 500000 -t 10 && exec "$@"', "-", sys.executable]
    return subprocess.run([*command, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("name", SPARSE_WORKBOOKS)
@requires_memory_limit
def test_read_workbook_reads_distant_cells_within_memory_limit(name, tmp_path):
    (path := tmp_path / "choices.xlsx").write_bytes(SPARSE_WORKBOOKS[name]())
    script = (
        "import sys; from seulab.data.readers.dispatch import read_choices;"
        "from seulab.data.readers.options import ReaderOptions;"
        "print(read_choices(sys.argv[1], ReaderOptions()).chosen.tolist())"
    )
    process = run_with_resource_limits("-c", script, path)
    assert process.stdout.strip() == str(EXPECTED_CHOSEN), process.stderr


@pytest.mark.parametrize(
    ("header_count", "rows", "message"),
    [(0, [1_048_576], "row 1048576: problem is empty"), (16_000, range(6, 9000), "limit of")],
)
@requires_memory_limit
def test_read_workbook_rejects_sparse_table_within_memory_limit(
    header_count, rows, message, tmp_path
):
    cells = {f"{openpyxl.utils.get_column_letter(7 + i)}1": f"c{i}" for i in range(header_count)}
    cells |= {f"C{row}": 1 for row in rows}
    (path := tmp_path / "choices.xlsx").write_bytes(build_workbook(cells))
    process = run_with_resource_limits("-m", "seulab", "fit", path, "--out", tmp_path / "out")
    assert process.returncode == 2
    assert message in process.stderr
