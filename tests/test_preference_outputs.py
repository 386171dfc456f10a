"""A fit's tables, text and report on amounts, from prior draws that stand in for a posterior."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from test_fit_outputs import build_result, build_table, build_table_model

from seulab import FitResult
from seulab.workflows.fit import curve_panels
from seulab.workflows.fit.report import render_fit_report

pytestmark = pytest.mark.xdist_group("preference_outputs")
TRIAL_COUNTS = {"ann": {"A": 6}, "=bob": {"A": 6}, "<cy>": {"A": 6}}


def build_amount_table(amounts=(-40, 10, 1000)):
    table = build_table(TRIAL_COUNTS).drop(columns=["condition", "position"])
    return table.assign(**{f"x{number}": amount for number, amount in enumerate(amounts, 1)})


@pytest.fixture(scope="module")
def result():
    return build_result(build_amount_table(), include="tk_weighting")


def get_draws(result, name, **selection):
    return result.posterior["posterior"][name].sel(selection).values.ravel().astype(float)


def assert_quantiles(row, draws):
    expected = np.quantile(draws, [0.05, 0.5, 0.95])
    np.testing.assert_allclose(row[["q05", "q50", "q95"]].astype(float), expected, rtol=1e-5)


def set_interval(result, name, *quantiles):
    summary = result.summary.copy()
    summary.loc[summary.parameter == name, ["q05", "q50", "q95"]] = quantiles
    return replace(result, summary=summary)


def compute_tk_weight(p, g):
    return p**g / (p**g + (1 - p) ** g) ** (1 / g)


def test_power_utilities_are_at_the_tables_amounts(result):
    r, loss_aversion = get_draws(result, "curvature"), get_draws(result, "loss_aversion")
    assert result.utilities.amount.tolist() == [-40, 10, 1000]
    assert result.utilities.q50.iloc[[0, -1]].tolist() == [0, 1]
    worst = -loss_aversion * 40**r
    assert_quantiles(result.utilities.iloc[1], (10**r - worst) / (1000**r - worst))
    assert "consequence" not in str(result)
    assert "delta" not in result.posterior["posterior"]


@pytest.mark.parametrize("subject", ["", "=bob"])
def test_certainty_equivalents_follow_their_definitions(result, subject):
    suffix, selection = ("_cell", {"cell": subject}) if subject else ("", {})
    r, loss_aversion, gain_weight, loss_weight = (
        get_draws(result, name + suffix, **selection)
        for name in ("curvature", "loss_aversion", "weighting", "loss_weighting")
    )
    gain_weight, loss_weight = (compute_tk_weight(0.5, g) for g in (gain_weight, loss_weight))
    rows = result.certainty_equivalents.set_index(["subject", "lottery"]).loc[subject]
    assert_quantiles(rows.loc["even chances of 1,000 or 0"], 1000 * gain_weight ** (1 / r))
    assert_quantiles(rows.loc["even chances of 0 or -40"], -40 * loss_weight ** (1 / r))
    value = gain_weight - loss_aversion * loss_weight
    size = np.where(value > 0, value, -value / loss_aversion) ** (1 / r)
    assert_quantiles(rows.loc["even chances of 40 or -40"], 40 * np.sign(value) * size)
    assert len(rows) == 3 + 12 * (not subject)


def test_hidden_odds_lower_the_certainty_equivalent_of_a_pooled_preset():
    table = build_amount_table((0, 0, 100))
    table["ambiguity"] = table.index % 2 * 0.4
    priors = {"curvature": 1, "ambiguity_aversion": 0.6}
    result = build_result(
        table, model="m_1", include="power_utility,ambiguity_aversion", priors=priors
    )
    assert (
        "equivalent is 50.0 for even chances of 100 or 0; 35.0 for even chances of 100 or 0 with "
        "50% of the odds hidden."
    ) in str(result)
    assert "thin one" not in render_fit_report(result)


def test_risk_neutral_certainty_equivalents_are_expected_values():
    table = build_amount_table((1, 10, 1000))
    result = build_result(table, model="m_1", include="power_utility", priors={"curvature": 1})
    equivalents = result.certainty_equivalents
    np.testing.assert_allclose(equivalents.q50, equivalents.expected_value)
    assert equivalents.lottery[equivalents.is_reference].tolist() == ["even chances of 1,000 or 1"]
    assert "Attitudes to risk" in render_fit_report(result)


@pytest.mark.parametrize(
    ("name", "quantiles", "expected"),
    [
        (
            "curvature",
            (0.5, 0.6, 0.7),
            "risk aversion for gains (concave utility) and risk seeking",
        ),
        ("curvature", (1.5, 1.6, 1.7), "risk seeking for gains (convex utility) and risk aversion"),
        ("curvature", (0.5, 0.6, 1.7), "The interval includes 1, which is linear utility"),
        ("loss_aversion", (1.5, 2, 3), "a loss counts for more than an equal gain"),
        ("weighting", (0.5, 0.6, 0.7), "an inverse-S shape: small probabilities are overweighted"),
        ("loss_weighting", (1.1, 1.2, 1.3), "an S shape: small probabilities are underweighted"),
        ("loss_weighting", (0.1, 0.2, 0.3), "The weighting exponent is below 0.28. There"),
    ],
)
def test_text_interprets_each_preference(result, name, quantiles, expected):
    assert expected in str(set_interval(result, name, *quantiles))


def test_unidentified_preference_is_not_interpreted(result):
    limit = {"affects": ["loss_aversion"], "text": "No mixed gambles."}
    result = set_interval(result, "loss_aversion", 1.5, 2, 3)
    result = replace(result, record=result.record | {"limits": [limit]})
    assert "in the population, but this design does not identify it. Here λ mul" in str(result)
    assert "certainty equivalent" not in str(result)
    assert render_fit_report(result).count("No mixed gambles") == 1


def test_curves_have_the_populations_band_and_a_line_per_subject(result):
    (utility,) = curve_panels._build_utility_panels(result)
    _, weighting = curve_panels._build_weighting_panels(result)
    r, loss_aversion = get_draws(result, "curvature"), get_draws(result, "loss_aversion")
    assert utility.points[[0, -1]].tolist() == [-40, 1000]
    assert_quantiles(utility.band.iloc[0], -loss_aversion * 0.04**r)
    expected = compute_tk_weight(weighting.points, result.subjects[["loss_weighting_q50"]].values)
    np.testing.assert_allclose(weighting.subject_lines, expected, atol=1e-12)


def test_stored_fit_renders_the_same_report(result, tmp_path):
    result.save(tmp_path)
    loaded, html = FitResult.load(tmp_path), (tmp_path / "report.html").read_text("utf-8")
    pd.testing.assert_frame_equal(loaded.certainty_equivalents, result.certainty_equivalents)
    assert render_fit_report(loaded) == html
    assert "<cy>" not in html
    assert not re.search(r"\bnan\b", re.sub(r'src(set)?="[^"]*"', "", html))


def test_ordinal_utilities_are_labelled_by_amount():
    result = build_result(build_amount_table(), model="h_m01", pooling={"delta": "per_cell"})
    assert re.search(r"With the amount -40 at 0 and 1,000 at 1, utility .* for 10\.", str(result))
    assert result.certainty_equivalents.empty
    assert "Utility of 10" in render_fit_report(result)


def test_key_depends_on_amounts_and_components():
    variants = [
        ((-40, 10, 1000), {}),
        ((-40, 11, 1000), {}),
        ((-40, 10, 1000), {"exclude": "loss_aversion"}),
        ((-40, 10, 1000), {"include": "tk_weighting"}),
        ((-40, 10, 1000), {"include": "prelec_weighting"}),
    ]
    records = [build_table_model(build_amount_table(x), **options)[1] for x, options in variants]
    assert len({record["key"] for record in records}) == len(variants)


@pytest.mark.parametrize(("population", "is_flagged"), [(0.6, True), (1.4, False)])
def test_summary_counts_subjects_at_the_upper_bound_of_the_exponent(result, population, is_flagged):
    subjects = result.subjects.assign(weighting_q50=[0.5, 1.47, 0.9], loss_weighting_q50=0.9)
    changed = replace(set_interval(result, "weighting", 0.1, population, 2), subjects=subjects)
    assert ("For 1 of 3 subjects, a weighting exponent is at its" in str(changed)) == is_flagged
