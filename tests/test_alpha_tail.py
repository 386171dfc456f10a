"""The upper tail of sensitivity, against quadrature, in fits that report convergence."""

from dataclasses import replace

import cases
import jax
import numpy as np
import pytest
from posteriors import FALSE_ALARM
from scipy import stats
from scipy.special import log_expit, logsumexp, softmax

from seulab import StudyDesign
from seulab.data.problems import Problems
from seulab.inference.dtypes import cast_tree
from seulab.inference.protocol import Dataset, Position
from seulab.inference.retries import fit_datasets
from seulab.model.count_likelihood import compute_count_log_likelihood
from seulab.model.distributions import LogNormal
from seulab.model.log_density import build_model_data
from seulab.model.posterior.choice_posterior import build_posterior
from seulab.model.samplers import build_sampler

WIDE_ALPHA = {"model": "m_1", "priors": {"alpha": "lognormal(2, 2)"}}
#: The widest prior that is sampled without jumps and step shortening.
NARROW_ALPHA = {"model": "m_1", "priors": {"alpha": "lognormal(4, 0.6)"}}
#: Omega then has the same prior as that alpha.
WIDE_KAPPA = {
    "model": "m_3",
    "priors": {"alpha": "lognormal(0, 1.2)", "kappa": "lognormal(2, 1.6)"},
}


def build_ridge(menu_count, repeat_count):
    """Offer a sure outcome against gambles. Choices split evenly at 0.5, and have no errors.

    The split confines delta to a ridge, which narrows as sensitivity grows. Return the design, the
    chosen indices, each gamble's win probability, and how often the sure outcome was preferred.
    """
    win_probabilities = np.linspace(0, 1, menu_count + 2)[1:-1]
    lotteries = np.array([[0, 1, 0], *([1 - p, 0, p] for p in win_probabilities)])
    members = np.tile([[0, index + 1] for index in range(menu_count)], (repeat_count, 1))
    sizes = np.full(len(members), 2)
    problems = Problems(np.zeros((0, 0)), lotteries, members.ravel(), sizes, 0 * sizes)
    sure_counts = repeat_count * (1 - np.sign(np.arange(menu_count) - menu_count // 2)) // 2
    chosen = (np.arange(repeat_count)[:, None] >= sure_counts).ravel().astype(int)
    return StudyDesign.from_problems(problems), chosen, win_probabilities, sure_counts


def compute_exact_quantiles(win_probabilities, sure_counts, repeat_count, prior, probabilities):
    """Return quantiles of log alpha by quadrature, with a grid for delta that is dense at 0.5."""
    log_alphas, grid = np.linspace(-5, 12, 341), np.linspace(-1, 1, 801) * np.arcsinh(5e6)
    delta, log_masses = 0.5 + 1e-7 * np.sinh(grid), []
    for log_alpha in log_alphas:
        logits = np.exp(log_alpha) * (delta[:, None] - win_probabilities)
        log_lik = log_expit(logits) @ sure_counts + log_expit(-logits) @ (
            repeat_count - sure_counts
        )
        log_prior = stats.norm.logpdf(log_alpha, prior.location, prior.scale)
        log_masses.append(logsumexp(log_lik, b=np.cosh(grid)) + log_prior)
    masses = softmax(log_masses)
    return np.interp(probabilities, masses.cumsum() - masses / 2, log_alphas)


@pytest.mark.parametrize(
    ("engine", "model", "menu_count", "repeat_count", "fit_count"),
    [
        ("jax", WIDE_ALPHA, 3, 6, 96),
        ("jax", WIDE_ALPHA, 19, 270, 96),
        ("jax", WIDE_ALPHA, 99, 2, 48),
        ("jax", WIDE_KAPPA, 3, 6, 96),
        ("jax", NARROW_ALPHA, 3, 6, 96),
        ("stan", WIDE_ALPHA, 3, 6, 10),
    ],
)
def test_converged_fits_have_the_exact_tail(engine, model, menu_count, repeat_count, fit_count):
    design, chosen, win_probabilities, sure_counts = build_ridge(menu_count, repeat_count)
    study = cases.build_study(**model, design=design)
    prior = LogNormal(4, 0.6) if model is NARROW_ALPHA else LogNormal(2, 2)
    quantiles = compute_exact_quantiles(
        win_probabilities, sure_counts, repeat_count, prior, [0.95, 0.99]
    )
    counts = study.posterior_spec.count_choices(chosen)
    datasets = [Dataset(counts, 0, number) for number in range(fit_count)]
    sampler = build_sampler(engine, study.posterior_spec, study)
    row = study.parameter_index.names.index("log_omega" if model is WIDE_KAPPA else "log_alpha")
    fractions = [
        (fit.draws[row].reshape(-1, 1) > quantiles).mean(axis=0)
        for _, fit in fit_datasets(sampler, datasets, study.parameter_index)
        if fit.status == "ok"
    ]
    assert fit_count - len(fractions) <= stats.binom.isf(FALSE_ALARM, fit_count, 0.02)
    assert stats.ttest_1samp(fractions, [[0.05, 0.01]]).pvalue.min() > FALSE_ALARM / 2


@pytest.mark.parametrize(
    ("case", "priors", "expected"),
    [
        ("m_1", {"alpha": "lognormal(4, 0.6)"}, False),
        ("m_1", {"alpha": "lognormal(4, 0.7)"}, True),
        ("m_2", {"alpha": "lognormal(2, 0.5)", "omega": "lognormal(2, 1)"}, True),
        ("m_3", {"alpha": "lognormal(2, 0.5)", "kappa": "lognormal(0, 0.5)"}, True),
        ("no predictors", {}, False),
        ("no predictors", {"sigma": "half-normal(0, 0.5)"}, True),
        ("h_m01", {}, True),  # Its predictors widen the prior of each cell.
    ],
)
def test_posterior_has_jumps_only_under_a_wide_sensitivity_prior(case, priors, expected):
    assert (
        build_posterior(cases.build_study(case, priors=priors).posterior_spec).has_jumps is expected
    )


@pytest.mark.parametrize(
    ("case", "iteration", "alpha_shift", "omega_shift"),
    [
        *((case, *phase) for case in ("m_2", "m_3") for phase in ((0, 1, 0), (1, 0, 1), (2, 1, 1))),
        ("h_m02", 0, 1, None),
        ("h_m02", 1, None, None),
    ],
)
def test_propose_jump_changes_only_log_sensitivity(case, iteration, alpha_shift, omega_shift):
    posterior_spec, rng = cases.build_study(case).posterior_spec, np.random.default_rng(0)
    posterior = replace(
        build_posterior(posterior_spec), model_data=build_model_data(posterior_spec)
    )
    counts = posterior_spec.count_choices(np.zeros_like(posterior_spec.problems.sizes))
    initial = posterior.init_fn(rng, counts, 3)
    position = jax.device_put(Position(*(rng.normal(size=a.shape) for a in initial.position)))
    centring = jax.tree.map(lambda a: rng.random((*a.shape, 1)), initial.reparameterization)
    compute_info = jax.jit(
        lambda x: posterior.logdensity_fn(x, counts[..., None] * 1.0, centring, 1.0)
    )
    before = compute_info(position)
    uniform = np.full((len(position.local), 3), 0.75)  # A jump of 1.
    after = compute_info(
        posterior.propose_jump(position, before, centring, np.int32(iteration), uniform)
    )
    if not posterior_spec.spec.hierarchical:
        shifts = {"log_alpha": alpha_shift, "log_omega": omega_shift}
    elif iteration % 2:
        shifts = {"log_alpha": np.minimum(before.values["sigma"], 1)}
    else:
        shifts = {"log_alpha": alpha_shift, "gamma0": alpha_shift}
    for name in before.values.keys() - {"log_lik"}:
        expected = before.values[name] + shifts.get(name, 0)
        np.testing.assert_allclose(after.values[name], expected, atol=1e-12)


@pytest.mark.parametrize("alpha", [30, 500, 50_000])
def test_single_precision_likelihood_is_accurate_on_many_repeats(alpha):
    design, chosen, *_ = build_ridge(3, 80_000)
    posterior_spec = cases.build_study(**WIDE_ALPHA, design=design).posterior_spec
    utility = 0.5 + np.random.default_rng(0).normal(size=200) / alpha / 300
    eta = design.lotteries[:, 1:2] * utility + design.lotteries[:, 2:]
    counts = posterior_spec.count_choices(chosen)[..., None] * 1.0
    arguments = np.float32(alpha * eta[None]), counts, posterior_spec.aggregation.menus
    single, double = (
        compute_count_log_likelihood(*cast_tree(arguments, dtype)) for dtype in ("f4", "f8")
    )
    np.testing.assert_allclose(single, double, atol=0.01, rtol=0)
