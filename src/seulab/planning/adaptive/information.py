"""A menu's expected information about the target parameters, with the others integrated out.

An answer y moves the posterior mean of the targets by cov(targets, p_y) / mean(p_y), where p_y is
its probability under each particle. In units in which their covariance is the identity, the
expected covariance afterwards is I - B, with B the covariance of that move. For a normal posterior
the information is then -log det(I - B) / 2, and to first order it is half the trace of B.
"""

import numpy as np

from seulab.arrays import BoolArray, FloatArray
from seulab.planning.adaptive.particles import fit_normal


def whiten_points(points: FloatArray, is_target: BoolArray) -> FloatArray:
    """Return uncorrelated coordinates, of which the first ones span the targets."""
    points = points[np.argsort(~is_target, kind="stable")]
    mean, factor = fit_normal(points)
    return np.asarray(np.linalg.inv(factor) @ (points - mean))


def build_projection(scores: FloatArray, target_count: int) -> FloatArray:
    """Return draws x targets, whose product with a function's values is its covariance with each.

    `scores` is a subsample of `whiten_points`. A regression on all coordinates removes their
    chance correlations, through which information about the others would count.
    """
    centred = scores - scores.mean(axis=1, keepdims=True)
    dimension, count = scores.shape
    gram = (centred @ centred.T + dimension * np.eye(dimension)) * count / (count + dimension)
    return np.linalg.solve(gram, centred)[:target_count].T.astype(np.float32)


def compute_shifts(probabilities: FloatArray, projection: FloatArray) -> FloatArray:
    """Return menus x slots x targets: each answer's move, times the root of its probability."""
    flat = probabilities.reshape(-1, probabilities.shape[-1])
    means = flat @ np.full((len(projection), 1), 1 / len(projection), np.float32)
    shifts = flat @ projection / np.sqrt(means + 1e-12)
    return np.asarray(shifts.reshape(*probabilities.shape[:2], -1))


def compute_information(shifts: FloatArray) -> FloatArray:
    """Return each menu's expected information in nats, from `compute_shifts`."""
    fractions = np.linalg.eigvalsh(shifts @ shifts.mT).clip(0, 0.99)
    return np.asarray(-np.log1p(-fractions).sum(axis=1) / 2)
