"""Each page's qualitative claims, checked against the committed results.

If a rerun breaks one of these, rewrite the page's sentence, not the bound.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from analysis import expected_utility, tables
from analysis.case_studies.results import load_case_study
from analysis.safe_defaults.scores import COMPARISONS, MIN_CONVERGED_FRACTION, Scores
from analysis.simulation_store import load_study as load_simulations
from seulab.site import Estimate, load
from seulab.site.estimates import estimate_correlation, estimate_mean
from seulab.site.results import find_project

ROOT = Path(__file__).parents[1]
#: A difference is significant beyond this many standard errors.
Z_THRESHOLD = 3


def load_study(target):
    return load(target, ROOT)


def get_metric_value(condition, family, metric):
    return condition.metric(family, metric).value


def is_above(estimate, bound=0):
    return estimate.value - Z_THRESHOLD * estimate.error > bound


def is_below(estimate, bound=0):
    return estimate.value + Z_THRESHOLD * estimate.error < bound


def is_near(estimate, expected=0):
    return not is_above(estimate, expected) and not is_below(estimate, expected)


def list_fitted_conditions():
    studies = map(load_study, find_project(ROOT).targets)
    conditions = [
        condition
        for study in studies
        for condition in (*study.values(), *study.agreements.values())
    ]
    return [condition for condition in conditions if "n_fits" in condition.record]


def test_every_condition_converges_and_is_large_enough():
    for condition in list_fitted_conditions():
        record = condition.record
        assert record["n_unconverged"] + record["n_failed"] <= 0.02 * record["n_fits"], (
            condition.directory
        )
        assert record["n_fits"] >= 200 or record["engine"] == "stan", condition.directory


def test_sbc_ranks_are_uniform_for_every_preset():
    ranked = [
        condition
        for condition in list_fitted_conditions()
        if "ranks.parquet" in condition.record["files"]
    ]
    assert {condition.record["model"] for condition in ranked} == {
        "m_0",
        "m_03",
        "m_1",
        "m_2",
        "m_3",
        "h_m01",
        "h_m02",
    }
    p_values = pd.concat(condition.uniformity_tests.p_value for condition in ranked)
    assert p_values.min() > 0.01 / len(p_values)
    assert p_values["log_lik"].min() > 0.01 / len(ranked)


def test_engines_agree_within_monte_carlo_error():
    for condition in [
        *load_study("sbc").agreements.values(),
        *load_study("recovery").agreements.values(),
    ]:
        record = condition.record
        rms = Estimate(record["z_rms"], record["z_rms_se"])
        assert not is_above(rms, 1), condition.directory
        assert not is_below(rms, 0.95), condition.directory
        assert record["z_largest"] < stats.norm.isf(0.001 / record["z_count"])


def test_prior_predictive_page_claims_hold():
    presets = {name: condition.table for name, condition in load_study("prior_predictive").items()}
    for name, draws in presets.items():
        assert is_above(estimate_mean(draws.best_chosen), draws.chance.mean())
        assert (
            (draws.best_chosen.mean() > 0.65)
            if name.startswith("h_")
            else (draws.best_chosen.mean() < 0.45)
        )
    for name in ("h_m01", "h_m02"):
        for column in ("best_chosen", "best_expected"):
            assert presets[name][column].between(0.5, 0.9).mean() > 0.9
    assert presets["m_0"].query("alpha < 1.5").best_expected.max() < 0.5


def test_recovery_page_claims_hold():
    base, doubled, new_alternatives = load_study("recovery").values()
    assert (
        0.3
        < get_metric_value(base, "log_alpha", "contraction")
        < 0.5
        < get_metric_value(doubled, "log_alpha", "contraction")
    )
    for family in ("beta", "delta"):
        assert get_metric_value(base, family, "width") > 0.95 * get_metric_value(
            base, family, "prior_width"
        )
    assert get_metric_value(base, "beta_contrast", "contraction") < 0.2
    by_row = [base.summary.filter(like=f"beta[{k},", axis=0).contraction.mean() for k in (1, 2, 3)]
    assert np.argmin(by_row) == 1
    gains = [
        base.estimate_change(design, "log_alpha", "width").value
        for design in (doubled, new_alternatives)
    ]
    assert gains[1] == pytest.approx(gains[0], rel=0.25)
    assert all(
        is_near(base.metric(family, "coverage"), 0.9) for family in ("alpha", "beta", "delta")
    )
    assert (
        min(get_metric_value(design, "delta", "width") for design in (doubled, new_alternatives))
        > 0.85
    )
    alpha = base.rows("alpha").truth
    high_alpha, low_alpha = (
        alpha.index[alpha > alpha.median()],
        alpha.index[alpha <= alpha.median()],
    )
    assert is_below(
        base.metric("delta", "width", high_alpha), base.metric("delta", "width", low_alpha).value
    )
    assert is_near(estimate_correlation(base.rows("beta[1,1]").error, base.rows("delta[1]").error))


def test_concentrated_prior_page_claims_hold():
    sweep, grid = load_study("concentration_sweep"), load_study("wrong_prior")
    flat_prior = sweep["delta_concentration-1"]
    for condition in sweep.values():
        assert get_metric_value(condition, "delta", "width") == pytest.approx(
            get_metric_value(condition, "delta", "prior_width"), abs=0.015
        )
        for family in ("log_alpha", "beta"):
            for metric in ("rmse", "width"):
                assert abs(
                    condition.estimate_change(flat_prior, family, metric).value
                ) < 0.01 * get_metric_value(flat_prior, family, metric)
        assert is_near(estimate_mean(condition.rows("beta[1,1]").delta_correlation))
        assert is_near(
            estimate_correlation(
                condition.rows("beta[1,1]").error, condition.rows("delta[1]").error
            )
        )
    for condition in grid.values():
        fitted = condition.study.priors.delta_concentration
        is_too_concentrated = fitted > condition.study.truth.delta_concentration
        assert is_below(condition.metric("delta", "coverage"), 0.9) == is_too_concentrated
        assert is_near(condition.metric("alpha", "coverage"), 0.9)
    conditions = {
        f"α₀ = {condition.study.priors.delta_concentration:g}": condition
        for condition in sweep.values()
    }
    published = tables.compare_published_values(conditions)
    first, *rest = published.query("family == 'alpha' and Metric == 'rmse'").Percentile
    assert first < 10 < min(rest) <= max(rest) < 90
    assert is_near(sweep["delta_concentration-2"].estimate_change(flat_prior, "alpha", "rmse"))


def test_risky_choices_page_claims_hold():
    study, presets = load_study("risky_choices"), load_study("risky_presets")
    uncertain, risky = study["uncertain_50"], study["risky_25"]
    alpha = np.exp(study["uncertain_25"].rows("log_alpha").truth)
    low_alpha, high_alpha = alpha.index[alpha < 2], alpha.index[alpha > 10]
    gains = [
        uncertain.estimate_change(risky, "delta", "width", replicates)
        for replicates in (low_alpha, high_alpha)
    ]
    assert is_below(gains[0], 0.1)
    assert is_above(gains[1], 0.2)
    assert is_above(risky.estimate_change(study["sure_vs_gamble"], "delta", "width"))
    similar_gain = uncertain.estimate_change(study["similar_lotteries"], "delta", "width")
    assert similar_gain.value < uncertain.estimate_change(risky, "delta", "width").value / 2
    similar_lotteries, medium_alpha = study["similar_lotteries"], alpha.index[alpha.between(2, 10)]
    assert (
        abs(similar_lotteries.estimate_change(uncertain, "delta", "width", low_alpha).value) < 0.02
    )
    assert is_above(similar_lotteries.estimate_change(uncertain, "delta", "width", medium_alpha))
    assert is_below(similar_lotteries.estimate_change(uncertain, "delta", "width", high_alpha))
    assert is_above(risky.estimate_change(uncertain, "beta_contrast", "width"))
    omega_contraction, alpha_contraction = (
        get_metric_value(presets["m_2"], family, "contraction")
        for family in ("log_omega", "log_alpha")
    )
    assert abs(omega_contraction - alpha_contraction) < 0.15
    assert get_metric_value(presets["m_3"], "kappa", "width") > 1


def test_pooling_page_claims_hold():
    (flat_prior, concentrated_prior), cost = (
        load_study("pooling").values(),
        load_study("pooling_cost"),
    )
    contraction = flat_prior.families.contraction
    assert contraction[["delta", "gamma", "gamma0"]].min() > 0.5
    assert (
        contraction["sigma"]
        == contraction[["delta", "gamma", "gamma0", "log_alpha", "sigma"]].min()
    )
    assert is_above(flat_prior.estimate_change(concentrated_prior, "delta", "width"))
    assert is_above(flat_prior.estimate_change(concentrated_prior, "beta_contrast", "width"))
    assert is_below(cost["tau-1_delta-per_cell"].metric("delta_cell", "coverage"), 0.9)
    assert get_metric_value(concentrated_prior, "delta", "width") < 0.7 * get_metric_value(
        concentrated_prior, "delta", "prior_width"
    )
    for tau in (0.5, 1):
        assert is_below(cost[f"tau-{tau}_delta-shared"].metric("delta_cell", "coverage"), 0.6)
        assert is_above(cost[f"tau-{tau}_delta-per_cell"].metric("delta_cell", "coverage"), 0.8)
    assert is_below(cost["tau-1_delta-shared"].metric("log_alpha", "bias"))
    cost_if_identical, change_if_different = (
        cost[f"tau-{t}_delta-per_cell"].estimate_change(
            cost[f"tau-{t}_delta-shared"], "delta_cell", "rmse"
        )
        for t in (0, 0.5)
    )
    assert 0 < cost_if_identical.value < -change_if_different.value / 2


def test_learning_page_claims_hold():
    study, information = (
        load_study("learning"),
        {name: condition.table for name, condition in load_study("identification").items()},
    )

    def get_delta_contractions(*names):
        return np.array([get_metric_value(study[name], "delta", "contraction") for name in names])

    by_alpha = get_delta_contractions("alpha-0.5", "alpha-2", "alpha-5", "reference", "alpha-20")
    by_size = get_delta_contractions("M-25", "M-50", "reference", "M-200", "M-400")
    assert (np.diff(by_alpha[:-1]) > 0).all()
    assert is_near(study["alpha-20"].estimate_change(study["reference"], "delta", "contraction"))
    assert (np.diff(by_size) > 0).all()
    assert min(np.ptp(by_alpha), np.ptp(by_size)) > 0.5
    assert is_below(study["D-2"].estimate_change(study["reference"], "delta", "contraction"))
    assert is_below(study["D-10"].estimate_change(study["D-2"], "beta_contrast", "contraction"))
    assert (np.diff(get_delta_contractions("R-5", "reference", "R-45")) > 0).all()
    assert get_delta_contractions("K-4") < get_delta_contractions("reference")
    designs = get_delta_contractions("reference", *(f"design-{n}" for n in range(1, 4)))
    assert np.ptp(designs) < 0.1
    assert is_above(study["new_apart"].estimate_change(study["reference"], "delta", "contraction"))
    assert is_near(study["new_mixed"].estimate_change(study["new_apart"], "delta", "contraction"))
    null_space_dimensions = {
        name: (rows.filter(like="eigenvalue") < 1e-9).sum(axis=1).median()
        for name, rows in information.items()
    }
    assert null_space_dimensions == {"reference": 5, "few_alternatives": 13, "with_lotteries": 5}
    assert all(rows.common_shift.max() < 1e-9 for rows in information.values())
    unconfounded_fractions = {name: rows.delta_share.median() for name, rows in information.items()}
    assert (
        unconfounded_fractions["few_alternatives"]
        < 1e-6
        < unconfounded_fractions["reference"]
        < 0.1
        < unconfounded_fractions["with_lotteries"]
    )
    correlations = study["reference"].rows("beta_contrast").delta_correlation
    assert is_above(estimate_mean(correlations.abs().groupby("replicate").max()), 0.3)
    by_contrast = study["reference"].rows("beta_contrast").groupby("parameter").delta_correlation
    assert by_contrast.mean().abs().max() < 0.1
    assert (
        min(get_metric_value(condition, "log_alpha", "contraction") for condition in study.values())
        > 0.7
    )
    sizes = ("M-25", "M-50", "reference", "M-200", "M-400")
    assert (
        np.diff([get_metric_value(study[n], "beta_contrast", "contraction") for n in sizes]) > 0
    ).all()


@pytest.mark.parametrize("sensitivity", ["noisy", "sharp"])
def test_routes_page_claims_hold(sensitivity):
    route = {
        name.removesuffix(f"_{sensitivity}"): condition
        for name, condition in load_study("routes").items()
    }
    change = {
        name: route[name].estimate_change(route["none"], "delta", "rmse")
        for name in ("risky", "pooling", "prior")
    }
    assert is_below(change["risky"])
    assert (
        is_above(change["pooling"]) if sensitivity == "noisy" else not is_below(change["pooling"])
    )
    assert not is_below(change["prior"])
    assert is_below(route["prior"].estimate_change(route["none"], "delta", "width"))
    assert is_below(route["prior"].metric("delta", "coverage"), 0.9)
    assert all(
        is_near(route[name].metric("delta", "coverage"), 0.9) for name in ("risky", "true_prior")
    )


def test_default_priors_page_claims_hold():
    study = load_study("default_priors")
    assert is_below(study["preset-150"].metric("log_alpha", "coverage"), 0.8)
    assert (
        get_metric_value(study["alpha-0.5"], "log_alpha", "bias")
        < get_metric_value(study["preset-0.5"], "log_alpha", "bias")
        < 0
    )
    for prior, family in {"alpha": "log_alpha", "omega": "log_omega", "gamma0": "gamma0"}.items():
        for condition in (study[f"{prior}-{truth}"] for truth in (0.5, 2, 10, 50, 150)):
            assert not is_below(condition.metric(family, "coverage"), 0.9)
            assert (
                abs(get_metric_value(condition, family, "bias"))
                < get_metric_value(condition, family, "width") / 4
            )


def test_optimised_menus_need_a_quarter_and_about_half_of_the_choices():
    study = load_study("optimized")

    def estimate_width_changes(design, family):
        pairs = ((study[f"{design}_seed-{n}"], study[f"random_160_seed-{n}"]) for n in (1, 2, 3))
        return [optimized.estimate_change(random, family, "width") for optimized, random in pairs]

    assert all(map(is_below, estimate_width_changes("delta_40", "delta")))
    mean_alpha_change = np.mean(
        [change.value for change in estimate_width_changes("alpha_80", "log_alpha")]
    )
    assert abs(mean_alpha_change) < 0.1 * get_metric_value(
        study["random_160_seed-1"], "log_alpha", "width"
    )
    assert all(map(is_above, estimate_width_changes("alpha_80", "delta")))


@pytest.mark.parametrize("name", ["width", "power", "subjects"])
def test_recommended_size_meets_its_target_and_a_smaller_one_does_not(name):
    plan = load_study("plans")[name]
    curve, sign = plan.read_csv("curve"), -1 if name == "width" else 1
    checks = curve.query("role == 'independent'")
    assert checks["size"].iloc[0] * 1.15 < checks["size"].iloc[1] == plan.record["size"]
    smaller_z, answer_z = sign * (checks.value - plan.record["goal"]) / checks.value_se
    assert smaller_z < 2
    assert answer_z > -2
    null = curve.query("role == 'null'")
    assert (null.value <= 0.1 + 2 * null.value_se).all()


def test_safe_defaults_page_claims_hold():
    """Loading also fails if a scenario, or a term or prior of either model, has changed."""
    scores = Scores(load_simulations("safe_defaults", ROOT))
    assert all(scores.meets_target(key) for key, row in COMPARISONS.items() if row.has_target)
    counts = scores.count_fits()
    assert counts.fits.min() >= 200
    assert (counts.converged / counts.fits).min() >= MIN_CONVERGED_FRACTION
    for key in ("group_utilities", "condition_utilities", "age"):
        assert is_above(scores.estimate(key, "preset"), 0.1)
    assert is_near(scores.estimate_power_loss())
    assert is_near(scores.estimate_relative_median("repeats", "preset"), 1)
    for key in ("lapses", "position", "inattentive", "frequent_lapses"):
        preset, default = (scores.estimate_relative_median(key, m) for m in ("preset", "default"))
        assert is_below(preset, min(default.value, 1))
    for key in ("lapses", "frequent_lapses", "inattentive"):
        assert is_below(scores.estimate_relative_median(key, "default"), 1)
    for key in ("frequent_lapses", "inattentive"):
        assert is_below(scores.estimate(key), 0.9)
    for key in ("copies", "shocks"):
        assert not is_below(scores.estimate(key), 0.9)
    assert is_below(scores.estimate_coverage("shocks", "default", truth=20), 0.5)


@pytest.mark.parametrize("component", expected_utility.COMPONENT_LABELS)
def test_omitting_a_component_lowers_alpha_and_its_coverage(component):
    study = load_study("omitted_components")
    included, omitted = study[f"{component}_included"], study[f"{component}_omitted"]
    assert included.study.generator.spec == omitted.study.generator.spec != omitted.study.spec
    for parameter in included.summary.index:
        assert is_near(included.metric(parameter, "coverage"), 0.9), parameter
    assert is_above(expected_utility.estimate_alpha_ratio(included), 0.9)
    assert is_below(expected_utility.estimate_alpha_ratio(omitted, included), 0.85)
    assert is_below(expected_utility.estimate_coverage(omitted, "alpha"), 0.75)


def test_expected_utility_page_claims_on_omissions_hold():
    study = load_study("omitted_components")
    ratios = {name: expected_utility.estimate_alpha_ratio(study[name]) for name in study}
    assert is_below(ratios["weighting_omitted"], 0.5)
    assert is_below(ratios["weighting_omitted_with_lapse"], 0.5)
    assert is_above(ratios["ambiguity_aversion_omitted"], 0.5)
    assert is_below(study["ambiguity_aversion_omitted"].metric("curvature", "bias"), -0.15)
    assert is_near(study["loss_aversion_omitted"].metric("curvature", "coverage"), 0.9)
    # Between the ratios at which the fit would match the sensitivity to gains, and to losses.
    assert is_above(ratios["loss_aversion_omitted"], 2 / 3)
    assert is_below(ratios["loss_aversion_omitted"], 4 / 3)
    for name, condition in study.items():
        amounts = condition.study.design.amounts
        assert (amounts.min(), amounts.max()) == (-100 * name.startswith("loss_aversion"), 100)
        for parameter in ("alpha", "curvature"):
            assert get_metric_value(condition, parameter, "prior_coverage") == 1


@pytest.mark.parametrize("name", expected_utility.RECOVERY_LABELS)
def test_each_component_recovers_from_150_choices(name):
    condition = load_study("component_recovery")[name]
    assert condition.study.design.N == 150
    min_correlation = 0.5 if name == "combined" else 0.75
    for parameter in condition.table["parameter"].unique():
        assert is_near(condition.metric(parameter, "coverage"), 0.9), parameter
        prior_rmse = get_metric_value(condition, parameter, "prior_rmse")
        assert is_below(condition.metric(parameter, "rmse"), prior_rmse), parameter
        correlation = expected_utility.estimate_truth_correlation(condition, parameter)
        assert is_above(correlation, min_correlation), parameter


def test_expected_utility_page_claims_on_model_recovery_hold():
    study, get_rate = load_study("model_recovery"), expected_utility.get_detection_rate
    sizes = expected_utility.select_sizes(study, "weighting")
    assert is_above(get_rate(sizes[25], "p_selected", is_present=True), 0.9)
    assert is_below(get_rate(sizes[50], "p_clear", is_present=True), 0.9)
    for choice_count in (100, 200):
        assert is_above(get_rate(sizes[choice_count], "p_clear", is_present=True), 0.9)
    for name, condition in study.items():
        assert is_above(get_rate(condition, "p_selected", is_present=True), 0.8), name
        assert is_below(get_rate(condition, "p_selected", is_present=False), 0.5), name
        assert is_below(get_rate(condition, "p_clear", is_present=False), 0.1), name
        # Only the larger model is ever a clear and correct verdict.
        correct = condition.confusion.query("true_model == model")
        assert correct["p_clear"].min() == 0, name


def test_150_choices_detect_weighting_but_not_its_function():
    confusion = expected_utility.relabel_confusion(load_study("weighting_functions")["main"])
    rows = confusion.set_index(["true_model", "model"])
    for function in ("Prelec", "Tversky-Kahneman"):
        assert rows.loc[(function, "Expected utility"), "p_selected"] < 0.05
        assert rows.loc[(function, function), "p_clear"] < 0.05
    pair = rows.loc["Prelec", "Tversky-Kahneman"]
    accuracy = Estimate(pair["pair_accuracy"], pair["pair_accuracy_se"])
    assert is_above(accuracy, 0.5)
    assert is_below(accuracy, 0.9)


def test_language_models_page_claims_hold():
    results, fits = load_case_study("language_models", ROOT)
    assert {fit["status"] for fit in fits} == {"ok"}
    assert not results["files"].alpha_identified.any()
    slopes = results["slopes"]
    is_inconclusive = (slopes.study == "gpt4o_ellsberg_study") & (slopes.measure == "sharpness")
    assert ((slopes.negative < 0.9) == is_inconclusive).all()
    urns = results["levels"].query("study == 'gpt4o_ellsberg_study' and measure == 'alpha'")
    assert urns.query("prior == 'published'").set_index("temperature").q50.diff().idxmin() == 1.5
    medians = results["levels"].groupby(["measure", "study", "temperature"]).q50
    spread = (medians.max() / medians.min()).groupby("measure").median()
    assert spread["alpha"] > spread["sharpness"] > 1.05 > spread["best"]


def test_language_models_page_claims_on_the_default_model_hold():
    results, fits = load_case_study("language_models_default", ROOT)
    assert [(fit["model"], fit["status"]) for fit in fits] == [("auto", "ok")] * 2
    slopes = results["slopes"].set_index(["study", "measure"])
    published = load_case_study("language_models", ROOT)[0]["slopes"].query("prior == 'published'")
    published = published.set_index(["study", "measure"])
    assert (slopes.q50 < 0).all()
    assert slopes.index[slopes.q95 > 0].tolist() == [("gpt4o_ellsberg_study", "sharpness")]
    assert (slopes.q95 - slopes.q05 > published.q95 - published.q05).mean() > 0.5
    assert results["summary"].query("parameter == 'repeat_correlation'").q50.max() < 0.25
    trends = results["ratios"].query("ratio == 'per unit of temperature'").set_index("study")
    assert (trends.q50 < 1).all()
    assert (1 - trends.above_one < slopes.negative.xs("log_alpha", level="measure")).all()
