"""Several files, a glob or a directory are read as one table, with columns from their paths."""

from pathlib import Path, PureWindowsPath

import pandas as pd
import pytest

from seulab import InputError
from seulab.cli import main
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions
from seulab.data.readers.paths import find_common_parts
from seulab.data.repeats import Repeats

PATTERN = r"sub-(?P<subject>\d+)"
MAPPING = {
    "choice": "take",
    "alternatives": {
        "reject": {"chosen_if": 0, "x": 0},
        "accept": {"chosen_if": 1, "x": ["gain", -5], "p": [0.5, 0.5]},
    },
}


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_long_table(gains, problems=None, **columns):
    """Return a problem per gain, in which a gamble on it is chosen over a sure 1."""
    rows = [
        {"problem": problem, "chosen": chosen, **lottery}
        for problem, gain in zip(problems or range(1, len(gains) + 1), gains, strict=True)
        for chosen, lottery in enumerate(
            [{"p1": 1, "x1": 1}, {"p1": 0.5, "x1": gain, "p2": 0.5, "x2": 0}]
        )
    ]
    return pd.DataFrame(rows).assign(**columns)


def write_file(name, content):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else content.to_csv(index=False))
    return name


def read_files(source, variable_names=(), **options):
    return read_choices(source, ReaderOptions.parse(options), variable_names=variable_names)


def list_gains(data):
    problems = data.problems
    return problems.amounts[problems.members[problems.starts + data.chosen], -1].tolist()


@pytest.fixture
def study_files():
    """Two subjects, whose problem ids restart in each run. The gains give the right order."""
    return [
        write_file("data/sub-2/run-10.csv", build_long_table([4, 5])),
        write_file("data/sub-2/run-9.csv", build_long_table([2, 3])),
        write_file("data/sub-10/run-9.csv", build_long_table([6])),
    ]


@pytest.mark.usefixtures("study_files")
@pytest.mark.parametrize(
    "get_source",
    [
        lambda: "data",
        lambda: "data/*/*.csv",
        lambda: ["data/sub-*", "data/sub-2/run-9.csv"],
        lambda: Path("data").rglob("*.csv"),
        lambda: sorted(map(str, Path("data").rglob("*.csv"))),
    ],
)
def test_files_are_read_once_in_numeric_order(get_source):
    data = read_files(get_source(), path_pattern=PATTERN)
    assert list_gains(data) == [2, 3, 4, 5, 6]
    assert data.subject.labels.tolist() == ["2"] * 4 + ["10"]
    assert data.problem_names[1:3].tolist() == ["sub-2/run-9.csv:2", "sub-2/run-10.csv:1"]
    assert "as in sub-2/run-9.csv, then sub-2/run-10.csv" in " ".join(data.notes)


def test_listed_files_retain_their_order():
    paths = [write_file("pre.csv", "gain,take\n7,1\n"), write_file("post.csv", "gain,take\n3,1\n")]
    assert list_gains(read_files(paths, wide=MAPPING)) == [7, 3]


def test_split_table_equals_whole_table():
    table = build_long_table([2, 3, 4, 5], subject=[1] * 4 + [2] * 4, trial=[2, 2, 1, 1] * 2)
    table.iloc[[2, 3]].rename(columns=str.upper).to_excel("a.xlsx", index=False)
    table.iloc[[0, 1, 6, 7], ::-1].to_parquet("b.parquet")
    table.iloc[[4, 5]].assign(unused="x").to_csv("c.tsv", sep="\t", index=False)
    split, whole = read_files("."), read_files(table)
    assert (split.problems, split.chosen.tolist()) == (whole.problems, whole.chosen.tolist())
    assert split.trial.tolist() == whole.trial.tolist() == [2, 1, 2, 1]
    assert split.problem_names.equals(whole.problem_names)


def test_restarting_trials_are_continued():
    for name, trials in {"1_a": [3, 1], "1_b": [0, 1], "1_c": [1], "2_a": [5], "2_b": [2]}.items():
        table = pd.DataFrame({"trial": trials, "gain": 9, "take": 1})
        write_file(f"sub-{name}.csv", table)
    data = read_files(".", wide=MAPPING, path_pattern=PATTERN)
    assert data.trial.tolist() == [3, 1, 4, 5, 6, 5, 2]
    assert Repeats.find(data.problems, data.trials).showing.tolist() == [1, 0, 2, 3, 4, 1, 0]


def test_path_columns_serve_any_role(study_files):
    pattern = r"sub-(?P<person>\d+)/run-(?P<run>\d+)"
    data = read_files(study_files, ["run"], path_pattern=pattern, columns={"subject": "person"})
    assert (data.subject.levels, data.covariates["run"].tolist()) == (
        ("2", "10"),
        [9, 9, 10, 10, 9],
    )


def test_path_pattern_prefers_file_name_and_replaces_own_column():
    path = write_file("sub-99/sub-1.csv", build_long_table([2], Subject="anyone"))
    data = read_files(path, path_pattern=PATTERN)
    assert data.subject.levels == ("1",)
    assert "The files' own column subject is replaced by the values in their paths." in data.notes


def test_directory_skips_and_lists_other_files(study_files):
    for name in ("README", "participants.tsv", "sub-2/notes.txt", "~$open.xlsx", ".git/sub-3.csv"):
        write_file(f"data/{name}", "id\tage\n1\t30\n")
    write_file("data/sub-2/run-11.csv", "problem,chosen\n")
    write_file("data/sub-2/fit/record.json", "{}")
    write_file("data/sub-2/fit/choices.csv", build_long_table([9]))
    Path("data/sub-2/link").symlink_to("..")
    data = read_files("data", path_pattern=PATTERN)
    assert list_gains(data) == [2, 3, 4, 5, 6]
    assert data.notes[:4] == (
        "Files read: 3, with 10 rows. Distinct values in their paths: 2 for subject.",
        "Files not read (not in a table format): README.",
        "Files not read (no match of --path-pattern): participants.tsv.",
        "Files not read (no rows under a column 'chosen'): sub-2/notes.txt, sub-2/run-11.csv.",
    )


def test_notes_report_copies_and_missing_subjects():
    paths = [write_file(name, build_long_table([2])) for name in ("a.csv", "a copy.csv")]
    notes = " ".join(read_files(paths).notes)
    assert "count twice: a copy.csv = a.csv" in notes
    assert "--path-pattern" in notes


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"x1": [1, "lots"]}, "row 4: x1 is 'lots'"),
        ({"p2": [None, 0.7]}, "row 4: the probabilities 0.5, 0.7 sum to 1.2"),
        ({"chosen": 1}, "row 4: subject '2', problem '1' is chosen here and in row 3"),
        ({"position": 2}, "row 3: position '2' is used twice"),
        ({"block": [1, 2]}, "row 3: block differs"),
        ({"chosen": None, "problem": None, "p1": "#REF!"}, "row 3: problem is empty"),
    ],
)
def test_error_names_file_and_its_own_row(cells, message):
    table = build_long_table([2], position=[1, 2], block=1)
    write_file("sub-1.csv", table)
    write_file("sub-2_a.csv", table)
    write_file("sub-2_b.csv", "A title\n" + table.assign(**cells).to_csv(index=False))
    with pytest.raises(InputError, match=f"^sub-2_b.csv: {message}"):
        read_files("*.csv", ["block"], path_pattern=PATTERN)


def test_files_with_different_separators_assume_no_decimal_mark():
    write_file("a.csv", "gain,take\n7,1\n")
    write_file("b.csv", "gain;take\n1.200;1\n")
    with pytest.raises(InputError, match=r"b.csv: row 2: gain is '1.200', whose point may mark"):
        read_files(".", wide=MAPPING)


@pytest.mark.usefixtures("study_files")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data", "absent.csv"], "absent.csv: cannot read it"),
        (["data/*.tsv"], "*.tsv: no file matches"),
        (["data", "other/ids.csv"], "ids.csv: there is no column 'chosen'"),
        (["data", "other/ids.csv", "--path-pattern", PATTERN], "ids.csv: it does not match"),
        (["data", "other/stan.json"], "stan.json: it is neither an array of objects nor Stan data"),
        (["other"], "other: it holds no table of choices. Files not read"),
        (["data", "--path-pattern", r"sub-(\d+)"], "it has no named group"),
        (["data", "--path-pattern", "(?P<subject>"], "missing ), unterminated subpattern"),
    ],
)
def test_fit_command_rejects_invalid_paths(arguments, message, capsys):
    write_file("other/ids.csv", "id,age\n1,30\n")
    write_file("other/stan.json", "{}")
    assert main(["fit", *arguments, "--out", "results"]) == 2
    assert message in capsys.readouterr().err


def test_paths_on_several_drives_share_no_parts():
    first, second, third = map(PureWindowsPath, ["C:/data/a.csv", "C:/data/b.csv", "D:/data/a.csv"])
    assert find_common_parts([first, second]) == ("C:\\", "data")
    assert find_common_parts([first, third]) == ()
