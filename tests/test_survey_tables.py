"""Counts, text features and the outside option, as choice surveys have them."""

import numpy as np
import pandas as pd
import pytest

from seulab.data.choice_data import OUTSIDE_OPTION_NAME
from seulab.data.choice_files import read_choice_data, write_choice_data
from seulab.errors import InputError
from seulab.model.builder import FitSettings, build_model
from seulab.model.table_reading import read_model_choices, read_model_menus

LOTTERIES = pd.DataFrame(
    {"problem": [1, 1, 2, 2], "alternative": [*"abab"], "p1": [0, 0.5, 0, 0.2]}
).assign(p2=lambda table: 1 - table["p1"])
WIDE_MAPPING = {"choice": "pick", "alternatives": {"a": {"p": [0, 1]}, "b": {"p": ["q", "rest"]}}}
SURVEY = pd.DataFrame(
    {
        "problem": [1, 1, 1, 2, 2, 2, 3, 3, 3],
        "alternative": ["A", "B", "neither"] * 3,
        "chosen": [1, 0, 0, 0, 0, 1, 0, 1, 0],
        "price": [10, 20, None, 30, 20, None, 10, 40, None],
        "cover": ["none", "full", None, "basic", "full", None, "basic", "none", None],
    }
)
PRODUCTS = SURVEY.query("alternative != 'neither'")
OPTIONS = {"features": "price,cover", "consequences": 2}
OUTSIDE_OPTIONS = OPTIONS | {"outside_option": "neither"}


def read_table(table, **options):
    return read_model_choices(table, FitSettings.parse(options))


def build_data(table, **options):
    return build_model(read_table(table, **options), FitSettings.parse(options)).data


def list_chosen(data):
    return data.slot_alternatives.labels[data.problems.starts + data.chosen].tolist()


def get_slot_features(data):
    """Return the features of each slot, in the order of the table's rows."""
    return data.problems.features[data.problems.members[np.argsort(data.table_rows)]]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (LOTTERIES.assign(chosen=[1, 1, 0, 1], count=[2, 1, 0, 3]), {}),
        (LOTTERIES.assign(count=[2, 1, None, 3]), {"columns": {"chosen": "count"}}),
        (LOTTERIES.assign(n=[2, 1, 0, 3]), {"columns": {"chosen": "n", "count": "n"}}),
        (
            pd.concat([LOTTERIES[:2].assign(problem=0), LOTTERIES]).assign(
                chosen=[1, 0, 0, 1, 0, 1], count=[2, 2, 1, 1, None, 3]
            ),
            {},
        ),
        (
            pd.DataFrame({"q": [0.5, 0.5, 0.2, 0.2], "pick": [*"abab"], "Count": [2, 1, 0, 3]}),
            {"wide": WIDE_MAPPING},
        ),
    ],
)
def test_counts_equal_repeated_rows(table, options):
    repeated = pd.DataFrame({"q": [0.5] * 3 + [0.2] * 3, "pick": [*"aabbbb"]})
    expected, actual = read_table(repeated, wide=WIDE_MAPPING), read_table(table, **options)
    assert (actual.problems, list_chosen(actual)) == (expected.problems, list_chosen(expected))
    assert actual.problem_names.is_unique
    assert "as its count: 6 in all" in actual.notes[0]


def test_count_of_unanswered_row_is_counted():
    table = pd.DataFrame({"q": 0.5, "pick": ["a", None], "count": [2, 5]})
    assert read_table(table, wide=WIDE_MAPPING).unanswered_count == 5


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1.5, 0, 1, 1], "row 1: count is '1.5', which is not a non-negative integer"),
        ([1, 0, -1, 1], "row 3: count is '-1', which is not a non-negative integer"),
        ([None, 1, 1, 1], "row 1: count is empty"),
        ([5, 2, 1, 1], "row 2: count is 2, but the row is not chosen.* --column chosen=count"),
        ([10**12, 0, 0, 1], "the counts sum to 1,000,000,000,001, but should be 1 to 1,000,000"),
    ],
)
def test_invalid_count_is_rejected_unless_the_column_is_declined(counts, message):
    table = LOTTERIES.assign(chosen=[1, 0, 0, 1], count=counts)
    with pytest.raises(InputError, match=message):
        read_table(table)
    assert len(read_table(table, columns={"count": "none"}).chosen) == 2


@pytest.mark.parametrize(
    "counts", [range(1, 11), range(10, 0, -1), [3, 9, 1, 6, 10, 4, 8, 2, 7, 5]]
)
def test_count_that_numbers_trials_needs_a_declaration(counts):
    table = pd.DataFrame({"q": 0.5, "pick": "a", "count": counts})
    with pytest.raises(InputError, match="like a trial number"):
        read_table(table, wide=WIDE_MAPPING)
    assert len(read_table(table, wide=WIDE_MAPPING, columns={"count": "count"}).chosen) == 55


def test_counts_that_fill_their_range_are_not_trial_numbers():
    counts = np.random.default_rng(0).integers(1, 13, 60)
    table = pd.DataFrame({"q": 0.5, "pick": "a", "count": counts})
    assert len(read_table(table, wide=WIDE_MAPPING).chosen) == counts.sum()


@pytest.mark.parametrize(
    ("choice", "first", "second"),
    [
        ("count", {"chosen_if": 1}, {"chosen_if": 2}),
        ("pick", {"chosen_if": {"count": 1}}, {"chosen_if": {"count": 2}}),
        ("pick", {"position": "count"}, {"position": "rest"}),
        ("pick", {}, {"ambiguity": "count / 10"}),
    ],
)
def test_column_that_the_mapping_reads_is_not_a_count(choice, first, second):
    table = pd.DataFrame({"q": 0.5, "pick": [*"abb"], "count": [1, 2, 2]})
    a, b = WIDE_MAPPING["alternatives"].values()
    mapping = {"choice": choice, "alternatives": {"a": a | first, "b": b | second}}
    assert list_chosen(read_table(table, wide=mapping)) == [*"abb"]


def test_feature_named_count_is_not_a_count():
    data = read_table(PRODUCTS.rename(columns={"price": "count"}), features="count", consequences=2)
    assert len(data.chosen) == 2


def test_text_feature_equals_its_dummies():
    table = PRODUCTS.assign(chosen=[1, 0] * 3)
    data = read_table(table, **OPTIONS)
    assert data.feature_names == ("price", "cover=full", "cover=none")
    expected = np.column_stack([table.price, table.cover == "full", table.cover == "none"])
    np.testing.assert_array_equal(get_slot_features(data), expected)
    assert "The feature cover is coded as dummies for full, none, against basic." in data.notes
    assert read_table(table[::-1], **OPTIONS).problems == data.problems


@pytest.mark.parametrize("prices", [[10, "2O", 30, 20, 10, 40], ["$10", "$20"] * 3])
def test_text_with_numbers_is_categorical_only_if_declared(prices):
    table = PRODUCTS.assign(price=prices, chosen=[1, 0] * 3)
    with pytest.raises(InputError, match=r"which is not a number.* name it 'C\(price\)'"):
        read_table(table, **OPTIONS)
    data = read_table(table, features="C(price)", consequences=2)
    assert set(data.feature_levels["price"]) == set(map(str, prices))


@pytest.mark.parametrize(
    ("cover", "message"),
    [
        (
            ["full", "Full"] * 3,
            "row 1: cover 'full' differs from another level only in letter case",
        ),
        (["full"] * 6, "the text feature 'cover' needs 2 to 500 levels, but has 1"),
        (["full", "basic", None] * 2, "row 3: the feature 'cover' is empty$"),
    ],
)
def test_invalid_text_feature_is_rejected(cover, message):
    with pytest.raises(InputError, match=message):
        read_table(PRODUCTS.assign(cover=cover, chosen=[1, 0] * 3), **OPTIONS)


def test_outside_option_is_suggested_for_blank_rows():
    with pytest.raises(InputError, match=r"row 3: .* is empty.* use --outside-option neither$"):
        read_table(SURVEY, **OPTIONS)
    with pytest.raises(InputError, match=r"no row has the alternative 'nither' \(they are A, B, n"):
        read_table(SURVEY, **OPTIONS, outside_option="nither")


def test_layouts_of_the_outside_option_agree():
    expected = read_table(SURVEY, **OUTSIDE_OPTIONS)
    assert list_chosen(expected) == ["A", "neither", "B"]
    assert expected.feature_names[-1] == OUTSIDE_OPTION_NAME
    assert get_slot_features(expected)[2].tolist() == [0, 0, 0, 1]
    wide = PRODUCTS.pivot(index="problem", columns="alternative", values=["price", "cover"])
    wide = wide.set_axis(list(map("".join, wide)), axis=1).assign(pick=["A", "neither", "B"])
    alternatives = {a: {"features": {"price": f"price{a}", "cover": f"cover{a}"}} for a in "AB"}
    mapping = {
        "choice": "pick",
        "alternatives": alternatives | {"neither": {"outside_option": True}},
    }
    for data in (
        read_table(PRODUCTS, **OUTSIDE_OPTIONS),
        read_table(SURVEY.fillna({"price": 0, "cover": "0"}), **OUTSIDE_OPTIONS),
        read_table(SURVEY.drop(columns="alternative"), **OUTSIDE_OPTIONS),
        read_table(wide, wide=mapping, consequences=2),
    ):
        assert (data.problems, data.chosen.tolist()) == (
            expected.problems,
            expected.chosen.tolist(),
        )


def test_blank_answers_are_not_choices_of_the_outside_option():
    data = read_table(PRODUCTS.assign(chosen=[1, 0, 0, 0, None, None]), **OUTSIDE_OPTIONS)
    assert (list_chosen(data), data.unanswered_count) == (["A", "neither"], 1)
    assert "added to every menu. It is chosen in the 1 of 3 problems" in data.notes[0]


@pytest.mark.parametrize(("table", "expected_sizes"), [(SURVEY, [2]), (PRODUCTS, [3])])
def test_new_menus_get_an_outside_option_only_if_the_fitted_ones_did(table, expected_sizes):
    settings = FitSettings.parse(OUTSIDE_OPTIONS)
    data = read_model_menus(PRODUCTS[:2], settings, read_model_choices(table, settings))
    assert data.problems.sizes.tolist() == expected_sizes


def test_added_outside_option_needs_the_count_of_its_problem():
    data = read_table(PRODUCTS.assign(count=[2, 0, None, 3, 0, 1]), **OUTSIDE_OPTIONS)
    assert list_chosen(data) == ["A"] * 2 + ["neither"] * 3 + ["B"]
    table = PRODUCTS.assign(count=[2, 0, 0, 0, 0, 1])
    for columns in ({}, {"chosen": "count"}):
        with pytest.raises(InputError, match=r"row 3: .* choices of 'neither' is unknown"):
            read_table(table, **OUTSIDE_OPTIONS, columns=columns)


def test_outside_option_does_not_depend_on_origin_or_unit_of_features():
    expected = build_data(SURVEY, **OUTSIDE_OPTIONS)
    actual = build_data(SURVEY.assign(price=100 * SURVEY.price + 5000), **OUTSIDE_OPTIONS)
    np.testing.assert_allclose(get_slot_features(actual), get_slot_features(expected), atol=1e-12)


def test_outside_option_beside_lotteries():
    table = LOTTERIES.assign(chosen=[0, 0, 1, 0], position=["left", "right"] * 2)
    ordinal = build_data(table, outside_option="pass")
    assert (ordinal.problems.R, list_chosen(ordinal)) == (1, ["pass", "a"])
    assert ordinal.position.levels == ("left", "right", OUTSIDE_OPTION_NAME)
    data = build_data(table.assign(x1=-5, x2=10), outside_option="pass")
    member = data.problems.members[data.chosen[0]]
    assert (data.problems.R, data.alternative_names[member]) == (0, "pass")
    assert data.problems.amounts[member].tolist() == [0, 0]


def test_new_menus_get_the_stored_coding_and_scaling(tmp_path):
    settings = FitSettings.parse(OUTSIDE_OPTIONS)
    write_choice_data(tmp_path / "data.npz", read_model_choices(SURVEY, settings))
    fitted = read_choice_data(tmp_path / "data.npz")
    scaled = fitted.standardize()
    menu = SURVEY[:3].drop(columns="chosen")  # It lacks the reference level.
    data = read_model_menus(menu, settings, fitted).standardize(scaled.feature_scaling)
    np.testing.assert_allclose(get_slot_features(data), get_slot_features(scaled)[:3], atol=1e-12)
    without_outside = read_model_menus(menu[:2], FitSettings.parse(OPTIONS), fitted)
    assert without_outside.feature_names == fitted.feature_names
    with pytest.raises(InputError, match="row 2: cover is 'ful', a level that the fit's table did"):
        read_model_menus(menu.replace({"cover": {"full": "ful"}}), settings, fitted)
