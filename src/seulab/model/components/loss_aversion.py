"""Loss aversion: a loss counts for more than a gain of the same size."""

from dataclasses import dataclass

from seulab.data.problems import Problems
from seulab.data.trials import Trials
from seulab.model.components.base import Step, ValueTerm, declare_preference
from seulab.model.components.power_utility import PowerUtility
from seulab.model.components.state import ModelState
from seulab.model.distributions import LogNormal


@dataclass(frozen=True)
class LossAversion(ValueTerm):
    """Lambda multiplies the utility of a loss, not its amount."""

    name = "loss_aversion"
    step = Step.UTILITY
    extends = PowerUtility.name
    parameters = (declare_preference("loss_aversion", "λ", LogNormal(0.3, 0.6), "loss aversion"),)

    def find_missing_data(self, problems: Problems, trials: Trials) -> str:
        return "" if all(problems.signs) else "both gains and losses"

    def apply(self, state: ModelState) -> None:
        state.loss_factor = state.get_rows("loss_aversion")
