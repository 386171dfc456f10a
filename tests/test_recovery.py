"""Simulation, scoring and reporting of recovery studies, with stub samplers that inject faults."""

import re

import numpy as np
import oracle
import pandas as pd
import pytest
from cases import CASES, UNCERTAIN, build_study
from scipy import stats

from seulab.diagnostics.paired_differences import compute_paired_difference
from seulab.diagnostics.recovery import ScoreAccumulator
from seulab.inference.protocol import Draws
from seulab.inference.retries import Fit
from seulab.model.marginals import compute_prior_marginals
from seulab.reporting.labels import get_label
from seulab.studies import tables
from seulab.studies.fitting import fit_replicates
from seulab.studies.records import build_study_record
from seulab.studies.replicate_fits import Estimates, ReplicateFits
from seulab.studies.simulation import simulate_replicates
from seulab.workflows.recover.contents import RecoveryContents
from seulab.workflows.recover.text import format_contraction

FALSE_POSITIVE_RATE = 1e-4
SMALL_STUDY = {
    "design": {"M": 12, "K": 3, "D": 1, "R": 5},
    "priors": {"alpha": "lognormal(1.5, 0.5)"},
}


class StubSampler:
    """A sampler that resamples prior draws by their likelihood, with an optional `fault`."""

    attempts = 2

    def __init__(self, settings, fault=None, faulty_replicate=None):
        self.study, self.fault, self.faulty_replicate = settings, fault, faulty_replicate
        self.chosen = {r.number: r.chosen for r in simulate_replicates(settings, range(1, 201))}
        self.prior = oracle.draw_prior(settings, 6000, np.random.default_rng(0))

    def sample(self, datasets, attempt):
        for dataset in datasets:
            is_faulty = self.faulty_replicate in (None, dataset.number)
            yield dataset, self.resample(dataset.number, self.fault if is_faulty else None, attempt)

    def resample(self, number, fault, attempt):
        if fault == "crashes" or (fault == "crashes once" and attempt == 0):
            return "it crashed"
        log_lik = oracle.compute_log_likelihood(self.study, self.prior, self.chosen[number])
        weights = np.exp(0 * log_lik if fault == "ignores the data" else log_lik)
        indices = np.random.default_rng(number).choice(
            len(weights), 1000, p=weights / weights.sum()
        )
        values = {name: a[..., indices] for name, a in (self.prior | {"log_lik": log_lik}).items()}
        if fault == "too narrow":
            values["log_alpha"] = (values["log_alpha"] + values["log_alpha"].mean()) / 2
        if fault == "drifts":
            values["log_alpha"] = np.sort(values["log_alpha"])
        return Draws(values, np.zeros((2, 500), bool), 0.0)


def accumulate_fits(settings, fits):
    accumulator = tables.RecoveryAccumulator(settings)
    accumulator.add(fits)
    return accumulator


@pytest.mark.parametrize(
    ("fault", "expected_rejections"),
    [(None, set()), ("ignores the data", {"log_lik"}), ("too narrow", {"alpha", "log_alpha"})],
)
def test_calibration_rejects_only_faulty_samplers(fault, expected_rejections):
    settings = build_study(**SMALL_STUDY, max_attempts=1)
    fits = fit_replicates(settings, range(1, 201), StubSampler(settings, fault))
    tests = pd.DataFrame(accumulate_fits(settings, fits).tabulate_calibration())
    is_rejected = tests.p_value < FALSE_POSITIVE_RATE / len(tests)
    assert set(tests.parameter[is_rejected]) == expected_rejections


@pytest.mark.parametrize(
    ("fault", "status"), [("crashes", "failed"), ("drifts", "unconverged"), ("crashes once", "ok")]
)
def test_faulty_fit_is_counted_and_changes_no_other_row(fault, status):
    settings = build_study(**SMALL_STUDY)
    expected = fit_replicates(settings, range(1, 6), StubSampler(settings))
    fits = fit_replicates(settings, range(1, 6), StubSampler(settings, fault, faulty_replicate=2))
    assert fits.status.tolist() == ["ok", status, "ok", "ok", "ok"]
    assert fits.attempts[1] == 2
    np.testing.assert_array_equal(fits.truth, expected.truth)
    np.testing.assert_array_equal(np.delete(fits.mean, 1, 0), np.delete(expected.mean, 1, 0))
    summary = pd.DataFrame(accumulate_fits(settings, fits).tabulate_summary()).iloc[0]
    assert (summary.n_fits, summary.n_failed) == (5, status == "failed")
    assert summary.n_unconverged == (status == "unconverged")
    assert summary.bias == pytest.approx(np.nanmean(fits.mean[:, 0] - fits.truth[:, 0]))


def test_accumulated_metrics_match_definitions():
    settings = build_study(**SMALL_STUDY)
    fits = fit_replicates(settings, range(1, 41), StubSampler(settings))
    accumulator = accumulate_fits(settings, fits.select_rows(slice(15)))
    accumulator.add(fits.select_rows(slice(15, None)))
    summary = pd.DataFrame(accumulator.tabulate_summary()).set_index("parameter").loc["log_alpha"]
    rows = pd.DataFrame(tables.tabulate_replicates(fits, accumulator.names)).query(
        "parameter == 'log_alpha'"
    )
    error = rows["mean"] - rows.truth
    expected = {
        "bias": error.mean(),
        "bias_se": error.sem(),
        "rmse": np.sqrt((error**2).mean()),
        "width": (rows.q95 - rows.q05).mean(),
        "coverage": rows.truth.between(rows.q05, rows.q95).mean(),
        "contraction": 1 - (rows.sd**2).mean() / 0.25,
        "prior_rmse": np.sqrt(((rows.truth - 1.5) ** 2).mean()),
        "prior_width": stats.norm.ppf(0.95),
    }
    assert summary[list(expected)].to_dict() == pytest.approx(expected)


def test_standard_errors_match_sd_over_repeated_studies():
    rng, study_count = np.random.default_rng(0), 2000
    first = rng.normal(size=(400, study_count)) ** 2
    second = (np.sqrt(first) + rng.normal(0, 0.3, first.shape)) ** 2
    unpaired = ScoreAccumulator.from_scores({"rmse": first}).compute_metrics()
    paired = np.array(
        [compute_paired_difference("rmse", a, b) for a, b in zip(first.T, second.T, strict=True)]
    )
    for values, errors in ((unpaired["rmse"], unpaired["rmse_se"]), paired.T):
        assert errors.mean() == pytest.approx(values.std(), rel=4 / np.sqrt(2 * study_count))


@pytest.mark.parametrize("case", ["m_03", "m_2", "m_3", "h_m01", "h_m02"])
def test_truths_and_baselines_follow_the_priors(case):
    settings, replicate_count = build_study(case), 1000
    truths = np.hstack(
        [
            settings.parameter_index.stack(r.truth)
            for r in simulate_replicates(settings, range(replicate_count))
        ]
    )[:-1]
    values = oracle.draw_prior(settings, 100_000, np.random.default_rng(0))
    draws = settings.parameter_index.stack(values | {"log_lik": np.zeros(100_000)})[:-1]
    prior = compute_prior_marginals(settings.posterior_spec, settings.parameter_index)
    max_z = stats.norm.isf(FALSE_POSITIVE_RATE / (10 * len(truths)))
    for sample in (truths, draws):
        is_covered = (prior.q05[:-1, None] < sample) & (sample < prior.q95[:-1, None])
        tolerance = max_z * 0.3 / np.sqrt(sample.shape[1] / 2)
        assert np.abs(is_covered.mean(axis=1) - 0.9).max() < tolerance
    deviation = draws - prior.mean[:-1, None]
    for terms in (deviation, deviation**2 - prior.sd[:-1, None] ** 2):
        assert (np.abs(terms.mean(axis=1)) < max_z * stats.sem(terms, axis=1) * np.sqrt(2)).all()


@pytest.mark.parametrize("case", ["m_2", "h_m02"])
def test_simulated_choices_follow_the_likelihood(case):
    settings = build_study(case)
    replicates = list(simulate_replicates(settings, range(400)))
    for replicate in replicates[:3]:
        expected = oracle.compute_log_likelihood(settings, replicate.truth, replicate.chosen)
        np.testing.assert_allclose(replicate.truth["log_lik"], expected)
    p = np.concatenate([r.probabilities for r in replicates])
    slots = np.arange(len(settings.design.members))
    is_chosen = np.concatenate(
        [np.isin(slots, settings.design.starts + r.chosen) for r in replicates]
    )
    for mask in (p < 0.2, p > 0.5):
        z = (is_chosen - p)[mask].sum() / np.sqrt((p * (1 - p))[mask].sum())
        assert abs(z) < stats.norm.isf(FALSE_POSITIVE_RATE)


def test_conditions_share_truths_and_choices():
    def simulate_replicate(**overrides):
        return next(simulate_replicates(build_study(**overrides), [5]))

    small = simulate_replicate()
    large = simulate_replicate(model="m_1", design=UNCERTAIN | {"M": 30, "N": 9, "S": 5})
    np.testing.assert_array_equal(small.truth["beta"], large.truth["beta"])
    np.testing.assert_array_equal(small.chosen, large.chosen[:8])
    concentrated = simulate_replicate(priors={"delta_concentration": 10})
    assert small.truth["log_alpha"] == concentrated.truth["log_alpha"]
    assert 0 < (concentrated.truth["delta"][0] - 0.5) / (small.truth["delta"][0] - 0.5) < 1


def test_numeric_truth_setting_fixes_parameter():
    truth = next(
        simulate_replicates(build_study(truth={"alpha": 7, "delta": [0.25, 0.75]}), [1])
    ).truth
    assert np.exp(truth["log_alpha"]).item() == pytest.approx(7)
    assert truth["delta"].ravel().tolist() == [0.25, 0.75]


def test_shared_delta_is_scored_against_each_cell_truth():
    settings = build_study(design=CASES["no predictors"]["design"], model="h_m01", truth={"tau": 1})
    fits, names = fit_replicates(settings, [1]), settings.parameter_index.names
    shared_row, cell_row = names.index("delta[2]"), names.index("delta_cell[3,2]")
    assert fits.mean[0, cell_row] == fits.mean[0, shared_row]
    assert fits.truth[0, cell_row] != fits.truth[0, shared_row]


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("m_3", ["log_alpha", "log_omega", "beta_contrast", "delta"]),
        ("h_m02", ["log_alpha", "gamma0", "sigma", "beta_contrast", "delta", "tau"]),
    ],
)
def test_report_headline_has_every_nonredundant_family(case, expected):
    settings = build_study(case)
    size = settings.parameter_index.size
    estimates = Estimates(np.ones((8, size)), np.ones(size), np.arange(size))
    fits = ReplicateFits.from_fits([(1, Fit("ok", 1), estimates)], [1], size)
    accumulator = tables.RecoveryAccumulator(settings)
    # Renaming `alpha` simulates the parameter of a new model component.
    accumulator.names = [re.sub("^alpha", "novel", name) for name in accumulator.names]
    accumulator.add(fits)
    record = build_study_record(settings) | accumulator.count_fits()
    families = pd.DataFrame(accumulator.tabulate_families())
    headline = format_contraction(RecoveryContents(None, None, None, families, None, record))
    assert re.findall(r"% for ([^,.]+)", headline) == ["novel", *map(get_label, expected)]
