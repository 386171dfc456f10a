"""The groups of `posterior.nc`, and the values that ArviZ computes from them."""

from dataclasses import replace
from unittest import mock

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from prior_fits import CASES, MILD_ALPHA, build_menus, build_prior_fit, get_case, get_draws
from scipy import linalg, special, stats
from test_fit import simulate_sensitive_table

import seulab
from seulab.model.builder import FitSettings
from seulab.workflows.fit import pointwise, prior_draws
from seulab.workflows.fit.prior_draws import sample_prior
from seulab.workflows.fit.resources import get_sampler_options
from seulab.workflows.fit.sampling import sample_posterior
from seulab.workflows.fit.stored_model import load_data_model
from seulab.workflows.fit.summaries import build_fit_result
from seulab.workflows.fit.transfer import export_checkpoint

pytestmark = pytest.mark.xdist_group("fit_outputs")
SHARED_GROUPS = "sample_stats", "log_likelihood", "log_prior", "posterior_predictive", "measures"


def assert_draws_agree(tree):
    for name in (*SHARED_GROUPS, "prior"):
        for dimension in ("chain", "draw"):
            assert tree[name].indexes[dimension].equals(tree["posterior"].indexes[dimension])
    assert set(tree["prior_predictive"]["draw"].values) <= set(tree["prior"]["draw"].values)


@pytest.mark.parametrize("case", CASES)
def test_prior_group_has_the_prior_s_quantiles(case, monkeypatch):
    _, result = get_case(case)
    assert_draws_agree(result.posterior)
    assert np.isfinite(result.posterior["log_prior"].to_dataset().to_dataarray()).all()
    (_, data, spec), priors = load_data_model(result), result.priors.dropna(subset="q05")
    prior = result.posterior["prior"]
    assert list(prior) == list(result.posterior["posterior"])
    stored = np.vstack([prior[name].values.reshape(100, -1).T for name in prior])
    draws = sample_prior(spec, data.chosen, 2, 50, 0).draws
    np.testing.assert_array_equal(stored, draws.reshape(-1, 100))
    monkeypatch.setattr(prior_draws, "_TARGET_SIZE", 0)
    monkeypatch.setattr(pointwise, "_MAX_BATCH_DRAW_COUNT", 100)
    draws = sample_prior(spec, data.chosen, 2, 10_000, 0).draws[:-1].reshape(len(priors), -1)
    is_free = (priors["q95"] - priors["q05"] > 1e-6).to_numpy()
    for column, probability in {"q05": 0.05, "q95": 0.95}.items():
        fractions = (draws < priors[[column]].to_numpy()).mean(axis=1)[is_free]
        # 4.5 binomial errors, for some hundreds of rows; the tabled quantiles are within 0.002.
        assert np.abs(fractions - probability).max() < 4.5 * (0.0475 / 20_000) ** 0.5 + 0.002


def test_log_prior_matches_scipy():
    _, result = get_case("paired")

    def draw(name):
        return get_draws(result, name)

    def build_covariance(number_count):
        """The two indicators of the conditions are correlated, and precede the numeric terms."""
        return linalg.block_diag((np.eye(2) + 1) / 2, np.eye(number_count))

    lapse, contrasts = draw("lapse"), (np.eye(2) + 1) / 2
    beta_covariance = np.kron(build_covariance(1), np.kron(contrasts, np.eye(3)))
    expected = {
        "gamma0": stats.norm(1, 0.3).logpdf(draw("gamma0")),
        "gamma": stats.multivariate_normal(cov=0.3**2 * build_covariance(2)).logpdf(draw("gamma")),
        "sigma": stats.halfnorm(0, 0.5).logpdf(draw("sigma")),
        "beta": stats.norm.logpdf(draw("beta")).sum(axis=(1, 2)),
        "beta_coefficient": stats.multivariate_normal(cov=beta_covariance / 4).logpdf(
            draw("beta_coefficient").reshape(100, -1)
        ),
        "delta": stats.beta(1, 1).logpdf(draw("delta")[:, 0]),
        "lapse": stats.norm(-4.2, 1).logpdf(special.logit(lapse)) - np.log(lapse * (1 - lapse)),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(result.posterior["log_prior"][name].values.ravel(), values, 1e-6)
    assert set(get_case("fixed")[1].posterior["log_prior"]).isdisjoint({"delta", "lapse"})


def test_named_consequences_label_their_dimensions():
    table = build_menus("both", {"ann": "A"}).rename(columns={"p1": "bad", "p2": "ok", "p3": "top"})
    priors = MILD_ALPHA | {"delta_concentration": 3}
    result = build_prior_fit(table, probabilities="bad,ok,top", model="m_1", priors=priors)
    names = az.summary(result.posterior, kind="stats").index
    assert {"delta[bad to ok]", "beta[top, w2]", "beta_contrast[ok, w1]"} <= set(names)
    expected = {
        "delta": stats.beta(3, 3).logpdf(get_draws(result, "delta")[:, 0]),
        "alpha": stats.lognorm(0.5, scale=np.exp(1.5)).logpdf(get_draws(result, "alpha")),
    }
    for name, values in expected.items():
        actual = result.posterior["log_prior"][name].values.ravel()
        np.testing.assert_allclose(actual, values, atol=1e-4)


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    """A real fit of 300 choices, and its draws stored as those of a large fit are."""
    table = simulate_sensitive_table()
    directory = tmp_path_factory.mktemp("fit")
    options = {"model": "m_1", "priors": {"alpha": "lognormal(3, 0.3)"}}
    whole = seulab.fit(table, out=directory / "whole", cores=1, progress=False, **options)
    settings, data_model = FitSettings.parse(options), load_data_model(whole)
    export_checkpoint(whole, data_model.posterior_spec, path := directory / "draws.npz")
    slot_count = len(table)
    with (
        mock.patch.object(pointwise, "_TARGET_SIZE", 200 * slot_count),
        mock.patch.object(pointwise, "_STORED_SIZES", {1000: 1000 * slot_count}),
    ):
        sample = sample_posterior(
            data_model.posterior_spec,
            data_model.data.chosen,
            checkpoint_path=path,
            **get_sampler_options(settings, 1),
        )
    thinned = build_fit_result(data_model, settings, sample, dict(whole.record))
    replace(thinned, data=whole.data).save(directory / "thinned")
    return {name: seulab.FitResult.load(directory / name) for name in ("whole", "thinned")}


def test_thinned_fit_retains_every_draw_beside_groups_that_agree(fits):
    whole, thinned = fits.values()
    assert_draws_agree(thinned.posterior)
    assert thinned.posterior["posterior"].sizes["draw"] == 250
    assert thinned.draws.equals(whole.draws)
    assert "unthinned_posterior" not in whole.posterior
    for name in ("posterior", "log_likelihood", "log_prior", "measures"):
        group = thinned.posterior[name].to_dataset()
        xr.testing.assert_allclose(group, whole.posterior[name].to_dataset().sel(draw=group.draw))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
@pytest.mark.parametrize("name", ["whole", "thinned"])
def test_arviz_summary_and_loo_have_the_fit_s_values(fits, name):
    tree, expected = fits[name].posterior, fits[name].summary.set_index("parameter")
    summary = az.summary(tree, round_to="none")
    assert (abs(summary["mean"] - expected["mean"]) < 4 * summary["mcse_mean"]).all()
    loo = az.loo(tree, pointwise=True)
    assert np.isfinite(loo.pareto_k).all()
    # A nearly certain choice has nearly equal weights, whatever the shape of their tail.
    is_uncertain = tree["log_likelihood"]["chosen"].min(["chain", "draw"]) < -1e-3
    assert loo.pareto_k[is_uncertain].max() < loo.good_k
    # Plain importance sampling on all draws. One draw's log-likelihood has this SD.
    log_likelihood = fits["whole"].posterior["log_likelihood"]["chosen"].values.astype(float)
    elpd = -np.log(np.exp(-log_likelihood).mean(axis=(0, 1))).sum()
    assert abs(loo.elpd - elpd) < 4 * summary["mcse_mean"]["log_lik"]


@pytest.mark.parametrize("name", ["whole", "thinned"])
def test_power_scaling_shifts_alpha_as_a_grid_posterior_does(fits, name):
    """The prior on alpha is narrow and far below the truth, so it conflicts with the data."""
    result, grids = fits[name], np.meshgrid(np.linspace(2.5, 5, 90), np.linspace(0.5, 0.7, 90))
    (log_alpha, middle), problems = (grid.ravel() for grid in grids), result.data.problems
    eta = problems.lotteries @ np.array([0 * middle, middle, 0 * middle + 1])
    logits = np.exp(log_alpha) * eta[problems.members]
    totals = np.logaddexp.reduceat(logits, problems.starts)
    log_likelihood = (logits[problems.starts + result.data.chosen] - totals).sum(axis=0)
    log_prior = stats.lognorm(0.3, scale=np.exp(3)).logpdf(np.exp(log_alpha))
    weights = special.softmax(log_likelihood + log_prior + log_alpha)
    draws = result.posterior["posterior"]["log_alpha"].values.ravel()
    stored = {
        "prior": result.posterior["log_prior"].to_dataset().to_dataarray().sum("variable"),
        "likelihood": result.posterior["log_likelihood"]["chosen"].sum("choice"),
    }
    ess = az.ess(result.posterior)["log_alpha"].item()
    for group, density in {"prior": log_prior, "likelihood": log_likelihood}.items():
        # The derivative of a posterior mean in the power is this covariance.
        expected = np.cov(log_alpha, density, aweights=weights, ddof=0)[0, 1]
        terms = (draws - draws.mean()) * (stored[group] - stored[group].mean()).values.ravel()
        assert abs(terms.mean() - expected) < 4 * terms.std() / ess**0.5
    summary = az.psense_summary(result.posterior)
    assert summary["diagnosis"]["alpha"] == "potential prior-data conflict"
    assert summary["prior"]["delta[1]"] < summary["prior"]["alpha"] / 2


def test_predictive_groups_simulate_their_own_draws(fits):
    tree, data = fits["thinned"].posterior, fits["thinned"].data
    problems = data.problems
    for name in ("prior", "posterior"):
        chosen = tree[f"{name}_predictive"]["chosen"]
        draws = tree[name].to_dataset().sel(draw=chosen.draw)
        delta, alpha = draws["delta"].values.reshape(-1, 2), draws["alpha"].values.reshape(-1, 1)
        eta = delta.cumsum(axis=1) @ problems.lotteries[problems.members, 1:].T
        logits = (alpha * eta).astype(float)
        totals = np.logaddexp.reduceat(logits, problems.starts, axis=1)
        p = np.exp(logits[:, problems.starts] - totals)
        residuals = (chosen.values.reshape(p.shape) == 1) - p
        observed = logits[:, problems.starts + data.chosen] - totals
        np.testing.assert_allclose(draws["log_lik"].values.ravel(), observed.sum(axis=1), 1e-3)
        # Weighting by the deviation from a menu's mean detects draws that are out of step.
        for weights in (1, p - p.mean(axis=0)):
            assert abs((weights * residuals).sum()) < 4 * np.sqrt((weights**2 * p * (1 - p)).sum())


def test_arviz_plots_show_the_prior_and_the_predictive_groups(fits):
    tree = fits["thinned"].posterior
    plots = az.plot_prior_posterior(tree, backend="matplotlib")
    line = plots.viz["dist"]["log_alpha"].sel(group="prior").item()
    x, density = line.get_data()
    assert np.average(x, weights=density) == pytest.approx(3, abs=4 * 0.3 / 1000**0.5)
    for group in ("prior_predictive", "posterior_predictive"):
        plots = az.plot_ppc_rootogram(tree, group=group, backend="matplotlib")
        heights = plots.viz["predictive_markers"]["chosen"].item().get_offsets()[:, 1]
        counts = (tree[group]["chosen"] == 1).sum("choice")
        assert abs(heights[0] - counts.median()) < counts.std()
    plt.close("all")
