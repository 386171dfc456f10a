"""Exports of experiment software, row filters, and tables of menus without choices."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from analysis.case_studies import people
from analysis.case_studies.mappings import get_mapping_path
from seulab.cli import main
from seulab.errors import InputError
from seulab.model.builder import FitSettings, build_model
from seulab.model.table_reading import read_model_choices, read_model_menus

MAPPING = {
    "choice": "response",
    "alternatives": {
        "sure": {"chosen_if": "f", "x": 5},
        "gamble": {"chosen_if": "j", "x": ["win", 0], "p": [0.5, 0.5]},
    },
}
JSPSYCH_RECORDS = [
    {
        "stimulus": "<p>Choose a sum, a gamble, or wait, then\ngo</p>",
        "response": "f",
        "task": "intro",
    },
    {"stimulus": "+", "response": None, "task": "fixation"},
    {"stimulus": "x", "response": "f", "task": "choice", "win": 8},
    {"stimulus": "y", "response": "j", "task": "choice", "win": 20},
]
LONG = pd.DataFrame(
    {
        "subject": np.repeat(["01", "02", "03"], 4),
        "problem": [1, 1, 2, 2] * 3,
        "chosen": [1, 0] * 6,
        "p1": [0, 0.5] * 6,
        "p2": [1, 0.5] * 6,
        "block": ["practice", "practice", "main, late", "main, late"] * 3,
        "rt": np.repeat([0.1, 0.5, 0.2, np.nan, 0.9, 1.5], 2),
    }
)


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_source(source, **options):
    return read_model_choices(source, FitSettings.parse(options))


def list_answers(data):
    """Return the largest amount on each menu, with the name of the chosen alternative."""
    problems = data.problems
    amounts = np.maximum.reduceat(problems.amounts[problems.members, -1], problems.starts)
    names = data.slot_alternatives.labels[problems.starts + data.chosen]
    return list(zip(amounts.tolist(), names, strict=True))


def test_psychopy_instruction_rows_are_skipped_and_counted():
    lines = ["win,instr.keys,response,participant,", ",space,,ann,", "8,,['f'],ann,", "20,,j,ann,"]
    Path("a.csv").write_text("\n".join([*lines, "9,,None,ann,", ",space,,ann,"]), "utf-8-sig")
    data = read_source("a.csv", wide=MAPPING)
    assert (list_answers(data), data.unanswered_count) == ([(8, "sure"), (20, "gamble")], 1)
    assert data.notes[0] == "Rows skipped: 2 that describe no trial."


def test_long_table_skips_rows_without_problem_choice_or_description():
    table = pd.concat([pd.DataFrame({"subject": ["01"], "block": "welcome"}), LONG])
    data = read_source(table)
    assert (len(data.chosen), data.notes[0]) == (6, "Rows skipped: 1 that describe no trial.")


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_ambiguous_jspsych_rows_need_the_filter_that_the_error_suggests(name):
    Path("a.json").write_text(json.dumps(JSPSYCH_RECORDS))
    table = pd.DataFrame(JSPSYCH_RECORDS)
    table.to_csv("a.csv", index=False, na_rep="null", quoting=csv.QUOTE_ALL)
    with pytest.raises(
        InputError, match="response is 'f', but the row has no value for win"
    ) as info:
        read_source(name, wide=MAPPING)
    assert shlex.split(str(info.value).rpartition(" with ")[2]) == ["--filter", "task=choice"]
    data = read_source(name, wide=MAPPING, filter="task=choice")
    assert list_answers(data) == [(8, "sure"), (20, "gamble")]
    assert data.notes[0] == "Rows skipped: 2 by the filter task=choice."


def test_mapping_errors_name_the_absent_column_and_the_failed_availability():
    table = pd.DataFrame({"response": ["f", "j"], "win": [None, 9], "task": "risk_beh"})

    def read_with_sure(**keys):
        alternatives = MAPPING["alternatives"] | {"sure": {"chosen_if": "f", "x": 5} | keys}
        return read_source(table, wide=MAPPING | {"alternatives": alternatives})

    with pytest.raises(InputError, match="there is no column 'offer'"):
        read_with_sure(x="offer")
    with pytest.raises(InputError, match="row 1: task is 'risk_beh', so the chosen 'sure' is unav"):
        read_with_sure(available="task=risk")


def test_filter_that_leaves_one_alternative_is_named_unless_another_removes_the_menu():
    table = LONG.assign(rt=[None, *[1] * 11])
    with pytest.raises(InputError, match=r"the filter rt>0 removes .* leaves 1 with only one"):
        read_source(table, filter="rt>0")
    assert len(read_source(table, filter=["rt>0", "block!=practice"]).chosen) == 3


def test_filter_matches_every_spelling_of_a_fraction():
    table = LONG.assign(odds=np.repeat(["0.5", "0.50", "0.55"], 4))
    assert read_source(table, filter="odds=0.5").subject.levels == ("01", "02")


def test_nested_json_values_become_columns():
    records = [{"win": 8, "response": {"Q0": "f"}}, {"win": 9, "response": {"Q0": ["j"]}}]
    Path("a.json").write_text(json.dumps(records))
    data = read_source("a.json", wide=MAPPING | {"choice": "response.Q0"})
    assert list_answers(data) == [(8, "sure"), (9, "gamble")]


def test_answered_row_may_lack_an_optional_outcome():
    gamble = {"chosen_if": "j", "x": [6, "win"], "p": ["rest", "chance"]}
    mapping = MAPPING | {"alternatives": MAPPING["alternatives"] | {"gamble": gamble}}
    table = pd.DataFrame({"response": ["f", "j"], "win": [None, 9], "chance": [None, 0.5]})
    assert list_answers(read_source(table, wide=mapping)) == [(6, "sure"), (9, "gamble")]


@pytest.mark.parametrize(("name", "header_count"), [("a.csv", 2), ("a.tsv", 2), ("a.xlsx", 1)])
def test_qualtrics_questions_are_stacked_below_extra_headers(name, header_count):
    names = ["ResponseId", "Finished", "Q1", "Q2", "prize"]
    headers = [
        ["Response ID", "Finished", "Sure, or not, or so, or what?\nPick one", "And now?", "prize"],
        [json.dumps({"ImportId": column}) for column in names],
    ]
    rows = [["R_1", 1, "f", "j", 30], ["R_2", 1, "j", "", 40], ["R_3", 0, "f", "f", 50]]
    table = pd.DataFrame([*headers[:header_count], *rows], columns=names)
    table.to_csv("a.csv", index=False)
    table.to_csv("a.tsv", index=False, sep="\t", encoding="utf-16")
    table.to_excel("a.xlsx", index=False)
    mapping = MAPPING | {"questions": {"Q1": {"win": 8}, "Q2": {"win": "prize"}}}
    data = read_source(
        name, wide=mapping, columns={"subject": "ResponseId"}, filter="Finished=True"
    )
    assert list_answers(data) == [(8, "sure"), (30, "gamble"), (8, "gamble")]
    assert (data.subject.labels.tolist(), data.unanswered_count) == (["R_1", "R_1", "R_2"], 1)
    assert data.notes[0] == (
        f"Rows skipped: {header_count} of Qualtrics' extra headers; 1 by the filter Finished=True."
    )


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["Block == PRACTICE"], ["01 1", "02 1", "03 1"]),
        (["block!=practice", "subject=1,3"], ["01 2", "03 2"]),
        (["block='main, late'", "subject != 02,03"], ["01 2"]),
        (["rt>=0.2", "rt<1.5"], ["01 2", "02 1", "03 1"]),
        (["rt="], ["02 2"]),
        (["rt!=", "subject=02"], ["02 1"]),
    ],
)
def test_filters_retain_matching_rows(filters, expected):
    ids = read_source(LONG, filter=filters).problem_ids
    assert (ids["subject"] + " " + ids["problem"]).tolist() == expected


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        (["block"], "expected a comparison like task=choice"),
        (["rt>fast"], "> needs a number on its right"),
        (["block=main and rt>1"], "has several comparisons"),
        (["blok=main"], "there is no column 'blok'; did you mean 'block'?"),
        (["block=main"], "no row matches; block is 'practice', 'main, late'"),
        (["rt>200"], "no row matches; rt runs from 0.1 to 1.5"),
        (["subject=01", "subject=02"], "for any of several values, list them with commas"),
        (["block>1"], "row 2: block is 'practice', which is not a number"),
    ],
)
def test_fit_command_explains_invalid_filter(filters, message, capsys):
    LONG.to_csv("a.csv", index=False)
    assert main(["fit", "a.csv", "--out", "out", *(f"--filter={text}" for text in filters)]) == 2
    assert message in capsys.readouterr().err


def test_filter_notes_unmatched_value_and_shortened_menus():
    table = pd.concat([LONG, LONG[:1].assign(chosen=0, p1=1, p2=0)])
    notes = " ".join(read_source(table, filter=["subject!=4", "p1<1"]).notes)
    assert "The filter subject!=4 names '4', which no row has." in notes
    assert "The filter p1<1 removes only some alternatives from 1 of the menus" in notes
    with pytest.raises(InputError, match="with --outside-option, it must retain or remove whole"):
        read_source(table, filter="p1>0", outside_option="none")


def test_filter_may_name_a_question():
    mapping = MAPPING | {"questions": {"Q1": {"win": 8}, "Q2": {"win": 9}}}
    table = pd.DataFrame({"Q1": ["f", "f"], "Q2": ["j", "f"], "age": [30, 17]})
    data = read_source(table, wide=mapping, filter=["question=Q2", "age>=18"])
    assert list_answers(data) == [(9, "gamble")]


@pytest.mark.parametrize("chosen", [None, np.nan, "anything"])
def test_read_model_menus_retains_every_trial_with_its_rows(chosen):
    long = LONG.drop(columns="chosen") if chosen is None else LONG.assign(chosen=chosen)
    wide = pd.DataFrame({"win": [8, 20], "block": 1} | ({"response": chosen} if chosen else {}))
    long.to_csv("long.csv", index=False)
    wide.to_csv("wide.csv", index=False)
    data = read_model_menus("long.csv", FitSettings())
    assert (data.chosen.tolist(), sorted(data.table_rows)) == ([0] * 6, list(range(2, 14)))
    np.testing.assert_array_equal(
        data.problems.lotteries[data.problems.members, 0], LONG["p1"][data.table_rows - 2]
    )
    data = read_model_menus("wide.csv", FitSettings(wide=MAPPING))
    assert data.table_rows.tolist() == [2, 2, 3, 3]
    assert data.slot_alternatives.labels.tolist() == ["gamble", "sure"] * 2


#: By path: the options of the one command, and the numbers of choices, unanswered trials and cells.
PUBLISHED_SETS = {
    "mixed_gambles": ({"path_pattern": r"sub-(?P<subject>\d+)"}, (3942, 154, 16)),
    "risk_ambiguity": (
        {"path_pattern": r"sub-(?P<subject>\d+)_task-(?P<task>[a-z]+)"},
        (5322, 118, 46),
    ),
    "two_outcome_gambles/cpttest.RData": (
        {"columns": {"condition": "repetition"}},
        (17664, 0, 128),
    ),
    "ambiguous_gambles": ({"columns": {"subject": "sub_id"}}, (180, 0, 3)),
    "lottery_menus": ({}, (4099, 0, 1)),
    "llm_choices/temperature_study": ({"path_pattern": r"T(?P<condition>\d_\d)"}, (1500, 0, 5)),
    "llm_choices/gpt4o_ellsberg_study": ({"path_pattern": r"T(?P<condition>\d_\d)"}, (1499, 0, 5)),
}


def read_published_set(real_data, name):
    mapping = get_mapping_path(Path(name).parts[0])
    settings = FitSettings(**PUBLISHED_SETS[name][0], wide=mapping if mapping.exists() else None)
    return build_model(read_model_choices(real_data / name, settings), settings).data


@pytest.mark.parametrize("name", PUBLISHED_SETS)
def test_published_set_gives_a_model_from_its_raw_files(real_data, name):
    data = read_published_set(real_data, name)
    counts = len(data.chosen), data.unanswered_count, data.problems.cell_count
    assert counts == PUBLISHED_SETS[name][1]


def test_risk_ambiguity_mapping_agrees_with_the_case_study(real_data):
    trials = people.read_trials(sorted((real_data / "risk_ambiguity").glob("*.tsv")))
    expected = read_source(trials, wide=people.AMOUNT_MAPPING)
    actual = read_published_set(real_data, "risk_ambiguity")

    def count_choices(data, left_label):
        slots = data.problems.starts + data.chosen
        is_left = data.position.labels[slots] == left_label
        return np.unique(
            [data.problems.cell, data.problems.members[slots], is_left], axis=1, return_counts=True
        )

    np.testing.assert_array_equal(actual.problems.lotteries, expected.problems.lotteries)
    np.testing.assert_equal(count_choices(actual, "1"), count_choices(expected, "left"))
