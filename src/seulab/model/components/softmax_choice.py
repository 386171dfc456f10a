"""The choice rule: a softmax of the slots' logits over each menu."""

from dataclasses import dataclass

from seulab.model.array_ops import find_max_slot, sum_slots
from seulab.model.components.base import Component, Step
from seulab.model.components.state import ModelState

#: The logit of padding, which is finite so that a count of 0 cancels its log probability.
_PADDING_LOGIT = -1e30


@dataclass(frozen=True)
class SoftmaxChoice(Component):
    """The per-trial form. Where it suffices, samplers use the equivalent count form."""

    step = Step.CHOICE
    normalizes = True

    def apply(self, state: ModelState) -> None:
        logits, is_offered = state.logits, state.grid.is_offered
        xp = logits.__array_namespace__()
        if is_offered is not None:
            logits = xp.where(is_offered > 0, logits, _PADDING_LOGIT)
        logits -= find_max_slot(logits)
        weights = xp.exp(logits)
        totals = sum_slots(weights)
        state.probabilities = weights * (1 / totals)
        state.log_probabilities = logits - xp.log(totals)
