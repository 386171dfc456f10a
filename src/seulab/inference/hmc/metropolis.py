"""Apply a sequence of Metropolis-Hastings moves, of which a trajectory is the last.

The moves share one loop, so that the compiled program has one copy of the log density. Each copy
would add seconds to the compilation for a new data set.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from seulab.arrays import Array
from seulab.inference.hmc import step_shortening
from seulab.inference.hmc.state import HMCState, Target, select_tree
from seulab.inference.protocol import DensityInfo, Position


class Proposal(NamedTuple):
    """A proposed position, and what its test needs. Arrays have the batch axis."""

    position: Position
    #: blocks x batch. A test of the whole position reads the first row.
    uniform: Array
    #: The log of the Hastings factor.
    log_correction: Array
    #: The gradient at the current position and at the proposed one. Only a trajectory computes
    #: them: after any other move, `HMCState.gradient` is out of date.
    gradients: tuple[Position, Position]
    #: A trajectory's variable of `step_shortening`, and where its tail starts.
    log_shortening: Array
    tail_start: Array
    #: The chain whose position is exchanged for this one's, or the chain itself.
    partners: Array

    @classmethod
    def build(cls, state: HMCState, position: Position, uniform: Array) -> Proposal:
        """Return a symmetric proposal."""
        zeros = jnp.zeros(state.is_divergent.shape, position.global_.dtype)
        partners = jnp.arange(len(zeros), dtype="int32")
        uniform = jnp.broadcast_to(uniform, state.info.block_density.shape).astype(zeros.dtype)
        gradients = state.gradient, state.gradient
        return cls(position, uniform, zeros, gradients, zeros, zeros + jnp.inf, partners)


class Move(NamedTuple):
    """A kind of proposal, and how often each chain makes it in this iteration."""

    #: Takes the state, and the index of the repetition.
    propose: Callable[[HMCState, Array], Proposal]
    repeat_count: Array | int = 1
    #: Whether each block is tested separately. That leaves `DensityInfo.values` out of date.
    by_block: Array | bool = False
    #: Whether the proposal is accepted without a test.
    is_forced: bool = False


def apply_moves(target: Target, state: HMCState, moves: Sequence[Move]) -> tuple[HMCState, Array]:
    """Apply `moves` in order; return the state, and the last proposal's log acceptance ratio."""
    counts = jnp.stack(
        [jnp.broadcast_to(jnp.int32(move.repeat_count), state.is_divergent.shape) for move in moves]
    )
    by_block = jnp.stack([move.by_block for move in moves])
    is_forced, max_counts = jnp.array([move.is_forced for move in moves]), counts.max(axis=1)
    ends = jnp.cumsum(max_counts)

    def apply_move(index: Array, carry: tuple[HMCState, Array]) -> tuple[HMCState, Array]:
        current, kind = carry[0], (index >= ends).sum()
        repetition = index - ends[kind] + max_counts[kind]
        proposal = jax.lax.switch(kind, [move.propose for move in moves], current, repetition)
        is_due = repetition < counts[kind]
        return _test_proposal(target, current, proposal, is_due, by_block[kind], is_forced[kind])

    initial = state, jnp.zeros_like(state.info.density)
    result: tuple[HMCState, Array] = jax.lax.fori_loop(0, ends[-1], apply_move, initial)
    return result


def _test_proposal(
    target: Target,
    state: HMCState,
    proposal: Proposal,
    is_due: Array,
    by_block: Array,
    is_forced: Array,
) -> tuple[HMCState, Array]:
    """Accept or reject `proposal` as a whole, or each of its blocks separately if `by_block`."""
    current, proposed = state.info, target.compute_info(proposal.position)
    log_ratio = proposed.density - current.density + proposal.log_correction
    log_ratio = jnp.where(jnp.isfinite(log_ratio), log_ratio, -jnp.inf)  # Even after an overflow.
    correction = step_shortening.compute_log_density_ratio(
        current, proposed, proposal.tail_start, proposal.log_shortening
    )
    log_ratios = jnp.where(
        by_block, proposed.block_density - current.block_density, log_ratio + correction
    )
    uniform = proposal.uniform
    if target.parameters.swap_partners is not None:
        # Both chains of a pair use the same variate, so that they accept or reject together.
        chains, partners = jnp.arange(len(is_due)), proposal.partners
        log_ratios += jnp.where(partners == chains, 0, log_ratios[:, partners])
        uniform = uniform[:, jnp.minimum(chains, partners)]
    is_passed = is_forced | (jnp.log(uniform) < log_ratios)
    is_accepted = is_due & jnp.where(by_block, is_passed, is_passed[0])
    position = Position(
        jnp.where(is_accepted[0], proposal.position.global_, state.position.global_),
        jnp.where(is_accepted[:, None], proposal.position.local, state.position.local),
    )
    info = _select_info(is_accepted, by_block, proposed, current)
    gradient = select_tree(is_accepted[0], *reversed(proposal.gradients))
    return state._replace(position=position, gradient=gradient, info=info), log_ratio


def _select_info(
    is_accepted: Array, by_block: Array, proposed: DensityInfo, current: DensityInfo
) -> DensityInfo:
    info = select_tree(is_accepted[0] & ~by_block, proposed, current)
    block_density = jnp.where(is_accepted, proposed.block_density, current.block_density)
    change = jnp.where(by_block, (block_density - current.block_density).sum(axis=0), 0)
    return info._replace(density=info.density + change, block_density=block_density)
