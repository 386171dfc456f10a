"""The claims of "Designing a study" about adaptive trials, on the committed results."""

import numpy as np
import pytest
from test_claims import ROOT, is_above, is_below, is_near

from analysis.adaptive_trials import tables
from analysis.simulation_store import load_study
from seulab.site.estimates import Estimate, estimate_mean

_PREFERENCES = ["log_curvature", "log_loss_aversion", "log_weighting", "log_loss_weighting"]


@pytest.fixture(scope="module")
def arms():
    return load_study("adaptive_trials", ROOT)


def divide(numerator, denominator):
    """Return the ratio, with an error that treats the two as independent."""
    ratio = numerator.value / denominator.value
    return Estimate(ratio, ratio * np.hypot(*(e.error / e.value for e in (numerator, denominator))))


def test_adaptive_trials_match_random_and_beat_optimised_menus_on_utilities(arms):
    def compare(trial_count, arm, other_count):
        adaptive = tables.estimate_width(arms, "utility_adaptive", trial_count)
        return divide(adaptive, tables.estimate_width(arms, arm, other_count))

    assert is_near(compare(15, "utility_random", 160), 1)
    assert compare(40, "utility_optimized", 40).value < 0.9
    assert is_below(compare(40, "utility_optimized", 40), 1)


def test_adaptive_trials_match_the_published_list_with_fewer_trials(arms):
    def compare(arm, trial_count, *names):
        adaptive = tables.estimate_rmse(arms, arm, trial_count, *names)
        return divide(adaptive, tables.estimate_rmse(arms, "gambles_list", 138, *names))

    assert not is_above(compare("gambles_preferences", 23, *_PREFERENCES), 1)
    assert is_above(compare("gambles_preferences", 23, "log_weighting"), 1)
    assert is_near(compare("gambles_preferences", 35, "log_weighting"), 1)
    assert is_above(compare("gambles_preferences", 23, "log_alpha"), 1.5)
    assert is_below(compare("gambles_alpha", 92, "log_alpha"), 1)
    assert is_above(compare("gambles_list_candidates", 23, *_PREFERENCES), 1)


def test_squared_errors_average_to_the_posterior_variance(arms):
    for rows in (arms[name] for name in arms if name != "agreement"):
        squares = ((rows["error"] / rows["sd"]) ** 2).groupby(rows["replicate"]).mean()
        assert is_near(estimate_mean(squares), 1)


def test_intervals_are_calibrated_and_equal_to_those_of_fit(arms):
    table = tables.tabulate_calibration(arms)
    assert table["Trials"].tolist() == [10, 40, 200]
    assert (table["Adjusted p"] > 0.001).all()
    assert (table["Largest z"] < 4).all()
    assert (arms["agreement"]["status"] == "ok").all()
