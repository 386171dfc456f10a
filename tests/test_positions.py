"""Display positions, trial numbers, and features that never vary within a menu."""

import numpy as np
import pandas as pd
import pytest

from seulab import InputError
from seulab.model.builder import FitSettings, build_model
from seulab.model.table_reading import read_model_choices

TABLE = pd.DataFrame(
    {
        "problem": [1, 1, 2, 2, 2],
        "chosen": [1, 0, 0, 1, 0],
        "p1": [0.1, 0.2, 0.3, 0.4, 0.5],
        "p2": [0.9, 0.8, 0.7, 0.6, 0.5],
    }
)
WIDE_TABLE = pd.DataFrame({"pick": ["a", "b", None], "side": ["Right", "left", None]})


def build_data_model(table, **options):
    settings = FitSettings.parse(options)
    return build_model(read_model_choices(table, settings), settings)


def build_mapping(first_position, second_position):
    alternatives = {
        "a": {"p": [0, 1], "position": first_position},
        "b": {"p": [1, 0], "position": second_position},
    }
    return {"choice": "pick", "alternatives": alternatives}


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        ([10, 0, 0, 2, 10], ("0", "2", "10")),
        (["3", "1", "1.0", "2", "3"], ("1", "2", "3")),
        (["Right", "left", "LEFT", "centre", "right"], ("left", "centre", "right")),
        (["bottom", "top", "top", "middle", "bottom"], ("top", "middle", "bottom")),
        (["C", "A", "a", "B", "C"], ("A", "B", "C")),
    ],
)
def test_positions_are_in_natural_order(values, levels):
    model = build_data_model(TABLE.assign(side=values), columns={"position": "side"})
    assert model.data.position.levels == levels
    assert model.data.position.indices.tolist() == [2, 0, 0, 1, 2]
    assert "position_bias" in model.posterior_spec.spec.include


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(position=[1, 2, 1, None, 3]), "row 4: position is empty"),
        (TABLE.assign(position=[1, 2, 1, "#REF!", 3]), "row 4: position is '#REF!', unlike"),
        (TABLE.assign(position=["left", "rihgt", "left", "middle", "right"]), "row 2: .*'rihgt'"),
        (TABLE.assign(position=[1, 2, 1, 2, 2]), "row 4: position '2' is used twice"),
        (TABLE.assign(Position=1, POSITION=2), "2 columns are named 'position'"),
        (
            pd.concat([TABLE] * 5).assign(
                problem=np.repeat(range(10), [2, 3] * 5), position=range(25)
            ),
            "row 21: position is '20', one of 25 positions",
        ),
    ],
)
def test_invalid_positions_are_an_error_only_for_a_model_that_reads_them(table, message):
    with pytest.raises(InputError, match=f"{message}.*use --exclude position_bias"):
        build_data_model(table)
    with pytest.raises(InputError, match=message):
        build_data_model(table, model="m_1", include="position_bias")
    for options in ({"exclude": "position_bias"}, {"model": "m_1"}):
        data = build_data_model(table, **options).data
        assert data.position is None
        assert data.notes[0].startswith("The positions are not used")


@pytest.mark.parametrize("values", [None, "manager", [7, 7, 8, 8, 8]])
def test_position_column_that_describes_problems_is_noted_and_not_used(values):
    table = TABLE.assign(position=values)
    data = build_data_model(table).data
    assert data.position is None
    assert "never varies within a menu" in data.notes[0]
    with pytest.raises(InputError, match="row 1: position"):
        build_data_model(table, include="position_bias")


def test_unanswered_problems_need_no_positions():
    table = TABLE.assign(chosen=[1, 0, 0, 0, 0], position=[2, 1, None, None, None])
    assert build_data_model(table).data.position.labels.tolist() == ["2", "1"]


@pytest.mark.parametrize(
    ("positions", "expected"),
    [
        ((2, 1), ["2", "1", "2", "1"]),
        (("left", "right"), ["left", "right", "left", "right"]),
        (("side", "rest"), ["right", "left", "left", "right"]),
    ],
)
def test_wide_mapping_gives_positions(positions, expected):
    data = build_data_model(WIDE_TABLE, wide=build_mapping(*positions)).data
    assert data.position.labels.tolist() == expected


@pytest.mark.parametrize(
    ("positions", "message"),
    [
        ((1, None), "give each a position"),
        (("rest", "rest"), "only one position"),
        ((1, "rest"), "to take 2 positions"),
        (("side", "side"), "row 1: position 'Right' is used twice"),
        (("sides", "rest"), "did you mean 'side'"),
    ],
)
def test_wide_mapping_rejects_invalid_positions(positions, message):
    with pytest.raises(InputError, match=message):
        build_data_model(WIDE_TABLE, wide=build_mapping(*positions))


def test_declared_trial_column_must_be_complete():
    options = {"columns": {"trial": "order"}}
    data = build_data_model(TABLE.assign(order=[9, 9, 4, 4, 4]), **options).data
    assert data.trial.tolist() == [9, 4]
    with pytest.raises(InputError, match="row 3: trial is empty"):
        build_data_model(TABLE.assign(order=[9, 9, None, 4, 4]), **options)


UNCERTAIN_TABLE = TABLE[["problem", "chosen"]].assign(age=[3, 3, 5, 5, 5], price=range(5), one=1)


@pytest.mark.parametrize("model", ["auto", "m_0"])
def test_features_that_never_vary_within_a_menu_are_an_error(model):
    with pytest.raises(InputError, match="the feature 'age' never varies within a menu"):
        build_data_model(UNCERTAIN_TABLE, features="age", consequences=2, model=model)


def test_lotteries_that_never_vary_within_a_menu_are_an_error():
    with pytest.raises(InputError, match="the probabilities never vary within a menu"):
        build_data_model(TABLE.assign(p1=0.5, p2=0.5))


def test_constant_feature_is_noted_unless_it_competes_with_a_lottery():
    def get_notes(table, features):
        return " ".join(build_data_model(table, features=features, consequences=2).data.notes)

    assert "feature 'age' never varies" in get_notes(UNCERTAIN_TABLE, "age,price,one")
    separate_menus = pd.concat([UNCERTAIN_TABLE, TABLE.assign(problem=TABLE.problem + 2)])
    assert "only the choices between lotteries" in get_notes(separate_menus, "age")
    mixed_menus = pd.concat([UNCERTAIN_TABLE, TABLE.assign(chosen=0)])
    assert "never var" not in get_notes(mixed_menus, "age")
