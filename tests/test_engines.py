"""The contract of both engines: draws from the posterior that importance sampling gives."""

from unittest import mock

import cases
import numpy as np
import oracle
import psutil
import pytest
from posteriors import FALSE_ALARM, assert_is_posterior, simulate_dataset
from scipy import stats

from seulab.inference.protocol import Dataset
from seulab.inference.retries import fit_datasets
from seulab.inference.stan.sampler import StanSampler
from seulab.model.samplers import build_sampler
from seulab.model.stan_posterior import StanPosterior
from seulab.studies.fitting import fit_replicates
from seulab.studies.simulation import simulate_replicates

#: The first has too few effective draws in the oracle, and the second is sampled with tempering.
EXCLUDED_CASES = ("large pool", "own beta and delta")
#: "paired" has the same components, so these would only add compilations.
REDUNDANT_JAX_CASES = (
    "m_2 + position_bias",
    "m_2 + repeat_correlation",
    "trial-level predictors",
    "one subject",
)
HIGH_SENSITIVITY_DESIGN = {"M": 60, "K": 3, "D": 2, "R": 8}
CALIBRATION_REPLICATE_COUNT = 256


def build_study_sampler(study, engine="jax", **options):
    return build_sampler(engine, study.posterior_spec, study, **options)


def fit_dataset(sampler, study, dataset, max_attempts=None):
    parameter_index = study.posterior_spec.parameter_index
    ((_, fit),) = fit_datasets(sampler, [dataset], parameter_index, max_attempts)
    return fit


@pytest.mark.parametrize(
    ("case", "engine"),
    [
        (case, engine)
        for case in cases.CONTRACT_CASES
        for engine in ("jax", "stan")
        if case not in EXCLUDED_CASES + REDUNDANT_JAX_CASES * (engine == "jax")
    ],
)
def test_engine_matches_importance_sampling(case, engine):
    study = cases.build_study(case)
    chosen, dataset = simulate_dataset(study)
    fit = fit_dataset(build_study_sampler(study, engine, single_fit_cores=1), study, dataset)
    assert fit.status == "ok", fit.reason
    assert fit.draws.shape == (study.parameter_index.size, 4, 1000)
    assert_is_posterior(study, chosen, fit.draws)


def test_stan_retry_with_unordered_consequences_preserves_the_posterior():
    study = cases.build_study("unordered")
    chosen, dataset = simulate_dataset(study)
    sampler = build_study_sampler(study, "stan")
    sampler.schedule = (sampler.schedule[0]._replace(join_modes=True),)
    assert_is_posterior(study, chosen, fit_dataset(sampler, study, dataset, 1).draws)


def test_assert_is_posterior_rejects_prior_draws():
    study = cases.build_study(truth={"alpha": 20})
    chosen, _ = simulate_dataset(study)
    values = oracle.draw_prior(study, 4000, np.random.default_rng(5))
    values["log_lik"] = oracle.compute_log_likelihood(study, values, chosen)
    draws = study.parameter_index.stack(values).reshape(-1, 4, 1000)
    with pytest.raises(AssertionError, match="isf"):
        assert_is_posterior(study, chosen, draws)


@pytest.mark.parametrize("case", ["unordered", "own beta and delta"])
def test_tempering_and_chain_extension_preserve_the_posterior(case):
    study = cases.build_study(case)
    chosen, dataset = simulate_dataset(study)
    sampler = build_study_sampler(study)
    tempered = sampler.schedule[0]._replace(min_inverse_temperature=0.1)
    sampler.schedule = (tempered, tempered._replace(windows=()))
    with mock.patch("seulab.inference.retries.check_convergence", return_value="ESS is low"):
        fit = fit_dataset(sampler, study, dataset)
    assert fit.attempts == 2
    assert_is_posterior(study, chosen, fit.draws)


@pytest.mark.xdist_group("calibration")  # They share a compiled program.
def test_hmc_reports_divergences_if_the_step_size_is_too_large():
    study = cases.build_study(design=HIGH_SENSITIVITY_DESIGN, priors={"alpha": "lognormal(3, 0.5)"})
    sampler = build_study_sampler(study)
    sampler.schedule = (sampler.schedule[0]._replace(target_acceptance=0.4),)
    assert (fit_replicates(study, range(1, 9), sampler).divergence_rate > 0.001).sum() > 4


def fit_calibration_replicates(replicate_count, fitted_alpha_location):
    """Simulate at a high sensitivity; return the truths, thinned draws and statuses by replicate.

    The posterior is correct if `fitted_alpha_location` is 2.5.
    """
    simulated, fitted = (
        cases.build_study(
            design=HIGH_SENSITIVITY_DESIGN, priors={"alpha": f"lognormal({location}, 0.5)"}
        )
        for location in (2.5, fitted_alpha_location)
    )
    parameter_index, truths, datasets = fitted.parameter_index, {}, []
    for replicate in simulate_replicates(simulated, range(1, replicate_count + 1)):
        truths[replicate.number] = parameter_index.stack(replicate.truth)
        counts = fitted.posterior_spec.count_choices(replicate.chosen)
        datasets.append(Dataset(counts, fitted.seed, replicate.number))
    results = [
        (truths[dataset.number], fit.draws[..., ::20].reshape(parameter_index.size, -1), fit.status)
        for dataset, fit in fit_datasets(build_study_sampler(fitted), datasets, parameter_index)
    ]
    return tuple(map(np.array, zip(*results, strict=True)))


def is_calibrated(truths, draws):
    """Test the normal scores of the ranks: each parameter's mean, and the pooled mean square.

    `truths` and `draws` are replicates x parameters x draws; the log-likelihood is a parameter.
    """
    ranks = (draws < truths).sum(axis=-1)
    uniform = (ranks + np.random.default_rng(0).random(ranks.shape)) / (draws.shape[-1] + 1)
    scores = stats.norm.ppf(uniform)
    mean_p_values = 2 * stats.norm.sf(np.abs(scores.sum(axis=0)) / len(scores) ** 0.5)
    # Parameters are correlated, so the replicate is the unit of the pooled test.
    spread_p_value = stats.ttest_1samp((scores**2).mean(axis=1), 1).pvalue
    return min(mean_p_values.min() * len(mean_p_values), spread_p_value) > FALSE_ALARM / 2


@pytest.mark.xdist_group("calibration")
class TestCalibration:
    @pytest.fixture(scope="class")
    @staticmethod
    def replicates():
        return fit_calibration_replicates(CALIBRATION_REPLICATE_COUNT, fitted_alpha_location=2.5)

    def test_hmc_converges_and_is_calibrated_at_high_sensitivity(self, replicates):
        truths, draws, statuses = replicates
        assert (statuses != "ok").sum() <= stats.binom.isf(FALSE_ALARM, len(statuses), 0.02)
        assert is_calibrated(truths, draws)

    @pytest.mark.parametrize("sd_ratio", [0.8, 1.25])
    def test_is_calibrated_rejects_a_wrong_spread(self, replicates, sd_ratio):
        truths, draws, _ = replicates
        mean = draws.mean(axis=-1, keepdims=True)
        assert not is_calibrated(truths, mean + sd_ratio * (draws - mean))

    def test_is_calibrated_rejects_a_shift_of_half_an_sd_in_one_parameter(self, replicates):
        truths, draws, _ = replicates
        shifted = draws.copy()
        shifted[:, 1] += 0.5 * draws[:, 1].std(axis=-1, keepdims=True)
        assert not is_calibrated(truths, shifted)

    def test_is_calibrated_rejects_fits_under_a_wrong_prior(self):
        truths, draws, _ = fit_calibration_replicates(64, fitted_alpha_location=1.75)
        assert not is_calibrated(truths, draws)


@pytest.mark.parametrize("case", ["m_0", "h_m01"])
def test_fit_does_not_depend_on_the_other_fits_in_its_batch(case):
    study = cases.build_study(case)
    all_fits, two_fits = fit_replicates(study, range(1, 21)), fit_replicates(study, [19, 3])
    for expected, actual in zip(all_fits, two_fits, strict=True):
        np.testing.assert_array_equal(actual, expected[[18, 2]])


def test_simulated_truths_do_not_depend_on_the_engine():
    jax_fits, stan_fits = (
        fit_replicates(cases.build_study(engine=e), [7]) for e in ("jax", "stan")
    )
    np.testing.assert_array_equal(jax_fits.truth, stan_fits.truth)
    assert not np.array_equal(jax_fits.mean, stan_fits.mean)


def test_stan_timeout_fails_one_fit_and_leaves_no_files_or_processes(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    study = cases.build_study(draws=20_000, max_attempts=1)
    sampler = build_study_sampler(study, "stan")
    timeouts = iter([0.02, 600])
    sampler.get_timeout = lambda iteration_count: next(timeouts)
    fits = fit_replicates(study, [1, 2], sampler)
    assert fits.status.tolist() == ["failed", "ok"]
    assert not list(tmp_path.iterdir())
    children = psutil.Process().children()
    assert "seu" not in [child.name() for child in children if child.status() != "zombie"]


@pytest.mark.parametrize("error", [{"K": 1}, {"link_count": 6, "width": [1, 0, 0, 0, 0, 1]}])
def test_stan_error_in_data_or_program_raises_and_is_not_a_failed_fit(error):
    study = cases.build_study(include="lapse")
    target = StanPosterior(study.posterior_spec)
    target._data |= error
    with pytest.raises(RuntimeError, match="Error during sampling"):
        fit_replicates(study, [1], StanSampler(target, study))
