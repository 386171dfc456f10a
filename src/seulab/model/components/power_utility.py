"""Power utility of money amounts, in place of a free utility for each consequence."""

from dataclasses import dataclass
from typing import Any

from seulab.arrays import Array
from seulab.data.problems import Problems
from seulab.data.trials import Trials
from seulab.model.components.base import Step, ValueTerm, declare_preference
from seulab.model.components.state import ModelState, SignedUtilities
from seulab.model.distributions import LogNormal
from seulab.model.outcomes import Amounts, unstack_entries


@dataclass(frozen=True)
class PowerUtility(ValueTerm):
    """An amount x has the utility x ** curvature, and a loss the negative of its size's."""

    name = "power_utility"
    step = Step.UTILITY
    parameters = (
        declare_preference("curvature", "r", LogNormal(-0.2, 0.5), "the curvature of utility"),
    )

    def find_missing_data(self, problems: Problems, trials: Trials) -> str:
        return "lotteries with amounts, in the columns x1, x2, ..." * (problems.amounts is None)

    def apply(self, state: ModelState) -> None:
        curvature, menus = state.get_rows("curvature"), state.menus
        assert menus.outcomes
        assert menus.outcomes.amounts
        assert menus.consequences
        state.outcome_utilities = _compute_powers(
            menus.outcomes.amounts, state.broadcast_to_lotteries(curvature)
        )
        state.consequence_utilities = _compute_powers(menus.consequences, curvature)


def _compute_powers(amounts: Amounts, curvature: Array) -> SignedUtilities:
    xp, entries = curvature.__array_namespace__(), unstack_entries(amounts)
    powers: list[Any] = [xp.exp(curvature * entry.log_size) for entry in entries]
    pairs = list(zip(powers, entries, strict=True))
    return SignedUtilities(
        [power * entry.is_gain for power, entry in pairs if entry.is_gain is not None],
        [power * entry.is_loss for power, entry in pairs if entry.is_loss is not None],
    )
