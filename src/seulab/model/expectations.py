"""Beliefs, and means under them, in NumPy or JAX. Each list omits the worst consequence."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

from seulab.arrays import Array


def compute_expectation(probabilities: Sequence[Array], utilities: Sequence[Array]) -> Any:
    """Average utility over consequences. The worst has utility 0."""
    return reduce(add, (p * u for p, u in zip(probabilities, utilities, strict=True)))


def compute_beliefs(logits: Sequence[Array]) -> list[Any]:
    """Return the softmax of 0 and `logits`, without its first entry."""
    xp = logits[0].__array_namespace__()
    flat_logits = [logit.ravel() for logit in logits]  # XLA vectorises one long axis best.
    max_logit = reduce(xp.maximum, flat_logits)
    # Once a logit exceeds 40 the first weight is lost in rounding, so it need not be shifted.
    weights = [xp.exp(logit - max_logit + xp.minimum(max_logit, 40)) for logit in flat_logits]
    scale = 1 / (1 + reduce(add, weights))
    return [(weight * scale).reshape(logits[0].shape) for weight in weights]
