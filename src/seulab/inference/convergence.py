"""The convergence criteria, which are the same for every sampler."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seulab.formatting import format_lower_bound, format_upper_bound
from seulab.inference.summary import Summary

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_DIVERGENCE_RATE = 0.001


class Criteria(NamedTuple):
    """The limits that a converged fit meets. Only a plan's short fits have other ones."""

    max_rhat: float = MAX_RHAT
    min_ess: float = MIN_ESS
    max_divergence_rate: float = MAX_DIVERGENCE_RATE


DEFAULT_CRITERIA = Criteria()


def check_convergence(
    summary: Summary,
    divergence_rate: float,
    names: Sequence[str],
    fixed_rows: Sequence[int] = (),
    criteria: Criteria = DEFAULT_CRITERIA,
) -> str:
    """Describe the first criterion that a fit fails, or return "" if it has converged.

    `names` has the name of each parameter in `summary`. Those in `fixed_rows` are constant by
    design, as are any that depend only on them.
    """
    # A constant parameter means that the chains are stuck. The log-likelihood is exempt: it is
    # constant if the options of every menu have equal expected utility.
    is_constant = np.isnan(summary.rhat)
    is_constant[list(fixed_rows)] = True
    for index in np.flatnonzero(is_constant).tolist():
        if names[index] != "log_lik" and not fixed_rows:
            return f"{names[index]} never changed"
    rhat = np.where(is_constant, 1, summary.rhat)
    ess = np.where(is_constant, np.inf, np.fmin(summary.ess_bulk, summary.ess_tail))
    if rhat.max() > criteria.max_rhat:
        max_rhat = format_upper_bound(rhat.max(), ".3f")
        return f"R-hat of {names[int(rhat.argmax())]} is {max_rhat}, above {criteria.max_rhat}"
    if ess.min() < criteria.min_ess:
        min_ess = format_lower_bound(ess.min(), ".0f")
        return f"ESS of {names[int(ess.argmin())]} is {min_ess}, below {criteria.min_ess}"
    if divergence_rate >= criteria.max_divergence_rate:
        return f"{divergence_rate:.2%} of transitions diverged"
    return ""
