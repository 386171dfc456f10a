"""Maximum-likelihood fits to choices between pairs of gambles, as a reference without pooling."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

from seulab.arrays import FloatArray
from seulab.data.lotteries import rank_outcomes
from seulab.model import curves
from seulab.model.components.tk_weighting import TkWeighting

#: The range of the search, which is on the log scale.
_BOUNDS = {
    "alpha": (1, 1000),
    "curvature": (0.1, 3),
    "loss_aversion": (0.1, 10),
    "weighting": TkWeighting.subject_bounds,
    "loss_weighting": TkWeighting.subject_bounds,
    "lapse": (1e-4, 0.9),
}
_STEP_SIZE = 1e-5


class Maximum(NamedTuple):
    """The parameters at a maximum, and each choice's log-likelihood there."""

    values: dict[str, float]
    log_likelihood: FloatArray


def maximize_likelihood(
    trials: pd.DataFrame, components: Sequence[str], starts: Sequence[Mapping[str, float]]
) -> Maximum:
    """Return the highest of the maxima from `starts`, whose keys are the free parameters.

    `trials` has the columns of the two-outcome gambles, and `components` any weighting function.
    """
    probabilities, amounts = (
        trials[[f"{prefix}{number}" for number in range(1, 5)]].to_numpy(float).reshape(-1, 2)
        for prefix in "po"
    )
    probabilities, amounts = rank_outcomes(probabilities, amounts)
    amounts = amounts / np.abs(amounts).max()
    extremes = np.array([amounts.min(), amounts.max()])
    signs = np.where(trials["decision"] == 1, 1, -1)[:, None]
    names = list(starts[0])

    def compute_log_likelihood(log_values: FloatArray) -> FloatArray:
        """Return choices x points, for `log_values` as parameters x points."""
        values = dict(zip(names, np.exp(log_values), strict=True))
        (utilities,) = curves.compute_values(components, probabilities, amounts, values)
        scale = np.ptp(curves.compute_utilities(extremes, values)[0], axis=0)
        logits = signs * values["alpha"] * (utilities[::2] - utilities[1::2]) / scale
        lapse = values.get("lapse", 0)
        return np.asarray(np.log((1 - lapse) * expit(logits) + lapse / 2))

    def compute_loss_and_gradient(point: FloatArray) -> tuple[float, FloatArray]:
        steps = _STEP_SIZE * np.eye(len(names))
        points = point[:, None] + np.hstack([steps, -steps, 0 * steps[:, :1]])
        losses = -compute_log_likelihood(points).mean(axis=0)
        forward, backward = losses[:-1].reshape(2, -1)
        return losses[-1], (forward - backward) / (2 * _STEP_SIZE)

    bounds = np.log([_BOUNDS[name] for name in names])
    solutions = (
        minimize(
            compute_loss_and_gradient,
            np.log([start[name] for name in names]),
            jac=True,
            bounds=bounds,
            tol=1e-10,
        )
        for start in starts
    )
    point = min(solutions, key=lambda solution: solution.fun).x
    values = dict(zip(names, np.exp(point).tolist(), strict=True))
    return Maximum(values, compute_log_likelihood(point[:, None])[:, 0])
