"""The level of a fit's intervals, from prior draws that stand in for a posterior."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from test_fit_outputs import build_result, build_table
from test_preference_outputs import build_amount_table

import seulab
from seulab.cli.parser import build_parser
from seulab.intervals import get_bound_names
from seulab.workflows.fit import schema
from seulab.workflows.fit.report import render_fit_report

pytestmark = pytest.mark.xdist_group("fit_outputs")


@pytest.fixture(scope="module")
def result():
    return build_result(build_table(), level=0.95)


@pytest.fixture(scope="module")
def gambles():
    return build_result(build_amount_table(), include="tk_weighting", level=0.95)


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        (0.9, ("q05", "q95")),
        (0.95, ("q025", "q975")),
        (0.8, ("q10", "q90")),
        (0.89, ("q055", "q945")),
    ],
)
def test_bound_names_are_the_decimals_of_their_probabilities(level, expected):
    assert get_bound_names(level) == expected


def test_level_adds_columns_and_changes_neither_the_others_nor_the_key(result, tmp_path):
    default = build_result(build_table())
    assert result.record["key"] == default.record["key"]
    result.save(tmp_path)
    loaded = seulab.FitResult.load(tmp_path)
    assert (loaded.level, default.level, str(loaded)) == (0.95, 0.9, str(result))
    for name in schema.TABLES:
        table, expected = getattr(result, name), getattr(default, name)
        pd.testing.assert_frame_equal(table[expected.columns], expected)
    draws = result.posterior["posterior"]["lapse"].values
    actual = loaded.summary.set_index("parameter").loc["lapse", ["q025", "q975"]].astype(float)
    np.testing.assert_allclose(actual, np.quantile(draws, [0.025, 0.975]), rtol=1e-6)


@pytest.mark.parametrize("fixture_name", ["result", "gambles"])
def test_no_sentence_table_or_figure_uses_the_90_percent_bounds(fixture_name, request):
    result = request.getfixturevalue(fixture_name)

    def scale_columns(table):
        return table.assign(**{name: table[name] * 0.7 for name in table.filter(regex="q[09]5$")})

    tables = {n: scale_columns(getattr(result, n)) for n in schema.TABLES if n != "priors"}
    population = result.record["population_alpha"] | {"q05": 0.0, "q95": 0.0}
    changed = replace(result, record=result.record | {"population_alpha": population}, **tables)
    html = render_fit_report(result)
    assert str(changed) == str(result)
    assert render_fit_report(changed) == html
    assert "with 95% intervals" in str(result)
    assert not re.search("90% (interval|band)|>5%<|>95%<", html)


def test_verdicts_follow_the_level(result, gambles):
    quantiles = {"q025": 0.9, "q05": 1.1, "q50": 2.0, "q95": 3.0, "q975": 4.0}
    result = replace(result, ratios=result.ratios.assign(**quantiles))
    assert "2.00 (0.900 to 4.00), which includes 1" in str(result)
    summary = gambles.summary.copy()
    summary.loc[summary.parameter == "loss_aversion", list(quantiles)] = list(quantiles.values())
    assert "includes 1, which is no loss aversion" in str(replace(gambles, summary=summary))


@pytest.mark.parametrize("level", [95, 1, 0.05, float("nan"), "high"])
def test_invalid_level_is_refused_before_the_data_are_read(level):
    with pytest.raises(seulab.InputError, match=r"^level: "):
        seulab.fit("missing.csv", level=level)


def test_command_line_takes_the_level():
    assert build_parser().parse_args(["fit", "a.csv", "--out=b", "--level=0.95"]).level == 0.95
