"""`ChoiceData` retains a table's factors, covariates, trials and positions."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seulab import InputError
from seulab.data.factors import Factor
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions

# The first problem has two unchosen lotteries that differ only in position.
TABLE = pd.read_csv(
    io.StringIO("""\
subject,condition,problem,trial,position,chosen,p1,p2,age,block,rt
s10,a/b,1,2,3,0,0.5,0.5,30,late,0.9
s10,a/b,1,2,1,1,0,1,30,late,0.9
s10,a/b,1,2,2,0,0.5,0.5,30,late,0.9
s2,c,1,7,2,1,0.5,0.5,50,early,
s2,c,1,7,1,0,0,1,50,early,
s2,a/b,1,1,1,0,0.5,0.5,40,,0.4
s2,a/b,1,1,2,1,0,1,40,,0.4
s3,d,1,1,4,0,0.5,0.5,60,early,0.5
s3,d,1,1,5,0,0,1,60,early,0.5
""")
)
OPTIONAL_COLUMNS = ["trial", "position"]


def read_table(table=TABLE, variable_names=(), **options):
    return read_choices(table, ReaderOptions.parse(options), variable_names=variable_names)


def get_fitted_fields(data):
    return data.problems, data.chosen.tolist(), data.alternative_names.tolist(), data.notes


def test_choice_data_has_separate_subject_and_condition_indices():
    data = read_table()
    assert data.subject == data.cell_subject == Factor("subject", ("s2", "s10"), [0, 0, 1])
    assert data.condition == data.cell_condition == Factor("condition", ("a/b", "c"), [0, 1, 0])
    assert data.problems.cell_names == ("s2 / a/b", "s2 / c", "s10 / a/b")
    assert data.problems.predictor_terms == (("condition", "c"),)
    assert data.cell_ids.to_dict("list") == {
        "subject": ["s2", "s2", "s10"],
        "condition": ["a/b", "c", "a/b"],
    }


def test_constant_or_absent_id_column_gives_single_level():
    data = read_table(TABLE.query("subject == 's2'").assign(problem=[1, 1, 2, 2], condition="c"))
    assert data.subject == Factor("subject", ("s2",), [0, 0])
    assert data.cell_subject == Factor("subject", ("s2",), [0])
    assert (list(data.problem_ids), list(data.cell_ids)) == (
        ["subject", "condition", "problem"],
        [],
    )
    data = read_table(TABLE.query("subject == 's2'").drop(columns="subject"))
    assert data.subject == data.cell_subject == Factor("subject", ("1",), [0, 0])


def test_pool_cells_preserves_per_problem_factors():
    pooled = read_table().pool_cells()
    assert pooled.subject == read_table().subject
    assert pooled.cell_subject == Factor("subject", ("1",), [0])
    assert pooled.cell_ids.shape == (1, 0)


@given(st.permutations(range(len(TABLE))))
def test_read_choices_aligns_optional_columns_for_any_row_order(order):
    data = read_table(
        TABLE.fillna({"block": "mid", "rt": 2}).iloc[order], ["block", "rt"], predictors="age"
    )
    assert data.trial.tolist() == [1, 7, 2]
    assert data.position == Factor("position", ("1", "2", "3"), [1, 0, 0, 1, 0, 1, 2])
    assert data.covariates["age"].tolist() == [40, 50, 30]
    np.testing.assert_array_equal(data.covariates["rt"], [0.4, 2, 0.9])
    assert data.factors["block"] == Factor("block", ("early", "late", "mid"), [2, 0, 1])


@pytest.mark.parametrize(
    "values", [None, "", "#REF!", "1,500", np.inf, True, range(9), [*"aAbB12", "", "1,5", "0.5"]]
)
def test_unusable_trial_column_does_not_change_fitted_data(values):
    expected = get_fitted_fields(read_table(TABLE.drop(columns=OPTIONAL_COLUMNS)))
    assert get_fitted_fields(read_table(TABLE.assign(trial=values))) == expected


def test_read_choices_ignores_duplicate_optional_columns():
    data = read_table(pd.concat([TABLE, TABLE[["trial"]]], axis=1))
    assert data.trial is None


def test_read_choices_retains_usable_part_of_optional_columns():
    table = TABLE.assign(trial=TABLE.trial.mask(TABLE.position == 3, 99))
    data = read_table(table)
    np.testing.assert_array_equal(data.trial, [1, 7, np.nan])


def test_read_choices_retains_text_trials_as_factor():
    data = read_table(TABLE.assign(trial="t" + (5 * TABLE.trial).astype(str)))
    assert data.trial is None
    assert data.factors["trial"] == Factor("trial", ("t5", "t10", "t35"), [0, 2, 1])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("p2", "row 1: p2 differs between the rows"),
        ("blok", "did you mean 'block'"),
        ("rt", "row 4: rt is empty"),
        ("block", "row 6: block is empty"),
    ],
)
def test_read_choices_rejects_invalid_requested_variable(name, message):
    with pytest.raises(InputError, match=message):
        read_table(variable_names=[name])


def test_read_choices_retains_variables_of_wide_table():
    table = pd.DataFrame({"trial": [3, 1, 2], "pick": ["a", None, "b"], "block": list("xyz")})
    wide = {"choice": "pick", "alternatives": {"a": {"p": [0, 1]}, "b": {"p": [1, 0]}}}
    data = read_table(table, ["block"], wide=wide)
    assert data.trial.tolist() == [3, 2]
    assert data.factors["block"] == Factor("block", ("x", "z"), [0, 1])
    assert data.position is None


@pytest.mark.parametrize("dtype", ["float16", "float32", "Int64", "Float64", "int8[pyarrow]"])
def test_read_choices_accepts_numeric_dtypes_for_ids_and_flags(dtype):
    table = TABLE.astype(dict.fromkeys(["problem", "chosen", "trial", "position"], dtype))
    assert get_fitted_fields(read_table(table)) == get_fitted_fields(read_table())
    assert read_table(table).position == read_table().position
