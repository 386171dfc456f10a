"""Whether the choices among lotteries fit far better with the consequences in reverse order."""

import numpy as np
lazy from scipy import optimize, special

from seulab.arrays import FloatArray, IntArray
from seulab.model.posterior_spec import PosteriorSpec

#: The stored cause and label of this check.
COLUMN_ORDER, LABEL = "column_order", "Probabilities listed best first"
#: The bound on the false-positive rate for random choices. Any sensitivity makes it far lower.
THRESHOLD = 0.001
#: Each of alpha times an increment is at most this, so that the maximum exists.
_MAX_COEFFICIENT = 1e3
#: Of more problems than this, evenly spaced ones are read.
_MAX_PROBLEM_COUNT = 20_000


def compare_column_orders(
    posterior_spec: PosteriorSpec, chosen: IntArray
) -> tuple[int, float, float] | None:
    """Return the number of choices read, the reverse order's gain in log-likelihood, and its p.

    Both orders get the maximum-likelihood sensitivity and utilities, for all subjects together.
    The choices are those of a lottery over another lottery; with none, or with amounts, return
    None. The showings of a menu together count as one choice, since they may be copies.
    """
    problems, group = posterior_spec.problems, posterior_spec.repeats.group
    is_lottery = problems.members >= problems.R
    sizes = np.bincount(problems.slot_problem, is_lottery).astype(int)
    selected = np.flatnonzero((sizes > 1) & is_lottery[problems.starts + chosen])
    if not len(selected) or problems.amounts is not None:
        return None
    selected = selected[:: 1 + (len(selected) - 1) // _MAX_PROBLEM_COUNT]
    slots = np.flatnonzero(is_lottery & np.isin(problems.slot_problem, selected))
    chosen_slots = (problems.starts + chosen)[problems.slot_problem[slots]]
    lotteries = problems.lotteries / problems.lotteries.sum(axis=1, keepdims=True)
    decumulative = 1 - np.cumsum(lotteries, axis=1)[:, :-1]
    offered, picked = (
        decumulative[problems.members[i] - problems.R] for i in (slots, chosen_slots)
    )
    weights = 1 / np.bincount(group[selected])[group[selected]]
    # Reversing the consequences negates the increments of utility.
    forward, reverse = (
        _maximize_log_likelihood(sign * (offered - picked), sizes[selected], weights)
        for sign in (1, -1)
    )
    gain = reverse - forward
    return len(selected), gain, float(special.chdtrc(problems.K - 1, 2 * max(gain, 0)))


def _maximize_log_likelihood(
    differences: FloatArray, sizes: IntArray, weights: FloatArray
) -> float:
    """Fit a logit with non-negative coefficients to each slot's `differences` from the chosen."""
    starts, slot_weights = np.cumsum(sizes) - sizes, np.repeat(weights, sizes)

    def compute_loss(coefficients: FloatArray) -> tuple[float, FloatArray]:
        logits = differences @ coefficients
        log_totals = np.logaddexp.reduceat(logits, starts)
        probabilities = np.exp(logits - np.repeat(log_totals, sizes))
        return float(weights @ log_totals), (slot_weights * probabilities) @ differences

    start, bounds = np.zeros(differences.shape[1]), optimize.Bounds(0, _MAX_COEFFICIENT)
    return -float(optimize.minimize(compute_loss, start, jac=True, bounds=bounds).fun)
