"""PSIS-LOO, against ArviZ and the exact leave-one-out densities of a normal mean."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

from seulab.diagnostics.loo import (
    ModelScore,
    Outcome,
    classify_difference,
    compute_pointwise_loo,
    compute_standard_error,
    sum_by_unit,
    tabulate_loo,
)


def test_compute_pointwise_loo_matches_exact_densities():
    rng, count = np.random.default_rng(0), 30
    observations = rng.normal(size=count)
    means = rng.normal(observations.mean(), count**-0.5, 4000)
    log_likelihood = stats.norm.logpdf(observations[:, None], means)
    loo_means = (observations.sum() - observations) / (count - 1)
    expected = stats.norm.logpdf(observations, loo_means, np.sqrt(1 + 1 / (count - 1)))
    standard_errors = log_likelihood.std(axis=1) / np.sqrt(len(means))
    estimate = compute_pointwise_loo(log_likelihood)
    assert (abs(estimate.elpd - expected) < 5 * standard_errors).all()
    assert (estimate.pareto_k < 0.7).all()


@pytest.mark.parametrize("draw_count", [25, 57, 250])
def test_compute_pointwise_loo_equals_arviz_loo(draw_count):
    scales = np.geomspace(0.01, 5, 150)[:, None, None]
    log_likelihood = -np.random.default_rng(0).exponential(scales, (150, 4, draw_count))
    log_likelihood[1] = np.maximum(log_likelihood[1], -0.001)  # Its tail is constant.
    log_likelihood[1, 0, 0] = 0.5
    elpd, pareto_k, _ = array_stats.loo(log_likelihood, chain_axis=1, draw_axis=2)
    estimate = compute_pointwise_loo(log_likelihood.reshape(150, -1))
    np.testing.assert_allclose(estimate[:2], (elpd, pareto_k), rtol=1e-12)


def test_compute_pointwise_loo_handles_constant_and_repeated_rows():
    heavy_tailed = -np.random.default_rng(0).exponential(2, 1000)
    estimate = compute_pointwise_loo(np.array([heavy_tailed, np.full(1000, -0.5), heavy_tailed]))
    assert (estimate.elpd[1], estimate.pareto_k[1]) == (-0.5, 0)
    assert estimate.elpd[0] == estimate.elpd[2]
    assert estimate.is_unreliable.tolist() == [True, False, True]


@pytest.mark.parametrize(("draw_count", "max_pareto_k"), [(100, 0.5), (4000, 0.7)])
def test_limit_on_pareto_k_depends_on_the_number_of_draws(draw_count, max_pareto_k):
    scales = np.linspace(0.1, 1.2, 100)[:, None]
    estimate = compute_pointwise_loo(
        -np.random.default_rng(0).exponential(scales, (100, draw_count))
    )
    assert estimate.is_unreliable.tolist() == (estimate.pareto_k > max_pareto_k).tolist()


def test_sum_by_unit_orders_units_and_skips_absent_ones():
    assert sum_by_unit(np.array([1, 2, 4, 8]), np.array([5, 0, 5, 2])).tolist() == [2, 8, 5]


def test_tabulate_loo_sorts_models_and_pairs_their_differences():
    elpd = np.array([-1.0, -3.0])
    table = tabulate_loo(
        {"b": ModelScore(elpd - 1, 0 * elpd), "a": ModelScore(elpd, 0 * elpd)}, "b"
    )
    assert table.difference_from_fitted.tolist() == [2, 0]
    assert table.model.tolist() == ["a", "b"]
    assert (table.difference.tolist(), table.difference_se.tolist()) == ([0, -2], [0, 0])
    assert table.elpd_se.tolist() == pytest.approx([2**0.5] * 2)


def test_error_bound_covers_the_exact_density_of_an_outlier():
    rng = np.random.default_rng(0)
    observations = np.append(rng.normal(size=9), 12)
    means = rng.normal(observations.mean(), 10**-0.5, 1000)
    estimate = compute_pointwise_loo(stats.norm.logpdf(observations[:, None], means))
    expected = stats.norm.logpdf(12, observations[:9].mean(), np.sqrt(1 + 1 / 9))
    assert estimate.is_unreliable[-1]
    assert abs(estimate.elpd[-1] - expected) < estimate.error_bound[-1]
    np.testing.assert_array_equal(estimate.error_bound > 0, estimate.is_unreliable)


@pytest.mark.parametrize("subject_count", [3, 30])
def test_differences_between_subjects_rarely_give_a_false_verdict(subject_count):
    rng, subjects, replicate_count = np.random.default_rng(0), np.arange(subject_count * 100), 1000
    subjects //= 100
    false_counts = np.zeros(2)
    for _ in range(replicate_count):
        values = rng.normal(rng.normal(0, 0.5, subject_count)[subjects])
        errors = compute_standard_error(values, subjects), compute_standard_error(values)
        false_counts += [
            classify_difference(values.sum(), error, 0, subject_count) == Outcome.CLEAR
            for error in errors
        ]
    limit = stats.binom.isf(1e-4, replicate_count, 2 * stats.norm.sf(2))
    assert false_counts[0] < limit < false_counts[1]


@pytest.mark.parametrize(
    ("difference", "standard_error", "error_bound", "expected"),
    [
        (-800, 50, 30, Outcome.CLEAR),
        (110, 50, 30, Outcome.UNRELIABLE),
        (90, 50, 30, Outcome.UNCLEAR),
        (20, 50, 30, Outcome.UNCLEAR),
        (3, 0.1, 0, Outcome.UNCLEAR),
    ],
)
def test_classify_difference(difference, standard_error, error_bound, expected):
    assert classify_difference(difference, standard_error, error_bound) == expected
