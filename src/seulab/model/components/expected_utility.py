"""The value of an alternative, eta: its expected utility, under any decision weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from seulab.arrays import Array, FloatArray
from seulab.model.components.base import Component, Step
from seulab.model.components.softmax_beliefs import BETA_LINK
from seulab.model.components.state import ModelState
from seulab.model.expectations import compute_beliefs, compute_expectation
from seulab.model.outcomes import Tail
from seulab.model.utilities import to_utilities
lazy from seulab.model import value_kernels


@dataclass(frozen=True)
class ExpectedUtility(Component):
    """eta is the utilities' mean under an alternative's beliefs or stated probabilities.

    The worst consequence has the utility 0 and the best 1, so that eta is between them.
    """

    step = Step.VALUE

    def apply(self, state: ModelState) -> None:
        contrasts, menus = BETA_LINK.get_values(state.values), state.menus
        if menus.outcomes is None:
            state.eta = _compute_expected_utilities(
                contrasts, state.increments, menus.features, menus.lotteries
            )
            return
        state.eta = compute_lottery_eta(state)
        if menus.features.shape[1]:
            uncertain_eta = _compute_expected_utilities(
                contrasts, state.increments, menus.features, menus.lotteries[:, :0]
            )
            state.eta = state.eta.__array_namespace__().concat([uncertain_eta, state.eta], axis=1)


def _compute_expected_utilities(
    contrasts: Array, increments: Array, features: FloatArray, lotteries: FloatArray
) -> Any:
    """As in `value_kernels`, whose derivative rules NumPy arrays do without."""
    if not isinstance(increments, np.ndarray):
        return value_kernels.compute_expected_utilities(
            contrasts,  # type: ignore[arg-type]
            increments,
            features,
            lotteries,
        )
    utilities = to_utilities(increments, axis=1)
    beliefs = compute_beliefs([features @ row for row in contrasts.swapaxes(0, 1)])
    uncertain_eta = compute_expectation(beliefs, np.unstack(utilities[:, None, 1:], axis=2))
    return np.concat([uncertain_eta, lotteries @ utilities], axis=1)


def compute_lottery_eta(state: ModelState) -> Any:
    """Return cells x lotteries x batch, after the value terms, in NumPy or JAX.

    With amounts, it also sets `state.increments` to those of the consequences.
    """
    (uppers, lowers), broadcast = state.tails, state.broadcast_to_lotteries
    if state.outcome_utilities is None:
        utilities = to_utilities(state.increments, axis=1).swapaxes(0, 1)
        return _sum_ranked(list(map(broadcast, utilities)), uppers)
    assert state.consequence_utilities
    pairs = zip_longest(*state.consequence_utilities, fillvalue=0)
    utilities = [gain - state.loss_factor * loss for gain, loss in pairs]
    scale = 1 / (utilities[-1] - utilities[0])
    increments = [scale * (high - low) for low, high in pairwise(utilities)]
    state.increments = scale.__array_namespace__().stack(increments, axis=1)

    eta, (gains, losses) = broadcast(-scale * utilities[0]), state.outcome_utilities
    if gains:
        eta = eta + broadcast(scale) * _sum_ranked(gains, uppers)
    if losses:
        eta = eta - broadcast(scale * state.loss_factor) * _sum_ranked(losses[::-1], lowers[::-1])
    return eta


def _sum_ranked(sizes: Sequence[Any], tails: Sequence[Tail]) -> Any:
    """Return the mean of ascending `sizes`, given the probability of exceeding each."""
    steps = zip(tails, pairwise(sizes), strict=True)
    return sum((tail.probability * (high - low) for tail, (low, high) in steps), sizes[0])
