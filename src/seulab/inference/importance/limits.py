"""The size of a proposal set. This module imports neither JAX nor Numba."""

import math

#: The kernel that weights proposals takes this many terms of a dot product at a time.
TERM_BLOCK_SIZE = 8
#: Proposals are counted per draw, and at one scale.
_MAX_PROPOSALS_PER_DRAW = 512
_MIN_POINTS_PER_DRAW = 64
#: Replicates per proposal set of the maximum size. With more, the Monte Carlo error that they
#: have in common would be visible in an average over them.
_MAX_REPLICATES_PER_SET = 5000
_MAX_SET_BYTES = 256_000_000
#: The maximum `point_cost` per draw. With more, tabulation would dominate a small study.
_MAX_COST_PER_DRAW = 48_000


def compute_proposals_per_draw(
    draw_count: int, *, statistic_count: int, value_count: int, sign_count: int, point_cost: int
) -> int:
    """Return the proposals per draw and scale that fit the budgets, or 0 if too few do.

    A point stores `statistic_count` coefficients and `value_count` other values, and its
    evaluation takes `point_cost` likelihood terms.
    """
    point_bytes = 4 * (pad_statistic_count(statistic_count) + value_count)
    point_count = min(
        _MAX_COST_PER_DRAW // point_cost, _MAX_SET_BYTES // (draw_count * point_bytes)
    )
    if point_count < _MIN_POINTS_PER_DRAW:
        return 0
    return min(_MAX_PROPOSALS_PER_DRAW, point_count * sign_count)


def get_replicates_per_proposal_set(proposals_per_draw: int) -> int:
    """Return the number of consecutive replicates that share one proposal set."""
    return _MAX_REPLICATES_PER_SET * proposals_per_draw // _MAX_PROPOSALS_PER_DRAW


def get_max_proposal_set_bytes() -> int:
    """Return the memory that a worker needs for its proposal set, at most."""
    return _MAX_SET_BYTES


def pad_statistic_count(statistic_count: int) -> int:
    """Round `statistic_count` up to a multiple of `TERM_BLOCK_SIZE`."""
    return TERM_BLOCK_SIZE * math.ceil(statistic_count / TERM_BLOCK_SIZE)
