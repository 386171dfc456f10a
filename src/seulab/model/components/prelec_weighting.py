"""The probability weighting function of Prelec (1998), with one parameter."""

from dataclasses import dataclass
from typing import Any

from seulab.arrays import Array
from seulab.model.components.weighting import Weighting
from seulab.model.outcomes import Tail


@dataclass(frozen=True)
class PrelecWeighting(Weighting):
    """w(p) = exp(-(-log p) ** g)."""

    name = "prelec_weighting"

    @staticmethod
    def compute_inner_weight(tail: Tail, exponent: Array) -> Any:
        xp = exponent.__array_namespace__()
        return xp.exp(-xp.exp(exponent * tail.log_surprisal))
