"""The HMC sampler on its own: posteriors that are not the choice model, and its dynamics."""

import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from blackjax.mcmc.integrators import esh_dynamics_momentum_update_one_step
from posteriors import FALSE_ALARM
from scipy import stats

from seulab.inference.convergence import MIN_ESS
from seulab.inference.hmc import adaptation, dynamics, mixture
from seulab.inference.hmc.adaptation import ChainGroup
from seulab.inference.hmc.batch import TEMPERATURE_COUNT, BatchRunner
from seulab.inference.hmc.sampler import HMCSampler
from seulab.inference.hmc.schedule import SamplerConfig
from seulab.inference.options import SamplingSettings
from seulab.inference.protocol import (
    Dataset,
    DensityInfo,
    InitialState,
    Position,
    Posterior,
    PosteriorTraits,
)
from seulab.inference.retries import fit_datasets

pytestmark = pytest.mark.xdist_group("hmc")

DIMENSION, PRIOR_SD = 4, 3.0
#: The narrow mode, the wide one, and one in which no chain starts.
MODE_MEANS = np.float32([[-3, 0, 0, 0], [3, 0, 0, 0], [0, 5, 0, 0]])
MIXTURE_PARAMETERS = SimpleNamespace(
    fixed_rows=(),
    names=[f"x[{index + 1}]" for index in range(DIMENSION)],
    stack=lambda values: values["x"],
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MixturePosterior(Posterior):
    """Three normal modes. The observations are their weights, and then their SDs."""

    def logdensity_fn(self, position, observations, reparameterization, inverse_temperature):
        x, (weights, sds) = position.global_, observations
        log_modes = jax.scipy.stats.norm.logpdf(x, MODE_MEANS[..., None], sds[:, None]).sum(axis=1)
        log_posterior = jax.nn.logsumexp(log_modes + jnp.log(weights), axis=0)
        log_prior = -((x / PRIOR_SD) ** 2).sum(axis=0) / 2
        log_likelihood = log_posterior - log_prior
        density = log_prior + inverse_temperature * log_likelihood
        return DensityInfo(density, density[None], jnp.zeros_like(density), {"x": x})

    def init_fn(self, rng, observations, chain_count):
        """Start chains in the first two modes alternately, so only warm-up could lose one."""
        means = MODE_MEANS[np.arange(chain_count) % 2].T
        start = means + 0.1 * rng.normal(size=means.shape)
        scales = Position(np.ones((DIMENSION, 1)), np.ones((1, 0, 1)))
        return InitialState(Position(start, np.zeros((1, 0, chain_count))), scales, 0.1)


@pytest.fixture(scope="module")
def fit_modes(tmp_path_factory):
    """Return a function that fits a mixture under several seeds."""
    traits = PosteriorTraits(DIMENSION, 1, has_high_sensitivity=True, has_modes=True)
    sampler = HMCSampler(MixturePosterior(), traits, SamplingSettings())

    def fit_under_seeds(wide_weight, narrow_sd, fit_count, max_attempts=None, third_weight=0):
        weights = [1 - wide_weight - third_weight, wide_weight, third_weight]
        observations = np.array([weights, [narrow_sd, 0.8, narrow_sd]])
        datasets = [Dataset(observations, 0, number) for number in range(fit_count)]
        return [fit for _, fit in fit_datasets(sampler, datasets, MIXTURE_PARAMETERS, max_attempts)]

    with pytest.MonkeyPatch.context() as monkeypatch:
        # The trace cache does not see changes to this file.
        monkeypatch.setenv("SEULAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield fit_under_seeds


def compute_wide_mode_weight(fit):
    return (fit.draws[0] > -0.8).mean()


def assert_wide_mode_weight(fits, expected):
    """Compare each weight, and their mean, allowing for the error at the minimum ESS."""
    weights = np.array([compute_wide_mode_weight(fit) for fit in fits])
    max_z = stats.norm.isf(FALSE_ALARM / 2 / (len(fits) + 1))
    tolerance = max_z * np.sqrt(expected * (1 - expected) / MIN_ESS)
    assert np.abs(weights - expected).max() < tolerance
    assert abs(weights.mean() - expected) < tolerance / len(fits) ** 0.5


@pytest.mark.parametrize("wide_weight", [0.4, 0.05])
def test_warmup_keeps_a_wide_mode_visible_to_the_convergence_check(fit_modes, wide_weight):
    """The wide mode's log density is lower by 8.7 and 11.3, and the reset's margin is 6."""
    for fit in fit_modes(wide_weight, narrow_sd=0.1, fit_count=8, max_attempts=1):
        assert fit.status == "unconverged"
        assert 0 < compute_wide_mode_weight(fit) < 1


def test_warmup_resets_chains_in_a_mode_of_negligible_mass(fit_modes):
    for fit in fit_modes(1e-6, narrow_sd=0.1, fit_count=8, max_attempts=1):
        assert compute_wide_mode_weight(fit) == 0


@pytest.mark.parametrize(("wide_weight", "narrow_sd"), [(0.4, 0.1), (0.05, 0.1), (0.3, 0.4)])
def test_mixture_proposals_give_the_true_weights_of_separate_modes(
    fit_modes, wide_weight, narrow_sd
):
    fits = fit_modes(wide_weight, narrow_sd, fit_count=16, max_attempts=4)
    converged = [fit for fit in fits if fit.status == "ok"]
    assert len(converged) > len(fits) / 2  # Trajectories alone never cross between these modes.
    assert_wide_mode_weight(converged, wide_weight)


def test_tempering_gives_the_true_weights_of_modes_of_similar_width(fit_modes, monkeypatch):
    monkeypatch.setattr(adaptation, "MAX_DIMENSION", 0)  # No mixture proposals.
    fits = fit_modes(0.3, narrow_sd=0.4, fit_count=8)
    assert {(fit.status, fit.sampler) for fit in fits} == {("ok", "tempered_hmc")}
    assert_wide_mode_weight(fits, 0.3)


def test_chains_in_separate_modes_lead_to_a_mode_that_none_of_them_found(fit_modes):
    fits = fit_modes(0.3, narrow_sd=0.4, fit_count=8, third_weight=0.3)
    assert {fit.status for fit in fits} == {"ok"}
    assert_wide_mode_weight(fits, 0.6)  # The third mode is on the wide one's side.


def test_branches_leave_a_drift_visible_to_split_rhat(fit_modes):
    group = ChainGroup.initialize(
        MixturePosterior(),
        Dataset(np.array([[1, 0, 0], [1, 1, 1]]), 0, 0),
        4,
        np.random.default_rng(0),
    )
    group.position.global_[3] = 300  # Each transition covers about one unit of the way back.
    runner = BatchRunner(2, SamplerConfig((), 0.9, 1.0, 4), branch_count=2)
    ((values, _),) = runner.run_sampling([group], 40)
    early, late = np.split(values["x"][3].reshape(4, 40), 2, axis=1)
    assert (early.min(axis=1) > late.mean(axis=1)).all()


def test_mixture_density_is_that_of_its_proposals():
    """The mean ratio of another density to the proposals' is the same for any such density."""
    rng, count = np.random.default_rng(3), 200_000
    draws = rng.normal(size=(2, 400)) * [[1], [0.3]] + 4 * (np.arange(400) % 4 == 0)
    fitted = jax.tree.map(lambda array: array[..., None], mixture.fit_mixture(draws, rng))
    fitted = fitted._replace(mean=fitted.mean.repeat(count, axis=-1))
    points = fitted.propose(mixture.sample_variates(rng, (2, count)), rng.random(count))
    log_proposal = np.asarray(fitted.compute_log_density(points))
    ratios = np.exp(
        [stats.norm.logpdf(points, centre, 0.3).sum(axis=0) - log_proposal for centre in (0, 4)]
    )
    assert stats.ttest_rel(*ratios).pvalue > FALSE_ALARM


def test_update_momentum_matches_blackjax():
    rng = np.random.default_rng(6)
    dimension = 5 + dynamics.AUXILIARY_DIMENSION
    speed, direction = dimension**0.5, rng.normal(size=dimension)
    direction /= np.linalg.norm(direction)
    gradient = np.pad(3 * rng.normal(size=5), (0, dynamics.AUXILIARY_DIMENSION))
    update_in_blackjax = esh_dynamics_momentum_update_one_step(np.ones(dimension))
    expected, _, expected_energy_change = update_in_blackjax(direction, gradient, 0.3 * speed, 1.0)
    arguments = (
        Position(vector[:1, None], vector[1:5].reshape(2, 2, 1))
        for vector in (direction * speed, gradient)
    )
    momentum, energy_change = dynamics.update_momentum(*arguments, np.array([0.3]))
    actual = np.r_[momentum.global_.ravel(), momentum.local.ravel()] / speed
    np.testing.assert_allclose([*actual, *energy_change], [*expected[:5], expected_energy_change])


def test_resources_can_be_chosen_without_importing_jax():
    modules = "seulab.inference.resources, seulab.model.posterior.traits, seulab.model.samplers"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'jax' not in sys.modules"],
        check=True,
    )


def test_shards_give_the_draws_of_an_undivided_batch(fit_modes):
    """Tempering couples the chains, so a wrong division would swap other pairs."""
    config = SamplerConfig((), 0.9, 1.0, 4, min_inverse_temperature=0.06)
    dataset = Dataset(np.array([[0.5, 0.5, 0], [0.5, 0.8, 1]]), 0, 0)

    def sample_draws(**options):
        groups = [
            ChainGroup.initialize(MixturePosterior(), dataset, 4, np.random.default_rng(level))
            for level in range(TEMPERATURE_COUNT)
        ]
        traces = BatchRunner(TEMPERATURE_COUNT, config, **options).run_sampling(groups, 6)
        return np.array([values["x"] for values, _ in traces])

    sharded = sample_draws(shard_count=2, thread_count=2)
    np.testing.assert_array_equal(sharded, sample_draws(shard_count=2))
    np.testing.assert_allclose(sharded, sample_draws(), atol=1e-3)
