"""The width of a batch: how many chains one kernel call holds. It imports no JAX."""

import math

from seulab.inference.protocol import PosteriorTraits

#: The single-precision numbers in a vector register of most processors.
VECTOR_WIDTH = 8
#: Above this gradient cost, a wide batch does not fit in the processor's cache.
_MAX_BATCHED_GRADIENT_COST = 100_000
#: Above this one, a wider batch saves less than its slowest fit and a retry's padding cost.
_MAX_WIDE_GRADIENT_COST = 3000
#: Below this one, most of a step's time is XLA's overhead for each operation.
_MAX_CHEAP_COST = 1000
#: The gradient cost of a whole batch on a GPU.
_GPU_BATCH_COST = 2e7


def get_batch_width(traits: PosteriorTraits, *, on_gpu: bool = False) -> int:
    """Return the width for many fits: enough to fill the vector units, if memory allows."""
    if on_gpu:
        return min(max(2 ** int(math.log2(_GPU_BATCH_COST / traits.gradient_cost)), 4), 1024)
    if traits.gradient_cost > _MAX_BATCHED_GRADIENT_COST:
        return 4
    if traits.gradient_cost > _MAX_WIDE_GRADIENT_COST:
        return 16
    # A batch takes as long as its slowest fit, and fits differ more at high sensitivity.
    return 32 if traits.has_high_sensitivity and traits.gradient_cost > _MAX_CHEAP_COST else 64


def get_single_fit_width(traits: PosteriorTraits) -> int:
    """Return the width for one fit: a full vector, unless further chains would take longer."""
    return 1 if traits.is_cost_per_chain else min(get_batch_width(traits), VECTOR_WIDTH)
