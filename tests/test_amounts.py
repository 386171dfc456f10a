"""Long and wide tables give lotteries their amounts and ambiguity."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seulab import InputError
from seulab.data.readers.dispatch import read_choices
from seulab.data.readers.options import ReaderOptions
from seulab.model.builder import FitSettings
from seulab.model.table_reading import read_model_choices

LONG = pd.read_csv(
    io.StringIO("""\
subject,problem,chosen,p1,x1,p2,x2,p3,x3,ambiguity
a,1,1,1,5,,,,,
a,1,0,0.25,20,0.75,-4,,,
a,2,0,,,1,5,0,99,0
a,2,1,0.75,-4,0.25,20,,,50%
b,1,1,0.5,0,0.3,8,0.2,-1,
b,1,0,0.5,5,0.5,5,,,0.5
"""),
    dtype=object,
)
SURE, RISKY = ({5: 1}, 0), ({-4: 0.75, 20: 0.25}, 0)
AMBIGUOUS, THREE_OUTCOMES = (RISKY[0], 0.5), ({-1: 0.2, 0: 0.5, 8: 0.3}, 0)
#: Per problem: the chosen lottery, then the other.
EXPECTED = [[SURE, RISKY], [AMBIGUOUS, SURE], [THREE_OUTCOMES, SURE]]

WIDE = pd.DataFrame(
    {"gain": [10, 20], "loss": [5, 8], "win": [25, 50], "hidden": [0, 40], "take": [1, 0]}
)


def read_table(table=LONG, variable_names=(), **options):
    return read_choices(table, ReaderOptions.parse(options), variable_names=variable_names)


def read_wide(table=WIDE, sure=None, **gamble):
    alternatives = {"sure": {"chosen_if": 0, **(sure or {"x": 5})}}
    alternatives["gamble"] = {"chosen_if": 1, "x": ["gain", "-loss"], "p": [0.5, 0.5], **gamble}
    return read_table(table, wide={"choice": "take", "alternatives": alternatives})


def replace_cells(row, table=LONG, **cells):
    table = table.astype(object)
    table.loc[row - 1, list(cells)] = list(cells.values())
    return table


def list_menus(data):
    """Return each problem's lotteries as ({amount: probability}, ambiguity), the chosen first."""
    problems = data.problems
    ambiguity = np.zeros(problems.S) if problems.ambiguity is None else problems.ambiguity
    lotteries = [
        ({x: p for x, p in zip(amounts, probabilities, strict=True) if p}, level)
        for amounts, probabilities, level in zip(
            problems.amounts, problems.lotteries, ambiguity, strict=True
        )
    ]
    return [
        [lotteries[member] for member in [menu.pop(chosen), *menu]]
        for menu, chosen in zip(problems.menus, data.chosen, strict=True)
    ]


@given(st.permutations(range(len(LONG))), st.permutations([1, 2, 3]))
def test_long_table_is_read_for_any_order_of_rows_and_outcomes(rows, outcomes):
    names = {f"{kind}{k + 1}": f"{kind}{n}" for k, n in enumerate(outcomes) for kind in "px"}
    data = read_table(LONG.iloc[rows].rename(columns=names))
    assert list_menus(data) == EXPECTED
    assert data.problems == read_table().problems
    assert (data.problems.S, data.problems.K) == (4, 3)


def test_alternative_names_list_outcomes():
    assert sorted(read_table().alternative_names) == [
        "25% of 20, 75% of -4",
        "25% of 20, 75% of -4; 50% hidden",
        "30% of 8, 50% of 0, 20% of -1",
        "5 for sure",
    ]
    assert sorted(read_wide().alternative_names) == [
        "gamble (50% of 10, 50% of -5)",
        "gamble (50% of 20, 50% of -8)",
        "sure",
    ]


def test_options_name_other_columns():
    names = dict(zip(["p1", "p2", "p3", "x1", "x2", "x3", "ambiguity"], "abcdefg", strict=True))
    options = {"probabilities": "c,a,b", "amounts": "f,d,e", "columns": {"ambiguity": "g"}}
    data = read_table(LONG.rename(columns=names), **options)
    assert (list_menus(data), data.consequence_names) == (EXPECTED, ())
    assert list_menus(read_table(probabilities="p3,p1,p2")) == EXPECTED


def test_pool_cells_retains_amounts_and_ambiguity():
    assert list_menus(read_table().pool_cells()) == EXPECTED


def test_rounded_probabilities_are_rescaled_before_merging():
    outcomes = {f"p{k}": 0.17 for k in range(1, 7)} | {f"x{k}": k % 2 for k in range(1, 7)}
    table = pd.DataFrame([outcomes, {"p1": 1, "x1": 0.4}]).assign(problem=1, chosen=[1, 0])
    assert list_menus(read_table(table))[0][0] == ({0: 0.5, 1: 0.5}, 0)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"p1": -0.25, "p2": 1.25}, "the probabilities -0.25, 1.25 include a negative one"),
        ({"p2": 0.738}, "the probabilities 0.25, 0.738 sum to 0.988"),
        ({"x3": 7}, "the amount 7 has no probability"),
        ({"p1": None, "p2": None}, "the amount 20 has no probability"),
        ({"x2": None}, "the probability 0.75 has no amount"),
        ({"x1": None, "x2": None}, "the lottery has no amounts, but others have"),
        ({"x1": "twenty"}, "x1 is 'twenty', not an amount"),
        ({"x1": "TRUE"}, "x1 is 'TRUE', not an amount"),
        ({"x1": "$5k"}, r"x1 is '\$5k', not an amount"),
        ({"x1": "-$-5"}, "x1 is .*, not an amount"),
        ({"ambiguity": "high"}, "ambiguity is 'high', which is not a number"),
        ({"ambiguity": -0.5}, r"the ambiguity is -0.5, but should be from 0 to 1\. To fit"),
        ({"ambiguity": 24}, "the ambiguity is 24, .* / 100"),
        ({"ambiguity": 0.5, "p1": 1, "p2": 0}, "the ambiguity .* the lottery has 1"),
        ({"ambiguity": 0.5, "p2": 0.5, "p3": 0.25, "x3": 0}, "the ambiguity .* lottery has 3"),
    ],
)
def test_invalid_lottery_error_names_row(cells, message):
    with pytest.raises(InputError, match=f"^row 2: {message}"):
        read_table(replace_cells(2, **cells))


def build_uniform_lottery(outcome_count):
    numbers = range(1, outcome_count + 1)
    return {f"p{k}": 1 / outcome_count for k in numbers} | {f"x{k}": k for k in numbers}


def test_lottery_has_at_most_20_outcomes():
    def read_menu(*outcome_counts):
        table = pd.DataFrame(map(build_uniform_lottery, outcome_counts))
        return read_table(table.assign(problem=1, chosen=[1, 0]))

    assert read_menu(1, 20).problems.K == 20
    with pytest.raises(InputError, match="row 2: the lottery has 21 outcomes"):
        read_menu(1, 21)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[(text, 5) for text in ("$5", "5 €", "5€", "US$ 5.00", "+£5", "5 EUR", "CHF 5")],
        *[(text, -5) for text in ("-$5", "$-5", "- $5", "($5.00)", "(5)", "\u22125 €", "\u20135")],
        *[(text, 1200) for text in ("1,200", "$1,200", "1 200 €", "$1,200.00", "1.200,00 €")],
        ("2,5 €", 2.5),
        ("1.200", 1.2),
    ],
)
def test_typed_amount_is_read(text, expected):
    assert list_menus(read_table(replace_cells(1, x1=text).replace("0.5", ".5")))[0][0] == (
        {expected: 1},
        0,
    )


@pytest.mark.parametrize(
    ("gains", "losses", "message"),
    [
        (["$10", "50¢"], [5, 8], r"row 2: gain is '50¢', but other amounts are in \$"),
        (["$10", "20"], ["5", "8 €"], r"row 2: loss is '8 €', but other amounts are in \$"),
        (["10", "1,200"], [5, 8], "row 2: gain is '1,200', whose comma may mark"),
        (["10", "1.200 €"], [5, 8], "row 2: gain is '1.200 €', whose point may mark"),
        ([10, None], [5, 8], "row 2: the amount 'gain' is empty"),
        ([10, 20], [0, -8], "row 2: loss is already negative"),
    ],
)
def test_invalid_wide_amount_error_names_row(gains, losses, message):
    with pytest.raises(InputError, match=message):
        read_wide(WIDE.assign(gain=gains, loss=losses))


ORDINAL = pd.DataFrame(
    {"problem": 1, "chosen": [1, 0, 0], "p1": [0.5, 0.2, None], "p2": [0.5, 0.8, None]}
).assign(x1=[3, 3, 3], x2=[1, 7, 2], w1=[None, None, 1], ambiguity=0.4)


@pytest.mark.parametrize("options", [{"features": "x1,x2"}, {"amounts": "none"}])
def test_columns_with_another_meaning_are_not_amounts(options):
    problems = read_table(ORDINAL, **options).problems
    assert (problems.amounts, problems.ambiguity.tolist()) == (None, [0.4, 0.4])


def test_formula_variables_and_features_are_not_amounts_or_ambiguity():
    data = read_table(ORDINAL, ["x1"], features="ambiguity")
    assert (data.problems.amounts, data.problems.ambiguity) == (None, None)


def test_table_without_lotteries_has_no_amounts_or_ambiguity():
    table = ORDINAL.assign(p1=None, p2=None, w1=[1, 2, 3], x1="text", ambiguity="high")
    problems = read_table(table).problems
    assert (problems.amounts, problems.ambiguity) == (None, None)


def test_blank_amounts_and_zero_ambiguity_are_absent():
    problems = read_table(ORDINAL.assign(x1=None, x2=None, ambiguity=[0, None, 1])).problems
    assert (problems.amounts, problems.ambiguity) == (None, None)


def test_amount_columns_must_match_probability_columns():
    with pytest.raises(InputError, match=r"amounts are x1, x2 and the .* --amounts none"):
        read_table(LONG.drop(columns="x3"))


@pytest.mark.parametrize(
    ("x2", "p2", "expected"),
    [([1, 7], [0.5, 0.8], [1, 3, 7]), ([1, 7], [0.5, 0], [1, 3]), ([7, 7], [0, 0], [3, 7])],
)
def test_uncertain_alternatives_have_distinct_amounts_as_consequences(x2, p2, expected):
    table = ORDINAL.drop(columns="ambiguity").assign(x1=[3, 3, None], x2=[*x2, None])
    table = table.assign(p2=[*p2, None], p1=lambda table: 1 - table.p2)
    problems = read_table(table).problems
    assert problems.amounts.tolist() == [expected] * problems.S
    means = (table.p1 * table.x1 + table.p2 * table.x2).dropna()
    np.testing.assert_allclose(np.sort(problems.lotteries @ expected), np.unique(means))


def test_uncertain_alternatives_allow_at_most_20_distinct_amounts():
    table = pd.DataFrame([build_uniform_lottery(20), {"p1": 1, "x1": 0}, {"w1": 1}])
    with pytest.raises(InputError, match=r"row 3: .* there are 21, and the limit is 20"):
        read_table(table.assign(problem=1, chosen=[1, 0, 0]))


@pytest.mark.parametrize("settings", [{"exclude": "ambiguity_aversion"}, {"model": "m_1"}])
def test_invalid_ambiguity_is_a_note_if_the_model_lacks_the_term(settings):
    settings = FitSettings.parse(settings)
    assert list_menus(read_model_choices(LONG, settings)) == EXPECTED
    for value in ("high", 24):
        data = read_model_choices(replace_cells(2, ambiguity=value), settings)
        assert data.problems.ambiguity is None
        assert any("ambiguity levels are not used: row 2" in note for note in data.notes)


@pytest.mark.parametrize("cells", [{"x1": [3, 4]}, {"ambiguity": [0, 0.5]}])
def test_amounts_or_ambiguity_alone_distinguish_alternatives(cells):
    table = ORDINAL[:2].assign(p1=0.5, p2=0.5, x2=1)
    with pytest.raises(InputError, match="never vary within a menu"):
        read_table(table)
    assert read_table(table.assign(**cells)).problems.S == 2


@pytest.mark.parametrize("sure", [{"x": 5}, {"x": [5], "p": [1]}, {"x": "10/2", "ambiguity": 0.5}])
def test_wide_mapping_evaluates_amounts_and_ambiguity(sure):
    data = read_wide(
        sure=sure, x=["gain", "-loss / 2"], p=["win/100", "rest"], ambiguity="hidden/100"
    )
    assert list_menus(data) == [
        [({10: 0.25, -2.5: 0.75}, 0), SURE],
        [SURE, ({20: 0.5, -4: 0.5}, 0.4)],
    ]


def test_wide_outcome_may_be_blank():
    table = WIDE.assign(gain=[10, None], win=[0.25, None])
    menus = list_menus(read_wide(table, p=["win", "rest"]))
    assert (menus[0][0], menus[1][1]) == (({10: 0.25, -5: 0.75}, 0), ({-8: 1}, 0))


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"p": [1]}, "gamble: x and p need equal lengths"),
        ({"sure": {"p": [0, 1]}}, "alternatives.sure: give it x"),
        ({"sure": {"features": {"a": 1}, "ambiguity": 1}}, "ambiguity is for a lottery"),
        ({"x": ["gain", "-los"]}, "there is no column 'los'; did you mean 'loss'"),
        ({"ambiguity": "hidden"}, "row 2: the ambiguity of 'gamble' is 40, .* / 100"),
    ],
)
def test_invalid_wide_mapping_is_rejected(mapping, message):
    with pytest.raises(InputError, match=message):
        read_wide(**mapping)
