"""Posterior summaries, R-hat and ESS, and the convergence criteria."""

import subprocess
import sys

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from seulab.inference.convergence import check_convergence
from seulab.inference.summary import select_summarizer, summarize_draws, summarize_draws_with_numpy

AXES = {"chain_axis": 1, "draw_axis": 2}
NAMES = list("abcdef")
SUMMARIZERS = [summarize_draws, summarize_draws_with_numpy]


def generate_chains(kind, shape=(4, 1000)):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(len(NAMES), *shape))
    is_first_chain = (np.arange(shape[0]) == 0)[:, None]
    return {
        "independent": noise,
        "autocorrelated": lfilter([1], [1, -0.95], noise),
        "antithetic": lfilter([1], [1, 0.7], noise),
        "heavy-tailed": rng.standard_cauchy(noise.shape),
        # Single precision makes the tie between the two middle values exact for ArviZ too.
        "rejections": noise.astype(np.float32).repeat(3, axis=2)[..., : shape[1]],
        "shifted chain": noise + is_first_chain,
        "scaled chain": noise * (1 + 2 * is_first_chain),
        "large offset": noise + 1e7,
        "outlier": np.where(noise == noise.max(), 1e9, noise).astype(np.float32),
        "skewed": np.exp(4 * noise),
        "bounded": rng.random(noise.shape, np.float32),
        "U-shaped": rng.beta(0.15, 0.15, noise.shape).astype(np.float32),
        "discrete": noise.round().astype(np.float32),
        "single precision": noise.astype(np.float32),
    }[kind]


@pytest.mark.parametrize("summarizer", SUMMARIZERS)
@pytest.mark.parametrize("shape", [(4, 1000), (2, 502), (3, 3000)])
@pytest.mark.parametrize(
    "kind",
    [
        *("independent", "autocorrelated", "antithetic", "heavy-tailed", "rejections"),
        *("shifted chain", "scaled chain", "large offset", "outlier", "skewed", "discrete"),
        *("bounded", "U-shaped", "single precision"),
    ],
)
def test_summarizer_matches_arviz(kind, shape, summarizer):
    draws = generate_chains(kind, shape)
    summary, exact = summarizer(draws), draws.astype(float)
    np.testing.assert_allclose(summary.rhat, array_stats.rhat(exact, **AXES), rtol=1e-4)
    np.testing.assert_allclose(summary.ess_bulk, array_stats.ess(exact, **AXES), rtol=1e-3)
    tail_ess = array_stats.ess(exact, method="tail", prob=(0.05, 0.95), **AXES)
    np.testing.assert_allclose(summary.ess_tail, tail_ess, rtol=1e-3)
    quantiles = np.quantile(exact, [0.05, 0.5, 0.95], axis=(1, 2))
    np.testing.assert_allclose([summary.q05, summary.q50, summary.q95], quantiles, rtol=1e-12)
    np.testing.assert_allclose(summary.sd, exact.std(axis=(1, 2), ddof=1), rtol=1e-6)


def test_summarize_draws_does_not_tie_two_chains_stuck_at_close_values():
    draws = np.random.default_rng(0).normal(size=(60, 4, 1000)).astype(np.float32)
    draws[:, 0, :160], draws[:, 1, -160:] = 0.5, 0.502
    expected = array_stats.rhat(draws.astype(float), **AXES)
    np.testing.assert_allclose(summarize_draws(draws).rhat, expected, rtol=1e-4)


def test_select_summarizer_uses_the_kernels_for_a_large_fit():
    assert select_summarizer(5000, 4000) is summarize_draws


def test_select_summarizer_does_not_load_numba_for_a_small_fit():
    script = (
        "import sys, numpy; from seulab.inference import retries, summary;"
        "summary.select_summarizer(20, 4000)(numpy.random.rand(20, 4, 1000));"
        "assert 'numba' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("kind", "divergence_rate", "expected"),
    [
        ("independent", 0.0009, ""),
        ("independent", 0.001, "diverged"),
        ("shifted chain", 0, "R-hat"),
        ("scaled chain", 0, "R-hat"),
    ],
)
def test_check_convergence_names_the_failed_criterion(kind, divergence_rate, expected):
    reason = check_convergence(summarize_draws(generate_chains(kind)), divergence_rate, NAMES)
    assert expected in reason
    assert bool(reason) == bool(expected)


def test_check_convergence_rejects_low_ess():
    summary = summarize_draws(generate_chains("independent"))._replace(ess_tail=np.full(6, 399))
    assert check_convergence(summary, 0, NAMES) == "ESS of a is 399, below 400"


@pytest.mark.parametrize("summarizer", SUMMARIZERS)
def test_check_convergence_rejects_a_constant_parameter_except_log_lik(summarizer):
    summary = summarizer(np.ones((1, 4, 1000)))
    assert np.isnan([summary.rhat, summary.ess_bulk, summary.ess_tail]).all()
    assert check_convergence(summary, 0, ["alpha"]) == "alpha never changed"
    assert check_convergence(summary, 0, ["log_lik"]) == ""


@pytest.mark.parametrize("summarizer", SUMMARIZERS)
@pytest.mark.parametrize("chain_values", [(0, 1, 2, 3), (0, 0, 1, 1)])
def test_check_convergence_rejects_chains_stuck_at_different_values(chain_values, summarizer):
    draws = np.zeros((1, 4, 1000)) + np.array(chain_values)[:, None]
    assert "R-hat" in check_convergence(summarizer(draws), 0, ["log_lik"])
