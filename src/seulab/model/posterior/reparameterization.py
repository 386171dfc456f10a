"""Adapt the centring of the random effects to a warm-up window."""

import numpy as np

from seulab.arrays import FloatArray
from seulab.inference.protocol import Position, WarmupWindow
from seulab.model.centring import Centring, Effects
from seulab.model.parameterization import Parameterization

_MIN_INFORMATION = 1e-6


def estimate_centring(
    parameterization: Parameterization, window: WarmupWindow, current: Centring
) -> Centring:
    """Fit a normal approximation to each effect's likelihood. `window` was sampled in `current`."""
    mean, scale, score = window.info.auxiliary
    # Undo the chain rule and remove the prior, to leave the gradient of the log-likelihood.
    coordinate_gradient = parameterization.split(window.gradient)["effects"]
    score_gradient = _add_batch_axis(current).to_score_gradient(coordinate_gradient, scale)
    gradient = (score_gradient + score) / np.maximum(scale, 1e-12)
    effect = mean + scale * score
    deviation = effect - effect.mean(axis=2, keepdims=True)
    curvature = -(gradient * deviation).sum(axis=2) / ((deviation**2).sum(axis=2) + 1e-12)
    information = np.maximum(curvature, _MIN_INFORMATION)
    separate = Centring(effect.mean(axis=2) + gradient.mean(axis=2) / information, information)
    if current.coupling is None:
        return separate
    typical_scale, is_first_separate = (
        np.median(scale, axis=2),
        parameterization.scales_loss_aversion,
    )
    hessian = _estimate_negative_hessian(deviation, gradient, typical_scale, is_first_separate)
    coupled = _couple_effects(hessian, gradient.mean(axis=2), effect.mean(axis=2), typical_scale)
    if is_first_separate:
        coupled.estimate[:, 0], coupled.information[:, 0] = (
            separate.estimate[:, 0],
            information[:, 0],
        )
        coupled.coupling[:, 0] = 0
    return coupled


def _estimate_negative_hessian(
    deviation: FloatArray, gradient: FloatArray, scale: FloatArray, skips_first: bool
) -> FloatArray:
    """Return each block's mean curvature of the log-likelihood, as a positive semidefinite matrix.

    It regresses `gradient` on the effects, with the posterior's gradient as the instrument. That is
    exact for a normal likelihood, and by Stein's identity it ignores the distance between modes.
    With `skips_first`, the first effect's own gradient is not used, and its curvature is arbitrary.
    """

    scale = np.maximum(scale, 1e-6)[..., None]
    effects, slopes = deviation / scale, (gradient - gradient.mean(axis=2, keepdims=True)) * scale
    instruments = effects - slopes
    moments = instruments @ effects.mT + 1e-6 * np.eye(scale.shape[1])
    hessian = -np.linalg.solve(moments, instruments @ slopes.mT)
    if skips_first:
        hessian[:, :, 0] = hessian[:, 0]
        hessian[:, 0, 0] = 1e9
    eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.mT) / 2)
    factor = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None] / scale
    return np.asarray(factor @ factor.mT)


def _couple_effects(
    hessian: FloatArray, gradient: FloatArray, point: FloatArray, scale: FloatArray
) -> Centring:
    """Marginalise a likelihood that is quadratic around `point`, one effect after another.

    Each effect is integrated under a prior of this `scale`, which leaves a function of its mean.
    """
    rows, slopes = np.empty_like(hessian), np.empty_like(gradient)
    for index in reversed(range(point.shape[1])):
        row, slope = hessian[:, index], gradient[:, index, None]
        rows[:, index], slopes[:, index, None] = row, slope
        variance = scale[:, index, None] ** 2
        weights = row * variance / (1 + variance * row[:, index, None])
        hessian, gradient = hessian - weights[..., None] * row[:, None], gradient - weights * slope
    information = np.maximum(np.diagonal(rows, axis1=1, axis2=2), _MIN_INFORMATION)
    coupling = -rows / information[..., None] * (1 - np.eye(point.shape[1]))
    estimate = point + slopes / information - np.matvec(coupling, point)
    return Centring(estimate, information, coupling)


def apply_centring(
    parameterization: Parameterization, window: WarmupWindow, centring: Centring
) -> Position:
    """Return the draws of `window` in the coordinates of `centring`."""
    effects = _add_batch_axis(centring).compute_coordinates(Effects(*window.info.auxiliary))
    return parameterization.join(parameterization.split(window.position) | {"effects": effects})


def _add_batch_axis(centring: Centring) -> Centring:
    return Centring(*(None if array is None else array[..., None] for array in centring))
