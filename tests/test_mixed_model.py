"""The linear mixed model, against the dense normal posterior."""

import numpy as np
from scipy import linalg, optimize

from seulab.inference.mixed_model import MixedModel

BLOCKS, ROWS, PARAMETERS, GLOBALS, EFFECTS = 6, 2, 3, 4, 3
rng = np.random.default_rng(0)
MODEL = MixedModel(
    rng.normal(size=(BLOCKS, ROWS, PARAMETERS, GLOBALS)),
    rng.normal(size=(BLOCKS, ROWS, PARAMETERS, EFFECTS)),
    rng.normal(size=GLOBALS),
    rng.uniform(0.5, 2, GLOBALS),
    np.array([0, 1, 1]),
    np.array([0.5, 1.0]),
    np.array([False, False]),
)
FACTORS = rng.normal(size=(1, BLOCKS, ROWS, PARAMETERS, PARAMETERS))
INFORMATION, SHIFT = FACTORS @ FACTORS.mT, 3 * rng.normal(size=FACTORS.shape[:-1])
DESIGN = np.hstack(
    [
        MODEL.global_design.reshape(-1, GLOBALS),
        linalg.block_diag(*MODEL.local_design.reshape(BLOCKS, -1, EFFECTS)),
    ]
)


def solve_densely(sds):
    """Return the mean and covariance of all unknowns, and the log marginal likelihood."""
    scale = np.append(MODEL.scale, np.tile(sds[MODEL.component], BLOCKS))
    location = np.append(MODEL.location, np.zeros(BLOCKS * EFFECTS))
    information = linalg.block_diag(*INFORMATION.reshape(-1, PARAMETERS, PARAMETERS))
    covariance = np.linalg.inv(DESIGN.T @ information @ DESIGN + np.diag(scale**-2))
    mean = covariance @ (shift := DESIGN.T @ SHIFT.ravel() + location / scale**2)
    return (
        mean,
        covariance,
        (shift @ mean + np.linalg.slogdet(covariance)[1]) / 2 - np.log(scale).sum(),
    )


def test_solution_is_the_dense_posterior():
    sds = np.array([0.3, 0.8])
    solution = MODEL.solve(MODEL.project(INFORMATION, SHIFT), sds[None])
    mean, covariance, _ = solve_densely(sds)
    np.testing.assert_allclose(solution.covariance[0], covariance[:GLOBALS, :GLOBALS])
    np.testing.assert_allclose(MODEL.compute_row_means(solution).ravel(), DESIGN @ mean)
    variances = np.diagonal(MODEL.compute_row_covariances(solution), axis1=-2, axis2=-1)
    np.testing.assert_allclose(variances.ravel(), np.diag(DESIGN @ covariance @ DESIGN.T))


def test_sd_updates_converge_to_the_marginal_mode_of_their_logarithms():
    def compute_loss(log_sds):
        sds = np.exp(log_sds)
        return ((sds / MODEL.sd_scale) ** 2 / 2 - log_sds).sum() - solve_densely(sds)[2]

    likelihood, sds = MODEL.project(INFORMATION, SHIFT), MODEL.sd_scale[None]
    for _ in range(200):
        sds = MODEL.update_sds(MODEL.solve(likelihood, sds))
    np.testing.assert_allclose(sds[0], np.exp(optimize.minimize(compute_loss, [0, 0]).x), rtol=1e-4)
