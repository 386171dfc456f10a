"""`read_choices` on valid tables, their saved variants, and invalid input."""

import io

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from test_designs import JSON

from seulab import InputError
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions

CLEAN_CSV = """\
subject,problem,alternative,chosen,p1,p2,p3,size,note
Zoë,1,sure,1,0,1,0,,first
Zoë,1,gamble,0,0.25,0,0.75,,
Zoë,2,urn,0,,,,-1.5,
Zoë,2,gamble,1,0.25,0,0.75,,
Zoë,2,sure,0,0,1,0,,
s2,1,urn,1,,,,-1.5,
s2,1,sure,0,0,1,0,,
s2,10,urn,0,,,,-1.5,
s2,10,sure,0,0,1,0,,
"""
HEADER, *LINES = CLEAN_CSV.splitlines(keepends=True)


def read_content(tmp_path, content, name="choices.csv", **options):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_choices(path, ReaderOptions.parse({"features": "size"} | options))


def get_comparable_fields(data):
    return data.problems, data.chosen.tolist(), data.alternative_names.tolist(), data.notes


def test_read_choices_assembles_long_table(tmp_path):
    data = read_content(tmp_path, CLEAN_CSV)
    problems, names = data.problems, data.alternative_names
    assert problems.cell_names == ("s2", "Zoë")
    assert [sorted(names[menu]) for menu in problems.menus] == [
        ["sure", "urn"],
        ["gamble", "sure"],
        ["gamble", "sure", "urn"],
    ]
    assert names[problems.members[problems.starts + data.chosen]].tolist() == [
        "urn",
        "sure",
        "gamble",
    ]
    assert (problems.features.tolist(), problems.K) == ([[-1.5]], 3)
    assert data.notes == ("Problems left out as unanswered: 1 of 4.",)


def build_frame():
    return pd.read_csv(io.StringIO(CLEAN_CSV))


def build_workbook():
    with pd.ExcelWriter(content := io.BytesIO()) as book:
        pd.DataFrame({"About": ["pilot"]}).to_excel(book, sheet_name="notes")
        build_frame().astype({"chosen": bool}).to_excel(book, startrow=3, startcol=1, index=False)
    return content.getvalue()


VARIANTS = {
    "semicolons.csv": lambda: CLEAN_CSV.replace(",", ";").replace(".", ","),
    "tabs.tsv": lambda: CLEAN_CSV.replace(",", "\t"),
    "windows.csv": lambda: CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac.csv": lambda: CLEAN_CSV.replace("\n", "\r"),
    "bom.csv": lambda: CLEAN_CSV.encode("utf-8-sig"),
    "unicode.txt": lambda: CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "decomposed accents.csv": lambda: CLEAN_CSV.replace("ë", "e\N{COMBINING DIAERESIS}", 3),
    "accented title.csv": lambda: "Étude 🧪\r\n\r\n" + CLEAN_CSV,
    "trailing nul.csv": lambda: CLEAN_CSV.replace("Zoë,1", "Zoë\0,1"),
    "title.csv": lambda: "Pilot study, 2026\n\n" + CLEAN_CSV,
    "header case.csv": lambda: HEADER.upper() + "".join(LINES),
    "spaces.csv": lambda: CLEAN_CSV.replace(",", " , "),
    "empty rows.csv": lambda: CLEAN_CSV.replace("\n", "\n,,,,\n\n"),
    "trailing commas.csv": lambda: HEADER + "".join(LINES).replace("\n", ",,\n"),
    "pasted.csv": lambda: HEADER + "".join(LINES[:5]) + HEADER + "".join(LINES[5:]),
    "reversed.csv": lambda: HEADER + "".join(LINES[::-1]),
    "percent.csv": lambda: (
        CLEAN_CSV.replace("0.25", "25%").replace("0.75", "75 %").replace("-", "−")
    ),
    "yes no.csv": lambda: (
        build_frame().replace({"chosen": {0: "No", 1: "YES"}}).to_csv(index=False)
    ),
    "from R.csv": lambda: build_frame().to_csv(na_rep="NA", quoting=2),
    "floats.csv": lambda: (
        build_frame().astype({"problem": float, "chosen": float}).to_csv(index=False)
    ),
    "book.xlsx": build_workbook,
    "table.parquet": lambda: (
        build_frame().astype({"chosen": bool, "subject": "category"}).to_parquet()
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_read_choices_gives_same_data_for_file_variants(name, tmp_path):
    assert get_comparable_fields(
        read_content(tmp_path, VARIANTS[name](), name)
    ) == get_comparable_fields(read_content(tmp_path, CLEAN_CSV))


def test_read_choices_accepts_frame_with_renamed_columns_and_availability(tmp_path):
    unavailable_row = build_frame().iloc[[2]].assign(problem=1, size=np.nan, available=False)
    table = pd.concat([build_frame().assign(available=True), unavailable_row]).rename(
        columns={"chosen": "pick"}
    )
    table = table.set_index(["subject", "problem"])
    data = read_choices(table, ReaderOptions(features="size", columns={"chosen": "pick"}))
    assert get_comparable_fields(data) == get_comparable_fields(read_content(tmp_path, CLEAN_CSV))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "Zoë,2,sure,0",
            "Zoë,2,sure,1",
            "row 6: subject 'Zoë', problem '2' is chosen here and in row 5",
        ),
        (
            "subject,",
            "who,",
            "row 7: problem '1' is chosen here and in row 2. If problem ids restart",
        ),
        ("1,gamble,0,0.25", "1,gamble,0,0.35", "row 3: the probabilities 0.35, 0, 0.75 sum to 1.1"),
        ("1,gamble,0,0.25,0", "1,gamble,0,0.25,", "row 3: probability 2 is empty"),
        ("2,urn,0,,,,-1.5", "2,urn,0,,,,", "row 4: the feature 'size' is empty"),
        ("2,urn,0,,,,-1.5", "2,urn,0,,,,big", "row 4: size is 'big', which is not a number"),
        ("-1.5", '"1,500"', "row 4: size is '1,500', whose comma may mark decimals or thousands"),
        (
            "0.25,0,0.75,,\nZoë,2,u",
            "0,25,0,0,75,,,x\nZoë,2,u",
            "row 3 has more cells than the header",
        ),
        ("1,sure,1", "1,sure,2", "row 2: chosen is '2', not 0/1, TRUE/FALSE or yes/no"),
        (
            "s2,1,sure",
            "S2,1,sure",
            "row 8: subject 'S2' differs from an earlier one only in letter",
        ),
        ("s2,1,sure", ",1,sure", "row 8: subject is empty"),
        ("s2,", "#REF!,", "row 7: subject is '#REF!', a spreadsheet error"),
        ("s2,", "NA,", "row 7: subject is 'NA', which marks a missing value"),
        ("2,urn,0,,,,-1.5", "2,urn,0,,,,1 2", "row 4: size is '1 2', which is not a number"),
        ("s2,1,sure", "s2,3,sure", "row 7: subject 's2', problem '1' has only this row"),
        ("2,sure,0", "2,urn,0", "row 6: subject 'Zoë', problem '2' lists 'urn' here and in row 4"),
        ("problem,", "problems,", "there is no column 'problem'; did you mean 'problems'?"),
        ("chosen,", "choice,", "there is no column 'chosen' among subject, problem"),
        (",note", ",size", "2 columns are named 'size'"),
        ("p2,", "p4,", "expected the columns p1, p2, ... with no gap"),
    ],
)
def test_read_choices_error_names_row_and_cause(old, new, message, tmp_path):
    assert old in CLEAN_CSV
    with pytest.raises(InputError) as error:
        read_content(tmp_path, CLEAN_CSV.replace(old, new))
    assert f"choices.csv: {message}" in str(error.value)


@pytest.mark.parametrize(
    ("cell", "number"), [("1 234.5", 1234.5), ("1\xa0234", 1234), ("- 2", -2), ("50 %", 0.5)]
)
def test_read_choices_accepts_spaces_in_numbers(cell, number, tmp_path):
    assert read_content(tmp_path, CLEAN_CSV.replace("-1.5", cell)).problems.features.tolist() == [
        [number]
    ]


def test_read_choices_notes_unused_condition_column():
    table, options = build_frame().assign(seconds=1, Treatment="a"), ReaderOptions(features="size")
    assert "use --column condition=Treatment" in read_choices(table, options).notes[-1]
    explicit_options = ReaderOptions(features="size", columns={"condition": "Treatment"})
    assert "Treatment" not in " ".join(read_choices(table, explicit_options).notes)


def test_read_choices_notes_each_unused_condition_column():
    table = build_frame().assign(temperature=1, group=1, treatment="a")
    notes = " ".join(read_choices(table, ReaderOptions(features="size,temperature")).notes)
    assert "condition=group" in notes
    assert "condition=treatment" in notes
    assert "temperature" not in notes


@pytest.mark.parametrize("name", ["Availability", "avail", "is_available"])
def test_read_choices_notes_unused_availability_column(name):
    table = build_frame().assign(**{name: 1})
    assert (
        f"--column available={name}"
        in read_choices(table, ReaderOptions(features="size")).notes[-1]
    )
    explicit_options = ReaderOptions(features="size", columns={"available": name})
    assert name not in " ".join(read_choices(table, explicit_options).notes)


def test_read_choices_requires_features_and_consequences():
    table = pd.DataFrame({"problem": [1, 1], "chosen": [0, 1], "price": [1, 2], "rt": [0.4, 0.4]})
    with pytest.raises(InputError, match="name the alternatives' features"):
        read_choices(table, ReaderOptions())
    with pytest.raises(InputError, match="how many consequences"):
        read_choices(table, ReaderOptions(features="price"))


WIDE_TSV = """\
ID\tCHOICE\tBUS_AV\tWIN\tBUS_TT
7\t1\t1\t75\t20
7\t2\t1\t50\t30
7\t0\t1\t50\t30
8\t3\t0\t75\t
"""
MAPPING = """\
choice: CHOICE
unanswered: 0
alternatives:
  gamble: {chosen_if: 1, p: [rest, 0, WIN / 100]}
  bus: {chosen_if: 2, features: {constant: 1, time: BUS_TT}, available: BUS_AV}
  3: {p: [0, 1, 0]}
"""


def test_read_choices_applies_wide_mapping(tmp_path):
    (mapping := tmp_path / "map.yaml").write_text(MAPPING)
    options = {"features": (), "wide": mapping, "columns": {"subject": "ID"}}
    data = read_content(tmp_path, WIDE_TSV, **options)
    chosen_names = data.alternative_names[data.problems.members[data.problems.starts + data.chosen]]
    assert chosen_names.tolist() == ["gamble (0.25, 0, 0.75)", "bus (1, 30)", "3"]
    assert (data.problems.sizes.tolist(), data.unanswered_count) == ([3, 3, 2], 1)
    with pytest.raises(InputError, match="row 5: CHOICE is '4', which chooses no alternative"):
        read_content(tmp_path, WIDE_TSV.replace("8\t3", "8\t4"), **options)
    with pytest.raises(InputError, match="row 5: BUS_AV is '0', so the chosen 'bus' is un"):
        read_content(tmp_path, WIDE_TSV.replace("8\t3", "8\t2"), **options)


def test_read_choices_normalizes_unicode_names(tmp_path):
    composed, decomposed = "café noir", "cafe\N{COMBINING ACUTE ACCENT}\N{NO-BREAK SPACE}noir"
    wide = {"choice": composed, "alternatives": {decomposed: {"p": [0, 1]}, "tea": {"p": [1, 0]}}}
    text = f"subject,{decomposed}\n{composed},{decomposed}\n{decomposed},{composed}\nbo,tea\n"
    data = read_content(tmp_path, text, features=(), wide=wide)
    assert data.problems.cell_names == ("bo", composed)
    assert data.chosen.tolist() == [1, 0, 0]


def test_read_choices_rejects_table_without_choices():
    with pytest.raises(InputError, match="no problem is answered"):
        read_choices(build_frame().assign(chosen=None), ReaderOptions(features="size"))


def test_read_choices_limits_cells_and_conditions():
    rows = np.arange(40_002)
    table = pd.DataFrame({"subject": rows // 8, "condition": rows // 2 % 4, "w1": rows % 2})
    table, options = table.assign(problem=1, chosen=rows % 2), ReaderOptions(consequences=2)
    assert len(read_choices(table[:-2], options).cell_subject.levels) == 5000
    with pytest.raises(InputError, match="20,001 subjects and conditions exceed the limit"):
        read_choices(table, options)
    with pytest.raises(InputError, match="5,001 conditions exceed the limit of 1,000"):
        read_choices(table.assign(subject=table.condition, condition=table.subject), options)


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.json"])
@given(
    st.integers(0, len(CLEAN_CSV)),
    st.integers(0, 30),
    st.binary(max_size=4) | st.text(',;"\n01e.-', max_size=6).map(str.encode),
)
def test_read_choices_raises_only_input_error_for_fuzzed_bytes(
    tmp_path_factory, name, start, length, patch
):
    content = CLEAN_CSV.encode()[:start] + patch + CLEAN_CSV.encode()[start + length :]
    try:
        data = read_content(tmp_path_factory.getbasetemp(), content, name)
        is_valid = (data.chosen < data.problems.sizes).all()
    except InputError as error:
        is_valid = f"{name}: " in str(error)
    assert is_valid


CELL_VALUES = (
    st.none() | st.booleans() | st.floats() | st.integers(-3, 3) | st.text("01.,-%e=y", max_size=4)
)


@pytest.mark.parametrize("source_name", ["frame", "a.xlsx", "a.parquet"])
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), CELL_VALUES), max_size=3))
def test_read_choices_raises_only_input_error_for_fuzzed_cells(
    tmp_path_factory, source_name, changes
):
    table = pd.read_csv(io.StringIO(CLEAN_CSV), dtype=object)
    for row, column, cell in changes:
        table.iloc[row % len(table), column % table.shape[1]] = cell
    path = tmp_path_factory.getbasetemp() / source_name
    if source_name == "a.xlsx":
        table.to_excel(path, index=False)
    elif source_name == "a.parquet":
        table.astype("string").to_parquet(path)
    try:
        data = read_choices(
            table if source_name == "frame" else path, ReaderOptions(features=("size",))
        )
        is_valid = (data.chosen < data.problems.sizes).all()
    except InputError as error:
        is_valid = source_name == "frame" or f"{source_name}: " in str(error)
    assert is_valid


@pytest.mark.parametrize("key", ["choice", "unanswered", "chosen_if", "p", "features", "available"])
@given(
    value=JSON | st.lists(st.sampled_from(["rest", "WIN", "1/3", "WIN / 0", 0.5, -1]), max_size=4)
)
def test_read_choices_raises_only_input_error_for_fuzzed_mapping(tmp_path_factory, key, value):
    mapping = yaml.safe_load(MAPPING)
    (mapping if key in mapping else mapping["alternatives"]["gamble"])[key] = value
    try:
        data = read_content(tmp_path_factory.getbasetemp(), WIDE_TSV, features=(), wide=mapping)
        is_valid = (data.chosen < data.problems.sizes).all()
    except InputError as error:
        is_valid = bool(str(error))
    assert is_valid


def test_wide_mapping_accepts_fractions(tmp_path):
    wide = {"choice": "pick", "alternatives": {"a": {"p": ["1/4", "rest"]}, "b": {"p": [0, 1]}}}
    data = read_content(tmp_path, "trial,pick\n1,a\n", features=(), wide=wide)
    assert [0.25, 0.75] in data.problems.lotteries.tolist()


def build_numbered_table(*names):
    table = pd.DataFrame([[0.5, 0.5, 0], [0.25, 0.75, 0]], columns=names)
    return table.assign(problem=1, chosen=[1, 0])


def test_read_choices_ignores_p95_if_other_probabilities_sum_to_one():
    table = build_numbered_table("p1", "p2", "p95")
    assert read_choices(table, ReaderOptions()).problems.K == 2
    with pytest.raises(InputError, match="sum"):
        read_choices(table.assign(p2=table["p2"] - 0.2, p95=0.2), ReaderOptions())


@pytest.mark.parametrize("name", ["w5", "w15", "w2024", "w03", "p5", "p03"])
def test_read_choices_rejects_gap_in_numbered_columns(name):
    prefix, last = name[0], name[1:]
    option = {"w": "features", "p": "probabilities"}[prefix]
    names = [prefix + number for number in ("1", "2", last)]
    table = build_numbered_table(*names)
    with pytest.raises(InputError, match=f"found {', '.join(names)}; name .* with --{option}"):
        read_choices(table, ReaderOptions(consequences=3))
    for count in (2, 3):
        data = read_choices(table, ReaderOptions(consequences=count, **{option: names[:count]}))
        assert getattr(data.problems, "D" if prefix == "w" else "K") == count
        assert "Not used" not in " ".join(data.notes)


@pytest.mark.parametrize(
    ("names", "note"),
    [
        (("w1", "p2", "p3"), "Not used, since there is no p1: p2, p3."),
        (("p1", "p2", "w1"), "Not used, since every alternative has probabilities: w1."),
    ],
)
def test_read_choices_notes_unused_numbered_columns(names, note):
    assert (
        read_choices(build_numbered_table(*names), ReaderOptions(consequences=2))
        .notes[0]
        .startswith(note)
    )


def test_wide_mapping_accepts_alternative_named_none(tmp_path):
    alternatives = {"gamble": {"p": ["rest", "win"]}, "none": {"p": [0.5, 0.5]}}
    wide = {"choice": "pick", "alternatives": alternatives}
    text = "participant,pick,win\n1,gamble,.7\n2,none,.2\n2,NA,.3\n"
    data = read_content(tmp_path, text, features=(), wide=wide)
    assert (len(data.chosen), data.unanswered_count) == (2, 1)
    assert data.notes[-1].endswith("--column subject=participant.")
    alternatives["gamble"]["p"][1] = "win / 100"
    with pytest.raises(InputError, match="row 2: win is '70%', which is already a fraction"):
        read_content(tmp_path, text.replace(".7", "70%"), features=(), wide=wide)


@pytest.mark.parametrize(
    ("first", "second", "other", "expected"),
    [
        ("1,500", "950", "2", [1.5, 950]),
        ("1.500", "950", "0.5", [1.5, 950]),
        ("1.500,5", "9,5", "2", [9.5, 1500.5]),
        ("1,500,000", "950", "2", [950, 1.5e6]),
        ("TRUE", "false", "2", [0, 1]),
        ("1.500", "950", "0,5", "point may mark"),
        ("1.500", "950", "2", "point may mark"),
        ("1,500", "950", "0.5", "comma may mark"),
        ("1,5", "0.5", "2", "other rows have decimal commas"),
    ],
)
def test_read_choices_resolves_or_rejects_decimal_marks(first, second, other, expected, tmp_path):
    text = f"problem;chosen;size;p95\n1;1;{first};{other}\n1;0;{second};2\n"
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_content(tmp_path, text, consequences=2)
    else:
        assert (
            read_content(tmp_path, text, consequences=2).problems.features.ravel().tolist()
            == expected
        )


def test_read_choices_rejects_unmatched_quote(tmp_path):
    with pytest.raises(InputError, match="row 2 opens a quote"):
        read_content(
            tmp_path,
            CLEAN_CSV.replace("first", '"hmm').replace("2,sure,0,0,1,0,,", '2,sure,0,0,1,0,,ok"'),
        )


def read_answers(tmp_path, rows, first_rule, second_rule):
    """Return the names of the chosen alternatives, and the number of unanswered trials."""
    alternatives = {
        "a": {"chosen_if": [first_rule], "p": [0, 1]},
        "b": {"chosen_if": [second_rule], "p": [1, 0]},
    }
    text = "\n".join(["key,picked", *rows])
    data = read_content(
        tmp_path, text, features=(), wide={"choice": "key", "alternatives": alternatives}
    )
    members = data.problems.members[data.problems.starts + data.chosen]
    return data.alternative_names[members].tolist(), data.unanswered_count


@pytest.mark.parametrize("missing", ["", " ", "NA", "None", "nan"])
def test_wide_mapping_excludes_missing_answer_when_rules_match_other_columns(missing, tmp_path):
    rows = ["l,a", f"{missing},b", "r,b", f"{missing},a"]
    assert read_answers(tmp_path, rows, {"picked": "a"}, {"picked": "b"}) == (["a", "b"], 2)


@pytest.mark.parametrize("rule", ["NA", {"key": "NA"}, {"Key": "na", "picked": "b"}])
def test_wide_mapping_accepts_missing_value_marker_only_if_rule_names_it(rule, tmp_path):
    rows = ["l,a", "NA,b", ",b", "none,a"]
    assert read_answers(tmp_path, rows, {"picked": "a"}, rule) == (["a", "b"], 2)


def test_wide_mapping_excludes_empty_answer_even_if_rule_names_it(tmp_path):
    assert read_answers(tmp_path, ["l,a", ",b"], "l", "") == (["a"], 1)


def test_wide_mapping_rejects_named_marker_that_matches_no_rule(tmp_path):
    with pytest.raises(InputError, match="row 3: key is 'none', which chooses no alternative"):
        read_answers(tmp_path, ["l,a", "none,x"], "l", {"key": "none", "picked": "b"})
