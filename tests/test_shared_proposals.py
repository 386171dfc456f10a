"""Importance resampling from shared proposals, and its fallback to HMC."""

import itertools
import subprocess
import sys
from unittest import mock

import numpy as np
import oracle
import pytest
from arviz_stats.base import array_stats
from cases import build_study
from posteriors import FALSE_ALARM, assert_is_posterior, simulate_dataset
from scipy import stats

from seulab.inference.importance.limits import get_replicates_per_proposal_set
from seulab.inference.importance.pareto import estimate_pareto_k
from seulab.inference.importance.protocol import ProposalBatch
from seulab.inference.importance.sampler import ImportanceResampler
from seulab.inference.options import SamplingSettings
from seulab.inference.protocol import Dataset
from seulab.inference.retries import fit_datasets
from seulab.model.samplers import build_sampler
from seulab.studies.fitting import fit_replicates, simulate_and_fit
from seulab.studies.simulation import simulate_replicates

BASE_DESIGN = {"M": 25, "K": 3, "D": 5, "R": 15}
PROPOSALS_PER_DRAW = 256
#: The log-likelihood is ranked to two decimals.
LOG_LIK_TOLERANCE = 0.005


class NormalMeanPosterior:
    """A standard normal prior and proposal for a mean, and one observation with a known SD."""

    dimension, sign_count, auxiliary_count = 1, 1, 0

    def __init__(self, observation_sd):
        self.precision, self.proposals = observation_sd**-2, []

    def tabulate(self, points):
        mean = stats.norm.ppf((points + 0.5) / 2**32).astype(np.float32)
        self.proposals.append(mean.ravel())
        columns = {"mean": np.zeros(1, np.uint32)}
        log_weights = -self.precision * mean**2 / 2
        return ProposalBatch(mean, np.ones_like(mean), log_weights, mean.mT, columns)

    def compute_statistics(self, counts):
        return self.precision * np.reshape(counts, (-1, 1))

    def complete_draws(self, values, log_weights, auxiliary):
        return values


def fit_by_importance(study, datasets):
    """Return the fits by data set number."""
    sampler = build_sampler(
        "jax", study.posterior_spec, study, proposals_per_draw=PROPOSALS_PER_DRAW
    )
    fits = fit_datasets(sampler, datasets, study.parameter_index)
    return {dataset.number: fit for dataset, fit in fits}


def fit_first_replicate(study):
    chosen, dataset = simulate_dataset(study)
    (fit,) = fit_by_importance(study, [dataset]).values()
    assert fit.sampler == "importance"
    return chosen, fit


def collect_fits(study, numbers, sampler=None):
    fits = {number: fit for number, _, fit in simulate_and_fit(study, numbers, sampler)}
    return [fits[number] for number in numbers]


def assert_log_lik_matches_oracle(study, chosen, fit):
    draws = fit.draws.reshape(study.parameter_index.size, -1).astype(float)
    values = study.parameter_index.to_values(draws)
    expected = oracle.compute_log_likelihood(study, values, chosen)
    np.testing.assert_allclose(values["log_lik"], expected, rtol=0, atol=LOG_LIK_TOLERANCE)


def compute_arviz_pareto_k(log_weights):
    return float(array_stats.psislw(-log_weights.astype(float))[1])  # It negates its argument.


def test_importance_sampler_imports_no_model_code():
    script = (
        "import sys, seulab.inference.importance.sampler, seulab.inference.retries;"
        "assert not {'seulab.model', 'jax'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_importance_sampler_matches_a_conjugate_posterior_and_returns_uncovered_datasets():
    covered, uncovered = Dataset(np.array(2), 0, 1), Dataset(np.array(9), 0, 2)
    results = ImportanceResampler(NormalMeanPosterior(0.5), SamplingSettings(), 64).sample(
        [covered, uncovered]
    )
    dataset, draws = next(results)
    assert dataset is covered
    assert stats.kstest(draws.values["mean"], stats.norm(1.6, 0.2**0.5).cdf).pvalue > FALSE_ALARM
    with pytest.raises(StopIteration) as stop:
        next(results)
    assert stop.value.value == [uncovered]


@pytest.mark.parametrize("proposal_count", [2048, 300_000])
@pytest.mark.parametrize("shape", [-0.9, 0.2, 0.7, 1.5, 4])
def test_estimate_pareto_k_equals_arviz_if_the_tail_is_above_the_floor(shape, proposal_count):
    weights = stats.genpareto.rvs(shape, size=proposal_count, random_state=0)
    floor = np.quantile(weights, 0.9)
    pareto_k = estimate_pareto_k(weights[weights > floor], floor, proposal_count)
    assert pareto_k == pytest.approx(compute_arviz_pareto_k(np.log(weights)), abs=1e-6)


def test_estimate_pareto_k_corrects_for_a_floor_inside_the_tail():
    """The tail has 1,500 weights, of which those at its start survive with probability 1/4.

    So the 1,500 largest survivors include weights from the uniform bulk.
    """
    rng, errors, uncorrected_errors = np.random.default_rng(0), [], []
    for _ in range(20):
        weights = np.append(rng.random(248_000), 1 + rng.exponential(size=2000))
        floor = 4 * np.sort(weights)[-1500]
        survivors = weights[rng.random(len(weights)) * floor < weights]
        expected = compute_arviz_pareto_k(np.log(weights))
        errors.append(estimate_pareto_k(survivors, floor, len(weights)) - expected)
        uncorrected_errors.append(estimate_pareto_k(survivors, 0.0, len(weights)) - expected)
    assert stats.ttest_1samp(errors, 0).pvalue > FALSE_ALARM
    assert stats.ttest_1samp(uncorrected_errors, 0).pvalue < FALSE_ALARM
    assert np.std(errors) < 1.5 / 1500**0.5  # The standard error of k itself, at k = 0.5.


def test_estimate_pareto_k_is_nan_for_constant_weights():
    assert np.isnan(estimate_pareto_k(np.ones(5000), 0.0, 5000))


def test_importance_sampler_reports_the_pareto_k_of_the_raw_weights():
    """The set has under 10 proposals per draw, so every fit weights all of it."""
    posterior = NormalMeanPosterior(1)
    datasets = [Dataset(np.array(x), 0, number) for number, x in enumerate([3, 3.5, 4], 1)]
    results = list(ImportanceResampler(posterior, SamplingSettings(), 9).sample(datasets))
    assert len(results) == len(datasets)
    for dataset, draws in results:
        log_weights = stats.norm.logpdf(dataset.counts, np.concatenate(posterior.proposals))
        assert draws.pareto_k == pytest.approx(compute_arviz_pareto_k(log_weights), abs=1e-3)


@pytest.mark.parametrize("case", ["m_0", "m_03", "m_2", "m_3", "all risky", "two consequences"])
def test_draws_match_the_oracle_posterior(case):
    study = build_study(case)
    chosen, fit = fit_first_replicate(study)
    assert_is_posterior(study, chosen, fit.draws)


@pytest.mark.parametrize(
    "case",
    [
        *({"design": {"M": 12, "K": K, "D": 2, "R": 6}} for K in (2, 3, 4, 5)),
        *({"case": case} for case in ("m_2", "m_3", "all risky")),
    ],
)
def test_log_lik_matches_the_parameters_of_every_antithetic_variant(case):
    study = build_study(**case)
    assert_log_lik_matches_oracle(study, *fit_first_replicate(study))


@pytest.mark.parametrize("location", [2, 4.8, 5, 8])
def test_log_lik_is_accurate_at_any_sensitivity(location):
    design, prior = {"N": 150, "K": 3, "S": 16}, f"lognormal({location}, 0.5)"
    study = build_study(model="m_1", design=design, priors={"alpha": prior}, max_attempts=1)
    assert bool(study.proposals_per_draw) == (location < 5)  # The 99% quantile passes 400.
    numbers = range(1, 9)
    replicates = simulate_replicates(study, numbers)
    for replicate, fit in zip(replicates, collect_fits(study, numbers), strict=True):
        assert_log_lik_matches_oracle(study, replicate.chosen, fit)


def test_draws_match_hmc_where_few_proposals_have_weight():
    """At this alpha many fits fall back to HMC, and the others are the hardest that do not."""
    study, numbers = build_study(design=BASE_DESIGN, truth={"alpha": 7}), range(1, 161)
    fits = collect_fits(study, numbers)
    hmc = fit_replicates(study, numbers, build_sampler("jax", study.posterior_spec, study))
    uses_hmc = np.array([fit.sampler != "importance" for fit in fits])
    assert 0.1 < uses_hmc.mean() < 0.8
    assert [np.isnan(fit.pareto_k) for fit in fits] == uses_hmc.tolist()
    for name, subset in itertools.product(("mean", "sd", "q95"), (uses_hmc, ~uses_hmc)):
        estimates = np.array([getattr(fit.summary, name) for fit in fits])
        differences = ((estimates - getattr(hmc, name)) / hmc.sd)[subset]
        p_values = stats.ttest_1samp(differences[:, [1, -2, -1]], 0).pvalue
        assert p_values.min() > FALSE_ALARM / 18, name


def test_an_uncovered_dataset_falls_back_to_hmc_in_the_first_attempt():
    study = build_study(design=BASE_DESIGN, truth={"alpha": 40}, max_attempts=1)
    assert study.proposals_per_draw
    assert ("hmc", "ok") in [(fit.sampler, fit.status) for fit in collect_fits(study, range(1, 9))]


def test_unconverged_draws_are_replaced_and_not_extended():
    study = build_study(max_attempts=2)
    (first,) = collect_fits(study, [1])
    with mock.patch("seulab.inference.retries.check_convergence", return_value="ESS is low"):
        (second,) = collect_fits(study, [1])
    assert (first.sampler, first.attempts, second.attempts) == ("importance", 1, 2)
    assert np.isin(second.draws[0], first.draws[0]).mean() < 0.01
    assert_is_posterior(study, simulate_dataset(study)[0], second.draws)


@pytest.mark.parametrize(
    ("design", "truth", "expected"),
    [
        (BASE_DESIGN, {"alpha": 2, "delta_concentration": 5}, True),
        (BASE_DESIGN, {"beta_sd": 0.01}, False),
        (BASE_DESIGN, {"beta": [[0] * 5] * 3}, False),
        (BASE_DESIGN | {"D": 1}, {"alpha": 2}, False),
        (BASE_DESIGN | {"D": 1}, {}, True),
    ],
)
def test_study_shares_proposals_only_if_its_posteriors_are_dispersed(design, truth, expected):
    assert bool(build_study(design=design, truth=truth).proposals_per_draw) == expected


def test_fit_does_not_depend_on_its_block():
    study = build_study(design=BASE_DESIGN)
    full, subset = fit_replicates(study, range(1, 201)), fit_replicates(study, range(14, 170))
    for expected, actual in zip(full, subset, strict=True):
        np.testing.assert_array_equal(actual, expected[13:169])


@pytest.mark.parametrize("concentration", [0.15, 0.5])
def test_delta_has_the_prior_tail_mass_without_sensitivity(concentration):
    """With no sensitivity the posterior is the prior. Each seed has its own proposal set."""
    priors = {"delta_concentration": concentration, "alpha": "lognormal(-6, 0.1)"}
    quantile, fractions = stats.beta.ppf(0.01, concentration, concentration), []
    for seed in range(12):
        study = build_study("m_03", design=build_study().design, priors=priors, seed=seed)
        rows, fits = study.parameter_index.select(["delta"]), collect_fits(study, range(1, 17))
        fractions.append(np.mean([fit.draws[rows] < quantile for fit in fits]))
    assert stats.ttest_1samp(fractions, 0.01).pvalue > FALSE_ALARM


def test_error_of_a_mean_over_replicates_is_near_its_standard_error():
    """With no sensitivity every posterior is the prior, so a common error is most visible."""
    study = build_study(design=BASE_DESIGN, priors={"alpha": "lognormal(-9, 1)"})
    beta_sd = fit_replicates(study, range(1, 1025)).sd[:, study.parameter_index.select(["beta"])]
    z = stats.ttest_1samp(beta_sd**2, 1).statistic
    documented_ratio = 1.2  # From docs/importance-resampling.md.
    assert stats.chi2.sf(((z / documented_ratio) ** 2).sum(), len(z)) > FALSE_ALARM


def test_ess_gives_the_error_of_a_posterior_mean_or_slightly_overstates_it():
    """Refit the same data sets on other proposal sets. Only pairs of seeds are independent."""
    study, ratios = build_study(design=BASE_DESIGN), []
    counts = {
        replicate.number: study.posterior_spec.count_choices(replicate.chosen)
        for replicate in simulate_replicates(study, range(1, 129))
    }

    def estimate_means(seed):
        fits = fit_by_importance(study, [Dataset(counts[n], seed, n) for n in counts])
        summaries = [fits[number].summary for number in counts]
        return np.array([(s.mean, s.sd**2 / s.ess_bulk) for s in summaries]).swapaxes(0, 1)

    for seed in range(0, 16, 2):
        (means_1, variances_1), (means_2, variances_2) = map(estimate_means, (seed, seed + 1))
        ratios.append(np.mean((means_1 - means_2) ** 2 / (variances_1 + variances_2)) ** 0.5)
    assert stats.ttest_1samp(ratios, 1, alternative="greater").pvalue > FALSE_ALARM
    assert stats.ttest_1samp(ratios, 0.95, alternative="less").pvalue > FALSE_ALARM


def test_equal_datasets_have_different_ranked_draws():
    study = build_study()
    counts = simulate_dataset(study)[1].counts
    numbers = [*range(1, 129), get_replicates_per_proposal_set(PROPOSALS_PER_DRAW) + 1]
    fits = fit_by_importance(study, [Dataset(counts, study.seed, number) for number in numbers])
    *first_set, second_set = (fits[number].draws[0].ravel() for number in numbers)
    ranked = np.array(first_set)[:, ::40]
    assert len(np.unique(ranked)) > 0.9 * ranked.size
    assert np.isin(second_set, first_set).mean() < 0.1 < np.isin(first_set[0], first_set[1:]).mean()
