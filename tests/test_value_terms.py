"""Amounts, loss and ambiguity aversion and weighting: invariances, limits, errors and checks."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from cases import build_study
from density import FlatDensity
from test_checks import build_data_model, build_draws

from seulab.diagnostics.identifiability import check_identifiability
from seulab.diagnostics.ridges import find_ridges
from seulab.errors import InputError
from seulab.model import curves
from seulab.model.simulation import simulate_choices
from seulab.planning.search import find_min_size
from seulab.planning.targets import Target
from seulab.studies.simulation import draw_study_truths
from seulab.studies.study import Study
from seulab.workflows.fit.check_table import tabulate_checks
from seulab.workflows.fit.check_text import format_failed_checks
from seulab.workflows.fit.pointwise import compute_pointwise_draws

VALUES = {"log_alpha": 3, "curvature": 0.7, "loss_aversion": 2, "ambiguity_aversion": 0.5}
VALUES |= {"weighting": 0.6, "loss_weighting": 0.8}


def build_table(amounts, probabilities, ambiguity=0):
    """Return pairs of consecutive lotteries, from arrays of lotteries x outcomes."""
    columns = {
        f"{prefix}{index + 1}": column
        for prefix, array in (("x", amounts), ("p", probabilities))
        for index, column in enumerate(np.transpose(array))
    }
    rows = np.arange(len(amounts))
    return pd.DataFrame(columns).assign(problem=rows // 2, chosen=rows % 2, ambiguity=ambiguity)


def draw_gambles(count=200, low=-100, high=100, probability=None, ambiguity=0):
    rng = np.random.default_rng(0)
    p = rng.integers(1, 20, count) / 20 if probability is None else np.full(count, probability)
    amounts = np.sort([rng.choice(np.arange(low, high), 2, replace=False) for _ in range(count)])
    return build_table(amounts, np.column_stack([1 - p, p]), ambiguity * (rng.random(count) < 0.5))


def build_posterior_spec(table, **options):
    return build_data_model(table, **{"exclude": "lapse"} | options)[0].posterior_spec


def compute_log_probabilities(table, **options):
    model = build_posterior_spec(table, **options)
    values = model.parameter_index.to_values(build_draws(model, 1, **VALUES))
    return model.predict(values).log_probabilities[model.aggregation.slot, 0]


@pytest.mark.parametrize("unit", [1e-6, 100, 1e9])
@pytest.mark.parametrize(("low", "high"), [(-100, 100), (20, 100), (-100, -20)])
def test_currency_unit_changes_no_choice_probability(unit, low, high):
    table = draw_gambles(40, low, high, ambiguity=0.5)
    scaled = table.assign(x1=table.x1 * unit, x2=table.x2 * unit)
    expected = compute_log_probabilities(table, include="tk_weighting")
    np.testing.assert_allclose(
        compute_log_probabilities(scaled, include="tk_weighting"), expected, rtol=1e-9
    )


@pytest.mark.parametrize("name", ["prelec_weighting", "tk_weighting"])
def test_twenty_outcomes_in_any_order_have_the_value_of_their_merged_amounts(name):
    rng = np.random.default_rng(0)
    amounts, probabilities = rng.integers(-500, 500, (6, 20)), rng.dirichlet(np.ones(20), 6)
    amounts[0, 10:] = amounts[0, :10]
    merged, order = probabilities.copy(), rng.permutation(20)
    merged[0] = np.append(merged[0, :10] + merged[0, 10:], np.zeros(10))
    table = build_table(amounts, probabilities)
    assert build_posterior_spec(table).problems.K == 20
    shuffled = build_table(amounts[:, order], merged[:, order])
    np.testing.assert_allclose(
        compute_log_probabilities(shuffled, include=name),
        compute_log_probabilities(table, include=name),
    )


def test_rare_loss_is_weighted_though_its_complement_rounds_to_one():
    arrays = np.array([[1e-20, 1.0]]), np.array([[-1.0, 0.0]])
    value = curves.compute_values(["prelec_weighting"], *arrays, {"loss_weighting": [0.5]})
    assert value.item() == pytest.approx(-np.exp(-np.sqrt(20 * np.log(10))))


@pytest.mark.parametrize("case", ["amounts, tk", "ordinal, prelec"])
def test_gradient_is_finite_where_probabilities_are_zero_or_one(case):
    """The first lottery is sure, and beyond an aversion of 1 the second is sure too."""
    density = FlatDensity(build_study(case), np.float32)
    x = density.draw_points()
    density.parameterization.split(density.to_position(x))["ambiguity_aversion"][0] = np.divide(
        [-3, -1, 0, 1, 3], 0.7
    )
    assert np.isfinite(jax.jit(jax.grad(lambda x: density.evaluate(x).density.sum()))(x)).all()


@pytest.mark.parametrize(
    ("population", "lower", "upper"), [(0.6, 0.28, 1.5), (2, 0.28, 3), (0.3, 0.2, 1.5)]
)
def test_tversky_kahneman_bounds_contain_the_population(population, lower, upper):
    study = build_study(
        "paired amounts", truth={"weighting": population, "weighting_subject_sd": 3}
    )
    exponents = draw_study_truths(study, range(200), 0)["weighting_cell"]
    np.testing.assert_allclose([exponents.min(), exponents.max()], [lower, upper], rtol=1e-3)
    no_effects = "coefficient", "subject_sd", "interaction_sd"
    truth = {"weighting": population} | {f"weighting_{key}": 0 for key in no_effects}
    typical = draw_study_truths(build_study("paired amounts", truth=truth), [1], 0)
    np.testing.assert_allclose(typical["weighting_cell"], population, rtol=0.01)


def test_tversky_kahneman_function_is_monotone_down_to_its_lower_bound():
    weights = curves.compute_weights("tk_weighting", np.linspace(0, 1, 1001), [0.28, 0.27])
    assert (np.diff(weights[0], axis=0) > 0).all(axis=0).tolist() == [True, False]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (-9, 9, ["curvature", "loss_aversion", "weighting", "loss_weighting"]),
        (0, 9, ["curvature", "weighting"]),
        (-9, 1, ["curvature", "loss_weighting"]),
    ],
)
def test_model_has_only_the_parameters_that_its_signs_inform(low, high, expected):
    model = build_posterior_spec(draw_gambles(20, low, high), include="prelec_weighting")
    assert [name for name in model.parameter_index.names if name in VALUES][1:] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "m_1"}, r"distinct amounts, and the limit .* is 20, so m_1 needs power_utility"),
        ({"exclude": "power_utility"}, "so the default model needs power_utility"),
        ({"include": "tk_weighting,prelec_weighting"}, "choose prelec_weighting or tk_weighting"),
        ({"include": "loss_aversion"}, "loss_aversion needs both gains and losses"),
        ({"include": "ambiguity_aversion"}, "needs a lottery with an ambiguity above 0"),
        ({"priors": {"weighting": 0.6}}, "belongs to the component prelec_weighting or tk_"),
        ({"priors": {"delta": [0.5, 0.5]}}, "priors.delta: .* does not use it"),
        ({"formula": "delta ~ menu_size"}, "this model has no delta"),
        ({"pooling": {"delta": "per_cell"}}, "pooling.delta: power utility has no delta"),
        ({"priors": {"loss_aversion": 1}}, "priors.loss_aversion: .* both gains and losses"),
    ],
)
def test_settings_that_the_amounts_cannot_support_are_errors(options, message):
    with pytest.raises(InputError, match=message):
        build_data_model(draw_gambles(40, 0, 100), **options)


def test_preset_gives_each_of_a_few_amounts_a_free_utility():
    table = build_table([[5, 5], [0, 13], [13, 0], [5, 0]], [[0.5, 0.5]] * 2 + [[0.3, 0.7]] * 2)
    ordinal = table[["problem", "chosen"]].assign(
        p1=[0, 0.5, 0.7, 0.7], p2=[1, 0, 0, 0.3], p3=[0, 0.5, 0.3, 0]
    )
    first, second = (np.sort(compute_log_probabilities(t, model="m_1")) for t in (table, ordinal))
    np.testing.assert_allclose(first, second)


def combine_tables(*tables):
    return pd.concat(t.assign(problem=t.problem + 1000 * i) for i, t in enumerate(tables))


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (draw_gambles(), {}),
        (
            draw_gambles(low=0, probability=0.5),
            {"weighting": "too few distinct probabilities between 0 and 1 (only 0.5)"},
        ),
        (
            combine_tables(draw_gambles(low=1), draw_gambles(high=0)),
            {"loss_aversion": "no mixed gambles"},
        ),
        (
            combine_tables(draw_gambles(low=-5), draw_gambles(high=0, probability=0.5)),
            {},
        ),
        (draw_gambles(low=0, high=2), {"curvature": "The only amounts are 0, 1"}),
    ],
)
def test_identification_warnings_name_what_the_design_lacks(table, expected):
    warnings = check_identifiability(build_posterior_spec(table, include="prelec_weighting"))
    texts = {family: warning.text for warning in warnings for family in warning.affects}
    assert texts.keys() == expected.keys()
    assert all(phrase in texts[family] for family, phrase in expected.items())


def test_even_mixed_gambles_do_not_separate_loss_aversion_from_weighting():
    rng = np.random.default_rng(0)
    amounts = np.column_stack([-rng.integers(5, 20, 80), rng.integers(10, 40, 80)])
    amounts[::2] = 0
    table = build_table(amounts, np.full((80, 2), 0.5))
    assert not check_identifiability(build_posterior_spec(table))
    (warning,) = check_identifiability(build_posterior_spec(table, include="tk_weighting"))
    assert set(warning.affects) == {"log_alpha", "loss_aversion", "weighting", "loss_weighting"}
    assert "too few distinct probabilities of gains" in warning.text


@pytest.mark.parametrize(
    ("sd", "correlation", "is_ridge"), [(0.3, 0.95, True), (0.3, 0.7, False), (0.03, 0.95, False)]
)
def test_ridge_needs_both_a_strong_trade_off_and_a_wide_posterior(sd, correlation, is_ridge):
    first, second, third = np.random.default_rng(0).normal(size=(3, 4000))
    log_curvature = sd * (correlation * first + np.sqrt(1 - correlation**2) * second)
    draws = {"log_alpha": third, "loss_aversion": np.exp(first), "curvature": np.exp(log_curvature)}
    warnings = find_ridges(build_posterior_spec(draw_gambles(20)), draws)
    assert ["most of all λ" in warning.text for warning in warnings] == [True] * is_ridge


@pytest.mark.parametrize(
    ("name", "cause", "value", "option"),
    [
        ("weighting", "probability_weighting", 0.7, "with --include prelec_weighting"),
        ("loss_aversion", "loss_aversion", 1.3, "without --exclude loss_aversion"),
        ("ambiguity_aversion", "ambiguity_aversion", 0.4, "without --exclude ambiguity_aversion"),
    ],
)
def test_omitted_value_term_fails_its_check_only_if_the_choices_have_it(name, cause, value, option):
    table, rng = draw_gambles(8000, ambiguity=0.5), np.random.default_rng(0)
    neutral = dict(curves.NEUTRAL_VALUES) | {"log_alpha": np.log(15), "curvature": 0.8}
    generator = build_posterior_spec(table, include="prelec_weighting")
    excluded = "lapse" if name == "weighting" else f"lapse,{name}"
    data_model, settings = build_data_model(table, exclude=excluded)
    draws = build_draws(data_model.posterior_spec, **neutral)

    def run_check(values):
        truth = generator.parameter_index.to_values(build_draws(generator, 1, **values))
        uniform = rng.random((1, len(table) // 2))
        chosen = simulate_choices(generator, generator.predict(truth), uniform, None)[0]
        pointwise = compute_pointwise_draws(data_model.posterior_spec, chosen, draws, rng)
        model = data_model._replace(data=replace(data_model.data, chosen=chosen))
        checks = tabulate_checks(model, settings, pointwise)
        return checks[checks["cause"] == cause]

    assert abs(run_check(neutral)["observed"].item()) < 4
    changes = dict.fromkeys([name, *["loss_weighting"] * (name == "weighting")], value)
    row, effect_size = run_check(neutral | changes), value - neutral[name]
    assert row["fails"].item()
    assert 0.5 < (row["effect"].item() - neutral[name]) / effect_size < 2
    assert f"Refit {option}" in format_failed_checks(SimpleNamespace(checks=row))[0]


def test_ordinal_consequences_are_the_amounts_that_some_menu_offers():
    lotteries = [{"x": 5}, {"x": [20, 0], "p": [0.5, 0.5]}, {"x": [30, -10], "p": [0.5, 0.5]}]
    study = Study.parse({"model": "m_1", "design": {"lotteries": lotteries, "menus": [[1, 2]]}})
    assert study.posterior_spec.problems.amounts[0].tolist() == [0, 5, 20]


def test_plan_starts_at_the_first_size_that_has_every_parameter():
    lotteries = [{"x": 5}, {"x": [20, 0], "p": [0.5, 0.5]}, {"x": [30, -10], "p": [0.5, 0.5]}]
    design = {"lotteries": lotteries, "menus": [[1, 2]] * 10 + [[1, 3]] * 10}
    study = Study.parse({"model": "m_1", "include": "power_utility", "design": design})
    assert find_min_size(study, Target.parse({"parameter": "loss_aversion", "width": 1})) == 11


def test_ambiguity_column_with_another_use_gets_a_note():
    table = draw_gambles(40).assign(ambiguity=np.arange(40) // 20 / 2)
    data_model, _ = build_data_model(table, columns={"condition": "ambiguity"})
    assert "ambiguity_aversion" not in data_model.posterior_spec.spec.include
    assert any("--column ambiguity=ambiguity" in note for note in data_model.data.notes)
    columns = dict.fromkeys(["condition", "ambiguity"], "ambiguity")
    assert "ambiguity_aversion" in build_posterior_spec(table, columns=columns).spec.include
