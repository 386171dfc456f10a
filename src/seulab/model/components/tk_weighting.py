"""The probability weighting function of Tversky and Kahneman (1992)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from seulab.arrays import Array
from seulab.model.components.weighting import Weighting
from seulab.model.outcomes import Tail

#: Below this exponent, the function falls over part of its range.
MIN_MONOTONE_EXPONENT = 0.28


@dataclass(frozen=True)
class TkWeighting(Weighting):
    """w(p) = p ** g / (p ** g + (1 - p) ** g) ** (1 / g)."""

    name = "tk_weighting"
    # w(1 / 2) is the same for g and 1 / g, so that a pessimist has a mode at each. The upper bound
    # is at the valley between them.
    subject_bounds: ClassVar[tuple[float, float]] = MIN_MONOTONE_EXPONENT, 1.5

    @staticmethod
    def compute_inner_weight(tail: Tail, exponent: Array) -> Any:
        xp = exponent.__array_namespace__()
        power = xp.exp(exponent * tail.log)
        return power * xp.exp(-xp.log(power + xp.exp(exponent * tail.log_complement)) / exponent)
