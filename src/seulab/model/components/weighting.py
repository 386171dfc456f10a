"""Rank-dependent probability weighting: what every weighting function shares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

from seulab.arrays import Array
from seulab.data.problems import Problems
from seulab.data.trials import Trials
from seulab.model.components.base import Step, ValueTerm, declare_preference
from seulab.model.components.state import ModelState
from seulab.model.distributions import LogNormal
from seulab.model.outcomes import Tail
from seulab.model.parameters import Parameter

_PRIOR = LogNormal(-0.2, 0.4)
_PARAMETERS = (
    declare_preference("weighting", "g", _PRIOR, "probability weighting"),
    declare_preference("loss_weighting", "g⁻", _PRIOR, "probability weighting for losses"),
)


@dataclass(frozen=True)
class Weighting(ValueTerm, ABC):
    """Gains cumulate from the best outcome and losses from the worst, each with an exponent.

    With ordinal utilities, every outcome counts as a gain. Beliefs from features are not weighted.
    """

    #: As in `Problems.signs`.
    signs: tuple[bool, bool] = (True, True)

    step = Step.VALUE
    is_default = False

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(p for p, occurs in zip(_PARAMETERS, self.signs, strict=True) if occurs)

    def select_signs(self, signs: tuple[bool, bool]) -> Self:
        return replace(self, signs=signs)

    def find_missing_data(self, problems: Problems, trials: Trials) -> str:
        has_risk = (problems.lotteries[problems.offered_lotteries] > 0).sum(axis=1) > 1
        return "" if has_risk.any() else "a lottery with two or more possible outcomes"

    @staticmethod
    @abstractmethod
    def compute_inner_weight(tail: Tail, exponent: Array) -> Any:
        """Return w(p), for a p that is neither 0 nor 1."""

    def compute_weight(self, tail: Tail, exponent: Array) -> Any:
        """Return w(p). At 0 and 1, where its slope is infinite, it is p for any `exponent`."""
        weight = self.compute_inner_weight(tail, exponent)
        return weight.__array_namespace__().where(tail.is_uncertain > 0, weight, tail.probability)

    def apply(self, state: ModelState) -> None:
        for parameter, tails in zip(_PARAMETERS, state.tails, strict=True):
            if parameter in self.parameters:
                exponent = state.broadcast_to_lotteries(state.get_rows(parameter.name))
                tails[:] = [t._replace(probability=self.compute_weight(t, exponent)) for t in tails]
