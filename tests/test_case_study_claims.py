"""The qualitative claims of the pages on people's choices, checked against the committed results.

If a refit breaks one of these, rewrite the page's sentence, not the bound.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from analysis.case_studies import people, two_outcome_gambles
from analysis.case_studies.results import load_case_study

ROOT = Path(__file__).parents[1]
TK, PRELEC = "auto + tk_weighting", "auto + prelec_weighting"


def load_converged(name):
    tables, fits = load_case_study(name, ROOT)
    assert {fit["status"] for fit in fits} == {"ok"}
    return tables


def split_estimates(tables):
    return [
        rows.set_index("parameter") for _, rows in tables["estimates"].groupby("fit", sort=False)
    ]


def select_repeats_check(tables):
    return tables["checks"].query("check == 'Repeats of a menu agree'").iloc[-1]


def test_people_are_risk_averse_and_on_average_neutral_to_ambiguity():
    tables = load_converged("people_default")
    population = tables["estimates"].set_index("parameter")
    subjects = tables["subjects"].query("not low_information")
    assert subjects.best_q50.median() > 0.8
    assert subjects.alpha_q50.max() > 3 * subjects.alpha_q50.min()
    assert (subjects.curvature_q95 < 1).mean() > 0.5
    equivalent = tables["certainty_equivalents"].iloc[0]
    assert equivalent.lottery == "even chances of 13 or 0"
    assert equivalent.q95 < equivalent.expected_value
    assert (
        -0.1 < population.q05["ambiguity_aversion"] < 0 < population.q95["ambiguity_aversion"] < 0.1
    )
    assert 0 < (subjects.ambiguity_aversion_q05 > 0).mean() < 0.25
    assert 0 < (subjects.ambiguity_aversion_q95 < 0).mean() < 0.25


def test_people_depend_on_trial_order_and_colour():
    tables = load_converged("people_default")
    assert tables["checks"].query("fails").cause.tolist() == ["trial"]
    repeats = select_repeats_check(tables)
    assert repeats.q95 < repeats.observed < repeats.q50 + 0.03
    assert not tables["regression_checks"].fails.any()
    effects = tables["regression_effects"].set_index("term")
    assert (effects.q05[["trial", "colour=narrow", "colour=wide"]] > 0).all()
    assert effects.q95["colour=skew"] < -0.25
    assert tables["colours"].set_index("dist").mean_probability.idxmax() == "skew"


def test_published_model_of_people_has_the_same_utility_and_lower_alpha():
    tables = load_converged("people")
    assert [fit["model"] for fit in load_case_study("people", ROOT)[1]] == ["m_1", "h_m01"]
    pooled, published = split_estimates(tables)
    default = load_converged("people_default")["estimates"].set_index("parameter")
    utility, pooled_utility = published.loc["delta[1]"], pooled.loc["delta[1]"]
    assert abs((5 / 13) ** default.q50["curvature"] - utility.q50) < utility.sd / 2
    assert utility.q05 < pooled_utility.q50 < utility.q95
    assert pooled_utility.sd < utility.sd / 2
    assert np.log(pooled.q95["alpha"]) < published.q50["gamma0"]
    assert published.q50["gamma0"] < default.q50["gamma0"] - default.sd["gamma0"]
    repeats = select_repeats_check(tables)
    assert repeats.fails
    assert repeats.observed > repeats.q95


def test_default_model_of_people_has_every_file(real_data):
    trials = people.read_trials(sorted((real_data / "risk_ambiguity").glob("*.tsv")))
    tables, fits = load_case_study("people_default", ROOT)
    counts = trials.query("response != 'No_resp'").groupby("subject").size()
    assert tables["subjects"].set_index("subject").trial_count.to_dict() == counts.to_dict()
    assert [fit["n_choices"] for fit in fits] == [counts.sum()] * 2
    assert trials.query("risk and (prize != 13 or Sure_mon != 5)").subject.nunique() == 2


def test_weighting_predicts_the_two_outcome_gambles_better():
    tables = load_converged("two_outcome_gambles")
    comparison = tables["comparison"].set_index("model")
    assert (comparison.status == "ok").all()
    rivals = comparison.loc[[TK, PRELEC]]
    assert (rivals.difference_from_fitted > 5 * rivals.difference_from_fitted_se).all()
    assert 0 < -comparison.difference[TK] < 2 * comparison.difference_se[TK]
    unweighted, weighted = split_estimates(tables)
    assert weighted.q95["weighting"] < 0.75 < weighted.q05["loss_weighting"]
    assert weighted.q95["loss_weighting"] < 1
    assert unweighted.q95["curvature"] < weighted.q05["curvature"]
    assert unweighted.q50["loss_aversion"] > weighted.q95["loss_aversion"]
    assert unweighted.q05["lapse"] > weighted.q95["lapse"]


def test_most_subjects_clearly_weight_probabilities_and_pooling_adds_to_them():
    tables = load_converged("two_outcome_gambles")
    favours = tables["subject_comparison"].pivot(index="subject", columns="model", values="favours")
    assert not favours.eq("auto").any(axis=None)
    is_clear = favours.notna()
    assert (is_clear.mean() > 0.5).all()
    assert (is_clear[TK] == is_clear[PRELEC]).mean() > 0.8
    subjects = tables["subjects"].set_index("subject")
    lower, upper = (subjects.filter(like=f"weighting_{name}") for name in ("q05", "q95"))
    excludes_one = (lower > 1).any(axis=1) | (upper < 1).any(axis=1)
    assert (~excludes_one & ~is_clear.any(axis=1)).mean() < 0.25
    assert (excludes_one & ~is_clear[TK]).any()
    unpooled = tables["unpooled_comparison"].query("is_clear")
    assert (unpooled.difference > 0).all()
    assert len(unpooled) < is_clear[TK].sum()


def test_two_outcome_estimates_agree_with_the_paper_and_the_reference_maxima():
    tables = load_converged("two_outcome_gambles")
    medians = tables["session_medians"].set_index("parameter")
    others = medians.drop("loss_aversion")
    assert others.published.between(others.q05, others.q95).all()
    assert (medians.q50 > medians.published)["loss_aversion"].all()
    maxima = tables["pooled_maxima"].set_index("model")
    assert maxima.log_likelihood.round(2).tolist() == [-10007.32, -9405.22, -9487.57]
    alpha = np.exp(split_estimates(tables)[1].q50["gamma0"])
    assert maxima.alpha.between(0.4 * alpha, 0.6 * alpha).all()


def test_preferences_are_stable_across_sessions():
    tables = load_converged("two_outcome_gambles")
    stability = tables["stability"].set_index("parameter")
    assert stability.query("q05 > 0.5").index.tolist() == [
        "curvature",
        "loss_aversion",
        "weighting",
    ]
    assert (stability.q95 > 0.5).all()
    assert (stability.median_correlation > stability.q50).all()
    assert len(stability.filter(like="prior_").drop_duplicates()) == 1
    effects = tables["effects"].set_index("parameter").loc[stability.index]
    assert (effects.q50.abs() < 0.15).all()
    assert effects.q95["weighting"] < 0


def test_workspace_reader_matches_the_csv_conversion(real_data):
    directory = real_data / "two_outcome_gambles"
    expected = pd.read_csv(directory / "cpttest.csv")
    trials = two_outcome_gambles.read_trials(directory)
    pd.testing.assert_frame_equal(trials, expected, check_dtype=False)


def test_free_curvature_in_the_mixed_gambles_is_on_a_ridge():
    tables = load_converged("mixed_gambles")
    ((fit_name, warning),) = tables["warnings"].to_numpy()
    assert fit_name == "free"
    assert warning.startswith("Curvature is on a ridge")
    linear, free = split_estimates(tables)
    assert free.q95["curvature"] < 1
    assert free.q50["gamma0"] > linear.q95["gamma0"]
    assert 1 < free.q50["loss_aversion"] < linear.q05["loss_aversion"]
    medians = tables["subjects"].pivot(index="subject", columns="fit", values="loss_aversion_q50")
    assert medians.corr("spearman").loc["linear", "free"] > 0.9
