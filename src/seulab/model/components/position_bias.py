"""Position bias: a preference for where an alternative is displayed."""

from dataclasses import dataclass

import numpy as np

from seulab.data.problems import Problems
from seulab.data.trials import MAX_POSITIONS, Trials
from seulab.model.components.base import ChoiceTerm
from seulab.model.components.state import ModelState
from seulab.model.distributions import Normal
from seulab.model.parameters import Parameter


@dataclass(frozen=True)
class PositionBias(ChoiceTerm):
    """Each position but the first adds its bias to the logit of the alternative shown there."""

    name = "position_bias"
    parameters = (
        Parameter(
            "position_bias",
            "b",
            ("position",),
            Normal(0, 1),
            description="the position bias",
            is_primary=True,
            is_effect=True,
            effect_scale=0.5,
            subject_scale=0.5,
        ),
    )
    precedes_softmax = True
    reads_positions = True

    def find_missing_data(self, problems: Problems, trials: Trials) -> str:
        if trials.position is None:
            return "a position column"
        if len(trials.position.levels) > MAX_POSITIONS:
            return f"at most {MAX_POSITIONS} positions"
        indices = trials.position.indices
        if np.array_equal(indices, indices[problems.starts][problems.slot_problem]):
            return "positions that differ within a menu"
        return ""

    def apply(self, state: ModelState) -> None:
        biases, indicators = state.get_slot_values("position_bias"), state.grid.position
        for index in range(indicators.shape[2]):
            state.logits += indicators[:, :, index] * biases[:, :, index]
