"""The coordinates of coupled random effects, against a normal likelihood's exact posterior."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

from seulab.model.centring import Centring, Effects
from seulab.model.posterior.reparameterization import estimate_centring

BLOCK_COUNT, EFFECT_COUNT, DRAW_COUNT = 3, 4, 200
RNG = np.random.default_rng(0)
FACTORS = 5 * RNG.normal(size=(BLOCK_COUNT, EFFECT_COUNT, EFFECT_COUNT - 1))  # One flat direction.
HESSIANS, MODES = FACTORS @ FACTORS.mT, RNG.normal(size=(BLOCK_COUNT, EFFECT_COUNT, 1))
SHAPE = BLOCK_COUNT, EFFECT_COUNT, DRAW_COUNT
SCALES = np.broadcast_to(RNG.uniform(0.2, 1, (EFFECT_COUNT, 1)), SHAPE)
MEANS = RNG.normal(size=SHAPE)


def compute_scores(centring, coordinates):
    batched = jax.tree.map(lambda array: array[..., None].repeat(DRAW_COUNT, -1), centring)
    return batched.compute_scores(jnp.asarray(coordinates), jnp.asarray(MEANS), SCALES)[0]


def sample_window(centring):
    """Return a warm-up window at arbitrary coordinates."""

    def compute_log_density(coordinates):
        scores = compute_scores(centring, coordinates)
        residuals = MEANS + SCALES * scores - MODES
        return -((residuals * (HESSIANS @ residuals)).sum() + (scores**2).sum()) / 2

    coordinates = np.random.default_rng(1).normal(size=SHAPE)
    effects = MEANS, SCALES, np.asarray(compute_scores(centring, coordinates))
    gradient = np.asarray(jax.grad(compute_log_density)(coordinates))
    return SimpleNamespace(
        position=coordinates, gradient=gradient, info=SimpleNamespace(auxiliary=effects)
    )


def test_adapted_coordinates_are_standard_normal_at_any_population_mean():
    parameterization = SimpleNamespace(split=lambda x: {"effects": x}, scales_loss_aversion=False)
    zeros = np.zeros(SHAPE[:2])
    centring = Centring(zeros, zeros, zeros[..., None] * zeros[:, None])
    for _ in range(2):  # The second estimate starts from coupled coordinates.
        centring = estimate_centring(parameterization, sample_window(centring), centring)
        window = sample_window(centring)
        np.testing.assert_allclose(window.gradient, -window.position, atol=1e-5)
    batched = Centring(*(array[..., None] for array in centring))
    coordinates = batched.compute_coordinates(Effects(*window.info.auxiliary))
    np.testing.assert_allclose(coordinates, window.position)
