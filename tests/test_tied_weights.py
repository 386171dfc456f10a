"""The Pareto k of importance weights that are tied, as single precision can make them."""

import numpy as np
import pytest

from seulab.inference.importance.pareto import estimate_pareto_k


def test_pareto_k_is_continuous_where_the_largest_weights_are_tied():
    """A tail of 100 weights with these ties puts a theta of exactly 0 on the estimator's grid."""
    weights = np.minimum(np.arange(1.0, 1121.0), 1040)
    proposal_count = len(weights)
    expected = estimate_pareto_k(weights + 1e-7 * np.arange(proposal_count), 0.0, proposal_count)
    assert estimate_pareto_k(weights, 0.0, proposal_count) == pytest.approx(expected, abs=1e-4)
