"""The predictive checks and pointwise quantities, mostly at known parameter values."""

import shlex
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import seulab
from analysis.check_power import tables
from analysis.check_power.generation import Design, Scenario
from analysis.check_power.scenarios import CASES
from analysis.simulation_store import load_study
from seulab.diagnostics import column_order
from seulab.diagnostics.choice_scores import ChoiceScores, ScoreDesign
from seulab.diagnostics.term_checks import list_term_checks, measure_term_checks
from seulab.model.builder import FitSettings, build_model
from seulab.model.simulation import simulate_choices
from seulab.model.table_reading import read_model_choices
from seulab.workflows.fit import check_text
from seulab.workflows.fit.check_table import tabulate_checks
from seulab.workflows.fit.pointwise import compute_pointwise_draws

#: A design that can show every cause, with enough choices that each effect has a z far above 5.
LARGE = Scenario(Design(1000, 2, max_menu_size=3, subject_count=6, condition_count=2))
SMALL = Scenario(Design(20, 2, max_menu_size=3, subject_count=6, condition_count=2))
ALL_TERMS = "position_bias,lapse,repeat_correlation"
ALL_CAUSES = {
    *("utilities", "utility_sd", "menu_size", "trial", "probability_weighting"),
    *ALL_TERMS.split(","),
}


def build_data_model(table, **options):
    settings = FitSettings.parse(options)
    return build_model(read_model_choices(table, settings), settings), settings


def build_draws(posterior_spec, draw_count=4, **values):
    """Return identical draws, of `Scenario`'s default values unless `values` has others."""
    values = {"log_alpha": np.log(12), "delta": [0.6, 0.4], "delta_cell": [0.6, 0.4]} | values
    rows = [
        np.broadcast_to(values.get(name, 0.0), shape).ravel()
        for name, shape in posterior_spec.parameter_index.shapes.items()
    ]
    return np.concatenate(rows)[:, None].repeat(draw_count, axis=1)


def compute_pointwise(data_model, draw_count=4, **values):
    posterior_spec, rng = data_model.posterior_spec, np.random.default_rng(0)
    draws = build_draws(posterior_spec, draw_count, **values)
    return compute_pointwise_draws(posterior_spec, data_model.data.chosen, draws, rng)


def run_checks(table, values=(), **options):
    data_model, settings = build_data_model(table, **options)
    return tabulate_checks(data_model, settings, compute_pointwise(data_model, **dict(values)))


def list_causes(table, **options):
    return {c.cause for c in list_term_checks(build_data_model(table, **options)[0].posterior_spec)}


@pytest.mark.parametrize(
    ("change", "cause", "expected", "phrases"),
    [
        ({"position_bonus": 0.5}, "position_bias", 0.5, ["toward position 1", "position_bias"]),
        ({"position_bonus": -0.5}, "position_bias", -0.5, ["against position 1"]),
        ({"lapse_rate": 0.2}, "lapse", 0.2, ["were random", "with --include lapse"]),
        ({"repeat_correlation": 0.4}, "repeat_correlation", 0.4, ["include repeat_correlation"]),
        ({"menu_size_ratio": 0.6}, "menu_size", 0.6, ["falls", "--formula 'alpha ~ menu_size'"]),
        ({"trial_ratio": 3}, "trial", 3, ["rises", "--formula 'alpha ~ trial'"]),
        (
            {"prelec_exponent": 0.7},
            "probability_weighting",
            0.7,
            ["for more than", "--include prelec_weighting"],
        ),
        ({"middle_utilities": (0.5, 0.7)}, "utilities", 0.2, ["more to condition B", "--model"]),
    ],
)
def test_failed_check_names_cause_size_direction_and_option(change, cause, expected, phrases):
    checks = run_checks(replace(LARGE, **change).simulate_table(0), model="m_1")
    row = checks[checks["cause"] == cause].sort_values("p_value").iloc[0]
    assert row["fails"]
    # The estimate is of first order, so only its sign and its rough size are promised.
    is_ratio = cause in ("menu_size", "trial", "probability_weighting")
    estimate, truth = np.log([row["effect"], expected]) if is_ratio else (row["effect"], expected)
    assert 0.5 < estimate / truth < 2
    # Subjects are nested in conditions, so they differ too if the conditions do.
    checks_shown = checks[(checks["cause"] != "utility_sd") | (cause != "utilities")]
    sentence = check_text.format_failed_checks(SimpleNamespace(checks=checks_shown))[0]
    assert all(phrase in sentence for phrase in phrases), sentence
    assert checks["threshold"].sum() == pytest.approx(0.05)


@pytest.mark.parametrize("include", ["", ALL_TERMS])
def test_statistics_have_their_stated_moments_under_the_model(include):
    design = Design(15, 3, max_menu_size=3, subject_count=10, condition_count=2)
    table = Scenario(design).simulate_table(0)
    posterior_spec = build_data_model(table, model="m_1", include=include)[0].posterior_spec
    draws = build_draws(posterior_spec, 1, lapse=0.1, repeat_correlation=0.5, position_bias=1)
    values, rng = posterior_spec.parameter_index.to_values(draws), np.random.default_rng(0)
    marginal, checks = posterior_spec.predict(values), list_term_checks(posterior_spec)

    def measure_replicate():
        uniform, copies = rng.random((2, 1, len(design.trials)))
        chosen = simulate_choices(posterior_spec, marginal, uniform, lambda: copies)[0]
        conditional = posterior_spec.predict(values, chosen) if include else marginal
        scores = ChoiceScores(
            ScoreDesign(posterior_spec, chosen), values, marginal, conditional, slice(None)
        )
        return measure_term_checks(checks, scores)[:, :2, 0].T

    value, variance = np.stack([measure_replicate() for _ in range(400)], axis=1)
    for deviations in (value, value**2 - variance):
        errors = deviations.std(axis=0) / np.sqrt(len(deviations))
        np.testing.assert_array_less(abs(deviations.mean(axis=0)), 4 * errors)


def test_pointwise_draws_do_not_depend_on_the_number_of_cores():
    data_model = build_data_model(LARGE.simulate_table(0), model="m_1")[0]
    posterior_spec, chosen = data_model.posterior_spec, data_model.data.chosen
    draws = build_draws(posterior_spec, 12)
    with mock.patch("seulab.workflows.fit.pointwise._MAX_BATCH_DRAW_COUNT", 4):
        serial, parallel = (
            compute_pointwise_draws(posterior_spec, chosen, draws, np.random.default_rng(0), 2, n)
            for n in (1, 3)
        )
    np.testing.assert_equal(tuple(serial), tuple(parallel))
    assert (serial.replicated[:, :4] != serial.replicated[:, 4:8]).any()


def test_a_wrong_alpha_and_wrong_utilities_are_not_taken_for_an_omitted_term():
    values = {"log_alpha": np.log(11), "delta": [0.58, 0.42]}
    table = LARGE.simulate_table(0)
    at_truth, shifted = (run_checks(table, v, model="m_1") for v in ({}, values))
    is_projected = at_truth["cause"].isin(["probability_weighting", "menu_size", "trial"])
    assert (abs(at_truth["observed"] - shifted["observed"])[is_projected] < 1).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"model": "m_1"}, ALL_CAUSES),
        ({"model": "h_m01", "include": ALL_TERMS}, ALL_CAUSES - set(ALL_TERMS.split(","))),
        ({}, {"menu_size", "trial", "probability_weighting"}),
        ({"formula": "alpha ~ log(trial) + C(menu_size)"}, {"probability_weighting"}),
    ],
)
def test_a_check_is_skipped_if_the_model_has_its_term(options, expected):
    assert list_causes(SMALL.simulate_table(0), **options) == expected


def test_conditions_are_checked_if_the_formula_of_one_subject_omits_them():
    tables = (
        Scenario(Design(1000, 1, max_menu_size=3), alpha=alpha).simulate_table(0)
        for alpha in (6, 24)
    )
    table = pd.concat(t.assign(condition=c) for t, c in zip(tables, "AB", strict=True))
    assert "condition" not in list_causes(table)
    checks = run_checks(table, formula="alpha ~ menu_size", exclude=ALL_TERMS)
    row = checks.set_index("cause").loc["condition"]
    assert (row["group"], row["fails"]) == ("condition B", True)
    assert row["effect"] > 2
    assert row["option"] == "with --formula 'alpha ~ menu_size + condition'"
    assert (
        "differs by condition" in check_text.format_failed_checks(SimpleNamespace(checks=checks))[0]
    )


def test_a_check_is_skipped_if_the_data_cannot_show_its_term():
    table = Scenario(Design(30)).simulate_table(0).drop(columns=["position", "subject"])
    table["trial"] = "t" + table["trial"].astype(str)
    assert list_causes(table, model="m_1") == {"lapse", "probability_weighting"}
    table = table.rename(columns={"p1": "w1", "p2": "w2"}).drop(columns="p3")
    assert list_causes(table, model="m_0", consequences=3) == {"lapse"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {"model": "h_m01", "predictors": "the age"},
            {
                "utilities": "with --pooling delta=per_cell",
                "trial": "with --formula 'alpha ~ `the age` + condition + trial' in place of "
                "--predictors",
            },
        ),
        (
            {"exclude": "lapse", "pooling": {"delta": "shared"}, "formula": "alpha ~ menu_size"},
            {
                "lapse": "without --exclude lapse",
                "utility_sd": "without --pooling delta=shared",
                "trial": "with --formula 'alpha ~ menu_size + trial'",
            },
        ),
    ],
)
def test_options_keep_the_rest_of_the_model(options, expected):
    table = SMALL.simulate_table(0)
    table["the age"] = table["subject"] ** 2
    checks = run_checks(table, {"repeat_correlation": 0.1}, **options)
    assert dict(zip(checks["cause"], checks["option"], strict=True)).items() >= expected.items()
    assert "trial" not in list_causes(table, formula=shlex.split(expected["trial"])[2])


def test_pointwise_draws_have_copies_and_rank_alternatives_by_expected_utility():
    table = Scenario(Design(200, 2), repeat_correlation=1).simulate_table(0)
    data_model, _ = build_data_model(table, model="m_1", include=ALL_TERMS)
    pointwise = compute_pointwise(data_model, repeat_correlation=1 - 1e-9, position_bias=100)
    showing, problems = data_model.posterior_spec.repeats.showing, data_model.data.problems
    assert pointwise.log_likelihood[200:][showing[200:] == 1] == pytest.approx(0, abs=1e-3)
    # Position 2 is always chosen, so P(best) is the fraction of menus in which it is the best.
    eta = (Design(200).lotteries @ [0, 0.6, 1]).round(9)
    assert pointwise.best == pytest.approx((eta[:, 1] >= eta[:, 0]).mean())

    pointwise = compute_pointwise(data_model, repeat_correlation=1 - 1e-9)
    members = problems.members[problems.starts[:, None] + pointwise.replicated]
    np.testing.assert_array_equal(members[:200], members[200:])


def test_sharpness_has_a_row_per_cell_if_alpha_is_fixed():
    table = SMALL.simulate_table(0)
    data_model, _ = build_data_model(table, model="h_m01", priors={"alpha": 12})
    eta = table[["p1", "p2", "p3"]].drop_duplicates() @ [0, 0.6, 1]
    expected = np.full((6, 4), 12 * np.std(eta))
    np.testing.assert_allclose(compute_pointwise(data_model).sharpness, expected)


def test_column_order_does_not_count_copies_of_random_answers_as_evidence():
    scenario = Scenario(Design(30, 20), alpha=0, repeat_correlation=1)
    data_model, _ = build_data_model(scenario.simulate_table(0), model="m_1")
    rng = np.random.default_rng(0)
    p_values = [
        column_order.compare_column_orders(data_model.posterior_spec, np.tile(chosen, 20))[2]
        for chosen in rng.integers(2, size=(200, 30))
    ]
    assert np.mean(np.less(p_values, 0.05)) <= 0.05


def test_reversed_columns_of_a_wide_table_name_the_mapping():
    table = replace(SMALL, design=Design(100), is_reversed=True).simulate_table(0)
    wide = table.pivot(index="problem", columns="position", values=["p1", "p2", "p3", "chosen"])
    wide.columns = [f"{name}_{position}" for name, position in wide.columns]
    alternatives = {
        name: {"p": [f"p{k}_{position}" for k in (1, 2, 3)]}
        for position, name in enumerate("ab", 1)
    }
    checks = run_checks(
        wide.assign(answer=np.where(wide["chosen_1"], "a", "b")),
        model="m_1",
        wide={"choice": "answer", "alternatives": alternatives},
    )
    (warning,) = check_text.format_data_warnings(SimpleNamespace(checks=checks))
    assert "each list p of the mapping reversed" in warning


def test_reversed_columns_of_several_subjects_name_the_default_columns():
    table = replace(SMALL, is_reversed=True, utility_sd=0.2).simulate_table(0)
    result = SimpleNamespace(checks=run_checks(table, model="h_m01"))
    assert "--probabilities p3,p2,p1" in check_text.format_data_warnings(result)[0]
    assert check_text.format_failed_checks(result) == []


def test_answer_opens_with_reversed_columns_and_loads_the_same(tmp_path):
    names = {"p1": "lose", "p2": "draw", "p3": "big win"}
    table = Scenario(Design(100)).simulate_table(0).rename(columns=names)
    result = seulab.fit(table, out=tmp_path, model="m_1", probabilities="big win,draw,lose")
    opening = str(result).splitlines()[0]
    assert "FIT FAR BETTER REVERSED" in opening
    assert opening.endswith("refit with --probabilities 'lose,draw,big win'.")
    assert "passes all" not in str(result)
    assert str(seulab.FitResult.load(tmp_path)) == str(result)


def test_table_of_an_earlier_release_prints_its_failures():
    row = {"check": "Repeats of a menu agree", "group": "all pairs", "observed": 0.9, "q50": 0.6}
    result = SimpleNamespace(checks=pd.DataFrame([row | {"p_value": 0.0, "fails": True}]))
    assert check_text.format_data_warnings(result) == []
    assert "90.0% observed, 60.0% predicted" in check_text.format_failed_checks(result)[0]


def test_stored_study_is_current_and_supports_the_manual():
    study = load_study("check_power")
    assert tables.list_failures(tables.concatenate_null_rows(study)).map(bool).mean() <= 0.05
    for name, case in CASES.items():
        # The smaller effect of menu size is there to show the limit of the check.
        if case.causes and name != "menu_size":
            assert tables.find_failures(study[name], case.causes).mean() >= 0.8, name
