"""Each file format gives the choices of the same table as CSV, or an error that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from compression import zstd
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata
import xlwt

from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions
from seulab.errors import InputError
from seulab.io import files

TABLE = pd.DataFrame(
    {
        "subject": ["Zoë", "Zoë", "Zoë", "Zoë", "bob", "bob"],
        "problem": [1, 1, 2, 2, 1, 1],
        "alternative": ["sure thing", "urn", "gamble", "urn", "gamble", "sure thing"],
        "chosen": [1, 0, 0, 1, 1, 0],
        "p1": [0, np.nan, 0.3, np.nan, 0.3, 0],
        "p2": [1, np.nan, 0.7, np.nan, 0.7, 1],
        "w1": [np.nan, -1.1, np.nan, 2.5, np.nan, np.nan],
    }
)
R_TABLE = TABLE.astype({"subject": object, "alternative": object}).astype({"subject": "category"})
CSV = TABLE.to_csv(index=False).encode()


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_source(source, variable_names=(), **options):
    return read_choices(source, ReaderOptions.parse(options), variable_names=variable_names)


def get_comparable_fields(data):
    return data.problems, data.chosen.tolist(), data.alternative_names.tolist()


def build_zip(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def write_xls(path, error_cell=None):
    workbook = xlwt.Workbook()
    workbook.add_sheet("notes").write(0, 0, "pilot")
    sheet = workbook.add_sheet("trials", cell_overwrite_ok=True)
    for row, values in enumerate([TABLE.columns, *TABLE.to_numpy(object)], 2):
        for column, value in enumerate(values, 1):
            sheet.write(row, column, None if pd.isna(value) else value)
    if error_cell:
        sheet.row(error_cell[0]).set_cell_error(error_cell[1], 0x0F)
    workbook.save(path)


def write_ods(path, old="", new=""):
    """Write the table, with the first `old` in its XML replaced by `new`."""
    TABLE.to_excel(path, sheet_name="trials", index=False, engine="odf")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members["content.xml"]
    members["content.xml"] = members["content.xml"].replace(old.encode(), new.encode(), 1)
    path.write_bytes(build_zip(members))


def format_r_table(separator, quoting=csv.QUOTE_NONNUMERIC, missing="NA"):
    """Return what write.table does: row names, and a header with one cell fewer."""
    table = TABLE.set_axis(list("123456"))
    text = table.to_csv(sep=separator, index_label=False, quoting=quoting, na_rep="NA")
    return text.replace('"NA"', "NA").replace("NA", missing)


def build_writer(content):
    return lambda path: path.write_bytes(content.encode() if isinstance(content, str) else content)


WRITERS = {
    "a.csv.gz": build_writer(gzip.compress(CSV)),
    "a.csv.bz2": build_writer(bz2.compress(CSV)),
    "a.CSV.XZ": build_writer(lzma.compress(CSV)),
    "a.csv.zst": build_writer(zstd.compress(CSV)),
    "a.zip": build_writer(build_zip({"data/": "", "data/a.csv": CSV, "__MACOSX/._a.csv": "x"})),
    "a.dat": build_writer(CSV),
    "a.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "array.json": lambda path: TABLE.to_json(path, orient="records", indent=2),
    "lines.json": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "arrays.txt": build_writer(
        "\n".join(part.to_json(orient="records") for part in (TABLE[:4], TABLE[4:]))
    ),
    "a.dta": lambda path: TABLE.astype({"w1": "float32", "p1": "float32"}).to_stata(
        path, write_index=False, version=118
    ),
    "a.sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "a.zsav": lambda path: pyreadstat.write_sav(TABLE, path, compress=True),
    "a.rds": lambda path: rdata.write_rds(path, R_TABLE),
    "a.RData": lambda path: rdata.write_rda(path, {"ages": TABLE[["w1"]], "trials": R_TABLE}),
    "a.ods": write_ods,
    "a.xls": write_xls,
    "r_spaces.txt": build_writer(format_r_table(" ")),
    "r_tabs.txt": build_writer(format_r_table("\t", csv.QUOTE_MINIMAL)),
    "r_commas.csv": build_writer(format_r_table(",")),
    "r_blanks.csv": build_writer(format_r_table(",", missing="")),
    "r_saved_again.csv": build_writer(format_r_table(",", csv.QUOTE_MINIMAL).replace("w1", "w1,")),
    "r_no_row_names.txt": build_writer(TABLE.to_csv(sep=" ", index=False, na_rep="NA")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_gives_same_choices_as_frame(name):
    WRITERS[name](Path(name))
    assert get_comparable_fields(read_source(name)) == get_comparable_fields(read_source(TABLE))


@pytest.mark.parametrize(
    "name", ["a.csv.gz", "a.csv.zst", "a.zip", "a.dta", "a.sav", "a.rds", "a.ods", "a.xls"]
)
def test_truncated_file_is_reported_as_corrupt(name):
    WRITERS[name](path := Path(name))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 4])
    with pytest.raises(InputError, match=f"^{name}: .*corrupt"):
        read_source(name)


@pytest.mark.parametrize(
    "name", ["a.csv.gz", "a.csv.bz2", "a.csv.xz", "a.csv.zst", "a.zip", "a.rds", "a.ods", "a.xlsx"]
)
def test_size_limit_holds_after_decompression(name, monkeypatch):
    table = pd.DataFrame({"chosen": [1] * 40, "note": ["x" * 5000 + str(i) for i in range(40)]})
    if name == "a.rds":
        rdata.write_rds(name, table.astype({"note": object}))
    elif name.endswith((".ods", ".xlsx")):
        table.to_excel(name)
    elif name.endswith(".zst"):
        Path(name).write_bytes(zstd.compress(table.to_csv().encode()))
    else:
        table.to_csv(name)
    monkeypatch.setattr(files, "MAX_BYTES", 100_000)
    assert Path(name).stat().st_size < files.MAX_BYTES
    with pytest.raises(InputError, match="uncompressed, the file is larger than the limit"):
        read_source(name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mat", b"MATLAB 5.0" + bytes(range(256)), r"unknown format '\.mat'\. The formats that"),
        ("a.docx", build_zip({"word/document.xml": CSV}), r"unknown format '\.docx'"),
        ("a.log", b"started\n", r"unknown format '\.log'.* As delimited text, there is no column"),
        ("a.zip", build_zip({"a.csv": CSV, "b.csv": CSV}), "the archive holds 2 files, not one"),
        ("a.jsonl", b'{"chosen": 1}\n{"chosen": }\n', "not valid JSON: .* line 2"),
        ("a.jsonl", b'{"chosen": 1}\n\n3\n', "row 3 is not a JSON object"),
        ("a.csv", b"problem,chosen,w1\n1,1,0,5\n2,0,1,5\n", "row 2 has more cells than the header"),
        ("a.tsv", b"problem\tchosen\tw1\n1\t1\t[0.2,0.8]\n1\t0\t[0,1]\n", "row 2: .* not a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_cause(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=f"^{name}: {message}"):
        read_source(name)


def test_xls_error_cell_is_named():
    write_xls("a.xls", error_cell=(4, 4))
    with pytest.raises(InputError, match="sheet 'trials', cell E5: chosen holds the error #VALUE!"):
        read_source("a.xls")


def test_ods_error_cell_is_named():
    cell = (
        '<table:table-cell table:formula="of:=1/0" office:value-type="string" '
        'office:string-value="" xmlns:calcext="urn:calcext" calcext:value-type="error">'
        "<text:p>#DIV/0!</text:p></table:table-cell>"
    )
    row = f'<table:table-row><table:table-cell table:number-columns-repeated="3"/>{cell}'
    write_ods(Path("a.ods"), "</table:table>", f"{row}</table:table-row></table:table>")
    with pytest.raises(InputError, match="sheet 'trials', cell D8: chosen holds an error"):
        read_source("a.ods")


def test_ods_with_distant_cell_is_rejected_but_empty_rows_are_not():
    gap = '<table:table-cell table:number-columns-repeated="16000"/>'
    rows = f'<table:table-row table:number-rows-repeated="1000000">{gap}</table:table-row>'
    write_ods(Path("a.ods"), "</table:table>", f"{rows}</table:table>")
    assert len(read_source("a.ods").chosen) == 3
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    rows += f"<table:table-row>{gap}{cell}</table:table-row>"
    write_ods(Path("a.ods"), "</table:table>", f"{rows}</table:table>")
    with pytest.raises(InputError, match="extends to row 1,000,008 and column 16,001"):
        read_source("a.ods")


@pytest.mark.parametrize("suffix", ["sav", "dta"])
@pytest.mark.parametrize("rules", [(1, 2), ("Safe", "risky")])
def test_value_labels_name_levels_and_codes_stay_numbers(suffix, rules):
    table = pd.DataFrame({"condition": [1, 2, 2], "pick": [1, 2, 1], "win": [0, 5, 8]})
    labels = {
        "condition": {1: "calm", 2: "rush"},
        "pick": {1: "Safe", 2: "Risky"},
        "win": {0: "None"},
    }
    writer = getattr(pyreadstat, f"write_{suffix}")
    writer(
        table.assign(mood=[1, 2, 1]),
        f"a.{suffix}",
        variable_value_labels=labels | {"mood": {1: "sad", 2: "glad"}},
    )
    alternatives = {
        "safe": {"chosen_if": rules[0], "x": 2},
        "risky": {"chosen_if": rules[1], "x": ["win", 1], "p": [0.5, 0.5]},
    }
    data = read_source(
        f"a.{suffix}", ["mood"], wide={"choice": "pick", "alternatives": alternatives}
    )
    assert data.condition.labels.tolist() == ["calm", "rush", "rush"]
    assert data.factors["mood"].labels.tolist() == ["sad", "glad", "sad"]
    assert data.problems.distinct_amounts.tolist() == [0, 1, 2, 5, 8]
    chosen = data.slot_alternatives.labels[data.problems.starts + data.chosen]
    assert chosen.tolist() == ["safe", "risky", "safe"]


@pytest.mark.parametrize(
    ("labels", "value", "expected"),
    [
        ({1: "No", 2: "Yes"}, "yes", ["b"]),
        ({1: "No", 2: "Yes"}, "1", ["a"]),
        ({1: "Done", 2: "Left"}, "true", ["a"]),
        ({1: "2", 2: "4"}, "2", ["a"]),
    ],
)
def test_filter_does_not_match_both_a_code_and_another_code_s_label(labels, value, expected):
    table = TABLE[:4].assign(subject=[*"aabb"], consent=[1, 1, 2, 2])
    pyreadstat.write_sav(table, "a.sav", variable_value_labels={"consent": labels})
    assert read_source("a.sav", filter=f"consent={value}").subject.labels.tolist() == expected


def test_flags_follow_value_labels_and_user_missing_values_are_blank():
    table = TABLE.assign(chosen=[1, 2, 2, 1, 9, 9])
    labels, missing = {"chosen": {1: "Yes", 2: "No", 9: "Refused"}}, {"chosen": [9]}
    pyreadstat.write_sav(table, "a.sav", variable_value_labels=labels, missing_ranges=missing)
    data = read_source("a.sav")
    assert get_comparable_fields(data) == get_comparable_fields(read_source(TABLE[:4]))
    assert data.unanswered_count == 1


def test_directory_reads_one_format_of_each_file():
    Path("data").mkdir()
    for name in ("a.sav", "a.jsonl", "a.csv.gz"):
        WRITERS[name](Path("data", name))
    Path("data/a_events.json").write_text('{"TaskName": "gambles"}')
    data = read_source("data")
    assert len(data.chosen) == 3
    assert "Files not read (another format of a file that was read): a.jsonl, a.sav." in data.notes


def test_stan_files_are_read_as_one_table():
    stan_data = {"K": 3, "M": 2, "R": 3, "D": 1, "w": [[1], [2], [3]], "I": [[1, 1, 0], [0, 1, 1]]}
    for name, choices in (("T0.json", [1, 2]), ("T1.json", [2, 1])):
        Path(name).write_text(json.dumps(stan_data | {"y": choices}))
    data = read_source(".", path_pattern=r"T(?P<condition>\d)")
    problems = data.problems
    assert (problems.K, problems.cell_names) == (3, ("0", "1"))
    chosen_members = problems.members[problems.starts + data.chosen]
    assert problems.features[chosen_members, 0].tolist() == [1, 3, 2, 2]
    Path("T2.json").write_text(json.dumps(stan_data | {"y": [1, 1], "K": 4}))
    with pytest.raises(InputError, match="the files differ in K"):
        read_source(".")
