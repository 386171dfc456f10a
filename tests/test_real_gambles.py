"""Fits of gambles over money, against maximum-likelihood values. Tests skip without the data."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import log_expit

import seulab
from analysis.case_studies.mappings import get_mapping_path
from seulab.model.builder import FitSettings, build_model
from seulab.model.table_reading import read_model_choices

TWO_OUTCOME_MAPPING = get_mapping_path("two_outcome_gambles")
AMBIGUOUS_MAPPING = get_mapping_path("ambiguous_gambles")
MIXED_MAPPING = get_mapping_path("mixed_gambles")
NAMES = ["alpha", "curvature", "loss_aversion", "weighting", "loss_weighting"]
#: The pooled maximum-likelihood values, in the order of `NAMES`, and the log-likelihood there.
POOLED_ROWS = {
    "": ([21.51, 0.7332, 1.4570], -10007.32),
    "tk_weighting": ([26.03, 0.7626, 1.1808, 0.5714, 0.9160], -9405.22),
    "prelec_weighting": ([25.82, 0.7283, 1.2209, 0.5172, 0.9678], -9487.57),
}


def build_log_likelihood(source, **options):
    """Return the log-likelihood of a single-level model, as a function of its parameters."""
    settings = FitSettings.parse(options)
    data_model = build_model(read_model_choices(source, settings), settings)
    model = data_model.posterior_spec
    slots = model.aggregation.get_chosen_slots(data_model.data.chosen)

    def compute_log_likelihood(values):
        values = values | {"log_alpha": np.log(values["alpha"]), "log_lik": 0}
        rows = np.array([[values[name]] for name in model.parameter_index.names])
        return model.predict(model.parameter_index.to_values(rows)).log_probabilities[slots].sum()

    return compute_log_likelihood


def assert_near_posterior_medians(result, expected):
    assert result.converged, result.record["reason"]
    rows = result.summary.set_index("parameter").loc[list(expected)]
    np.testing.assert_array_less(abs(rows["q50"] - list(expected.values())), rows["sd"])


@pytest.mark.parametrize("weighting", POOLED_ROWS)
def test_pooled_two_outcome_gambles_match_maximum_likelihood(real_data, weighting):
    path = real_data / "two_outcome_gambles" / "cpttest.csv"
    options = {"wide": TWO_OUTCOME_MAPPING, "model": "m_1", "include": f"power_utility,{weighting}"}
    estimates, log_likelihood = POOLED_ROWS[weighting]
    expected = dict(zip(NAMES, estimates, strict=False))
    assert round(build_log_likelihood(path, **options)(expected), 2) == log_likelihood
    result = seulab.fit(path, **options)
    assert_near_posterior_medians(result, expected)
    assert "ridge" not in str(result)
    assert ("probabilities are weighted" in str(result)) == (not weighting)


def test_subject_9_of_the_ambiguous_gambles_matches_maximum_likelihood(real_data):
    table = pd.read_csv(real_data / "ambiguous_gambles" / "risk_amb_gambling.csv")
    table, expected = (
        table[table["sub_id"] == 9],
        {"curvature": 1.0391, "ambiguity_aversion": 0.5435},
    )
    options = {"wide": AMBIGUOUS_MAPPING, "exclude": "lapse,repeat_correlation"}
    compute_log_likelihood = build_log_likelihood(table, **options)
    best = optimize.minimize_scalar(
        lambda alpha: -compute_log_likelihood(expected | {"alpha": alpha}), bounds=(1, 1000)
    )
    assert round(-best.fun, 5) == -13.44807
    assert_near_posterior_medians(seulab.fit(table, wide=AMBIGUOUS_MAPPING), expected)


def fit_logit(trials):
    """Return a logit's loss coefficient over its gain coefficient, with an intercept."""
    trials = trials[trials["respcat"] >= 0]
    predictors = np.column_stack([np.ones(len(trials)), trials["gain"], -trials["loss"]])
    signed = predictors * (2 * trials[["respcat"]].to_numpy() - 1)
    _, gain, loss = optimize.minimize(lambda b: -log_expit(signed @ b).sum(), np.zeros(3)).x
    return loss / gain


def test_loss_aversion_in_the_mixed_gambles_matches_each_subjects_logit(real_data):
    directory = real_data / "mixed_gambles"
    expected = [
        fit_logit(pd.concat(pd.read_table(path) for path in directory.glob(f"sub-{number:02}*")))
        for number in range(1, 17)
    ]
    assert round(np.median(expected), 3) == 1.937
    result = seulab.fit(
        directory, wide=MIXED_MAPPING, path_pattern=r"sub-(?P<subject>\d+)", priors={"curvature": 1}
    )
    assert result.converged, result.record["reason"]
    estimates = result.subjects["loss_aversion_q50"]
    assert estimates.median() == pytest.approx(1.94, rel=0.1)
    assert np.corrcoef(estimates, expected)[0, 1] > 0.9


def test_pooled_mixed_gambles_put_curvature_on_a_ridge(real_data):
    paths = sorted((real_data / "mixed_gambles").glob("sub-*"))
    result = seulab.fit(
        pd.concat(map(pd.read_table, paths)),
        wide=MIXED_MAPPING,
        model="m_1",
        include="power_utility,position_bias",
    )
    assert "Curvature is on a ridge" in str(result)
    assert "most of all α" in str(result)
